"""A user's file is used whole, or refused by name."""

import gzip
import shutil
import subprocess

import mappy
import pytest
from catcaller.analysis.call_files import read_calls
from catcaller.engine import InputError
from catcaller.engine.finish.align import Reference
from catcaller.engine.finish.kits import load_kit
from catcaller.engine.finish.sample_sheet import read_sample_sheet
from catcaller.engine.support.user_files import read_id_list
from helpers import random_dna, read_id


@pytest.fixture
def genome(random):
    return random_dna(random, 3000)


def fasta(genome):
    return f">one first\n{genome[:1000]}\n{genome[1000:2000]}\n>two\n{genome[2000:]}\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \t\r\n").encode("utf-8-sig"),
        lambda text: text.replace("ACG", "acg ").encode(),
        lambda text: text.replace("first\n", "µ\n;a note\n").encode("latin-1"),
        lambda text: text.replace(">two", "\ufeff> two").encode(),
        lambda text: f">empty\n{text}".encode(),
    ],
)
def test_a_reference_gives_the_same_places_however_it_was_saved(tmp_path, genome, save):
    (tmp_path / "ref").write_bytes(save(fasta(genome)))
    reference = Reference(tmp_path / "ref")
    assert reference.contigs == {"one": 2000, "two": 1000}
    (hit,) = reference.align("read", genome[1300:1900])
    assert (hit.contig, hit.start, hit.cigar, hit.differences) == ("one", 1300, "600M", "600")


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda text: gzip.compress(text.encode())[:-200], "ended before"),
        (lambda text: text.replace("\n>", ">").encode(), "one has '>'"),
        (lambda text: text.replace("two", "one").encode(), "same name, one"),
        (lambda text: text.replace("two", "").encode(), "record 2 has no name"),
        (lambda text: text.replace("two", "*").encode(), "does not allow"),
        (lambda text: f"{text}>protein\nMKLE\n".encode(), "protein has 'L'"),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: b">empty\n", "no bases"),
    ],
)
def test_a_reference_that_cannot_be_used_whole_is_refused(tmp_path, genome, save, cause):
    (tmp_path / "ref").write_bytes(save(fasta(genome)))
    with pytest.raises(InputError, match=cause):
        Reference(tmp_path / "ref")


def test_an_index_is_whole_or_refused(tmp_path, genome, caplog):
    (tmp_path / "ref.fa").write_text(f"{fasta(genome)}>empty\n")
    mappy.Aligner(str(tmp_path / "ref.fa"), k=19, fn_idx_out=str(index := tmp_path / "ref.mmi"))
    assert Reference(index).contigs == {"one": 2000, "two": 1000}
    assert "indexed with -k 19" in caplog.text
    whole = index.read_bytes()
    for size in (6, 30, len(whole) // 2, len(whole) - 1):
        index.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            Reference(index)


@pytest.mark.skipif(not shutil.which("minimap2"), reason="minimap2 is not installed")
@pytest.mark.parametrize(
    ("option", "cause"), [("-I500", "several parts"), ("--idx-no-seq", "without its sequences")]
)
def test_an_index_that_mappy_would_half_use_is_refused(tmp_path, genome, option, cause):
    (tmp_path / "ref.fa").write_text(fasta(genome))
    command = ["minimap2", option, "-d", "ref.mmi", "ref.fa"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with pytest.raises(InputError, match=cause):
        Reference(tmp_path / "ref.mmi")


def test_a_folder_of_calls_is_read_whole_and_once(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (folder := tmp_path / "calls").mkdir()
    (folder / "a.fa").write_text(">a\nACGT\n")
    (elsewhere / "b.fq.bgz").write_bytes(gzip.compress(b"@b\nAC\n+\n#;\n"))
    for name, target in (("again.fa", folder / "a.fa"), ("link", elsewhere), ("loop", folder)):
        (folder / name).symlink_to(target)
    assert [record.name for record in read_calls(folder)] == ["a", "b"]
    (folder / "c.fastq.zst").touch()
    with pytest.raises(InputError, match=r"c\.fastq\.zst"):
        list(read_calls(folder))


A, B = read_id(0xABC), read_id(2)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (f"{A}\nread_7\n", {A, "read_7"}),
        (f"read_7\n{A}\n", {A, "read_7"}),
        (f"read_id\tparent_read_id\nchild\t{A}\n{B}\t\n", {A, B}),
        (f"read_id,n\n{A},1\nread_id,n\n{B},2\n", {A, B}),
        (f"['{A}', '{B}']", {A, B}),
    ],
)
def test_no_listed_id_is_dropped(tmp_path, text, ids):
    (tmp_path / "ids").write_bytes(gzip.compress(text.encode()))
    assert read_id_list(tmp_path / "ids") == ids


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{A}\n{B[:-3]}\n", "not a whole read id"),
        (f"{A}\n{B.replace('-', '')}\n", "not a whole read id"),
        ("n,read_id\n1\n", "no read id"),
        (f'{A}\n"{B}\n{A}\n', "quotation mark"),
    ],
)
def test_a_damaged_id_list_is_refused_by_line(tmp_path, text, cause):
    (tmp_path / "ids").write_text(text)
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_id_list(tmp_path / "ids")


def test_a_sheet_says_what_it_leaves_out(tmp_path, caplog):
    sheet, kit = tmp_path / "sheet.csv", load_kit("SQK-RBK004")
    sheet.write_text('#barcode,name,notes\n1,liver,"two\nlines"\n#2,lung,\n3,heart,\n')
    assert [sample.barcode for sample in read_sample_sheet(sheet, [kit])] == [
        "barcode01",
        "barcode03",
    ]
    assert "not used: name, notes" in caplog.text
    assert "line 4: left out" in caplog.text
    sheet.write_text('barcode,alias,notes\n1,liver,"\n2,lung,"\n')
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        read_sample_sheet(sheet, [kit])
