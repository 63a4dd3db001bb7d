"""Rows of sequencing_summary.txt: Dorado's columns in its order, then those other tools need."""

from ..calls import Call
from ..reads import UNKNOWN_RUN
from .text import cell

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
SUMMARY_NAME = "sequencing_summary.txt"


def summary_header(barcoded: bool, aligned: bool) -> str:
    return "\t".join(COLUMNS + BARCODE_COLUMNS * barcoded + ALIGNMENT_COLUMNS * aligned) + "\n"


def summary_row(call: Call, passed: bool, barcoded: bool, aligned: bool) -> tuple[str, str]:
    """What comes before its `batch_id`, the number of the record's file, and what comes after.

    The call's ids are already fit to be a record's name.
    """
    read, run = call.source, call.source.run or UNKNOWN_RUN
    file, start = cell(read.path.name if read.path else ""), call.start_seconds
    skipped, duration = call.seconds(call.signal_start), call.seconds(call.signal_end)
    cells: list[object] = [
        f"\t{call.parent_id or call.read_id}\t{call.read_id}\t{cell(run.run_id)}\t{read.channel}"
        f"\t{read.mux}\t{read.minknow_events}\t{start:.5f}\t{duration:.5f}"
        f"\t{'TRUE' if passed else 'FALSE'}\t{start + skipped:.5f}\t{len(call.moves)}"
        f"\t{duration - skipped:.5f}\t{len(call.sequence)}\t{call.mean_qscore:.3f}"
        f"\t{cell(read.pore_type)}\t{cell(run.experiment_id)}\t{cell(run.sample_id)}"
        f"\t{cell(read.end_reason)}\t{file}"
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
    return f"{file}\t", "\t".join(map(str, cells)) + "\n"
