"""The basecaller: models loaded once, and called from any number of threads."""

import logging
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from threading import Event, Lock
from types import NoneType
from typing import Any, NoReturn, Self, Unpack
from uuid import uuid4
from weakref import WeakSet, finalize

import numpy as np
from numpy.typing import NDArray

from .backends import choose_hardware
from .backends.scheduler import Scheduler
from .calls import Call
from .decode.decoder import Decoder
from .errors import Cancelled, DeviceError, InputError, SkippedInput, UsageError
from .finish import Finisher
from .live.session import MAX_DELAY, Live
from .live.work import Work
from .models.catalogue import SHIPPED, find_models
from .models.chemistry import Chemistry
from .models.description import Model
from .pipeline.flow import Outcome, Pipeline
from .pipeline.host import AsCalls, Called, Encode, Host
from .pipeline.routing import ModelChoice
from .pipeline.staffing import Staffing
from .pipeline.tally import Progress, Tally
from .readers import PathLike, Readers, find_parts
from .readers.batch import NO_READS, NO_SIGNAL, Batch, Reads
from .reads import Read, RunInfo, Skipped, raw_signal
from .settings import Options, Settings
from .signal.rescaling import Scaler
from .support.arguments import check_callbacks, check_type, wrong_type
from .support.workers import WorkerLost, Workers, wait_turn

logger = logging.getLogger(__name__)

Input = PathLike | Read | NDArray[np.integer[Any]]
INPUT_KINDS = "a path, a catcaller Read, or a NumPy array of raw signal"


class Basecaller:
    """See `Settings` for the options. Closing it, or a `with` block, frees its threads at once."""

    def __init__(self, model: str | Path = "fast", **options: Unpack[Options]) -> None:
        if unknown := sorted(options.keys() - Options.__annotations__):
            known = ", ".join(Options.__annotations__)
            raise UsageError(f"there is no option '{unknown[0]}': the options are {known}")
        self.settings = Settings(model, **options)
        models = find_models(self.settings.model)
        self.finisher = Finisher(self.settings)
        self.hardware = choose_hardware(self.settings, models[0])
        self.models = [self.hardware.fitted(model) for model in models]
        self._choice = ModelChoice(self.models, self.settings.force_model)
        self._schedulers: dict[str, Scheduler] = {}
        self._scalers: dict[int, Scaler] = {}
        self.staffing = Staffing.of(self.settings.cores, bool(self.hardware.gpus))
        self._closed = False
        self._made_in = os.getpid()
        self._start()
        _callers.add(self)
        finalize(self, _stop, self._schedulers)
        logger.info("calling on %s", self.hardware)
        # A user's own model is checked at once. Of the shipped ones, the reads decide which load.
        if not self.models[0].path.is_relative_to(SHIPPED):
            self._scalers[0] = Scaler(self.models[0])
            self._scheduler(self.models[0])

    def _start(self) -> None:
        """Also in a forked child, which has none of its parent's threads."""
        self._pool = ThreadPoolExecutor(self.settings.cores, "catcaller-host", wait_turn)
        self._lock = Lock()
        self._schedulers.clear()
        self._live: WeakSet[Live] = WeakSet()

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Basecaller cannot be copied or pickled: send its `settings` instead")

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        check_type("settings", settings, Settings)
        return cls(**vars(settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the threads and devices. Calls still running raise `Cancelled`."""
        with self._lock:
            self._closed = True
        for live in list(self._live):
            live.close()
        for scheduler in self._schedulers.values():
            scheduler.close()
        self._pool.shutdown()

    def call(
        self,
        inputs: Input | Iterable[Input],
        *,
        on_skip: Callable[[Skipped], None] | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        cancel: Event | None = None,
    ) -> Generator[Call]:
        """Call files, folders, reads or bare arrays of raw signal, lazily and in order.

        What cannot be called is logged, and passed to `on_skip`. Without one, it raises
        `SkippedInput` after the last good read.
        """
        check_callbacks(on_skip=on_skip, on_progress=on_progress)
        if cancel is not None and not hasattr(cancel, "is_set"):
            raise wrong_type("cancel", cancel, "a threading.Event")
        return self._calls(
            self._batches_of(_as_inputs(inputs)), on_skip, Tally(on_progress), cancel
        )

    def live(self, run: RunInfo | None = None, *, max_delay: float = MAX_DELAY) -> Live:
        """For reads that are still being sequenced. `run` chooses the model, and a read is dropped
        once a chunk of it has waited `max_delay` seconds."""
        check_type("run", run, RunInfo, NoneType)
        if self.settings.barcode_both_ends:
            raise UsageError("a live read has no rear end yet, so both ends cannot be required")
        self._check_usable()
        chosen = self._choice.choose(Read("the live run", NO_SIGNAL, run), self._try_out)
        if isinstance(chosen, Skipped):
            raise InputError(chosen.reason)
        work = Work(chosen, self.finisher, self._choice, run)
        live = Live(self, work, self._routed_to(chosen)[1], max_delay)
        with self._lock:
            self._check_usable()
            self._live.add(live)
        return live

    def _calls(
        self,
        batches: Generator[Batch],
        on_skip: Callable[[Skipped], None] | None,
        tally: Tally,
        cancel: Event | None,
    ) -> Generator[Call]:
        began_in = os.getpid()
        try:
            with closing(batches), closing(self.outcomes(batches, None, cancel)) as outcomes:
                for batch, called in outcomes:
                    tally.add(batch, called.counts)
                    for call in called.output or ():
                        yield call
                        self._check(cancel, began_in)
                    for skipped in batch.skipped if on_skip is not None else ():
                        on_skip(skipped)  # pyright: ignore[reportOptionalCall]
        except SkippedInput as error:  # From `open_reads`: one error should name everything.
            if on_skip is None:
                error.skipped += tally.skips
            raise
        tally.report()
        if on_skip is None and (skipped := list(tally.skips)):
            raise SkippedInput(skipped)

    def _batches_of(self, inputs: Iterable[Input]) -> Generator[Batch]:
        for are_paths, group in groupby(inputs, lambda item: isinstance(item, str | os.PathLike)):
            if are_paths:
                parts = find_parts(group)  # pyright: ignore[reportArgumentType]
                with self.readers() as readers:
                    yield from readers.read(parts)
            else:
                yield from (
                    Batch(Reads.of([read]), sample=read.sample) for read in map(_checked, group)
                )

    def readers(self, wanted: frozenset[str] | None = None) -> Readers:
        """As many as this hardware needs."""
        return Readers(wanted, self.staffing.readers, self.staffing.batch_samples)

    def _check_usable(self, cancel: Event | None = None) -> None:
        if self.hardware.gpus and os.getpid() != self._made_in:
            raise UsageError("CUDA does not outlive a fork: make the Basecaller after forking")
        self._check(cancel, os.getpid())

    def _check(self, cancel: Event | None, began_in: int) -> None:
        if os.getpid() != began_in:
            raise UsageError("a call that began before a fork cannot go on after it")
        if self._closed or (cancel and cancel.is_set()):
            raise Cancelled("the basecaller is closed" if self._closed else "stopped on request")

    def outcomes(
        self, batches: Iterable[Batch], encode: Encode | None, cancel: Event | None = None
    ) -> Generator[Outcome]:
        """The lower level of `call`: each batch with its calls, encoded if there is an encoder.
        The first is empty, and comes before any of `batches` is taken."""
        began_in = os.getpid()
        self._check_usable(cancel)
        host = Host(self.models, self.finisher, encode or AsCalls(), self._scalers)
        with ExitStack() as stack:
            submit = on_thread = partial(self._on_thread, host)
            depth = 2 * self.settings.cores
            # Each process would need a copy of a reference's index. Aligning frees the GIL anyway.
            if encode and self.staffing.workers and not self.finisher.reference:
                workers = stack.enter_context(Workers(host, self.staffing.workers))
                submit, depth = workers.submit, 2 * workers.count
                workers.warm()
            pipeline = Pipeline(
                self._route, submit, depth, not self.settings.force_model, on_thread
            )
            yield Batch(), Called()
            try:
                for batch, called in stack.enter_context(closing(pipeline.run(batches))):
                    self._check(cancel, began_in)
                    if records := called.counts.passed_records + called.counts.failed_records:
                        self.finisher.review(batch.reads.run, records, called.classified)
                    yield batch, called
                    self._check(cancel, began_in)
            except WorkerLost as lost:
                raise DeviceError(
                    f"a worker process {lost}: is the machine out of memory?"
                ) from None
            except RuntimeError:  # The pool's answer to work that arrives during close().
                self._check(cancel, began_in)
                raise

    def _on_thread(self, host: Host, method: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._pool.submit(method, host, *arguments)

    def models_for(self, chemistry: Chemistry | None) -> list[Model]:
        """As far as metadata can tell. Where they are not certain, the signal chooses one."""
        return self._choice.candidates(chemistry)

    def _route(self, batch: Batch) -> tuple[int, Scheduler] | None:
        reads = batch.reads
        like_all = Read(reads.ids[0], NO_SIGNAL, reads.run, reads.path, sample=batch.sample)
        if isinstance(chosen := self._choice.choose(like_all, self._try_out), Skipped):
            places = zip(reads.ids, reads.indices, strict=True)
            batch.skipped[:0] = [replace(chosen, read_id=name, index=at) for name, at in places]
            batch.reads = NO_READS
            return None
        return self._routed_to(chosen)

    def _routed_to(self, model: Model) -> tuple[int, Scheduler]:
        number = next(number for number, each in enumerate(self.models) if each is model)
        return number, self._schedulers.get(model.name) or self._scheduler(model)

    def _try_out(self, model: Model, signal: NDArray[np.int16]) -> Call:
        submit = partial(self._on_thread, Host(self.models, None, AsCalls(), self._scalers))
        pipeline = Pipeline(lambda _: self._routed_to(model), submit, 1)
        outcomes = pipeline.run([Batch(Reads.of([Read("", signal)]))])
        (call,) = (call for _, called in outcomes for call in called.output or ())
        return call

    def _scheduler(self, model: Model) -> Scheduler:
        with self._lock:
            if self._closed:
                raise Cancelled("the basecaller is closed")
            if model.name not in self._schedulers:
                logger.info("using the model %s", model.name)
                slots, batch_size = self.hardware.slots(model, self.settings)
                decoder = Decoder(model, self.settings.beam, self.settings.consensus, self._pool)
                self._schedulers[model.name] = Scheduler(model, slots, batch_size, decoder)
            return self._schedulers[model.name]


_callers: WeakSet[Basecaller] = WeakSet()


def _restart_callers() -> None:
    for caller in _callers:
        caller._start()


os.register_at_fork(after_in_child=_restart_callers)


def _stop(schedulers: dict[str, Scheduler]) -> None:
    """Or the threads of a caller that was dropped unclosed would hold its models for ever."""
    for scheduler in schedulers.values():
        scheduler.stop()


def _as_inputs(inputs: Any) -> Iterable[Input]:
    if isinstance(inputs, str | os.PathLike | Read) or (
        isinstance(inputs, np.ndarray) and inputs.ndim < 2 and inputs.dtype.kind not in "OU"
    ):
        return [inputs]
    try:
        return iter(inputs)
    except TypeError:
        raise wrong_type("an input", inputs, INPUT_KINDS) from None


def _checked(item: object) -> Read:
    if isinstance(item, np.ndarray):
        return Read(str(uuid4()), raw_signal(item))
    if not isinstance(item, Read):
        raise wrong_type("an input", item, INPUT_KINDS)
    check_type("a Read's id", item.read_id, str)
    check_type("a Read's signal", item.signal, np.ndarray)
    check_type("a Read's run", item.run, RunInfo, NoneType)
    signal = raw_signal(item.signal)
    return item if signal is item.signal else replace(item, signal=signal)
