"""Live calling, as a program that decides on reads meets it."""

import gc
import os
import re
import shutil
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from threading import Event

import numpy as np
import pytest
from catcaller.engine import (
    Basecaller,
    Cancelled,
    DeviceError,
    InputError,
    RunInfo,
    UsageError,
    open_reads,
)
from catcaller.engine.backends.int8 import FusedSlot
from catcaller.engine.finish.adapters import LIGATION
from catcaller.engine.finish.kits import load_kit
from catcaller.engine.live import growing, work
from helpers import DATA, EXAMPLE, identity, needs_data, random_dna

PATIENT = {"max_delay": 600}


def feed(live, signal, sizes=1600, channel=1, name="read", calibration=None):
    """The answer to each chunk."""
    cuts = range(sizes, len(signal), sizes) if isinstance(sizes, int) else sizes
    answers = []
    for chunk in np.split(signal, cuts):
        live.push(channel, name, chunk, calibration)
        answers += live.answers(60)
    return answers


def is_balanced(counts):
    return counts.chunks == counts.answered_chunks + counts.dropped_chunks + counts.outdated_chunks


@pytest.fixture
def live(caller):
    with caller.live(**PATIENT) as opened:
        yield opened
        assert is_balanced(opened.counts)


@pytest.fixture(scope="module")
def one_core():
    with Basecaller(device="cpu", threads=1) as caller:
        yield caller


@pytest.fixture
def signal(example_reads):
    return example_reads[0].signal[:8000]


@pytest.fixture
def hold(monkeypatch, signal):
    """Keeps a slot at work on channel 0, so that other chunks must wait."""
    run, began, released = FusedSlot.run, Event(), Event()

    def held(slot, windows):
        began.set()
        assert released.wait(60)
        return run(slot, windows)

    @contextmanager
    def holding(live):
        monkeypatch.setattr(FusedSlot, "run", held)
        live.push(0, "held", signal[:3200])
        assert began.wait(60)
        try:
            yield
        finally:
            released.set()

    return holding


def test_each_chunk_is_answered_without_the_next_and_is_computed_once(caller, live, signal):
    answers, (whole,) = feed(live, signal), caller.call(signal)
    assert [answer.samples for answer in answers] == list(range(1600, 8001, 1600))
    for earlier, later in pairwise(answers):
        assert later.sequence.startswith(earlier.sequence[:-40])
        assert len(later.qualities) == len(later.sequence) > len(earlier.sequence) + 100
    assert identity(answers[-1].sequence, whole.sequence) > 0.95
    assert live.counts.network_samples < 1.15 * len(signal)


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_chunks_of_any_size_give_the_read(precision, signal_of, random):
    signal = signal_of(truth := random_dna(random, 2500))
    with Basecaller(device="cpu", threads=1, precision=precision) as caller:
        whole = identity(next(caller.call(signal)).sequence, truth)
        with caller.live(**PATIENT) as live:
            for most in 300, 2500, 20_000:
                cuts = np.cumsum([0, 1, 0, *random.integers(0, most, len(signal) // most * 2)])
                last = feed(live, signal, cuts[cuts < len(signal)], name=str(most))[-1]
                assert last.samples == len(signal)
                assert identity(last.sequence, truth) > whole - 0.02


def test_a_stall_gives_no_bases_and_costs_nothing(live, signal, random):
    stall = np.concatenate([np.full(40, 1200), random.normal(520, 6, 31_960)]).astype(np.int16)
    assert {answer.sequence for answer in feed(live, stall)} == {""}
    assert live.counts.network_samples == 0
    after, alone = feed(live, signal[2000:])[-1], feed(live, signal[2000:], name="other")[-1]
    assert after.signal_start == pytest.approx(len(stall), abs=200)
    assert identity(after.sequence, alone.sequence) > 0.95


def test_the_pushed_array_may_be_used_again(one_core, hold, signal):
    with one_core.live(**PATIENT) as live:
        with hold(live):
            live.push(1, "a", buffer := signal.copy())
            buffer[:] = 0
        assert len({a.channel: a for a in live.drain()}[1].sequence) > 500


def test_waiting_chunks_merge_and_those_of_a_read_that_is_over_are_not_called(
    one_core, hold, signal
):
    with one_core.live(**PATIENT) as live:
        with hold(live):
            for channel, name in (1, "a"), (1, "a"), (2, "b"), (2, "c"), (3, "d"), (0, "next"):
                live.push(channel, name, signal[:1600])
            live.end(3, "d")
            live.push(3, "d", signal[1600:3200])
            live.end(2, "b")
        answers = sorted((a.channel, a.read_id, a.samples) for a in live.drain())
        assert answers == [(0, "next", 1600), (1, "a", 3200), (2, "c", 1600)]
        assert (live.counts.outdated_chunks, live.counts.answered_chunks) == (4, 4)
        assert live.answers(0) == []


def test_overload_drops_whole_reads_and_says_so(one_core, hold, signal, monkeypatch, caplog):
    clock, late = time.monotonic, []
    monkeypatch.setattr("catcaller.engine.live.session.monotonic", lambda: clock() + sum(late))
    with one_core.live(max_delay=100) as live:
        with hold(live):
            live.push(1, "stale", signal)
            late.append(101)
            live.push(2, "fresh", signal)
            for _ in range(6):
                live.push(3, "flood", signal)
        dropped = {answer.read_id: answer.dropped for answer in live.drain()}
        assert dropped == {"held": False, "stale": True, "fresh": False, "flood": True}
        live.push(1, "stale", signal)
        assert not list(live.drain())
        assert feed(live, signal, name="next")[-1].sequence
        assert (live.counts.dropped_reads, live.counts.dropped_chunks) == (2, 8)
        assert is_balanced(live.counts)
    assert "faster than it can be called" in caplog.text


def test_a_long_read_keeps_its_latest_bases_in_flat_memory(live, long_signal, monkeypatch):
    signal = long_signal[:120_000]
    whole = feed(live, signal[:48_000], 8000, name="first")[-1]
    monkeypatch.setattr(growing, "MOST_BASES", 1000)
    last = feed(live, signal[:48_000], 8000)[-1]
    assert 1000 <= len(last.sequence) < 1040
    assert last.sequence == whole.sequence[last.first_base - whole.first_base :]
    tracemalloc.start()
    try:
        feed(live, signal[48_000:], 8000)
        gc.collect()
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    held = snapshot.filter_traces([tracemalloc.Filter(True, growing.__file__)]).traces
    assert 20_000 < sum(trace.size for trace in held) < 30_000


def test_threads_share_it_and_get_the_calls_that_one_would(caller, live, example_reads):
    signals = [read.signal[:3200] for read in example_reads]

    def push(channel):
        live.push(channel, "together", signals[channel])

    expected = [feed(live, s, 3200, at)[0].sequence for at, s in enumerate(signals)]
    with ThreadPoolExecutor(4) as pool:
        offline = pool.submit(lambda: list(caller.call(signals)))
        list(pool.map(push, range(len(signals))))
        drains = [pool.submit(lambda: list(live.drain())) for _ in range(2)]
        answers = [answer for drain in drains for answer in drain.result()]
        assert len(offline.result()) == len(signals)
    assert sorted((a.channel, a.sequence) for a in answers) == list(enumerate(expected))


def test_a_workers_error_is_raised_once_and_costs_only_its_reads(one_core, signal, monkeypatch):
    def fail(slot, windows):
        raise DeviceError("it broke")

    with one_core.live(**PATIENT) as live:
        with monkeypatch.context() as patch, pytest.raises(DeviceError, match="it broke"):
            patch.setattr(FusedSlot, "run", fail)
            feed(live, signal, 8000)
        assert [answer.dropped for answer in live.drain()] == [True]
        assert feed(live, signal, name="next")[-1].sequence
        assert is_balanced(live.counts)


@pytest.mark.parametrize("whole", [False, True])
def test_closing_wakes_a_thread_that_waits(whole, signal):
    with Basecaller(device="cpu", threads=1) as caller, ThreadPoolExecutor(1) as pool:
        live = caller.live()
        waiting = pool.submit(live.answers)
        (caller if whole else live).close()
        assert isinstance(waiting.exception(60), Cancelled)
        with pytest.raises(Cancelled):
            live.push(1, "read", signal)
        if not whole:
            assert feed(caller.live(**PATIENT), signal)[-1].sequence


def test_it_keeps_its_basecaller_just_as_long_as_it_lives_but_not_over_a_fork(signal):
    live = Basecaller(device="cpu", threads=1).live(**PATIENT)
    gc.collect()
    assert feed(live, signal, 8000)[0].sequence
    if not (child := os.fork()):
        try:
            live.answers(0)
        except UsageError:
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    (slot,) = live._scheduler._threads
    del live
    gc.collect()
    slot.join(60)
    assert not slot.is_alive()


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        (("1", "a", np.zeros(9, int)), UsageError, "channel must be int"),
        ((-1, "a", np.zeros(9, int)), UsageError, "channel must be from"),
        ((1, 7, np.zeros(9, int)), UsageError, "read_id must be str"),
        ((1, "a", b"\0\0"), UsageError, "signal must be ndarray"),
        ((1, "a", np.zeros(9)), InputError, "not pA"),
        ((1, "a", np.zeros(40_001, int)), InputError, "at most 40,000"),
        ((1, "a", np.zeros(9, int), 0.17), UsageError, "an offset and a scale"),
    ],
)
def test_a_slip_is_named_where_it_is_made(live, arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        live.push(*arguments)
    assert live.counts.chunks == 0


def test_what_cannot_work_is_refused_at_the_start(caller):
    with pytest.raises(InputError, match=r"wrong pore: the reads are R10\.3"):
        caller.live(RunInfo.from_tags({"flow_cell_product_code": "FLO-MIN111"}, 4000))
    with pytest.raises(UsageError, match="above 0"):
        caller.live(max_delay=0)
    both = Basecaller(device="cpu", kit="EXP-NBD104", barcode_both_ends=True)
    with both, pytest.raises(UsageError, match="no rear end"):
        both.live()


@needs_data
def test_signal_of_another_pore_is_refused_if_nothing_says_what_it_is(caller, monkeypatch):
    monkeypatch.setattr(work, "TRIAL_SAMPLES", 30_000)
    r9, r10 = (
        next(read.signal[:40_000] for read in open_reads(DATA / path) if len(read.signal) > 40_000)
        for path in ("r9/train/klebsiella.pod5", "r10/train/zymo_5khz.blow5")
    )
    assert feed(caller.live(**PATIENT), r9)[-1].sequence
    with pytest.raises(InputError, match="wrong signal"):
        feed(caller.live(**PATIENT), r10)


def test_an_answer_names_the_barcode_and_is_trimmed_and_aligned(signal_of, truths):
    contig, insert = next(iter(truths.items()))
    end = load_kit("EXP-NBD104").ends[0]
    front = (
        "GGCGTCTGCTTGGGTGTTTAACCT" + LIGATION + end.outer + end.barcodes["barcode07"] + end.inner
    )
    options = {"kit": "EXP-NBD104", "reference": EXAMPLE / "truth.fasta"}
    with Basecaller(device="cpu", threads=1, **options) as caller:
        answers = feed(caller.live(**PATIENT), signal_of(front + insert[:1400]))
    assert {answer.barcode.name for answer in answers} == {"barcode07"}
    assert answers[-1].first_base == pytest.approx(len(front), abs=10)
    (hit,) = answers[1].alignments
    assert (hit.contig, hit.query_start < 20, hit.start < 20) == (contig, True, True)


def test_a_model_with_no_overlap_joins_its_windows(model, tmp_path, caller, signal):
    description = shutil.copytree(model.path, tmp_path / "model") / "model.toml"
    description.write_text(re.sub(r"(?m)^overlap = \d+", "overlap = 0", description.read_text()))
    with Basecaller(tmp_path / "model", device="cpu", threads=1) as own:
        last = feed(own.live(**PATIENT), signal)[-1]
    assert identity(last.sequence, next(caller.call(signal)).sequence) > 0.93


@needs_data
def test_onts_model_calls_chunks_by_their_calibration():
    read = next(open_reads(DATA / "r10" / "train" / "zymo_5khz.blow5"))
    signal, (offset, scale) = read.signal[100_000:104_000], read.calibration
    with Basecaller(
        DATA / "ont-models" / "dna_r10.4.1_e8.2_400bps_hac@v5.0.0", threads=1
    ) as caller:
        live = caller.live(read.run, **PATIENT)
        for channel, calibration in enumerate([(offset, scale), (offset + 300, scale)]):
            live.push(channel, "read", signal[:2000], calibration)
        list(live.drain())
        for channel in range(2):
            live.push(channel, "read", signal[2000:])
        right, wrong = sorted(live.drain(), key=lambda answer: answer.channel)
        (whole,) = caller.call(type(read)("", signal, read.run, calibration=read.calibration))
    assert identity(right.sequence, whole.sequence) > 0.9 > identity(wrong.sequence, whole.sequence)
