"""catcaller basecall"""

import os
import re
import shlex
import stat
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from ..engine import (
    Basecaller,
    Counts,
    Job,
    Progress,
    RecordFormat,
    Settings,
    Skipped,
    UsageError,
    basecall_run,
)
from ..engine.decode.search import DEFAULT_BEAM
from ..engine.models.catalogue import shipped_models
from ..engine.readers import find_parts
from ..engine.runs.job import Hooks
from ..engine.runs.manifest import status_of
from ..engine.runs.stream import call_to_stream
from ..engine.support.user_files import read_id_list
from . import options
from .console import (
    FAILED,
    SKIPPED_INPUT,
    emit_event,
    logger,
    progress_bar,
    start_logging,
    stop_on_signals,
)

OUTPUT, HARDWARE, RUNS = "Output", "Hardware", "Live runs and clusters"
MAX_LISTED_SKIPS = 10


def basecall(
    context: Context,
    inputs: options.Inputs,
    model: Annotated[
        str, Option("-m", "--model", help="A tier, a shipped model's name, or a model folder.")
    ] = "fast",
    read_ids: Annotated[
        Path | None, Option("-l", "--read-ids", help="Call only the reads listed in this file.")
    ] = None,
    max_reads: Annotated[
        int, Option("-n", "--max-reads", help="Stop after this many reads; 0 is no limit.")
    ] = 0,
    beam: Annotated[int, Option(help="The beam search's width.")] = DEFAULT_BEAM,
    consensus: Annotated[
        int | None,
        Option(
            help="Edit calls towards the consensus of this many paths: slower, and more accurate.",
            show_default="the model's",
        ),
    ] = None,
    force_model: Annotated[
        bool,
        Option("--force-model", help="Call reads even if the model is not for their chemistry."),
    ] = False,
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output-dir",
            metavar="PATH",
            help="A run folder to write, or to resume. Without it, records go to standard output.",
            rich_help_panel=OUTPUT,
        ),
    ] = None,
    emit_fastq: Annotated[
        bool, Option("--emit-fastq", help="Write FASTQ instead of BAM.", rich_help_panel=OUTPUT)
    ] = False,
    emit_fasta: Annotated[
        bool, Option("--emit-fasta", help="Write FASTA instead of BAM.", rich_help_panel=OUTPUT)
    ] = False,
    emit_sam: Annotated[
        bool, Option("--emit-sam", help="Write SAM instead of BAM.", rich_help_panel=OUTPUT)
    ] = False,
    emit_moves: Annotated[
        bool, Option("--emit-moves", help="Add the move table (mv).", rich_help_panel=OUTPUT)
    ] = False,
    fastq_header: Annotated[
        str, Option(help="tags (for minimap2 -y) or minknow (key=value).", rich_help_panel=OUTPUT)
    ] = "tags",
    min_qscore: Annotated[
        float,
        Option(
            help="Reads below it are dropped, or go to a run's fail folder.", rich_help_panel=OUTPUT
        ),
    ] = 0,
    reference: Annotated[
        Path | None,
        Option(help="Align to this FASTA file or minimap2 index.", rich_help_panel=OUTPUT),
    ] = None,
    progress_json: Annotated[
        bool,
        Option(
            "--progress-json",
            help="Write logs and progress to standard error as JSON lines.",
            rich_help_panel=OUTPUT,
        ),
    ] = False,
    kit: options.Kit = None,
    barcode_sequences: options.BarcodeSequences = None,
    both_ends: options.BothEnds = False,
    sample_sheet: options.SampleSheet = None,
    no_trim: options.NoTrim = False,
    no_split: Annotated[
        bool,
        Option(
            "--disable-read-splitting",
            help="Leave two molecules in one read as they are.",
            rich_help_panel=options.BARCODES,
        ),
    ] = False,
    device: Annotated[
        str,
        Option(
            "-x",
            "--device",
            help="auto, cpu, cuda:all, or GPUs as in cuda:0,1.",
            rich_help_panel=HARDWARE,
        ),
    ] = "auto",
    threads: options.Threads = 0,
    backend: Annotated[
        str, Option(help="auto, tensorrt, torch or onnxruntime.", rich_help_panel=HARDWARE)
    ] = "auto",
    precision: Annotated[
        str, Option(help="auto, int8, fp16 or fp32.", rich_help_panel=HARDWARE)
    ] = "auto",
    batch_size: Annotated[
        int,
        Option(
            "-b", "--batchsize", help="Windows in a batch; 0 chooses.", rich_help_panel=HARDWARE
        ),
    ] = 0,
    streams: Annotated[
        int, Option(help="CUDA streams on each GPU.", rich_help_panel=HARDWARE)
    ] = Settings.streams,
    watch: Annotated[
        bool,
        Option(
            "--watch",
            help="Call files as they are completed, until MinKNOW's final summary.",
            rich_help_panel=RUNS,
        ),
    ] = False,
    idle_timeout: Annotated[
        float,
        Option(
            min=0,
            help="Stop watching after this many seconds without change; 0 is never.",
            rich_help_panel=RUNS,
        ),
    ] = 0,
    shard: Annotated[
        str | None,
        Option(
            metavar="I/N",
            help="Do the I-th of N equal parts of the run, counting from 1.",
            rich_help_panel=RUNS,
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        Option(
            metavar="ADDRESS", help="Spread the run over this Dask cluster.", rich_help_panel=RUNS
        ),
    ] = None,
    _recursive: Annotated[bool, Option("-r", "--recursive", hidden=True)] = True,
) -> None:
    """Turn raw signal into reads."""
    began = time.monotonic()
    start_logging(progress_json)
    _refuse_repeats(context)
    _refuse_model_as_input(inputs)
    kinds = [
        kind for kind, on in (("fastq", emit_fastq), ("fasta", emit_fasta), ("sam", emit_sam)) if on
    ]
    if len(kinds) > 1:
        raise UsageError("choose one of --emit-fastq, --emit-fasta and --emit-sam")
    if output is None and (watch or shard is not None or scheduler is not None):
        raise UsageError("--watch, --shard and --scheduler need a run folder (-o)")
    if idle_timeout and not watch:
        raise UsageError("--idle-timeout needs --watch")
    kind = kinds[0] if kinds else "sam" if output is None and sys.stdout.isatty() else "bam"
    job = Job(
        RecordFormat(kind, emit_moves, fastq_header),
        min_qscore,
        read_id_list(read_ids) if read_ids else None,
        max_reads,
        shlex.join(["catcaller", *sys.argv[1:]]),
    )
    settings = Settings(
        model=model,
        device=device,
        backend=backend,
        precision=precision,
        threads=threads,
        batch_size=batch_size,
        streams=streams,
        beam=beam,
        consensus=consensus,
        force_model=force_model,
        trim=not no_trim,
        split=not no_split,
        kit=kit,
        barcode_sequences=barcode_sequences,
        barcode_both_ends=both_ends,
        sample_sheet=sample_sheet,
        reference=reference,
    )
    with _hooks(progress_json) as hooks:
        if output is None:
            counts, skipped = _to_standard_output(inputs, settings, job, hooks)
            seconds = time.monotonic() - began
        else:
            manifest = basecall_run(
                inputs,
                output,
                settings,
                job,
                watch=watch,
                idle_seconds=idle_timeout,
                shard=_parse_shard(shard) if shard is not None else None,
                scheduler=scheduler,
                on_progress=hooks.on_progress,
                cancel=hooks.cancel,
            )
            if manifest is None:
                logger.info("shard %s is done; the last shard to finish writes the manifest", shard)
                return
            counts, skipped, seconds = manifest.counts, manifest.skipped, manifest.seconds
    _close(counts, skipped, seconds, progress_json)


def _refuse_repeats(context: Context) -> None:
    """The parser keeps an option's last value, and turns an empty path into the working folder."""
    if sys.argv[1:2] != [context.info_name]:
        return
    values, _, given = context.command.make_parser(context).parse_args(sys.argv[2:])
    for option, times in Counter(given).items():
        if times > 1 and not getattr(option, "is_flag", False):
            raise UsageError(f"{' or '.join(option.opts)} is given {times} times: give it once")
    if "" in values["inputs"]:
        raise UsageError("an input's name is empty")


def _refuse_model_as_input(inputs: list[Path]) -> None:
    """Other basecallers take the model as their first argument."""
    if not inputs[0].exists() and inputs[1:]:
        name = str(inputs[0])
        if any(name in (model.tier, model.name) for model in shipped_models()):
            raise UsageError(f"{name} is a model, not reads: give it as the model (-m {name})")


def _parse_shard(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d+)/(\d+)", text):
        return int(match[1]), int(match[2])
    raise UsageError("a shard is I/N, as in 3/8")


@contextmanager
def _hooks(as_json: bool) -> Iterator[Hooks]:
    with stop_on_signals() as stop, progress_bar(not as_json) as show:

        def on_progress(progress: Progress) -> None:
            if as_json:
                emit_event("progress", **vars(progress))
            show(progress.fraction, f"{progress.reads:,} reads, {progress.bases:,} bases")

        yield Hooks(on_progress, stop)


def _to_standard_output(
    inputs: list[Path], settings: Settings, job: Job, hooks: Hooks
) -> tuple[Counts, list[Skipped]]:
    job.check(settings)
    parts = find_parts(inputs)
    to_pipe = stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    with Basecaller.from_settings(settings) as caller:
        return call_to_stream(caller, parts, sys.stdout.buffer, job, hooks, compress=not to_pipe)


def _close(counts: Counts, skipped: list[Skipped], seconds: float, as_json: bool) -> None:
    status, rate = status_of(counts, skipped), counts.samples / max(seconds, 1e-3)
    if skipped:
        files = list(dict.fromkeys(str(item.path) for item in skipped))
        names = ", ".join(files[:MAX_LISTED_SKIPS]) + ", ..." * (len(files) > MAX_LISTED_SKIPS)
        logger.warning(
            "input was skipped (%d reads that could be counted) in: %s", counts.skipped_reads, names
        )
    notes = {
        "repeated ids left out": counts.duplicate_reads,
        "more records from splitting": counts.extra_split_records,
        "records empty or under the least qscore": counts.failed_records,
    }
    if any(notes.values()):
        logger.info(", ".join(f"{count:,} {note}" for note, count in notes.items() if count))
    logger.info(
        f"called {counts.called_reads:,} reads, {counts.bases:,} bases, at {rate:,.0f} samples/s"
    )
    if status == "nothing_called":
        logger.error("nothing could be called")
    if as_json:
        emit_event("finished", status=status, samples_per_second=round(rate), **vars(counts))
    raise Exit({"complete": 0, "skipped_input": SKIPPED_INPUT, "nothing_called": FAILED}[status])
