"""demux keeps the answers that it cannot redo, and all that it writes agrees with the bin."""

import resource

import numpy as np
import pysam
import pytest
from catcaller.analysis import bins
from catcaller.analysis.demux import DemuxOptions, demultiplex
from catcaller.engine import InputError, Settings
from catcaller.engine.calls import Strand
from catcaller.engine.finish import Finisher
from catcaller.engine.finish.kits import load_kit
from catcaller.engine.support.fastx import read_fastx, reverse_complement
from helpers import catcaller, random_dna, sam_records

KIT = "SQK-RBK004"
HEADER = "@HD\tVN:1.6\n@RG\tID:run\tLB:pool\n@PG\tID:basecaller\n@CO\ta note\n"


@pytest.fixture
def reads(random):
    end = load_kit(KIT).ends[0]
    marks = {f"r{n}": end.outer + end.barcodes[f"barcode0{n}"] + end.inner for n in (1, 2)}
    return {name: mark + random_dna(random, 300) for name, mark in (marks | {"r0": ""}).items()}


def sam(path, reads, tags="RG:Z:run", header=HEADER):
    lines = (
        f"{name}\t4\t*\t0\t0\t*\t*\t0\t0\t{bases}\t*\t{tags}\n" for name, bases in reads.items()
    )
    path.write_text(header + "".join(lines))
    return path


@pytest.fixture
def demux(tmp_path):
    def run(source, sheet=None, kit=KIT, **settings):
        output = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        if sheet:
            settings["sample_sheet"] = tmp_path / "sheet.csv"
            settings["sample_sheet"].write_text(f"barcode,alias\n{sheet}")
        demultiplex([source], Finisher(Settings(kit=kit, **settings)), output)
        return output

    return run


def answers(folder):
    """By read: its bin, its BC tag, and its group's id, sample and alias."""
    found = {}
    for path in folder.iterdir():
        for record in sam_records(path):
            (group,) = record.header["RG"]
            assert group["ID"] == record.get_tag("RG")
            tag = dict(record.get_tags()).get("BC")
            found[record.query_name] = path.stem, tag, group["ID"], group.get("SM"), group.get("al")
    return found


def bases(folder):
    return {r.query_name: r.query_sequence for path in folder.iterdir() for r in sam_records(path)}


def test_trimmed_reads_keep_their_answers_and_take_new_aliases(demux, reads, tmp_path):
    first = demux(sam(tmp_path / "in.sam", reads), "1,liver\n2,lung")
    assert answers(first)["r1"] == ("liver", "liver", "run_liver", "barcode01", "liver")
    again = demux(first)
    assert (answers(again), bases(again)) == (answers(first), bases(first))
    label = f"{KIT}_barcode01"
    renamed = demux(again, "2,liver")
    assert answers(renamed) == answers(first) | {
        "r1": ("barcode01", label, f"run_{label}", "barcode01", "barcode01"),
        "r2": ("liver", "liver", "run_liver", "barcode02", "liver"),
    }
    assert answers(demux(renamed, kit="EXP-NBD104"))["r1"][:2] == (label, label)
    header = sam_records(renamed / "liver.bam")[0].header
    assert [p["ID"] for p in header["PG"]] == ["basecaller", "demux", "demux.1", "demux.2"]
    assert header["CO"] == ["a note"]


def test_an_answer_that_can_be_redone_leaves_no_trace(demux, reads, tmp_path):
    label = f"{KIT}_barcode07"
    header = f"@RG\tID:run_{label}\tLB:pool\tSM:barcode07\tal:barcode07\tBC:ACGT\tbk:{KIT}\n"
    tags = f"RG:Z:run_{label}\tBC:Z:{label}\tbv:Z:var1"
    del reads["r0"]
    output = demux(sam(tmp_path / "in.sam", reads, tags, header), "1,liver", trim=False)
    assert answers(output) == {
        "r1": ("liver", "liver", "run_liver", "barcode01", "liver"),
        "r2": ("unclassified", None, "run", "pool", None),
    }
    assert not any(r.has_tag("bv") for path in output.iterdir() for r in sam_records(path))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (" ch=1 barcode=barcode07", " ch=1 barcode=barcode01 barcode_alias=liver"),
        (" ch=1 barcode=unclassified", " ch=1 barcode=barcode01 barcode_alias=liver"),
        (
            f"\tRG:Z:run_{KIT}_barcode07\tSM:Z:barcode07\tal:Z:barcode07",
            "\tRG:Z:run_liver\tSM:Z:barcode01\tal:Z:liver\tBC:Z:liver",
        ),
        (" a note", " a note"),
    ],
)
def test_comments_agree_with_the_bin(demux, reads, tmp_path, before, after):
    (tmp_path / "in.fa").write_text(f">r1{before}\n{reads['r1']}\n")
    first = demux(tmp_path / "in.fa", "1,liver")
    assert [record.comment for record in read_fastx(first / "liver.fasta")] == [after]
    if before != after:
        assert (demux(first) / "liver.fasta").read_text() == (first / "liver.fasta").read_text()


def test_a_move_table_of_other_bases_is_refused(demux, reads, tmp_path):
    with pytest.raises(InputError, match="move table of r1"):
        demux(sam(tmp_path / "in.sam", reads, "mv:B:c,5,1,0,1"))


def test_a_slice_keeps_each_base_on_its_samples(random):
    for _ in range(200):
        moves = np.append(random.integers(2, size=40), 1).astype(np.uint8)
        size = int(moves.sum())
        whole = Strand("r", random_dna(random, size), bytes(range(size)), moves, 5, 17)
        start, end = sorted(random.choice(size + 1, 2, replace=False))
        part = whole.trimmed(start, end, random.choice([None, random.integers(41)]))
        samples = [s.signal_start + 5 * np.flatnonzero(s.moves) for s in (whole, part)]
        assert samples[1].tolist() == samples[0][start:end].tolist()
        assert (part.sequence, list(part.qualities)) == (
            whole.sequence[start:end],
            [*range(start, end)],
        )


def test_spooling_loses_no_record(demux, reads, tmp_path, monkeypatch):
    monkeypatch.setattr(bins, "BUFFER_BYTES", 1000)
    many = {f"{name}.{n}": read for n in range(20) for name, read in reads.items()}
    assert bases(demux(sam(tmp_path / "in.sam", many), trim=False)) == many


def test_more_barcodes_than_open_files(tmp_path, random):
    own = {f"X{number}": random_dna(random, 24) for number in range(1, 81)}
    (tmp_path / "own.fa").write_text("".join(f">{name}\n{s}\n" for name, s in own.items()))
    (tmp_path / "kit.toml").write_text(
        "[arrangement]\nname = 'own'\nbarcode1_pattern = 'X%i'\nfirst_index = 1\nlast_index = 80\n"
    )
    catcaller(
        *("demux", sam(tmp_path / "in.sam", own), tmp_path / "own.fa", "-o", tmp_path / "out"),
        *("--kit-name", tmp_path / "kit.toml", "--barcode-sequences", tmp_path / "own.fa"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)),
    )
    assert len(list((tmp_path / "out").glob("barcode*"))) == 160
    assert pysam.view("-c", str(tmp_path / "out/barcode80.bam")) == "1\n"


def test_without_classifying_two_kits_barcodes_stay_apart(tmp_path):
    labels = [f"{KIT}_barcode01", "EXP-NBD104_barcode01", f"{KIT}_barcode02", "a b", "a_b"]
    files = [
        sam(tmp_path / f"{n}.sam", {f"r{n}": "ACGT"}, f"BC:Z:{x}") for n, x in enumerate(labels)
    ]
    counts = demultiplex(files, None, tmp_path / "out")
    assert (len(counts), counts.keys() > {*labels[:2], "barcode02", "a_b"}) == (5, True)
    assert {path.stem for path in (tmp_path / "out").iterdir()} == counts.keys()
    chosen = DemuxOptions(read_ids=frozenset(["r2", "r3", "r4"]), max_reads=1)
    assert demultiplex(files, None, tmp_path / "one", chosen) == {"barcode02": 1}


def test_a_reads_other_alignments_follow_its_primary(demux, reads, tmp_path):
    header, size = HEADER + "@SQ\tSN:chr\tLN:9000\n", len(reads["r1"])
    (path := tmp_path / "in.sam").write_text(
        f"{header}r1\t256\tchr\t1\t0\t{size}M\t*\t0\t0\t*\t*\tRG:Z:run\n"
        f"r1\t2048\tchr\t5\t9\t{size - 4}H4M\t*\t0\t0\t{reads['r1'][-4:]}\t*\tRG:Z:run\n"
        f"r1\t16\tchr\t99\t60\t{size}M\t*\t0\t0\t{reverse_complement(reads['r1'])}\t*\tRG:Z:run\tNM:i:0\n"
    )
    (kept,) = demux(path, trim=False).iterdir()
    tags = {record.flag: record.get_tag("BC") for record in sam_records(kept)}
    assert tags == dict.fromkeys((16, 256, 2048), f"{KIT}_barcode01")
    (record,) = sam_records(demux(path) / "barcode01.bam")
    assert (record.flag, record.query_sequence, record.has_tag("NM")) == (
        4,
        reads["r1"][-300:],
        False,
    )
    other = sam(tmp_path / "other.sam", reads, header="@SQ\tSN:chr\tLN:8000\n")
    with pytest.raises(InputError, match=r"other\.sam is aligned to another reference"):
        demultiplex([path, other], None, tmp_path / "mixed")


def test_a_pipe_whose_writer_failed_gives_no_folder(demux, reads, tmp_path):
    bam = (demux(sam(tmp_path / "in.sam", reads)) / "barcode01.bam").read_bytes()
    cut = catcaller("demux", "--no-classify", "-o", tmp_path / "cut", input=bam[:-28], status=1)
    assert "standard input: it is cut short" in cut.log
    assert not (tmp_path / "cut").exists()
