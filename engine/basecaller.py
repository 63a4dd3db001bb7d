"""The basecaller: models loaded once, and called from any number of threads."""

import logging
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from threading import Event, Lock
from types import NoneType
from typing import Any, NoReturn, Self, TypeVar, Unpack
from uuid import uuid4
from weakref import WeakSet, finalize

import numpy as np
from numpy.typing import NDArray

from .backends import choose_hardware
from .backends.scheduler import Scheduler
from .calls import Call
from .decode.decoder import Decoder
from .errors import Cancelled, SkippedInput, UsageError
from .finish import Finisher
from .models.catalogue import SHIPPED, find_models
from .models.chemistry import Chemistry
from .models.description import Model
from .pipeline.flow import Called, Heartbeat, Pipeline
from .pipeline.routing import ModelChoice
from .pipeline.tally import Progress, Tally
from .readers import PathLike, ReaderProcess, find_parts
from .reads import Read, RunInfo, Skipped, raw_signal
from .settings import Options, Settings
from .support.arguments import check_callbacks, check_type, wrong_type

logger = logging.getLogger(__name__)

Other = TypeVar("Other")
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
        self._closed = False
        self._made_in = os.getpid()
        self._start()
        _callers.add(self)
        finalize(self, _stop, self._schedulers)
        logger.info("calling on %s", self.hardware)
        # A user's own model is checked at once. Of the shipped ones, the reads decide which load.
        if not self.models[0].path.is_relative_to(SHIPPED):
            self._scheduler(self.models[0])

    def _start(self) -> None:
        """Also in a forked child, which has none of its parent's threads."""
        self._pool = ThreadPoolExecutor(self.settings.cores, "catcaller-host")
        self._lock = Lock()
        self._schedulers.clear()

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Basecaller cannot be copied or pickled: send its `settings` instead")

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        check_type("settings", settings, Settings)
        return cls(**vars(settings))

    @property
    def writer_threads(self) -> int:
        """For compressing BAM, which needs more than one only at a GPU's rate."""
        return min(self.settings.cores, 4) if self.hardware.gpus else 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the threads and devices. Calls still running raise `Cancelled`."""
        with self._lock:
            self._closed = True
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
        return self._calls(_reads_of(_as_inputs(inputs)), on_skip, Tally(on_progress), cancel)

    def _calls(
        self,
        items: Generator[object],
        on_skip: Callable[[Skipped], None] | None,
        tally: Tally,
        cancel: Event | None,
    ) -> Generator[Call]:
        try:
            with closing(items), closing(self.outcomes(items, cancel)) as outcomes:
                for outcome in outcomes:
                    tally.add(outcome)
                    if isinstance(outcome, Called):
                        yield from outcome.calls
                    elif isinstance(outcome, Skipped) and on_skip is not None:
                        on_skip(outcome)
        except SkippedInput as error:  # From `open_reads`: one error should name everything.
            if on_skip is None:
                error.skipped += tally.skips
            raise
        tally.report()
        if on_skip is None and (skipped := list(tally.skips)):
            raise SkippedInput(skipped)

    def outcomes(
        self, items: Iterable[Read | Other], cancel: Event | None = None
    ) -> Generator[Called | Skipped | Heartbeat | Other]:
        """The lower level of `call`: one outcome for each read, and other items as they came."""

        began_in = os.getpid()
        if self.hardware.gpus and began_in != self._made_in:
            raise UsageError("CUDA does not outlive a fork: make the Basecaller after forking")

        def check() -> None:
            if self._closed or (cancel and cancel.is_set()):
                raise Cancelled(
                    "the basecaller is closed" if self._closed else "stopped on request"
                )

        check()
        with closing(Pipeline[Other](self._route, self._finish, self._pool).run(items)) as outcomes:
            try:
                for outcome in outcomes:
                    check()
                    yield outcome
                    if os.getpid() != began_in:
                        raise UsageError("a call that began before a fork cannot go on after it")
            except RuntimeError:  # The pool's answer to work that arrives during close().
                check()
                raise

    def model_for(self, chemistry: Chemistry | None) -> Model | None:
        """As far as metadata can tell. Where they are not certain, the signal has the last word."""
        return next(iter(self._choice.candidates(chemistry)), None)

    def _route(self, read: Read) -> Scheduler | Skipped:
        model = self._choice.choose(read, self._try_out)
        if isinstance(model, Skipped):
            return model
        return self._schedulers.get(model.name) or self._scheduler(model)

    def _try_out(self, model: Model, signal: NDArray[np.int16]) -> Call:
        scheduler = self._scheduler(model)
        pipeline = Pipeline[Read](lambda _: scheduler, lambda call, _: [call], self._pool)
        (called,) = (each for each in pipeline.run([Read("", signal)]) if isinstance(each, Called))
        return called.calls[0]

    def _finish(self, call: Call, read: Read) -> list[Call] | Skipped:
        if skipped := self._choice.vet(read, call):
            return skipped
        calls = self.finisher(call, read)
        self.finisher.review(read.run, len(calls), sum(bool(each.barcode) for each in calls))
        return calls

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


def _reads_of(inputs: Iterable[Input]) -> Generator[object]:
    for are_paths, group in groupby(inputs, lambda item: isinstance(item, str | os.PathLike)):
        if are_paths:
            with ReaderProcess() as reader:
                yield from reader.read(find_parts(group))  # pyright: ignore[reportArgumentType]
        else:
            yield from map(_checked, group)
