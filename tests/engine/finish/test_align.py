"""minimap2's options and tags, and the regions of a BED file."""

import shutil
import subprocess

import pytest
from catcaller.engine import InputError, RecordFormat, UsageError
from catcaller.engine.finish.align import Reference
from catcaller.engine.finish.minimap_options import parse_minimap_options
from catcaller.engine.finish.regions import Regions
from helpers import mutate, random_dna

CONTIGS = {"chr1": 1000, "chr2": 500}


@pytest.mark.skipif(not shutil.which("minimap2"), reason="needs minimap2")
@pytest.mark.parametrize("options", ["", "-x map-hifi -k 13 -w5 --eqx -r 400,2k"])
def test_tags_are_minimap2s(tmp_path, random, options):
    genome = random_dna(random, 6000)
    (tmp_path / "ref.fa").write_text(f">chr\n{genome[:2500]}NN{genome[2502:]}\n")
    reads = [
        mutate(random, genome[at : at + 700] + genome[at + 740 : at + 1500], 60)
        for at in range(0, 4000, 500)
    ]
    (tmp_path / "reads.fa").write_text("".join(f">{n}\n{read}\n" for n, read in enumerate(reads)))
    command = ["minimap2", "-c", *options.split(), "ref.fa", "reads.fa"]
    lines = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True
    ).stdout.splitlines()
    reference = Reference(tmp_path / "ref.fa", options)
    for number, (read, line) in enumerate(zip(reads, lines, strict=True)):
        theirs = {cell[:4]: cell[5:] for cell in line.split("\t")[12:]}
        (hit,) = reference.align(str(number), read)
        assert hit.cigar == theirs["cg:Z"]
        assert dict(hit.tags) == {tag: float(theirs[tag]) for tag in ("nn:i", "de:f", "AS:i")}


def test_secondary_alignments_can_be_left_out(tmp_path, random):
    repeat = random_dna(random, 800)
    (path := tmp_path / "ref.fa").write_text(f">a\n{repeat}\n>b\n{repeat}\n")
    assert [len(Reference(path, o).align("r", repeat)) for o in ("", "--secondary=no")] == [2, 1]


def test_a_secondary_record_has_its_bases_as_picard_needs(tmp_path, caller, example_reads):
    (call,) = caller.call(example_reads[0])
    (path := tmp_path / "ref.fa").write_text(f">a\n{call.sequence}\n>b\n{call.sequence}\n")
    call = call.changed(alignments=Reference(path).align("r", call.sequence))
    rows = [
        line.split("\t") for line in RecordFormat("sam").encode([call], {})[0].decode().splitlines()
    ]
    assert [(row[1], row[9]) for row in rows] == [("0", call.sequence), ("256", call.sequence)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-x map-nanopore", "-x is one of"),
        ("-k 40", "from 1 to 28"),
        ("-r 30k", "first band"),
        ("--junc-bed a.bed", "junc-bed not recognized. Those that"),
        ("k 15", "'k' is not an option"),
    ],
)
def test_an_option_that_would_go_unheeded_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_minimap_options(text)


def test_overlaps_are_counted_by_strand(tmp_path, random):
    regions = [
        (
            start := int(random.integers(900)),
            start + int(random.integers(1, 200)),
            random.choice([*"+-."]),
        )
        for _ in range(60)
    ]
    rows = "".join(
        f"chr1\t{start}\t{end}\ta gene\t0\t{strand}\r\n" for start, end, strand in regions
    )
    (path := tmp_path / "a.bed").write_text(f"\ufefftrack name=x\r\n# a note\r\n{rows}\r\nchr2 5 9")
    found = Regions(path, CONTIGS)
    for start in range(950):
        for reverse, other in enumerate("-+"):
            expected = sum(a < start + 50 and start < b and on != other for a, b, on in regions)
            assert found.count("chr1", bool(reverse), start, start + 50) == expected
    assert found.count("chr2", True, 8, 20) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1\t5\t9", "no '1': its first is 'chr1'"),
        ("chr1\t5", "not a name, a start and an end"),
        ("chr1\t1,000\t2,000", "not a name"),
        ("chr1\t9\t5", "starts after"),
        ("chr2\t600\t700", "starts after"),
        ("chr1\t5\t9\tx\t0\tforward", "strand"),
    ],
)
def test_a_bed_file_is_used_whole_or_refused(tmp_path, line, cause):
    (path := tmp_path / "a.bed").write_text(f"chr1\t1\t2\n{line}\n")
    with pytest.raises(InputError, match=f"a.bed, line 2: .*{cause}"):
        Regions(path, CONTIGS)
