import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pysam
import pytest
from catcaller.engine import Basecaller, InputError, Read, RunInfo, Settings, UsageError
from catcaller.engine.finish import Finisher
from catcaller.engine.finish.adapters import LIGATION, RAPID
from catcaller.engine.finish.kits import kit_names, load_kit
from catcaller.engine.finish.sample_sheet import read_sample_sheet
from catcaller.engine.support.fastx import reverse_complement
from catcaller.engine.support.user_files import read_id_list
from helpers import (
    DATA,
    catcaller,
    mutate,
    needs_data,
    random_dna,
    read_id,
    sam_records,
    summary_rows,
    write_pod5,
)

ADAPTER = "AATGTA" + LIGATION
NATIVE = "SQK-NBD114-24"


def barcoded(kit, front, insert, rear=None):
    def end(side, name):
        return ADAPTER + side.outer + side.barcodes[name] + side.inner.replace("M", "A")

    tail = reverse_complement(end(kit.ends[-1], rear)) if rear else ""
    return end(kit.ends[0], front) + insert + tail


def examine(sequence, run=None, **settings):
    found, start, end = Finisher(Settings(**settings)).examine(sequence, run)
    return found.barcode and found.barcode.folder, sequence[start:end]


@pytest.mark.parametrize("name", kit_names())
def test_every_barcode_of_every_kit_is_found_and_trimmed(name, random):
    kit, finisher, insert = load_kit(name), Finisher(Settings(kit=name)), random_dna(random, 400)
    for barcode in kit.ends[0].barcodes:
        read = barcoded(kit, barcode, insert, barcode if len(kit.ends) > 1 else None)
        for strand in (read, reverse_complement(read))[: len(kit.ends)]:
            found, start, end = finisher.examine(strand, None)
            assert found.barcode.name == barcode
            assert strand[start:end] in (insert, reverse_complement(insert))


def test_noisy_barcodes_are_found_and_random_sequence_has_none(random):
    kit, finisher = load_kit("SQK-NBD114-96"), Finisher(Settings(kit="sqk-nbd114.96"))
    noisy = [
        mutate(random, barcoded(kit, "barcode42", ""), 10) + random_dna(random, 300)
        for _ in range(200)
    ]
    found = [finisher.examine(read, None)[0].barcode for read in noisy]
    assert {barcode.name for barcode in found if barcode} == {"barcode42"}
    assert found.count(None) < 10
    assert not any(finisher.examine(random_dna(random, 500), None)[0].barcode for _ in range(1000))


def test_both_ends_must_agree_and_may_be_required(random):
    kit, insert = load_kit(NATIVE), random_dna(random, 400)
    assert examine(barcoded(kit, "barcode01", insert, "barcode02"), kit=NATIVE)[0] is None
    assert examine(barcoded(kit, "barcode01", insert), kit=NATIVE)[0] == "barcode01"
    assert (
        examine(barcoded(kit, "barcode01", insert), kit=NATIVE, barcode_both_ends=True)[0] is None
    )
    with pytest.raises(UsageError, match="front only"):
        Finisher(Settings(kit="SQK-RBK004", barcode_both_ends=True))


def test_adapters_go_but_barcodes_stay_for_a_later_demux(random):
    insert = random_dna(random, 400)
    read = ADAPTER + insert + reverse_complement(ADAPTER)[1:15]
    assert examine(read) == (None, insert)
    assert examine(read, trim=False) == (None, read)
    assert examine(ADAPTER + "GCTTGGGTGTTTAACC" + RAPID + insert) == (None, insert)
    assert examine(ADAPTER) == (None, ADAPTER)
    for name in (NATIVE, "SQK-RBK004"):
        assert examine(examine(barcoded(load_kit(name), "barcode03", insert))[1], kit=name) == (
            "barcode03",
            insert,
        )


def test_an_unknown_kit_suggests_the_nearest():
    with pytest.raises(UsageError, match="SQK-RBK114-96"):
        load_kit("RBK114-96")


def test_a_custom_kit_comes_from_files(tmp_path, random):
    barcodes, insert = [random_dna(random, 20) for _ in range(2)], random_dna(random, 300)
    (tmp_path / "kit.toml").write_text(
        '[arrangement]\nname = "mine"\nmask1_front = "ACGTTGCA"\nmask1_rear = "GGATCCTA"\n'
        'barcode1_pattern = "X%02i"\nfirst_index = 1\nlast_index = 2\n'
    )
    (tmp_path / "kit.fa").write_text(f">X01\n{barcodes[0]}\r\n>X02 second\n{barcodes[1].lower()}\n")
    read = f"TTACGTTGCA{barcodes[1]}GGATCCTA{insert}"
    assert examine(read, kit=tmp_path / "kit.toml", barcode_sequences=tmp_path / "kit.fa") == (
        "barcode02",
        insert,
    )
    with pytest.raises(InputError, match="no sequence for X01"):
        load_kit(tmp_path / "kit.toml")


SHEET = """flow_cell_id,kit,barcode,alias
FAB1,SQK-NBD114-24,barcode01,liver
FAB1,SQK-NBD114-24,barcode02,lung
"""


@pytest.mark.parametrize(
    "text",
    [
        SHEET,
        "\ufeff" + SHEET.replace(",", ";").replace("\n", "\r\n"),
        "Samples, January, 2027, lab, 4\n\n" + SHEET.replace(",", "\t") + "\t\t\t\n",
        SHEET.replace(
            "flow_cell_id,kit,barcode,alias", 'Flow Cell ID, Kit ,"BARCODE",Alias,'
        ).replace("FAB1", "fab1"),
        SHEET.replace("barcode01", "1").replace("barcode02", "NB02").replace("-24", ".24"),
    ],
)
def test_sheets_read_alike_however_they_were_saved(tmp_path, text):
    (tmp_path / "sheet.csv").write_bytes(text.encode())
    samples = read_sample_sheet(tmp_path / "sheet.csv", [load_kit(NATIVE)])
    assert [(s.flow_cell_id, s.barcode, s.alias) for s in samples] == [
        ("FAB1", "barcode01", "liver"),
        ("FAB1", "barcode02", "lung"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("lung", "../../lung", "must be at most 40"),
        ("lung", "unclassified", "another barcode's folder"),
        ("lung", "Liver", "only in case"),
        ("lung", "lung,left", "more cells"),
        ("barcode02", "barcode01", "another alias on line 2"),
        ("barcode02", "barcode77", "not a barcode"),
        ("NBD114-24,barcode02", "RBK004,barcode02", "its kit is"),
    ],
)
def test_a_doubtful_sheet_names_its_row_and_cause(tmp_path, old, new, cause):
    (tmp_path / "sheet.csv").write_text(SHEET.replace(old, new))
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        read_sample_sheet(tmp_path / "sheet.csv", [load_kit(NATIVE)])


def test_a_sheet_applies_by_flow_cell_and_limits_the_barcodes(tmp_path, random):
    (tmp_path / "sheet.csv").write_text(SHEET + "FAB2,SQK-NBD114-24,barcode01,heart\n")
    settings = {"kit": NATIVE, "sample_sheet": tmp_path / "sheet.csv"}
    first, second = (
        barcoded(load_kit(NATIVE), f"barcode0{n}", random_dna(random, 300)) for n in (1, 2)
    )
    assert examine(first, RunInfo(flow_cell_id="FAB1"), **settings)[0] == "liver"
    assert examine(first, RunInfo(flow_cell_id="FAB2"), **settings)[0] == "heart"
    assert examine(second, RunInfo(flow_cell_id="FAB2"), **settings)[0] is None
    for run, message in ((RunInfo(flow_cell_id="FAB3"), "no row"), (RunInfo(), "several aliases")):
        with pytest.raises(UsageError, match=message):
            examine(first, run, **settings)


@pytest.mark.parametrize(
    "template",
    [
        "{a}\n{b}",
        "\ufeff{A}\r\n\r\n {b} \r\n",
        "{a}, {b}",
        '"read_id"\n"{a}"\n"{b}"\n',
        "@{a} ch=1\n>{b}\n",
        "My reads\nchannel;Read ID\n1;{a}\n2;{b}\n",
        "read_id\tparent_read_id\nchild\t{a}\n{b}\t{b}\n",
        "My reads\n{a}\n{b}\n",
    ],
)
def test_read_id_lists_work_as_people_save_them(tmp_path, template):
    a, b = read_id(0xABC), read_id(2)
    (tmp_path / "ids").write_bytes(template.format(a=a, A=a.upper(), b=b).encode())
    assert read_id_list(tmp_path / "ids") == {a, b}


def test_two_molecules_are_split_with_moves_that_point_into_the_parent(caller, signal_of, random):
    first, second = (signal_of(ADAPTER + random_dna(random, length)) for length in (500, 700))
    read = Read("parent", np.concatenate([first, np.full(60, 1250, np.int16), second]))
    children = list(caller.call(read))
    with Basecaller(device="cpu", split=False, trim=False) as plain:
        (whole,) = plain.call(read)
    assert [child.parent_id for child in children] == ["parent"] * 2
    assert [child.read_id for child in children] == [child.read_id for child in caller.call(read)]
    assert [len(child.sequence) for child in children] == pytest.approx([500, 700], rel=0.1)
    base_at = dict(
        zip(
            whole.signal_start + whole.stride * np.flatnonzero(whole.moves),
            whole.sequence,
            strict=True,
        )
    )
    for child in children:
        samples = (
            child.split_offset + child.signal_start + child.stride * np.flatnonzero(child.moves)
        )
        assert "".join(base_at[sample] for sample in samples) == child.sequence
    spiked = replace(read, signal=np.concatenate([first, np.full(3, 1250, np.int16), first[2000:]]))
    assert [call.read_id for call in caller.call(spiked)] == ["parent"]


@pytest.fixture(scope="module")
def pooled(tmp_path_factory, signal_of):
    random, kit = np.random.default_rng(1), load_kit(NATIVE)
    reads = [
        barcoded(kit, name, random_dna(random, 600), name)
        for name in ("barcode01", "barcode02", "barcode01")
    ]
    signals = [
        signal_of(random_dna(random, 20) + read) for read in (*reads, random_dna(random, 500))
    ]
    return write_pod5(
        tmp_path_factory.mktemp("pooled") / "reads.pod5", signals, flow_cell_id="FAB1"
    )


def test_a_run_has_a_folder_and_a_read_group_for_each_sample(pooled, tmp_path):
    (tmp_path / "sheet.csv").write_text(SHEET)
    catcaller(
        "basecall",
        pooled,
        "--kit-name",
        NATIVE,
        "--sample-sheet",
        tmp_path / "sheet.csv",
        "-o",
        tmp_path / "run",
    )
    assert [row["alias"] for row in summary_rows(tmp_path / "run")] == [
        "liver",
        "lung",
        "liver",
        "unclassified",
    ]
    (path,) = (tmp_path / "run" / "bam_pass" / "liver").iterdir()
    records = sam_records(path)
    (group,) = records[0].header["RG"]
    assert [(record.get_tag("BC"), record.get_tag("RG")) for record in records] == [
        ("liver", group["ID"])
    ] * 2
    assert (group["SM"], group["al"], group["bk"]) == ("barcode01", "liver", NATIVE)


@pytest.mark.parametrize("kind", ["bam", "fastq"])
def test_demux_gives_what_calling_with_the_kit_gives(pooled, tmp_path, kind):
    emit = ["--emit-moves"] + ["--emit-fastq"] * (kind == "fastq")
    (tmp_path / f"plain.{kind}").write_bytes(
        catcaller("basecall", pooled, "--no-trim", *emit).stdout
    )
    (tmp_path / f"direct.{kind}").write_bytes(
        catcaller("basecall", pooled, "--kit-name", NATIVE, *emit).stdout
    )
    catcaller("demux", tmp_path / f"plain.{kind}", "--kit-name", NATIVE, "-o", tmp_path / "out")

    def load(path):
        if kind == "fastq":
            return [
                (r.name, r.sequence, r.quality, sorted(r.comment.split("\t")))
                for r in pysam.FastxFile(str(path))
            ]
        records = sam_records(path)
        assert {r.get_tag("RG") for r in records} <= {
            group["ID"] for group in records[0].header["RG"]
        }
        return [sorted(record.to_string().split("\t")) for record in records]

    files = sorted((tmp_path / "out").iterdir())
    assert [file.stem for file in files] == ["barcode01", "barcode02", "unclassified"]
    assert sorted(record for file in files for record in load(file)) == sorted(
        load(tmp_path / f"direct.{kind}")
    )


@pytest.mark.skipif(not shutil.which("minimap2"), reason="minimap2 is not installed")
def test_alignments_agree_with_minimap2_and_keep_their_tags(tmp_path, signal_of, random):
    genome = random_dna(random, 9000)
    (tmp_path / "ref.fa").write_text(f">one\n{genome[:6000]}\n>two\n{genome[6000:]}\n")
    molecules = [
        genome[:900],
        reverse_complement(genome[2000:3000]),
        genome[4000:5000] + genome[7000:7800],
        random_dna(random, 500),
    ]
    reads = write_pod5(tmp_path / "reads.pod5", map(signal_of, molecules))
    (tmp_path / "ours.bam").write_bytes(
        catcaller("basecall", reads, "--reference", tmp_path / "ref.fa", "--emit-moves").stdout
    )
    fastq = catcaller("basecall", reads, "--emit-fastq", "--emit-moves").stdout
    command = [
        "minimap2",
        "-ayY",
        "--MD",
        "-x",
        "map-ont",
        "-o",
        tmp_path / "theirs.sam",
        tmp_path / "ref.fa",
        "-",
    ]
    subprocess.run(command, input=fastq, check=True, capture_output=True)

    def load(name):
        shared = ("NM", "MD", "SA", "mv", "qs", "RG", "ts", "st")
        return [
            (r.to_string().split("\t")[:11], [r.has_tag(t) and r.get_tag(t) for t in shared])
            for r in sam_records(tmp_path / name)
        ]

    assert load("ours.bam") == load("theirs.sam")
    assert [record.flag for record in sam_records(tmp_path / "ours.bam")] == [0, 16, 0, 2048, 4]


@needs_data
def test_real_rapid_barcodes_are_classified():
    with Basecaller(device="cpu", kit="SQK-RBK004") as caller:
        names = [
            call.barcode.name
            for call in caller.call(DATA / "r9" / "train" / "yeast.pod5")
            if call.barcode
        ]
    assert len(names) >= 175
    assert all(re.fullmatch("barcode0[1-4]", name) for name in names)
