"""demux and summary beside samtools, and what compressing and sorting add to a run.

python benchmarks/files.py [READS]

The reads are 500 bases of the example's calls, repeated under new names and 24 barcodes, with
their bases and qualities shuffled so that they compress no better than different reads would.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

import numpy as np
from catcaller.engine import Barcode, Basecaller, RecordFormat
from catcaller.engine.calls import Alignment
from catcaller.engine.runs.record_files import Packing
from catcaller.engine.runs.spools import RECORDS_A_FILE
from catcaller.engine.writers.bam import END_MARKER, bam_header, in_blocks
from catcaller.engine.writers.header import Header, read_group
from catcaller.engine.writers.sorting import write_index
from common import CATCALLER, EXAMPLE, show

BASES, CONTIGS = 500, {"chr": 100_000_000}
BARCODES = [Barcode("SQK-NBD114-24", f"barcode{number:02}", "ACGT") for number in range(1, 25)]


def usage(*command: object) -> tuple[float, float]:
    """CPU seconds, and the peak of memory in MB. Through GNU time, or the peak would be ours."""
    timer = ["/usr/bin/time", "-f", "%U %S %M", *map(str, command)]
    done = subprocess.run(timer, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    user, system, kilobytes = map(float, done.stderr.split()[-3:])
    return user + system, kilobytes / 1000


def main(reads: int, scratch: Path) -> None:
    random = np.random.default_rng(0)
    with Basecaller(device="cpu", threads=1) as caller:
        list(caller.call(EXAMPLE))
        began = time.process_time()
        whole = list(caller.call(EXAMPLE))
        calling = (
            (time.process_time() - began) / sum(len(c.sequence) for c in whole) * BASES * reads
        )
    calls = []
    for number in range(RECORDS_A_FILE):
        call = whole[number % len(whole)].trimmed(0, BASES)
        order = random.permutation(len(call.sequence))
        bases, qualities = (
            np.frombuffer(text, np.uint8)[order].tobytes()
            for text in (call.sequence.encode(), call.qualities)
        )
        name, barcode = str(UUID(bytes=random.bytes(16))), BARCODES[random.integers(len(BARCODES))]
        calls.append(
            call.changed(
                read_id=name, sequence=bases.decode(), qualities=qualities, barcode=barcode
            )
        )
    run, model, stride = calls[0].source.run, calls[0].model, calls[0].stride
    groups = [read_group(run, model, stride, barcode) for barcode in BARCODES]

    def opening(contigs: dict[str, int]) -> bytes:
        return bam_header(Header("catcaller", "", contigs).text(groups), contigs)

    files = max(reads // RECORDS_A_FILE, 1)
    block = in_blocks(b"".join(RecordFormat().encode(calls, {})))
    for name, count in (("tenth", max(files // 10, 1)), ("all", files)):
        with (scratch / f"{name}.bam").open("wb") as file:
            file.writelines([in_blocks(opening({})), *[block] * count, END_MARKER])
    theirs, _ = usage("samtools", "split", "-f", scratch / "%#.bam", scratch / "all.bam")
    show(f"samtools split, {files * RECORDS_A_FILE:,} reads", theirs, "CPU s")
    for title in ("demux --no-classify", "summary"):
        (_, least), (seconds, peak) = (
            usage(*CATCALLER, *title.split(), scratch / f"{name}.bam", *output)
            for name in ("tenth", "all")
            for output in [["-o", scratch / name] * (title != "summary")]
        )
        show(title, seconds, "CPU s", most=None if title == "summary" else round(2 * theirs, 1))
        show(f"  its memory, against {least:.0f} MB for a tenth of the reads", peak, "MB")

    def placed(length: int) -> tuple[Alignment]:
        start = int(random.integers(CONTIGS["chr"] - length))
        return (
            Alignment(
                "chr",
                start,
                start + length,
                False,
                0,
                length,
                f"{length}M",
                60,
                0,
                length,
                length,
                False,
            ),
        )

    aligned = [call.changed(alignments=placed(len(call.sequence))) for call in calls]
    show("calling as many bases with `fast`, scaled up from the example", calling, "CPU s")
    for title, records, contigs in (
        ("compressing FASTQ", RecordFormat("fastq", compress=True), {}),
        ("sorting, compressing and indexing BAM", RecordFormat(), CONTIGS),
    ):
        encoded = records.encode(aligned if contigs else calls, {"chr": 0})
        (spool := scratch / "spool").write_bytes(
            opening(contigs) * bool(contigs) + b"".join(encoded)
        )
        began = time.process_time()
        for _ in range(files):
            Packing(records, contigs).pack(spool, scratch / "packed")
            if contigs:
                write_index(scratch / "packed", scratch / "packed.bai")
        seconds = time.process_time() - began
        show(f"{title}: {seconds:.1f} CPU s, or of calling", 100 * seconds / calling, "%", most=10)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000, Path(folder))
