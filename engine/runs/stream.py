"""A run whose records go to one open file, such as standard output."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from ..basecaller import Basecaller
from ..pipeline.tally import Counts, Tally, total_size
from ..readers import Part, Readers
from ..readers.batch import Batch
from ..readers.parts import Stamp
from ..reads import RunInfo, Skipped
from ..support.files import building_file
from ..writers.cram import as_cram
from ..writers.encoder import StreamEncoder, SummarisingEncoder
from ..writers.header import read_group
from ..writers.summary import summary_header
from .ids import SeenIds, each_once
from .job import Hooks, Job, output_errors


def _read_groups(caller: Basecaller, runs: Iterable[RunInfo]) -> Iterator[str]:
    for run in runs:
        for model in caller.models:
            # A SLOW5 header need not state the rate, so allow for any.
            rate = run.chemistry.sample_rate or model.suitability.sample_rates[0]
            chemistry = replace(run.chemistry, sample_rate=rate)
            if model in caller.models_for(chemistry)[: 1 if run.chemistry.is_certain else None]:
                for barcode in (None, *caller.finisher.barcodes(run)):
                    yield read_group(run, model.name, model.stride, barcode)


def _survey_runs(readers: Readers, parts: list[Part | Skipped], hooks: Hooks) -> Iterator[RunInfo]:
    for part in parts:
        hooks.stop_if_asked()
        if isinstance(part, Part):
            yield from readers.survey(part.path).runs


def _has_changed(part: Part | Skipped) -> bool:
    with suppress(OSError):  # A file that went too early has been reported by its reader.
        return isinstance(part, Part) and Stamp.of(part.path.stat())[:2] != part.stamp[:2]
    return False


def call_to_stream(
    caller: Basecaller,
    parts: list[Part | Skipped],
    file: BinaryIO,
    job: Job,
    hooks: Hooks,
    compress: bool,
    summary: Path | None = None,
) -> tuple[Counts, list[Skipped]]:
    """Given a least qscore, the records that fail are left out, of the `summary` too."""
    encoder = job.encoder(SummarisingEncoder if summary else StreamEncoder, caller, compress)
    with (
        caller.readers(job.read_ids) as readers,
        output_errors("the output", hooks) as hooks,
        ExitStack() as stack,
    ):
        seen, groups, table = stack.enter_context(closing(SeenIds())), [], None
        batches = each_once(readers.read(parts), caller, seen, job.max_reads)
        outcomes = stack.enter_context(closing(caller.outcomes(batches, encoder, hooks.cancel)))
        next(outcomes)  # Any workers now start beside the reader, and not after it.
        if job.records.is_sam:
            # The header comes first and must name every run, so all files are looked into up front.
            groups = list(_read_groups(caller, dict.fromkeys(_survey_runs(readers, parts, hooks))))
        if summary:
            draft = stack.enter_context(building_file(summary))
            table = stack.enter_context(draft.open("wb"))
            table.write(summary_header(encoder.barcoded, bool(encoder.header.contigs)).encode())
        if job.records.kind == "cram":
            file = stack.enter_context(as_cram(file, caller.staffing.writers))
        tally = Tally(hooks.on_progress, total_size(parts))
        file.write(encoder.framed(encoder.opening(groups)))
        for batch, called in outcomes:
            records, rows = called.output or (b"", b"")
            file.write(records)
            if table:
                table.write(rows)
            tally.add(batch, called.counts)
        reason = "changed during the run, and may have other reads now"
        changed = [Skipped(part.path, reason) for part in filter(_has_changed, parts)]
        tally.add(Batch(skipped=changed), Counts())
        tally.report()
        # Only now, as other tools would take the file for whole.
        file.write(encoder.ending)
        file.flush()
    job.warn_of_missing(tally.counts)
    return tally.counts, list(tally.skips)
