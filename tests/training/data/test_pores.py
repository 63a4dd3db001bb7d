import pytest
from catcaller.engine import InputError
from catcaller.training.data.pores import load_pore_table


def table(row, header=""):
    kmers = [first + second for first in "TGCA" for second in "ACGT"]
    rows = (row.format(kmer=k, level=80.25 + n**1.5, n=n) for n, k in enumerate(kmers))
    return header + "\n".join(rows)


@pytest.mark.parametrize(
    "text",
    [
        table("{kmer}   {level} 1.5", "#model x\nkmer  level_mean sd\n"),
        table("{n},{level},{kmer}", ",level_mean,kmer\n"),
        table("{kmer};{level}").replace(".", ","),
        table("{kmer}\t{level}").replace(".", ",").replace("T", "u"),
        table('"{kmer}",{n},{level},', "A title\nkmer,count,current.mean,\n"),
    ],
)
def test_a_pore_table_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "plain").write_text(table("{kmer}\t{level}"))
    (tmp_path / "saved").write_text(text)
    plain, saved = (load_pore_table(tmp_path / name).levels for name in ("plain", "saved"))
    assert saved.tolist() == plain.tolist()
    assert plain.argmin() == 12


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("{kmer}\t{level}\t1.5").replace("81.25", ""), "line 2: the level of TC is ''"),
        (table("{kmer} {level} 1.5").replace("81.25", ""), "line 2: it has 2 cells"),
        (table("{kmer}\t{level}").replace("81.25", "nan"), "line 2: the level"),
        (table("{kmer}\t{level}").replace("TC", "TA"), "line 2: TA is there twice"),
        (table("{kmer}\t{level}") + "\nAM\t70", "line 17: 'AM'"),
        (table("{kmer}\t{level}").replace("TC", "#TC"), "15 of the 16"),
        (table("{kmer},{level}").replace(".", ","), "decimal commas"),
        (table("{kmer}\t90.5"), "same level"),
    ],
)
def test_a_doubtful_pore_table_is_refused(tmp_path, text, cause):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_pore_table(tmp_path / "table")
