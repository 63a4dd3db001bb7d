"""Rows of sequencing_summary.txt: Dorado's columns in its order, then those other tools need."""

from ..calls import Call
from ..reads import UNKNOWN_RUN
from .text import cell, read_name

COLUMNS = [
    "input_filename",
    "batch_id",
    "parent_read_id",
    "read_id",
    "run_id",
    "channel",
    "mux",
    "minknow_events",
    "start_time",
    "duration",
    "passes_filtering",
    "template_start",
    "num_events_template",
    "template_duration",
    "sequence_length_template",
    "mean_qscore_template",
    "pore_type",
    "experiment_id",
    "sample_id",
    "end_reason",
    "filename",
]
BARCODE_COLUMNS = ["alias", "type", "barcode_arrangement", "barcode_kit", "barcode_score"]
ALIGNMENT_COLUMNS = [
    "alignment_genome",
    "alignment_genome_start",
    "alignment_genome_end",
    "alignment_direction",
    "alignment_mapq",
    "alignment_identity",
]
UNCLASSIFIED = "unclassified"


def summary_columns(barcoded: bool, aligned: bool) -> list[str]:
    return COLUMNS + BARCODE_COLUMNS * barcoded + ALIGNMENT_COLUMNS * aligned


def summary_row(call: Call, passed: bool, batch: int, barcoded: bool, aligned: bool) -> str:
    read, run = call.source, call.source.run or UNKNOWN_RUN
    file = cell(read.path.name if read.path else "")
    skipped, duration = call.seconds(call.signal_start), call.seconds(call.signal_end)
    cells: list[object] = [
        file,
        batch,
        read_name(call.parent_id or call.read_id),
        read_name(call.read_id),
        cell(run.run_id),
        read.channel,
        read.mux,
        read.minknow_events,
        f"{call.start_seconds:.5f}",
        f"{duration:.5f}",
        "TRUE" if passed else "FALSE",
        f"{call.start_seconds + skipped:.5f}",
        len(call.moves),
        f"{duration - skipped:.5f}",
        len(call.sequence),
        f"{call.mean_qscore:.3f}",
        *map(cell, (read.pore_type, run.experiment_id, run.sample_id, read.end_reason)),
        file,
    ]
    if barcode := call.barcode:
        cells += [barcode.folder, cell(barcode.sample_type or "na"), barcode.name]
        cells += [barcode.kit, f"{call.barcode_score:.3f}"]
    elif barcoded:
        cells += [UNCLASSIFIED, "na", UNCLASSIFIED, "unknown", 0]
    if call.alignments:
        hit = call.alignments[0]
        cells += [cell(hit.contig), hit.start, hit.end, "-" if hit.reverse else "+"]
        cells += [hit.mapping_quality, f"{hit.matches / hit.columns:.5f}"]
    elif aligned:
        cells += ["*", -1, -1, "*", 0, -1]
    return "\t".join(map(str, cells)) + "\n"
