"""The API in a host program: it is as loud as the command, and outlives what a host does."""

import gc
import pickle
import subprocess
import sys
import threading
from pathlib import PurePath
from uuid import UUID

import numpy as np
import pod5
import pytest
from catcaller.engine import (
    Basecaller,
    InputError,
    Read,
    Settings,
    SkippedInput,
    UsageError,
    open_reads,
)
from helpers import EXAMPLE, read_id, write_pod5

R10 = {"context_tags": {}, "flow_cell_product_code": "FLO-MIN114"}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, long_signal):
    """Six good reads, then a file of another pore and one that is cut short."""
    folder, signal = tmp_path_factory.mktemp("mixed"), long_signal[:2000]
    write_pod5(folder / "a.pod5", [signal] * 6)
    write_pod5(folder / "b.pod5", [signal] * 2, 6, **R10)
    cut = write_pod5(folder / "c.pod5", [signal], 8)
    cut.write_bytes(cut.read_bytes()[:-30])
    return folder


def run_program(program):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr.decode()) == (0, "")


@pytest.mark.parametrize("opened", [str, open_reads])
def test_skipped_input_raises_after_the_good_reads(caller, mixed, opened):
    given = []
    with pytest.raises(SkippedInput, match=r"R10\.4\.1") as raised:
        given.extend(call.read_id for call in caller.call(opened(mixed)))
    assert given == [read_id(number) for number in range(6)]
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert {item.path.name: item.reads for item in error.skipped} == {"b.pod5": 2, "c.pod5": 0}
        assert "cut short" in str(error)


def test_on_skip_takes_the_place_of_the_error(caller, mixed):
    skipped = []
    assert len(list(caller.call(mixed, on_skip=skipped.append))) == 6
    assert [item.path.name for item in skipped] == ["b.pod5", "b.pod5", "c.pod5"]


@pytest.mark.parametrize("where", ["inputs", "on_skip", "on_progress"])
@pytest.mark.parametrize("error", [ConnectionError("down"), RuntimeError("bug")], ids=repr)
def test_the_hosts_own_error_passes_as_it_is(caller, mixed, long_signal, where, error):
    def fail(_):
        raise error

    def inputs():
        yield from [long_signal[:2000]] * 3
        if where == "on_skip":
            yield mixed / "b.pod5"
        if where == "inputs":
            raise error

    given, callbacks = [], {} if where == "inputs" else {where: fail}
    with pytest.raises(type(error)) as raised:
        given.extend(caller.call(inputs(), **callbacks))
    assert raised.value is error
    assert len(given) == 3 or where == "on_progress"


def test_a_caller_outlives_an_error_in_a_slot(long_signal):
    with Basecaller(device="cpu", threads=1) as caller:
        (expected,) = caller.call(long_signal[:2000])
        (scheduler,) = caller._schedulers.values()
        scheduler._decoder._decode = lambda *_: 1 / 0
        with pytest.raises(ZeroDivisionError):
            list(caller.call(long_signal[:2000]))
        del scheduler._decoder._decode
        assert [call.sequence for call in caller.call(long_signal[:2000])] == [expected.sequence]


def test_a_warm_caller_works_after_a_fork_and_lets_the_program_end_unclosed():
    run_program(f"""
import os, signal, sys
from catcaller.engine import Basecaller, UsageError, open_reads

caller, (read, *_) = Basecaller(device="cpu", threads=1), open_reads({str(EXAMPLE)!r})
expected = next(caller.call(read)).sequence
begun = caller.call(read for _ in range(10**6)), open_reads({str(EXAMPLE)!r})
for each in begun:
    next(each)
if os.fork() == 0:
    signal.alarm(60)
    assert next(caller.call(read)).sequence == expected
    for each in begun:
        try:
            next(each)
        except UsageError as error:
            assert "fork" in str(error)
        else:
            sys.exit("the child went on with its parent's work")
    caller.close()
    sys.exit()
assert os.wait()[1] == 0
assert len(list(begun[1])) == len(_)
assert next(begun[0]).sequence == expected
""")


def test_a_dropped_caller_frees_its_threads(long_signal):
    before, caller = set(threading.enumerate()), Basecaller(device="cpu", threads=2)
    list(caller.call(long_signal[:2000]))
    started = set(threading.enumerate()) - before
    del caller
    gc.collect()
    for thread in started:
        thread.join(30)
    assert started
    assert not any(thread.is_alive() for thread in started)


@pytest.mark.parametrize(
    "options",
    [
        {"threads": "1"},
        {"threads": True},
        {"threads": None},
        {"beam": 2.5},
        {"trim": "no"},
        {"device": 0},
        {"kit": ["SQK-RBK004"]},
        {"kit": ""},
        {"model": Settings()},
        {"thread": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Basecaller(**options)


def test_numpy_numbers_and_any_path_are_options():
    settings = Settings(threads=np.int64(2), trim=np.False_, reference=PurePath("a.fa"))
    assert (type(settings.threads), settings.trim, settings.reference.exists()) == (int, 0, False)


def test_wrong_arguments_are_usage_errors(caller, long_signal):
    with pod5.Reader(EXAMPLE / "reads.pod5") as reader:
        record = next(reader.reads())
        wrong_reads = (
            Read(UUID(int=1), long_signal),
            Read("a", [1, 2]),
            Read("a", long_signal, "r9"),
        )
        for wrong in (None, 5, b"a.pod5", [[1, 2]], record, reader, *wrong_reads):
            with pytest.raises(UsageError, match="must be"):
                list(caller.call(wrong))
    for wrong in ({"on_skip": []}, {"on_progress": True}, {"cancel": True}):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            caller.call(long_signal, **wrong)
    for wrong in ((None,), ([EXAMPLE, 1],), (EXAMPLE, [1]), (EXAMPLE, b"a"), (EXAMPLE, None, [])):
        with pytest.raises(UsageError, match="must be"):
            open_reads(*wrong)
    with pytest.raises(UsageError, match="settings"):
        pickle.dumps(caller)
    with pytest.raises(InputError, match="not pA"):
        list(caller.call(long_signal.astype(float)))


@pytest.mark.parametrize("ids", [read_id(1), UUID(int=1), np.array([read_id(1)]), {UUID(int=1)}])
def test_read_ids_are_text_or_uuids_and_one_or_many(mixed, ids):
    assert [read.read_id for read in open_reads(mixed / "a.pod5", ids)] == [read_id(1)]


def test_a_list_of_ids_that_matches_nothing_is_not_passed_over(mixed):
    with pytest.raises(SkippedInput, match="none of its 1 is in the input"):
        list(open_reads(mixed / "a.pod5", "another"))


def test_a_source_may_fill_the_same_array_for_each_read(caller, long_signal):
    signals, array = long_signal[1000:61_000].reshape(20, -1), np.empty(3000, np.int16)

    def refilled():
        for signal in signals:
            array[:] = signal
            yield array

    expected = [call.sequence for call in caller.call(signals)]
    assert [call.sequence for call in caller.call(refilled())] == expected
