"""A run whose records go to one open file, such as standard output."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import BinaryIO

from ..basecaller import Basecaller
from ..pipeline.flow import Called
from ..pipeline.tally import Tally, total_size
from ..readers import Part, ReaderProcess
from ..readers.parts import Stamp
from ..reads import RunInfo, Skipped
from ..writers.header import read_group
from ..writers.sinks import record_sink
from .ids import SeenIds, Sighted, job_outcomes
from .job import Counts, Hooks, Job, output_errors


def _read_groups(caller: Basecaller, runs: Iterable[RunInfo]) -> Iterator[str]:
    for run in runs:
        for model in caller.models:
            # A SLOW5 header need not state the rate, so allow for any.
            rate = run.chemistry.sample_rate or model.suitability.sample_rates[0]
            if caller.model_for(replace(run.chemistry, sample_rate=rate)) is model:
                for barcode in (None, *caller.finisher.barcodes(run)):
                    yield read_group(run, model.name, model.stride, barcode)


def _survey_runs(
    reader: ReaderProcess, parts: list[Part | Skipped], hooks: Hooks
) -> Iterator[RunInfo]:
    for part in parts:
        hooks.stop_if_asked()
        if isinstance(part, Part):
            yield from reader.survey(part.path).runs


def _has_changed(part: Part | Skipped) -> bool:
    with suppress(OSError):  # A file that went too early has been reported by its reader.
        return isinstance(part, Part) and Stamp.of(part.path.stat())[:2] != part.stamp[:2]
    return False


def call_to_stream(
    caller: Basecaller,
    reader: ReaderProcess,
    parts: list[Part | Skipped],
    file: BinaryIO,
    job: Job,
    hooks: Hooks,
    compress: bool,
) -> tuple[Counts, list[Skipped]]:
    """Given a least qscore, the records that fail are left out."""
    header = ""
    if job.records.is_sam:
        # The header comes first and must name every run, so all files are looked into up front.
        runs = dict.fromkeys(_survey_runs(reader, parts, hooks))
        header = job.header(caller).text(_read_groups(caller, runs))
    counts = Counts()
    with (
        output_errors("the output", hooks) as hooks,
        closing(SeenIds()) as seen,
        record_sink(file, job.records, header, caller.writer_threads, compress) as write,
        job_outcomes(caller, reader.read(parts), job, seen, hooks.cancel) as outcomes,
    ):
        tally = Tally(hooks.on_progress, total_size(parts))
        for outcome in outcomes:
            tally.add(outcome)
            if isinstance(outcome, Called):
                calls = outcome.calls
                passed = list(filter(job.passes, calls))
                bases = sum(len(call.sequence) for call in calls)
                counts.add_called(len(calls), len(passed), bases, outcome.samples)
                for call in passed if job.min_qscore else calls:
                    write(job.records.text(call))
            elif isinstance(outcome, Sighted):
                counts.add_duplicates(outcome.repeated)
        for part in filter(_has_changed, parts):
            tally.add(Skipped(part.path, "changed during the run, and may have other reads now"))
        tally.report()
    job.warn_of_missing(counts)
    return counts.with_skips(tally.skips), list(tally.skips)
