"""The basecaller: models loaded once, and called from any number of threads."""

import logging
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from threading import Event, Lock
from typing import Any, Self, TypeVar, Unpack
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from .backends import choose_hardware
from .calls import Call
from .chemistry import Chemistry
from .decode import Search, beam_search
from .errors import Cancelled, InputError, UsageError
from .finish import Finisher
from .model import SHIPPED, Model, find_models, nearest_model
from .pipeline import Called, Heartbeat, Pipeline
from .readers import PathLike, ReaderProcess, find_parts
from .reads import Read, Skipped
from .scheduler import Scheduler
from .settings import Options, Settings
from .tally import Progress, Tally

logger = logging.getLogger(__name__)

Other = TypeVar("Other")
Input = PathLike | Read | NDArray[np.integer[Any]]


class Basecaller:
    """See `Settings` for the options. Close it, or use it in a `with` block, when done."""

    def __init__(self, model: str | Path = "fast", **options: Unpack[Options]) -> None:
        self.settings = Settings(model, **options)
        self.models = find_models(model)
        self.finisher = Finisher(self.settings)
        self.hardware = choose_hardware(self.settings, self.models[0])
        self._pool = ThreadPoolExecutor(self.settings.cores, "catcaller-host")
        self._schedulers: dict[str, Scheduler] = {}
        self._lock = Lock()
        self._closed = False
        self._said_unstated = False
        logger.info("calling on %s", self.hardware)
        # A user's own model is checked at once. Of the shipped ones, the reads decide which load.
        if not self.models[0].path.is_relative_to(SHIPPED):
            self._scheduler(self.models[0])

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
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

        What cannot be called is logged, and passed to `on_skip`.
        """
        single = isinstance(inputs, str | os.PathLike | Read) or (
            isinstance(inputs, np.ndarray) and inputs.ndim < 2
        )
        tally = Tally(on_progress)
        items = _reads_of([inputs] if single else inputs)  # pyright: ignore[reportArgumentType]
        with closing(items), closing(self.outcomes(items, cancel)) as outcomes:
            for outcome in outcomes:
                tally.add(outcome)
                if isinstance(outcome, Called):
                    yield from outcome.calls
                elif isinstance(outcome, Skipped) and on_skip:
                    on_skip(outcome)
        tally.report()

    def outcomes(
        self, items: Iterable[Read | Other], cancel: Event | None = None
    ) -> Generator[Called | Skipped | Heartbeat | Other]:
        """The lower level of `call`: one outcome for each read, and other items as they came."""

        def check() -> None:
            if self._closed or (cancel and cancel.is_set()):
                raise Cancelled(
                    "the basecaller is closed" if self._closed else "stopped on request"
                )

        check()
        with closing(
            Pipeline[Other](self._route, self.finisher, self._pool).run(items)
        ) as outcomes:
            try:
                for outcome in outcomes:
                    check()
                    yield outcome
            except RuntimeError:  # The pool's answer to work that arrives during close().
                check()
                raise

    def model_for(self, chemistry: Chemistry | None) -> Model | None:
        """Reads that name no pore can have only the default model: a rate alone is no evidence."""
        if chemistry is None:
            return self.models[0]
        for model in self.models if chemistry.pore else self.models[:1]:
            if model.suitability.mismatch(chemistry) is None:
                return model
        return nearest_model(self.models, chemistry.pore) if self.settings.force_model else None

    def _route(self, read: Read) -> Scheduler | Skipped:
        chemistry = read.run.chemistry if read.run else None
        if model := self.model_for(chemistry):
            if chemistry and not chemistry.pore and not self._said_unstated:
                self._said_unstated = True
                message = "%s does not name its flow cell or kit: calling such reads as %s"
                logger.warning(message, read.path or read.read_id, model.suitability)
            return self._schedulers.get(model.name) or self._scheduler(model)
        assert chemistry is not None
        suitability = nearest_model(self.models, chemistry.pore).suitability
        reason = (
            f"wrong {suitability.mismatch(chemistry)}: the reads are {chemistry}, and the model is "
            f"for {suitability} (--force-model calls them anyway)"
        )
        return Skipped(read.path, reason, read.read_id, read.index, 1, wrong_chemistry=True)

    def _scheduler(self, model: Model) -> Scheduler:
        with self._lock:
            if self._closed:
                raise Cancelled("the basecaller is closed")
            if model.name not in self._schedulers:
                logger.info("using the model %s", model.name)
                slots, batch_size = self.hardware.slots(model, self.settings)
                scheduler = Scheduler(model, slots, batch_size, self._search(model), self._pool)
                self._schedulers[model.name] = scheduler
            return self._schedulers[model.name]

    def _search(self, model: Model) -> Search:
        paths = self.settings.consensus
        if paths is None:
            paths = 0 if self.hardware.gpus else model.consensus
        if paths and model.head != "crf":
            raise UsageError(f"consensus needs a CRF head, which {model.name} does not have")
        return partial(beam_search, width=self.settings.beam, paths=paths)


def _raw_signal(signal: object) -> NDArray[np.int16]:
    if not isinstance(signal, np.ndarray) or signal.ndim != 1 or signal.dtype.kind not in "iu":
        raise InputError(
            "an input is a path, a Read, or a flat array of raw integer signal (not pA)"
        )
    raw = np.ascontiguousarray(signal, np.int16)
    if signal.dtype != np.int16 and not np.array_equal(raw, signal):
        raise InputError("raw signal must fit in 16 bits")
    return raw


def _reads_of(inputs: Iterable[Input]) -> Generator[object]:
    for are_paths, group in groupby(inputs, lambda item: isinstance(item, str | os.PathLike)):
        if are_paths:
            with ReaderProcess() as reader:
                yield from reader.read(find_parts(group))  # pyright: ignore[reportArgumentType]
            continue
        for item in group:
            if not isinstance(item, Read):
                yield Read(str(uuid4()), _raw_signal(item))
            elif (signal := _raw_signal(item.signal)) is item.signal:
                yield item
            else:
                yield replace(item, signal=signal)
