"""catcaller basecall"""

import os
import re
import shlex
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit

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
from ..engine.finish.kits import named_arrangement
from ..engine.models.lookup import model_setting, refuse_model_as_input
from ..engine.readers import find_parts
from ..engine.runs.job import Hooks
from ..engine.runs.manifest import status_of
from ..engine.runs.stream import call_to_stream
from ..engine.support.user_files import read_id_list
from ..engine.writers.summary import SUMMARY_NAME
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
from .options import BARCODES, OUTPUT, flag, value

MODEL, ALIGNMENT, HARDWARE, RUNS = "Model", "Alignment", "Hardware", "Live runs and clusters"
DORADOS_NAME = "basecaller"
"""Under this name the command takes the model as its first argument."""
MAX_LISTED_SKIPS = 10


def basecall(
    context: Context,
    inputs: Annotated[
        list[str], Argument(help="POD5, FAST5 or SLOW5/BLOW5 files, and folders to search.")
    ],
    read_ids: options.ReadIds = None,
    max_reads: options.MaxReads = 0,
    verbose: options.Verbose = 0,
    model: Annotated[
        str, value("-m --model", "NAME", "A tier, or a model's folder, ours or Dorado's.", MODEL)
    ] = "fast",
    models_directory: Annotated[
        Path | None, value("--models-directory", "DIR", "Look here first for the model.", MODEL)
    ] = None,
    beam: Annotated[int, value("--beam", "N", "The beam search's width.", MODEL)] = DEFAULT_BEAM,
    consensus: Annotated[
        int | None,
        value(
            "--consensus",
            "N",
            "Edit calls towards the consensus of N paths: slower, and more accurate.",
            MODEL,
            show_default="the model's",
        ),
    ] = None,
    force_model: Annotated[
        bool, flag("--force-model", "Call reads of any chemistry.", MODEL)
    ] = False,
    output: Annotated[
        str | None,
        value(
            "-o --output-dir",
            "DIR",
            "A run folder to write, or to resume. Without it, records go to standard output.",
            OUTPUT,
        ),
    ] = None,
    emit_fastq: Annotated[bool, flag("--emit-fastq", "Write FASTQ, not BAM.", OUTPUT)] = False,
    emit_fasta: Annotated[bool, flag("--emit-fasta", "Write FASTA, not BAM.", OUTPUT)] = False,
    emit_sam: Annotated[bool, flag("--emit-sam", "Write SAM, not BAM.", OUTPUT)] = False,
    emit_cram: Annotated[bool, flag("--emit-cram", "Write CRAM, not BAM.", OUTPUT)] = False,
    compress: options.Compress = False,
    emit_moves: Annotated[bool, flag("--emit-moves", "Add the move table (mv).", OUTPUT)] = False,
    emit_summary: options.EmitSummary = False,
    fastq_header: Annotated[
        str,
        value("--fastq-header", "STYLE", "tags (for minimap2 -y) or minknow (key=value).", OUTPUT),
    ] = "tags",
    min_qscore: Annotated[
        float,
        value(
            "--min-qscore", "Q", "Drop reads below it, or put them in a run's fail folder.", OUTPUT
        ),
    ] = 0,
    progress_json: Annotated[
        bool, flag("--progress-json", "Write logs and progress as JSON lines.", OUTPUT)
    ] = False,
    kit: options.Kit = None,
    sample_sheet: options.SampleSheet = None,
    arrangement: options.Arrangement = None,
    barcode_sequences: options.BarcodeSequences = None,
    both_ends: options.BothEnds = False,
    trim: Annotated[
        str, value("--trim", "WHAT", "all, adapters (but not barcodes) or none.", BARCODES)
    ] = "all",
    no_trim: options.NoTrim = False,
    no_split: Annotated[
        bool, flag("--disable-read-splitting", "Leave two molecules as one read.", BARCODES)
    ] = False,
    reference: Annotated[
        Path | None,
        value("--reference", "FILE", "Align to this FASTA file or minimap2 index.", ALIGNMENT),
    ] = None,
    mm2_options: Annotated[
        str | None,
        value("--mm2-opts", "TEXT", 'Options of minimap2, as in "-x splice -k 14".', ALIGNMENT),
    ] = None,
    bed_file: Annotated[
        Path | None,
        value("--bed-file", "FILE", "Count the regions that a read overlaps (bh).", ALIGNMENT),
    ] = None,
    device: Annotated[
        str, value("-x --device", "NAME", "auto, cpu, cuda:all, or GPUs as in cuda:0,1.", HARDWARE)
    ] = "auto",
    threads: Annotated[
        int, value("-t --threads", "N", "CPU cores to use in all; 0 is all there are.", HARDWARE)
    ] = 0,
    backend: Annotated[
        str, value("--backend", "NAME", "auto, tensorrt, torch or onnxruntime.", HARDWARE)
    ] = "auto",
    precision: Annotated[
        str, value("--precision", "NAME", "auto, int8, fp16 or fp32.", HARDWARE)
    ] = "auto",
    batch_size: Annotated[
        int, value("-b --batchsize", "N", "Windows in a batch; 0 chooses.", HARDWARE)
    ] = 0,
    streams: Annotated[
        int, value("--streams", "N", "CUDA streams on each GPU.", HARDWARE)
    ] = Settings.streams,
    watch: Annotated[
        bool, flag("--watch", "Call files as they come, until MinKNOW's final summary.", RUNS)
    ] = False,
    idle_timeout: Annotated[
        float,
        value("--idle-timeout", "SECONDS", "Stop watching after this long without change.", RUNS),
    ] = 0,
    shard: Annotated[
        str | None, value("--shard", "I/N", "Do the I-th of N equal parts, counting from 1.", RUNS)
    ] = None,
    scheduler: Annotated[
        str | None, value("--scheduler", "ADDRESS", "Spread the run over this Dask cluster.", RUNS)
    ] = None,
    _recursive: options.Recursive = True,
) -> None:
    """Turn raw signal into reads."""
    began = time.monotonic()
    start_logging(progress_json, verbose)
    if context.info_name == DORADOS_NAME:
        options.refuse_unused(context, "here, as the first argument is the model", "model")
        model, *inputs = inputs
        if not inputs:
            raise UsageError(f"give the model and then the reads, as in: {DORADOS_NAME} hac pod5/")
    paths = list(map(Path, inputs))
    refuse_model_as_input(paths)
    emits = {"fastq": emit_fastq, "fasta": emit_fasta, "sam": emit_sam, "cram": emit_cram}
    kinds = [kind for kind, is_asked in emits.items() if is_asked]
    if len(kinds) > 1:
        raise UsageError(f"choose one of --emit-{kinds[0]} and --emit-{kinds[1]}")
    if trim not in ("all", "adapters", "none"):
        raise UsageError("--trim is all, adapters or none: CATCaller does not trim primers")
    if no_trim and trim != "none":
        options.refuse_unused(context, "with --no-trim", "trim")
    if output is None and (watch or shard is not None or scheduler is not None):
        raise UsageError("--watch, --shard and --scheduler need a run folder (-o)")
    if idle_timeout and not watch:
        raise UsageError("--idle-timeout needs --watch")
    kind = kinds[0] if kinds else "sam" if output is None and sys.stdout.isatty() else "bam"
    job = Job(
        RecordFormat(kind, emit_moves, fastq_header, compress),
        min_qscore,
        read_id_list(read_ids) if read_ids else None,
        max_reads,
        shlex.join(["catcaller", *sys.argv[1:]]),
    )
    settings = Settings(
        model=model_setting(model, models_directory),
        device=device,
        backend=backend,
        precision=precision,
        threads=threads,
        batch_size=batch_size,
        streams=streams,
        beam=beam,
        consensus=consensus,
        force_model=force_model,
        trim=not no_trim and trim != "none",
        keep_barcodes=trim == "adapters",
        split=not no_split,
        kit=named_arrangement(kit, arrangement, barcode_sequences),
        barcode_sequences=barcode_sequences,
        barcode_both_ends=both_ends,
        sample_sheet=sample_sheet,
        reference=reference,
        mm2_options=mm2_options or None,
        bed_file=bed_file,
    )
    logger.debug("%s", settings)
    with _hooks(progress_json) as hooks:
        if output is None:
            summary = Path(SUMMARY_NAME) if emit_summary else None
            counts, skipped = _to_standard_output(paths, settings, job, hooks, summary)
            seconds = time.monotonic() - began
        else:
            manifest = basecall_run(
                paths,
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
    inputs: list[Path], settings: Settings, job: Job, hooks: Hooks, summary: Path | None
) -> tuple[Counts, list[Skipped]]:
    job.check(settings)
    parts = find_parts(inputs)
    to_pipe = stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    with Basecaller.from_settings(settings) as caller:
        return call_to_stream(caller, parts, sys.stdout.buffer, job, hooks, not to_pipe, summary)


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
