"""The scheduler, on slots that stand in for the streams of several GPUs."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
from catcaller.engine import Cancelled, DeviceError, Read
from catcaller.engine.backends.onnx_cpu import CpuSlot
from catcaller.engine.backends.scheduler import Scheduler
from catcaller.engine.decode.decoder import Decoder
from catcaller.engine.errors import DeviceMemoryError
from catcaller.engine.pipeline.flow import Pipeline
from catcaller.engine.pipeline.host import AsCalls, Host
from catcaller.engine.readers.batch import Batch, Reads


class Devices:
    def __init__(self, model, open_limit=99, run_limit=99, fail_at=()):
        self.cpu, self.model = CpuSlot(model, model.graph), model
        self.open_limit, self.run_limit, self.fail_at = open_limit, run_limit, fail_at
        self.open, self.finished, self.used, self.sizes = 0, [], set(), []
        self.tickets = count()

    @contextmanager
    def slot(self, device, size):
        if size > self.open_limit:
            raise DeviceMemoryError("no room for the buffers")
        owner, devices = threading.current_thread(), self

        class Slot:
            def run(self, windows):
                assert threading.current_thread() is owner
                ticket = next(devices.tickets)
                if len(windows) > devices.run_limit:
                    raise DeviceMemoryError("no room for the activations")
                if ticket in devices.fail_at:
                    raise DeviceError("the GPU fell off the bus")
                time.sleep(0.15 if ticket % 3 == 0 else 0)
                shape = (len(windows), devices.model.frames, devices.model.scores_per_frame)
                buffer = np.zeros(shape, np.float32)
                for row, posterior in zip(buffer, devices.cpu.run(windows), strict=False):
                    row[: posterior.shape[1]] = posterior[0]
                devices.finished.append(ticket)
                devices.used.add(device)
                devices.sizes.append(len(windows))
                yield buffer

        self.open += 1
        try:
            yield Slot()
        finally:
            assert threading.current_thread() is owner
            self.open -= 1

    @contextmanager
    def running(self, reads, batch=4):
        with ThreadPoolExecutor(2) as pool:
            slots = [partial(self.slot, device) for device in (0, 1, 2)] * 2
            self.scheduler = Scheduler(self.model, slots, batch, Decoder(self.model, 3, 0, pool))
            try:
                host = Host([self.model], None, AsCalls())
                outcomes = Pipeline(
                    lambda batch: (0, self.scheduler),
                    lambda method, *arguments: pool.submit(method, host, *arguments),
                    4,
                ).run(Batch(Reads.of([read])) for read in reads)
                yield (call for _, called in outcomes for call in called.output or ())
            finally:
                self.scheduler.close()


@pytest.fixture(scope="module")
def expected(example_reads):
    from catcaller.engine import Basecaller

    with Basecaller(device="cpu", precision="fp32", trim=False, split=False) as caller:
        return [
            (call.read_id, call.sequence, call.qualities) for call in caller.call(example_reads)
        ]


def test_order_holds_though_slots_finish_out_of_order(model, example_reads, expected):
    devices = Devices(model)
    with devices.running(example_reads) as calls:
        assert [(call.read_id, call.sequence, call.qualities) for call in calls] == expected
    assert devices.finished != sorted(devices.finished)
    assert devices.used == {0, 1, 2}
    assert devices.open == 0


def test_a_slow_consumer_holds_the_input_back(model, long_signal):
    taken = count()
    with Devices(model).running(Read(str(n), long_signal[:1000]) for n in taken) as calls:
        assert len(list(islice(calls, 10))) == 10
        time.sleep(0.3)
        assert next(taken) < 10 + 5 * 12 * 4


@pytest.mark.parametrize("limits", [{"open_limit": 3}, {"run_limit": 2}])
def test_batches_shrink_until_they_fit(model, example_reads, expected, limits):
    devices = Devices(model, **limits)
    with devices.running(example_reads, batch=8) as calls:
        assert [(call.read_id, call.sequence, call.qualities) for call in calls] == expected
    assert max(devices.sizes) == 2
    assert devices.open == 0


def test_the_other_slots_take_over_from_those_that_fail(model, example_reads, expected):
    devices = Devices(model, fail_at={1, 2, 5})
    with devices.running(example_reads) as calls:
        assert [(call.read_id, call.sequence, call.qualities) for call in calls] == expected
        assert devices.open == 3


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ({"open_limit": 0}, "buffers"),
        ({"run_limit": 0}, "activations"),
        ({"fail_at": range(2, 999)}, "bus"),
    ],
)
def test_a_failure_reaches_the_caller_and_everything_closes(model, example_reads, trouble, message):
    devices, threads = Devices(model, **trouble), threading.active_count()
    with pytest.raises(DeviceError, match=message), devices.running(example_reads) as calls:
        list(calls)
    assert (devices.open, threading.active_count()) == (0, threads)


def test_closing_cancels_what_is_queued(model):
    from catcaller.engine.backends.self_check import probe_windows

    devices = Devices(model)
    with devices.running([]):
        futures = [devices.scheduler.submit(lambda: probe_windows(model, 4)) for _ in range(60)]
    assert all(future.done() for future in futures)
    assert isinstance(futures[-1].exception(), Cancelled)
    with pytest.raises(Cancelled):
        devices.scheduler.submit(lambda: probe_windows(model, 1))
