"""Rows of sequencing_summary.txt: Dorado's columns in its order, then those other tools need."""

from collections.abc import Iterator, Sequence

from ...ext.decimals import fixed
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


def summary_rows(
    calls: Sequence[Call], verdicts: Sequence[bool], barcoded: bool, aligned: bool
) -> Iterator[tuple[bytes, bytes]]:
    """What comes before each row's `batch_id`, the number of the record's file, and what after.

    The calls are of one file and run, and their ids are already fit to be a record's name.
    """
    if not calls:
        return
    first = calls[0].source
    run, file = first.run or UNKNOWN_RUN, cell(first.path.name if first.path else "")
    before, run_id = f"{file}\t".encode(), cell(run.run_id)
    sample = f"{cell(run.experiment_id)}\t{cell(run.sample_id)}"
    for call, passed in zip(calls, verdicts, strict=True):
        read, start = call.source, call.start_seconds
        skipped, duration = call.seconds(call.signal_start), call.seconds(call.signal_end)
        row = (
            f"\t{call.parent_id or call.read_id}\t{call.read_id}\t{run_id}\t{read.channel}"
            f"\t{read.mux}\t{read.minknow_events}\t{fixed(start, 5)}\t{fixed(duration, 5)}"
            f"\t{'TRUE' if passed else 'FALSE'}\t{fixed(start + skipped, 5)}\t{len(call.moves)}"
            f"\t{fixed(duration - skipped, 5)}\t{len(call.sequence)}\t{fixed(call.mean_qscore, 3)}"
            f"\t{cell(read.pore_type)}\t{sample}\t{cell(read.end_reason)}\t{file}"
        )
        if barcode := call.barcode:
            row += (
                f"\t{barcode.folder}\t{cell(barcode.sample_type or 'na')}\t{barcode.name}"
                f"\t{barcode.kit}\t{fixed(call.barcode_score, 3)}"
            )
        elif barcoded:
            row += f"\t{UNCLASSIFIED}\tna\t{UNCLASSIFIED}\tunknown\t0"
        if call.alignments:
            hit = call.alignments[0]
            row += (
                f"\t{cell(hit.contig)}\t{hit.start}\t{hit.end}\t{'-' if hit.reverse else '+'}"
                f"\t{hit.mapping_quality}\t{fixed(hit.matches / hit.columns, 5)}"
            )
        elif aligned:
            row += "\t*\t-1\t-1\t*\t0\t-1"
        yield before, f"{row}\n".encode()
