"""Our BAM against htslib's, made from our SAM text of the same records."""

import gzip

import numpy as np
import pysam
import pytest
from catcaller.engine.writers.bam import END_MARKER, bam_header, in_blocks
from catcaller.engine.writers.records import Record
from helpers import random_dna

CONTIGS = {"one": 2**29 - 1, "two": 2**29 - 1}
HEADER = "@HD\tVN:1.6\n" + "".join(f"@SQ\tSN:{name}\tLN:{n}\n" for name, n in CONTIGS.items())


def random_record(random, operations):
    sizes, kinds = random.integers(1, 9, operations), random.choice(list("MID=X"), operations)
    length = int(sizes[kinds != "D"].sum()) if operations else int(random.integers(40))
    edges = [0, 127, 128, 255, 256, 65535, 65536, 2**32 - 1, -1, -128, -129, -32768, -32769]
    tags = [
        ("xi:i", int(random.choice(edges))),
        ("xf:f", float(np.float32(random.normal() * 10.0 ** random.integers(-9, 9)))),
        ("xz:Z", "é " * int(random.integers(1, 4))),
        ("xa:A", "P"),
        ("xb:B", random.integers(0, 128, random.integers(1, 9), np.uint8).tobytes()),
    ]
    qualities = random.integers(10, 60, length, np.uint8).tobytes()
    record = Record("r" * int(random.integers(1, 255)), random_dna(random, length), qualities, tags)
    if not operations:
        return record
    cigar = "".join(f"{size}{kind}" for size, kind in zip(sizes, kinds, strict=True))
    position = int(2 ** random.integers(28) - 1)
    return record._replace(
        flag=16, contig="two", position=position, mapping_quality=60, cigar=cigar
    )


@pytest.mark.parametrize("compress", [False, True])
def test_bam_is_what_htslib_makes_of_the_sam(tmp_path, random, compress):
    records = [random_record(random, n) for n in [0] * 100 + [*range(1, 200), 65_535, 65_536]]
    (tmp_path / "a.sam").write_text(HEADER + "".join(map(Record.sam, records)), "utf-8")
    with (
        pysam.AlignmentFile(tmp_path / "a.sam") as sam,
        pysam.AlignmentFile(tmp_path / "theirs.bam", "wb", template=sam) as bam,
    ):
        for record in sam:
            bam.write(record)
    data = bam_header(HEADER, CONTIGS) + b"".join(each.bam({"two": 1}) for each in records)
    assert data == gzip.decompress((tmp_path / "theirs.bam").read_bytes())
    (tmp_path / "ours.bam").write_bytes(in_blocks(data, compress) + END_MARKER)
    with pysam.AlignmentFile(tmp_path / "ours.bam") as bam:
        assert [each.query_name for each in bam] == [each.name for each in records]


def test_data_that_do_not_compress_still_fit_their_blocks(tmp_path, random):
    data = random.bytes(200_000)
    (tmp_path / "a.gz").write_bytes(in_blocks(data) + END_MARKER)
    with pysam.BGZFile(str(tmp_path / "a.gz"), "rb") as file:
        assert file.read(len(data) + 1) == data
