import csv
import hashlib
import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pyslow5
import pytest
from catcaller.engine import InputError, open_reads
from catcaller.engine.models.chemistry import Suitability, detect_chemistry
from catcaller.engine.readers import Part, Readers, find_parts, pool
from catcaller.engine.support.workers import Workers
from fragile_reader import Fragile
from helpers import DATA, needs_data, read_id, write_pod5

FORMATS = (
    list(csv.DictReader((DATA / "formats.tsv").read_text().splitlines(), delimiter="\t"))
    if DATA.is_dir()
    else []
)


@pytest.fixture(scope="module")
def reader():
    with Readers() as shared:
        yield shared


def read_all(reader, *parts):
    batches = list(reader.read([part if isinstance(part, Part) else Part(part) for part in parts]))
    reads = [read for batch in batches for read in batch.reads.unpacked()]
    return reads, [skipped for batch in batches for skipped in batch.skipped]


@needs_data
@pytest.mark.parametrize("row", FORMATS, ids=lambda row: row["file"])
def test_sample_files_give_their_listed_values(row, reader):
    reads, skipped = read_all(reader, DATA / "formats" / row["file"])
    if row["signal_md5"] == "-":
        assert not reads
        assert len(skipped) == 1
        assert row["file"] in str(skipped[0])
        assert "\n" not in str(skipped[0])
        return
    assert not skipped
    reads.sort(key=lambda read: read.read_id)
    assert (len(reads), sum(len(read.signal) for read in reads)) == (
        int(row["reads"]),
        int(row["samples"]),
    )
    assert (
        hashlib.md5(b"".join(read.signal.tobytes() for read in reads)).hexdigest()
        == row["signal_md5"]
    )
    found = {
        "sample_rate": {f"{read.run.chemistry.sample_rate or 0:g}".lstrip("0") for read in reads},
        "flow_cell": {read.run.flow_cell for read in reads},
        "kit": {read.run.kit for read in reads},
        "experiment_type": {read.run.experiment_type for read in reads},
    }
    for column, values in found.items():
        assert {value or "-" for value in values} == set(row[column].split(",")), column
    surveyed = {run.run_id for run in reader.survey(DATA / "formats" / row["file"]).runs}
    assert surveyed >= {read.run.run_id for read in reads}


@needs_data
def test_damaged_copies_lose_no_read_silently(tmp_path, reader, monkeypatch):
    """Set CATCALLER_DAMAGED_COPIES for a longer run."""
    monkeypatch.setattr(pool, "STALL_SECONDS", 10)
    random = np.random.default_rng(0)
    rows = [row for row in FORMATS if row["signal_md5"] != "-" and int(row["samples"]) < 400_000]
    for number in range(int(os.environ.get("CATCALLER_DAMAGED_COPIES", 100))):
        row = rows[number % len(rows)]
        data = bytearray((DATA / "formats" / row["file"]).read_bytes())
        at, kind = random.integers(len(data)), random.integers(4)
        if kind == 0:
            del data[at:]
        elif kind == 1:
            data[at : at + 512] = bytes(len(data[at : at + 512]))
        elif kind == 2:
            data[at : at + 64] = random.bytes(len(data[at : at + 64]))
        else:
            for place in random.integers(len(data), size=10):
                data[place] ^= 1 << random.integers(8)
        (path := tmp_path / f"{number}_{row['file']}").write_bytes(data)
        reads, skipped = read_all(reader, path)
        assert len(reads) == int(row["reads"]) or skipped, path.name
        path.unlink()


@pytest.mark.parametrize(
    ("fault", "word", "places", "lost"),
    [
        (signal.SIGSEGV, "crashed", [2], [(2, 1)]),
        (signal.SIGSTOP, "hung", [0], [(0, 1)]),
        (signal.SIGSEGV, "crashed", [0, 2, 3], [(0, 1), (2, 1), (3, 3)]),
    ],
)
def test_a_reader_that_dies_or_hangs_costs_named_reads(
    tmp_path, random, monkeypatch, fault, word, places, lost
):
    first = write_pod5(tmp_path / "a.pod5", random.integers(0, 999, (6, 1000)))
    second = write_pod5(tmp_path / "b.pod5", [np.arange(10)], first_id=6)
    monkeypatch.setattr(pool, "STALL_SECONDS", 4 if word == "hung" else 120)
    monkeypatch.setattr(
        pool, "Workers", lambda _, count: Workers(Fragile(fault, places, None, 10**6), count)
    )
    with Readers() as reader:
        reads, skipped = read_all(reader, first, second)
    assert [(each.path, each.index, each.reads) for each in skipped] == [
        (first, *at) for at in lost
    ]
    assert all(word in each.reason for each in skipped)
    gone = {index + n for index, count in lost for n in range(count)}
    assert [read.read_id for read in reads] == [read_id(n) for n in range(7) if n not in gone]


def test_a_reader_that_is_killed_in_passing_costs_nothing(tmp_path, random):
    path = write_pod5(tmp_path / "a.pod5", random.integers(0, 999, (6, 1000)))
    with Readers() as reader:
        assert reader.survey(path).reads == 6
        for worker in reader._workers._all:
            worker.process.kill()
        reads, skipped = read_all(reader, path)
    assert ([read.index for read in reads], skipped) == ([*range(6)], [])


@pytest.mark.parametrize("batch_samples", [5000, 300_000])
def test_several_readers_give_every_read_once_and_in_order(tmp_path, random, batch_samples):
    signals = [random.integers(0, 999, size) for size in random.integers(0, 200, 150) ** 2]
    for first, stop in ((0, 100), (100, 101), (101, 150)):
        write_pod5(tmp_path / f"{first:03}.pod5", signals[first:stop], first)
    parts = find_parts(tmp_path)
    with Readers(None, 2, batch_samples) as readers:
        batches = list(readers.read(parts))
    reads = [read for batch in batches for read in batch.reads.unpacked()]
    assert [read.read_id for read in reads] == [read_id(n) for n in range(150)]
    assert all(np.array_equal(read.signal, true) for read, true in zip(reads, signals, strict=True))
    assert max(len(batch.reads.signal) for batch in batches) < batch_samples + 40_000
    assert [batch.part for batch in batches if batch.is_last] == parts
    assert sum(batch.size for batch in batches) == pytest.approx(sum(part.size for part in parts))


def test_a_file_still_being_written_is_named_with_a_remedy(tmp_path, reader):
    path = write_pod5(tmp_path / "a.pod5", [np.arange(5000)])
    path.write_bytes(path.read_bytes()[:-30])
    assert "pod5 recover" in read_all(reader, path)[1][0].reason


def test_a_read_past_the_limit_is_refused_without_loading_it(tmp_path, reader):
    with h5py.File(tmp_path / "huge.fast5", "w") as file:
        file.create_dataset("read_a/Raw/Signal", (10**11,), np.int16, chunks=(1000,))
        file["read_b/Raw/Signal"] = np.arange(9, dtype=np.int16)
    reads, skipped = read_all(reader, tmp_path / "huge.fast5")
    assert [read.read_id for read in reads] == ["b"]
    assert (skipped[0].read_id, "limit" in skipped[0].reason) == ("a", True)


def test_folders_are_searched_through_links_and_each_file_is_found_once(tmp_path):
    first = write_pod5(tmp_path / "run é 1" / "a b.POD5", [np.arange(9)])
    write_pod5(tmp_path / "elsewhere" / "c.pod5", [np.arange(9)], first_id=1)
    (first.parent / "loop").symlink_to(first.parent)
    (first.parent / "self").symlink_to(first.parent / "self")
    (first.parent / "more").symlink_to(tmp_path / "elsewhere")
    (first.parent / "z.pod5").symlink_to(tmp_path / "gone")
    (first.parent / "._a b.POD5").write_bytes(b"resource fork")
    skipped = []
    reads = open_reads([first.parent, first], on_skip=skipped.append)
    assert [read.read_id for read in reads] == [read_id(0), read_id(1)]
    assert [item.path.name for item in skipped] == ["self", "z.pod5"]


def test_missing_or_empty_input_is_an_error(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        find_parts(tmp_path / "nothing")
    with pytest.raises(InputError, match=r"no \.pod5"):
        find_parts(tmp_path)


R9 = Suitability("dna", "r9.4.1", 450, (4000,))
R10 = Suitability("dna", "r10.4.1", 400, (4000, 5000))


@pytest.mark.parametrize(
    ("tags", "rate", "suitability", "mismatch"),
    [
        ({}, 4000, R9, None),
        ({}, 6024, R9, "sample rate"),
        ({}, None, R9, "sample rate"),
        ({"flowcell_type": "flo-min106"}, 4000, R9, None),
        (
            {"flow_cell_product_code": "FLO-MIN111", "sequencing_kit": "sqk-lsk109"},
            4000,
            R9,
            "pore",
        ),
        ({"flow_cell_product_code": "FLO-MIN999"}, 4000, R9, "pore"),
        ({"sequencing_kit": "sqk-nbd114-96"}, 4000, R9, "pore"),
        ({"exp_script_name": r"C:\internal\NC_48Hr_FLO-MIN106_SQK-LSK108.py"}, 4000, R9, None),
        ({"exp_script_name": "sequencing/x:FLO-MIN107:SQK-LSK308"}, 4000, R9, "pore"),
        ({"flowcell_type": "FLO-MIN106", "sequencing_kit": "sqk-rna002"}, 4000, R9, "molecule"),
        ({"experiment_type": "rna"}, 4000, R9, "molecule"),
        ({"flowcell_type": "FLO-MIN106", "sequencing_kit": "sqk-pcs109"}, 4000, R9, None),
        ({"basecall_config_filename": "dna_r10.3_450bps_fast.cfg"}, 4000, R9, "pore"),
        ({"flow_cell_product_code": "FLO-PRO114M"}, 5000, R10, None),
        ({"flow_cell_product_code": "FLO-MIN112"}, 4000, R10, "pore"),
        ({"sequencing_kit": "sqk-lsk114-260"}, 4000, R10, "speed"),
        (
            {"exp_script_name": "sequencing_MIN114_DNA_e8_2_260K:FLO-MIN114:SQK-LSK114"},
            4000,
            R10,
            "speed",
        ),
        (
            {"flowcell_type": "FLO-MIN114", "selected_speed_bases_per_second": "260"},
            4000,
            R10,
            "speed",
        ),
        ({"basecall_config_filename": "dna_r10.4.1_e8.2_260bps_hac.cfg"}, 4000, R10, "speed"),
    ],
)
def test_chemistry_is_found_wherever_it_is_stated(tags, rate, suitability, mismatch):
    assert suitability.mismatch(detect_chemistry(tags, rate)) == mismatch


def test_reading_a_pod5_file_does_not_keep_it_in_memory(tmp_path, random):
    def peak_kilobytes(reads):
        path = write_pod5(
            tmp_path / f"{reads}.pod5", (random.integers(0, 999, 50_000) for _ in range(reads))
        )
        with Readers() as reader:
            assert sum(len(batch.reads) for batch in reader.read([Part(path)])) == reads
            (worker,) = reader._workers._all
            return int(
                Path(f"/proc/{worker.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            )

    # The larger file has 100 MB more.
    assert peak_kilobytes(2000) - peak_kilobytes(500) < 40_000


@pytest.mark.parametrize("suffix", [".blow5", ".slow5"])
def test_slow5_is_read_from_any_record_and_past_a_damaged_one(tmp_path, reader, random, suffix):
    path, signals = tmp_path / f"reads{suffix}", random.integers(0, 999, (40, 300_000), np.int16)
    file = pyslow5.Open(str(path), "w")
    file.write_header({"run_id": "run"})
    scaling = {"digitisation": 8192.0, "offset": 0.0, "range": 1400.0, "sampling_rate": 4000.0}
    for number, values in enumerate(signals):
        own = {
            "read_id": str(number),
            "read_group": 0,
            "len_raw_signal": len(values),
            "signal": values,
        }
        file.write_record(scaling | own)
    file.close()
    reads = read_all(reader, Part(path, 7, 38))[0]
    np.testing.assert_array_equal([read.signal for read in reads], signals[7:38])
    data = bytearray(path.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 50] = b"x" * 50
    path.write_bytes(data)
    reads, skipped = read_all(reader, path)
    assert [item.index for item in skipped] == [13]
    assert [int(read.read_id) for read in reads] == [n for n in range(40) if n != 13]
    assert [file.name for file in tmp_path.iterdir()] == [path.name]
