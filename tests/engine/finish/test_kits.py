"""Custom kits, and reads that must not go to the wrong sample."""

import json
import pickle

import pytest
from catcaller.engine import InputError, RunInfo, Settings, UsageError
from catcaller.engine.finish import TRIAL_READS, Finisher
from catcaller.engine.finish.adapters import LIGATION, RAPID
from catcaller.engine.finish.kits import load_kit
from catcaller.engine.support.fastx import reverse_complement as flip
from helpers import mutate, random_dna

OUTER, INNER = "ATCAGGCTTAGCCA", "GGATCCTAGTCAAC"


@pytest.fixture
def own(random):
    return {f"BC{number:02}": random_dna(random, 24) for number in (1, 2, 3, 4)}


@pytest.fixture
def custom(tmp_path, own):
    def finisher(records=None, tables="", both_ends=False, **keys):
        usual = {"name": "own", "mask1_front": OUTER, "mask1_rear": INNER, "first_index": 1}
        keys = usual | {"barcode1_pattern": "BC%02i", "last_index": 4} | keys
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        (kit := tmp_path / "kit.toml").write_text(f"[arrangement]\n{lines}{tables}")
        records = records or own.items()
        (fasta := tmp_path / "own.fa").write_text("".join(f">{n}\n{s}\n" for n, s in records))
        return Finisher(Settings(kit=kit, barcode_sequences=fasta, barcode_both_ends=both_ends))

    return finisher


def sort(finisher, read):
    found, start, end = finisher.examine(read, None)
    return found.barcode and found.barcode.name, read[start:end]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mask_1_rear": "AC"}, "no key 'mask_1_rear'; the nearest is mask1_rear"),
        ({"tables": "[scorring]"}, "nearest is scoring"),
        ({"tables": "[scoring]\nmin_soft_flank_threshold = 0.3"}, "min_soft_flank_threshold"),
        ({"tables": "[scoring]\nmin_flank_score = 50"}, "from 0 to 1"),
        ({"rear_only_barcodes": "false"}, "true or false"),
        ({"rear_only_barcodes": True, "mask2_front": "AC"}, "does not go with"),
        ({"barcode2_pattern": "R%02i"}, "needs mask2_front"),
        ({"barcode1_pattern": "BC"}, "place for a number"),
        ({"last_index": 5}, "no sequence for BC05 in"),
        ({"records": [("BC01", "ACGT"), ("BC01", "TTGA")]}, "same name, BC01"),
        ({"records": [("BC01", "")]}, "BC01 in .* is empty"),
        ({"records": [("BC01", "ACGT"), ("BC02", "acgt")], "last_index": 2}, "same sequences"),
    ],
)
def test_a_kit_that_cannot_be_used_whole_is_refused(custom, changes, cause):
    with pytest.raises(InputError, match=cause):
        custom(**changes)


def test_records_that_go_unused_are_named(custom, tmp_path, caplog):
    custom(last_index=3)
    assert "such as BC04" in caplog.text
    assert "ONT's" in load_kit(tmp_path / "kit.toml").notes[0]
    (tmp_path / "wells.fa").write_text(">RB39\nACGT\n")
    with pytest.raises(InputError, match="RB39"):
        load_kit("SQK-RBK110-96", tmp_path / "wells.fa")


def test_rear_only_barcodes_are_sought_at_the_rear_alone(custom, own, random):
    finisher, insert = custom(rear_only_barcodes=True), random_dna(random, 500)
    mark = OUTER + own["BC02"] + INNER
    assert sort(finisher, insert + mark + "ACCA") == ("barcode02", insert)
    assert sort(finisher, mark + insert)[0] is None
    assert finisher.barcodes(RunInfo())[1].sequence == own["BC02"]


def test_each_scoring_key_decides_a_read(custom, own, random):
    barcode, insert = own["BC02"], random_dna(random, 500)
    mark, flawed = OUTER + barcode + INNER, f"{OUTER}{barcode[:8]}NNNN{barcode[12:]}{INNER}"
    strict = "min_separation_only_dist = 40\n"
    exact = f"{strict}max_barcode_penalty = 0\n"
    worn = f"{OUTER[:-4]}NN{OUTER[-2:]}{barcode}{INNER[:2]}NN{INNER[4:]}{insert}"
    cases = [
        (flawed + insert, f"{strict}max_barcode_penalty = 4", f"{strict}max_barcode_penalty = 3"),
        (flawed + insert, "max_barcode_penalty = 3", f"{strict}max_barcode_penalty = 3"),
        (mark + insert, "", "min_barcode_penalty_dist = 30"),
        (insert[:200] + mark + insert, "front_barcode_window = 300", ""),
        (insert[:80] + mark + insert, "barcode_end_proximity = 85", "barcode_end_proximity = 75"),
        (worn, "min_flank_score = 0.8", "min_flank_score = 0.9"),
        (worn, f"{exact}flank_left_pad = 2\nflank_right_pad = 2", f"{exact}flank_left_pad = 2"),
        (worn, f"{exact}flank_left_pad = 0\nflank_right_pad = 0", f"{exact}flank_right_pad = 2"),
        (mark + insert + OUTER + insert[:24] + INNER + insert, "", "midstrand_flank_score = 0.9"),
        (insert + flip(mark) + insert[:200], "rear_barcode_window = 300", ""),
    ]
    ends = {"mask2_front": OUTER, "mask2_rear": INNER}
    for read, *tables in cases:
        finishers = [custom(tables=f"[scoring]\n{table}", **ends) for table in tables]
        assert [sort(finisher, read)[0] for finisher in finishers] == ["barcode02", None], tables
        assert finishers[0].kits[0].identity() != finishers[1].kits[0].identity()


@pytest.mark.parametrize("inner", [INNER, "TTGACGCATGCATG"])
def test_samples_that_share_barcodes_are_told_apart_by_the_pair(custom, own, random, inner):
    (a, b, c, d), insert = own.values(), random_dna(random, 500)
    pairs = dict(enumerate([(a, c), (a, d), (b, c), (b, b)], 1))
    records = [(f"{end}{n}", p[side]) for n, p in pairs.items() for side, end in enumerate("FR")]
    names = {"barcode1_pattern": "F%i", "barcode2_pattern": "R%i"}
    finisher = custom(records, mask2_front=OUTER, mask2_rear=inner, **names)
    for number, (front, rear) in pairs.items():
        read = OUTER + front + INNER + insert + flip(OUTER + rear + inner)
        assert sort(finisher, read) == (f"barcode0{number}", insert)
        assert sort(finisher, flip(read)) == (f"barcode0{number}", flip(insert))
    assert sort(finisher, OUTER + a + INNER + insert)[0] is None
    assert sort(finisher, OUTER + b + INNER + insert + flip(OUTER + d + inner))[0] is None


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_small_kit_does_not_claim_other_barcodes(custom, own, random, size):
    finisher, insert = custom(last_index=size), random_dna(random, 200)

    def claimed(barcodes):
        reads = (mutate(random, OUTER + bases + INNER, 5) + insert for bases in barcodes)
        return sum(bool(sort(finisher, read)[0]) for read in reads)

    assert claimed(random_dna(random, 24) for _ in range(1000)) < 5
    assert claimed([own["BC01"]] * 100) > 95


@pytest.mark.parametrize("name", ["EXP-NBD104", "SQK-RBK004", "SQK-16S024"])
def test_a_read_of_two_molecules_goes_to_no_sample(name, random):
    finisher, end = Finisher(Settings(kit=name)), load_kit(name).ends[0]
    first, second = (end.outer + end.barcodes[f"barcode0{n}"] + end.inner for n in (1, 2))
    start, rest = first + random_dna(random, 600), random_dna(random, 20_000)
    for joint in (mutate(random, second, 3), flip(second), LIGATION, flip(RAPID)):
        assert sort(finisher, start + joint + rest) == (None, start + joint + rest)
    assert sort(finisher, start + end.inner[:22] + rest)[0] == "barcode01"


def test_a_barcode_without_flanks_is_found_in_mid_read(custom, own, random):
    finisher, insert = custom(mask1_front="", mask1_rear=""), random_dna(random, 3000)
    assert sort(finisher, own["BC01"] + insert + insert)[0] == "barcode01"
    assert sort(finisher, own["BC01"] + insert + flip(own["BC02"]) + insert)[0] is None


@pytest.mark.parametrize("kit", [None, "EXP-NBD114", "SQK-RBK004"])
def test_an_unclassified_read_keeps_any_barcode(kit, random):
    finisher, insert = Finisher(Settings(kit=kit)), random_dna(random, 300)
    barcodes = [*load_kit("SQK-RBK114-96").ends[0].barcodes.values()][24:]
    for barcode in [*barcodes, *(random_dna(random, 24) for _ in range(100))]:
        for outer in ("GCTTGGGTGTTTAACC", ""):
            read = LIGATION + outer + barcode + RAPID + insert
            assert sort(finisher, read) == (None, read[len(LIGATION) :])


def test_a_flank_that_went_with_the_adapter_is_not_missed(random):
    finisher, insert = Finisher(Settings(kit="SQK-RBK001")), random_dna(random, 300)
    read = finisher.kits[0].ends[0].barcodes["barcode03"] + RAPID + insert
    assert finisher.examine(read, None)[0].score == 1


def test_perfect_flanks_do_not_pass_off_a_stray_barcode(random):
    finisher, insert = Finisher(Settings(kit="EXP-NBD104")), random_dna(random, 300)
    end = finisher.kits[0].ends[0]
    reads = (end.outer + random_dna(random, 24) + end.inner + insert for _ in range(1000))
    assert sum(bool(sort(finisher, read)[0]) for read in reads) < 5


def test_a_wrong_kit_is_pointed_out_once(caplog):
    run = RunInfo(kit="sqk-rbk004")
    Finisher(Settings(kit="SQK-RBK004")).review(run, TRIAL_READS, TRIAL_READS // 2)
    assert not caplog.text
    finisher = Finisher(Settings(kit="EXP-NBD104"))
    for _ in range(TRIAL_READS):
        finisher.review(run, 15, 1)
    assert caplog.text.count("their kit is SQK-RBK004, not EXP-NBD104") == 1
    assert caplog.text.count("nearly all reads are unclassified") == 1


def test_a_pickled_finisher_needs_none_of_its_files(custom, own, random, tmp_path):
    finisher, insert = custom(), random_dna(random, 500)
    read = OUTER + own["BC03"] + INNER + insert
    unused, answer, used = pickle.dumps(finisher), sort(finisher, read), pickle.dumps(finisher)
    for file in tmp_path.iterdir():
        file.unlink()
    assert answer == ("barcode03", insert)
    assert sort(pickle.loads(unused), read) == sort(pickle.loads(used), read) == answer


def marked(kit, number):
    end = load_kit(kit).ends[0]
    return end.outer + end.barcodes[f"barcode{number:02}"] + end.inner


def test_several_kits_compete_and_keep_their_samples_apart(random):
    finisher = Finisher(Settings(kit="EXP-NBD104, exp-nbd114 SQK-RBK114-24"))
    insert = random_dna(random, 400)
    # The rapid and the native barcode13 have the same bases, and differ only in their flanks.
    for kit, number in [("EXP-NBD104", 1), ("EXP-NBD114", 13), ("SQK-RBK114-24", 13)]:
        found = finisher.examine(mutate(random, marked(kit, number), 2) + insert, None)[0]
        assert found.barcode.folder == f"{kit}_barcode{number:02}"
    chimera = marked("EXP-NBD104", 1) + insert + flip(marked("EXP-NBD114", 13))
    assert sort(finisher, chimera)[0] is None
    assert sort(finisher, insert + flip(marked("SQK-RBK114-24", 2)))[0] is None
    with pytest.raises(UsageError, match="both have barcode01"):
        Finisher(Settings(kit="EXP-NBD104,EXP-NBD196"))


def test_a_sheet_gives_the_kits(tmp_path, random):
    def finisher(rows, **settings):
        (sheet := tmp_path / "sheet.csv").write_text(f"kit,barcode,alias\n{rows}")
        return Finisher(Settings(sample_sheet=sheet, **settings))

    kits = "SQK-LSK109 EXP-NBD104 EXP-NBD114"
    both = finisher(f"{kits},1,a\n{kits},13,b\nSQK-RBK004,1,c")
    reads = [marked("EXP-NBD104", 1), marked("EXP-NBD114", 13), marked("SQK-RBK004", 1)]
    found = [both.examine(read + random_dna(random, 300), None)[0] for read in reads]
    assert [each.barcode.alias for each in found] == ["a", "b", "c"]
    with pytest.raises(UsageError, match="no known barcoding kit"):
        finisher("SQK-LSK109,1,a")
    with pytest.raises(InputError, match="line 2: several of the kits have a barcode01"):
        finisher(",1,a", kit="EXP-NBD104 SQK-RBK004")
