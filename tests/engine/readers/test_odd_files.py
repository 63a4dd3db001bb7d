"""No optional field, however odd, costs a read, and a refusal names its real cause."""

import os
import resource
import struct
from datetime import UTC, datetime

import h5py
import numpy as np
import pyslow5
import pytest
from catcaller.engine import open_reads
from helpers import DATA, catcaller, needs_data, read_id, sam_records, write_pod5

SIGNAL = np.arange(300, dtype=np.int16)
FAST5_FIELDS = {
    "Raw": ["start_mux", "read_number", "start_time", "end_reason", "num_minknow_events"],
    "channel_id": ["offset", "range", "digitisation", "channel_number", "sampling_rate"],
    "tracking_id": ["run_id", "exp_start_time", "flow_cell_id", "version"],
    "context_tags": ["sequencing_kit", "selected_speed_bases_per_second"],
}
ODD_VALUES = [
    *("", "n/a", "9" * 5000, np.bytes_(b"\xff\xfe"), np.void(b"\0\1"), h5py.Empty("f")),
    *(np.nan, np.inf, -1, 1e300, 1e-300, np.uint64(2**64 - 1), True, 1j),
    *(np.empty(0), [1, 2], [[3]], np.array([b"a", b"b"]), np.zeros((), "i4,f4")),
]
SLOW5_COLUMNS = (
    "#char*\tuint32_t\tdouble\tdouble\tdouble\tdouble\tuint64_t\tint16_t*\t{}\n#read_id\tread_group"
    "\tdigitisation\toffset\trange\tsampling_rate\tlen_raw_signal\traw_signal\t{}\n"
)


def write_fast5(path, reads):
    with h5py.File(path, "w") as file:
        for number, groups in enumerate(reads):
            read = file.create_group(f"read_{number:03}")
            read["Raw/Signal"] = SIGNAL
            for name, attributes in groups.items():
                read.require_group(name).attrs.update(attributes)
    return path


def write_blow5(path, kind, name, values, version=(0, 2, 0), tags=b"@run_id\trun\n"):
    """Uncompressed, with one optional field whose values are given as bytes."""
    header = tags + SLOW5_COLUMNS.format(kind, name).encode()
    data = struct.pack("<6s4BI50xI", b"BLOW5\1", *version, 0, 1, len(header)) + header
    for number, value in enumerate(values):
        record = struct.pack("<H3sI4dQ", 3, b"%03d" % number, 0, 8192, 0, 1400, 4000, len(SIGNAL))
        record += SIGNAL.tobytes() + value
        data += struct.pack("<Q", len(record)) + record
    path.write_bytes(data + b"5WOLB")
    return path


def blow5_text(value):
    return struct.pack("<Q", len(value)) + value


def test_odd_optional_fields_cost_no_read_in_any_format(tmp_path, long_signal):
    odd = [
        {group: dict.fromkeys(names, value) for group, names in FAST5_FIELDS.items()}
        for value in ODD_VALUES
    ]
    for groups in odd:  # A rate that is a number is believed.
        groups["channel_id"]["sampling_rate"] = [1, 2]
    with h5py.File(write_fast5(tmp_path / "a.fast5", [*odd, {}]), "a") as file:
        file[f"read_{len(odd):03}/tracking_id"] = h5py.SoftLink("/nowhere")
    texts = [b"", b".", b"x", b"\xff", b"1.5", b"-1", b"9" * 30, b"1,2"]
    columns = SLOW5_COLUMNS.format("uint8_t\tuint8_t\tnovel", "start_mux\tend_reason\tother")
    (tmp_path / "b.slow5").write_bytes(
        b"#slow5_version\t0.2.0\n#num_read_groups\t1\n@a\t\xff\n@a\n"
        + columns.encode()
        + b"".join(
            b"text%d\t0\t0\tnan\t.\t.\t2\t1,2\t%s\t%s\r\n" % (n, t, t) for n, t in enumerate(texts)
        )
    )
    values = list(map(blow5_text, texts))
    blow5 = write_blow5(
        tmp_path / "c.blow5", "char*", "channel_number", values, tags=b"@a\t\xff\n@a\n"
    )
    blow5.write_bytes(blow5.read_bytes().replace(b"\3\x0000", b"\3\0b0"))
    start = datetime(2001, 1, 1, tzinfo=UTC)
    pod5 = write_pod5(
        tmp_path / "d.pod5",
        [long_signal[:3000]],
        sample_id="MARK",
        acquisition_start_time=start,
        tracking_id={"a": "MARK"},
    )
    when = struct.pack("<q", int(start.timestamp() * 1000))
    data = pod5.read_bytes()
    assert when in data
    pod5.write_bytes(data.replace(b"MARK", b"\xff" * 4).replace(when, struct.pack("<q", 2**62)))
    catcaller("basecall", tmp_path, "-o", tmp_path / "out")
    records = [record for path in tmp_path.glob("out/**/*.bam") for record in sam_records(path)]
    assert len(records) == len(odd) + 1 + 2 * len(texts) + 1


def test_a_value_in_an_unusual_type_is_understood(tmp_path):
    channel = {"channel_number": [b"12"], "sampling_rate": "4000.0", "offset": [[3]]}
    channel |= {"range": b"1024", "digitisation": 8192}
    raw = {"read_id": [b"own"], "start_mux": 2.0, "end_reason": "signal_positive"}
    (read,) = open_reads(write_fast5(tmp_path / "a.fast5", [{"Raw": raw, "channel_id": channel}]))
    assert (read.read_id, read.channel, read.mux) == ("own", 12, 2)
    assert (read.calibration, read.run.chemistry.sample_rate) == ((3, 0.125), 4000)
    assert read.end_reason == "signal_positive"


@pytest.mark.parametrize(
    ("tags", "four", "five"),
    [
        ({"distribution_version": "19.12.6"}, "signal_positive", "signal_negative"),
        ({"version": "4.2.5"}, "signal_positive", "signal_negative"),
        ({"distribution_version": "21.06.0"}, "data_service_unblock_mux_change", "signal_positive"),
        ({"run_id": "a"}, "data_service_unblock_mux_change", "signal_positive"),
    ],
)
def test_bare_end_reasons_are_numbered_as_their_minknow_did(tmp_path, tags, four, five):
    reads = [{"Raw": {"end_reason": np.uint8(n)}, "tracking_id": tags} for n in (4, 5, 99)]
    write_fast5(tmp_path / "a.fast5", reads)
    header = "".join(f"@{key}\t{value}\n" for key, value in tags.items()).encode()
    write_blow5(tmp_path / "b.blow5", "uint8_t", "end_reason", [b"\4", b"\5", b"c"], tags=header)
    assert [read.end_reason for read in open_reads(tmp_path)] == [four, five, "unknown"] * 2


def test_a_refusal_names_its_cause(tmp_path):
    newer = write_blow5(tmp_path / "a.blow5", "uint8_t", "start_mux", [b"\1"], version=(1, 1, 0))
    (tmp_path / "b.blow5").write_bytes(b"BLOW5\1\0\2\0\x09" + newer.read_bytes()[10:])
    (tmp_path / "c.slow5").write_text("#slow5_version\t2.0.0\n")
    (tmp_path / "d.blow5").write_text("<html>")
    with h5py.File(tmp_path / "e.fast5", "w") as file:
        file["read_a/Raw/Signal"] = [1, 70_000]
    skipped = []
    assert not list(open_reads(tmp_path, on_skip=skipped.append))
    causes = ["1.1.0, newer", "compression", "2.0.0, newer", "does not begin", "16 bits"]
    assert all(cause in item.reason for cause, item in zip(causes, skipped, strict=True))


def test_a_full_temporary_folder_costs_only_the_read_that_does_not_fit(tmp_path, long_signal):
    file = pyslow5.Open(str(tmp_path / "a.blow5"), "w")
    file.write_header({"run_id": "run", "flow_cell_product_code": "FLO-MIN106"})
    scaling = {"digitisation": 8192.0, "offset": 0.0, "range": 1400.0, "sampling_rate": 4000.0}
    for number, samples in enumerate([500, 500, 200_000, 500]):
        signal = np.resize(long_signal[1000:], samples)
        own = {"read_id": read_id(number), "len_raw_signal": samples, "signal": signal}
        file.write_record(scaling | own | {"read_group": 0})
    file.close()
    result = catcaller(
        *("basecall", tmp_path, "--emit-fasta"),
        status=3,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert (result.stdout.count(b">"), result.log.count("TMPDIR")) == (3, 1)


@needs_data
def test_an_old_pod5_file_needs_no_working_folder_and_leaves_nothing(tmp_path):
    path, environment = DATA / "formats/pod5_v1_SAME4.pod5", os.environ | {"TMPDIR": str(tmp_path)}
    result = catcaller("basecall", path, "--emit-fasta", "-n", 1, cwd="/proc", env=environment)
    assert result.stdout.startswith(b">")
    assert not list(tmp_path.iterdir())
