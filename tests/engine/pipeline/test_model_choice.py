"""Where metadata leave the chemistry in doubt, the signal decides."""

import shutil
from itertools import islice

import numpy as np
import pytest
from catcaller.engine import Basecaller, Job, Read, RunInfo, SkippedInput, open_reads
from catcaller.engine.models.chemistry import Suitability, detect_chemistry
from catcaller.engine.readers import Part, Readers, find_parts
from catcaller.engine.readers.file_reader import FileReader
from catcaller.engine.runs.job import Hooks
from catcaller.engine.runs.stream import call_to_stream
from helpers import DATA, catcaller, needs_data, random_dna, read_id, sam_records, write_pod5

UNNAMED = {"context_tags": {}}
R9 = Suitability("dna", "r9.4.1", 450, (4000,))


@pytest.fixture(scope="module")
def foreign():
    """Signal of a pore that no model knows, at 300 bases a second."""
    random = np.random.default_rng(0)
    bases = random.integers(4, size=2000)
    levels = 500 + np.convolve(np.array([0, 130, 20, 170])[bases], [0.2, 0.6, 0.1, 0.1], "valid")
    signal = np.repeat(levels, 2 + random.geometric(1 / 11, len(levels)))
    return random.normal(signal, 10).astype(np.int16)


@pytest.fixture(scope="module")
def clear(signal_of):
    return signal_of(random_dna(np.random.default_rng(0), 500))


def verdicts(caller, part, wanted=None):
    with Readers(wanted) as reader:
        return [
            verdict
            for batch, called in caller.outcomes(reader.read([part]), None)
            for verdict in [True] * called.counts.called_reads + [False] * len(batch.skipped)
        ]


@pytest.mark.parametrize(
    "metadata",
    [
        UNNAMED,
        UNNAMED | {"sequencing_kit": "SQK-LSK109"},
        UNNAMED | {"flow_cell_product_code": "FLO-NEW999"},
        {"sample_rate": 0},
    ],
    ids=["nothing", "only a kit", "an unlisted flow cell", "no sample rate"],
)
def test_the_signal_decides(caller, tmp_path, long_signal, foreign, metadata):
    write_pod5(tmp_path / "a.pod5", np.split(long_signal[:9000], 3), **metadata)
    write_pod5(tmp_path / "b.pod5", np.split(foreign[:21_000], 7), 3, **metadata)
    skipped = []
    calls = caller.call(open_reads(tmp_path), on_skip=skipped.append)
    assert [call.read_id for call in calls] == [read_id(number) for number in range(3)]
    assert [item.read_id for item in skipped] == [read_id(number) for number in range(3, 10)]


def test_the_command_refuses_a_file_that_no_model_fits(tmp_path, foreign):
    path = write_pod5(tmp_path / "a.pod5", np.split(foreign[:20_000], 2), **UNNAMED)
    log = catcaller("basecall", path, status=1).log
    assert log.count("a.pod5: wrong signal") == 1
    assert "--force-model" not in log
    assert catcaller("basecall", path, "--force-model", "--emit-fasta").stdout.count(b">") == 2


def test_a_file_has_one_verdict_however_it_is_read(tmp_path, clear, foreign):
    """Its last read would get the other one alone."""
    good = write_pod5(tmp_path / "a.pod5", [clear, foreign[:20_000]], **UNNAMED)
    bad = write_pod5(tmp_path / "b.pod5", [foreign, foreign[:500]], **UNNAMED)
    with Basecaller(device="cpu", threads=3, batch_size=1) as caller:
        for path, verdict in ((good, True), (bad, False)):
            assert verdicts(caller, Part(path, start=1)) == [verdict]
            assert verdicts(caller, Part(path), frozenset([read_id(1)])) == [verdict]
            assert verdicts(caller, Part(path)) == [verdict] * 2


def test_a_bare_array_is_its_own_sample(caller, long_signal, foreign, random):
    stall = random.normal(500, 10, 20_000).astype(np.int16)
    given = []
    with pytest.raises(SkippedInput, match="wrong signal") as raised:
        given.extend(caller.call([Read("a", foreign), long_signal[:9000], stall, foreign[:2000]]))
    assert (len(given), [item.reads for item in raised.value.skipped]) == (3, [1])


def test_the_signal_picks_among_a_tiers_models(model, tmp_path, monkeypatch, clear):
    for pore, bias in (("r9.4.1", "bias = -20\n#"), ("x1", "bias = ")):
        description = shutil.copytree(model.path, tmp_path / "models" / pore) / "model.toml"
        text = description.read_text().replace("r9.4.1", pore)
        description.write_text(text.replace("bias = ", bias))
    monkeypatch.setattr("catcaller.engine.models.catalogue.SHIPPED", tmp_path / "models")
    path = write_pod5(tmp_path / "a.pod5", [clear] * 2, **UNNAMED)
    with Basecaller(device="cpu") as caller:
        assert [call.model[:7] for call in caller.call(path)] == ["dna_x1_"] * 2
        with (tmp_path / "a.bam").open("wb") as bam:
            call_to_stream(caller, find_parts(path), bam, Job(), Hooks(), False)
    record, _ = sam_records(tmp_path / "a.bam")
    assert record.get_tag("RG") in [group["ID"] for group in record.header.to_dict()["RG"]]


def test_a_crash_while_sampling_costs_no_read(tmp_path, long_signal, monkeypatch):
    path = write_pod5(tmp_path / "a.pod5", [np.tile(long_signal, 20)] * 3, **UNNAMED)
    ask, kills = Readers._ask, []

    def dying(readers, method, *arguments):
        if method is FileReader.samples:
            kills.append([worker.process.kill() for worker in readers._workers._all])
        return ask(readers, method, *arguments)

    monkeypatch.setattr(Readers, "_ask", dying)
    assert [read.read_id for read in open_reads(path)] == [read_id(n) for n in range(3)]
    assert len(kills) == 1


@needs_data
@pytest.mark.parametrize(
    "name",
    [
        "r10/train/human_4khz.blow5",
        "r10/train/oligo_5khz.pod5",
        "formats/pod5_v4_rna004.pod5",
        "formats/blow5_v0.2.0_zlib_exzd_degraded_rna002.blow5",
    ],
)
def test_real_signal_of_another_pore_or_molecule_is_refused(caller, tmp_path, name):
    signals = [read.signal[:50_000] for read in islice(open_reads(DATA / name), 8)]
    path = write_pod5(tmp_path / "a.pod5", signals, **UNNAMED)
    assert verdicts(caller, Part(path)) == [False] * len(signals)


@needs_data
def test_a_file_of_a_runs_worst_reads_is_called(caller, tmp_path):
    signals = [read.signal[:5000] for read in islice(open_reads(DATA / "r9/train/ecoli.pod5"), 50)]
    poor = [
        each
        for each, call in zip(signals, caller.call(signals), strict=True)
        if call.mean_qscore < 6
    ]
    assert len(poor) >= 5
    assert all(verdicts(caller, Part(write_pod5(tmp_path / "a.pod5", poor, **UNNAMED))))


@pytest.mark.parametrize(
    ("cell", "kit", "rate", "mismatch", "near"),
    [
        ("FLO-FLGOP1", "SQK-LSK109", 4000, None, True),
        ("FLO-UNKNOWN FLO-MIN106", "", 4000, None, True),
        ("FLO-MIN106", "SQK-LSK112", 4000, "speed", True),
        ("FLO-PRO002", "sqk-nbd112-96", 4000, "speed", True),
        ("FLO-MIN106", "SQK-LSK109", 6024, "sample rate", True),
        ("FLO-MIN107", "SQK-LSK308", 4000, "pore", True),
        ("FLO-MIN106", "SQK-LSK109", 1000, "sample rate", False),
        ("FLO-MIN114", "SQK-LSK114", 4000, "pore", False),
        ("FLO-MIN106", "SQK-RNA002", 3012, "molecule", False),
        ("", "", 5000, "sample rate", False),
    ],
)
def test_forcing_is_advised_only_where_it_helps(caller, cell, kit, rate, mismatch, near):
    chemistry = detect_chemistry({"flow_cell_product_code": cell, "sequencing_kit": kit}, rate)
    assert (R9.mismatch(chemistry), R9.is_near(chemistry)) == (mismatch, near)
    skipped = []
    read = Read("a", np.arange(9), RunInfo(chemistry=chemistry))
    list(caller.call(read, on_skip=skipped.append))
    assert ["--force-model" in item.reason for item in skipped] == [near] * bool(mismatch)
