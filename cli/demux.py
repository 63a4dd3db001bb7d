"""catcaller demux"""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from ..analysis.demux import DemuxOptions, demultiplex
from ..engine import Settings, UsageError
from ..engine.finish import Finisher
from ..engine.finish.kits import named_arrangement
from ..engine.support.user_files import read_id_list
from . import options
from .console import print_table, start_logging
from .options import BARCODES, OUTPUT, flag


def demux(
    context: Context,
    output: Annotated[
        Path,
        Option("-o", "--output-dir", metavar="DIR", help="The folder to make."),
    ],
    calls: options.Calls = None,
    read_ids: options.ReadIds = None,
    max_reads: options.MaxReads = 0,
    threads: options.Threads = 0,
    verbose: options.Verbose = 0,
    emit_fastq: Annotated[bool, flag("--emit-fastq", "Write FASTQ, not BAM.", OUTPUT)] = False,
    compress: options.Compress = False,
    emit_summary: options.EmitSummary = False,
    sort_bam: Annotated[
        bool, flag("--sort-bam", "Keep alignments, and sort and index them.", OUTPUT)
    ] = False,
    no_classify: Annotated[
        bool, flag("--no-classify", "Go by the barcodes that the calls already name.", BARCODES)
    ] = False,
    kit: options.Kit = None,
    sample_sheet: options.SampleSheet = None,
    arrangement: options.Arrangement = None,
    barcode_sequences: options.BarcodeSequences = None,
    both_ends: options.BothEnds = False,
    no_trim: options.NoTrim = False,
    _recursive: options.Recursive = True,
) -> None:
    """Sort existing calls into a file for each barcode."""
    start_logging(verbose=verbose)
    if no_classify:
        unused = "kit", "sample_sheet", "arrangement", "barcode_sequences", "both_ends"
        options.refuse_unused(context, "with --no-classify", *unused)
    elif not (kit or arrangement or sample_sheet):
        raise UsageError("give --kit-name or --sample-sheet, or else --no-classify")
    elif sort_bam and not no_trim:
        raise UsageError("--sort-bam needs --no-trim, as trimming undoes a read's alignment")
    settings = Settings(
        threads=threads,
        kit=named_arrangement(kit, arrangement, barcode_sequences),
        barcode_sequences=barcode_sequences,
        barcode_both_ends=both_ends,
        sample_sheet=sample_sheet,
        trim=not no_trim,
        split=False,
    )
    wanted = DemuxOptions(
        fastq=emit_fastq,
        compress=compress,
        summary=emit_summary,
        sort=sort_bam,
        threads=settings.cores,
        read_ids=read_id_list(read_ids) if read_ids else None,
        max_reads=max_reads,
    )
    finisher = None if no_classify else Finisher(settings)
    counts = demultiplex(options.calls_or_piped(calls), finisher, output, wanted)
    print_table(
        ["barcode", "reads"], [[name, str(count)] for name, count in sorted(counts.items())]
    )
