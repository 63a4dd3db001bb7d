"""Decodes a batch's posteriors as they come, without holding up the slot that gives them."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...ext.search import QUALITY_SHIFT, look_up_qualities
from ..errors import UsageError
from ..models.description import Model
from .search import PIECE_WINDOWS, Posterior, beam_search


@dataclass(frozen=True, slots=True)
class Decoded:
    """[windows, frames]: the base that starts in each frame (1-4, or 0), and its quality."""

    bases: NDArray[np.uint8]
    qualities: NDArray[np.uint8]


class Decoder:
    """`paths` is the number for the consensus, or None for the model's own."""

    def __init__(self, model: Model, width: int, paths: int | None, pool: Executor) -> None:
        self._frames, self._width, self._pool = model.frames, width, pool
        self._paths = model.consensus if paths is None else paths
        self._run_lengths = model.run_lengths
        if self._paths and model.head != "crf":
            raise UsageError(f"consensus needs a CRF head, which {model.name} does not have")
        steps = np.arange((np.float32(1).view(np.int32) >> QUALITY_SHIFT) + 1, dtype=np.int32)
        middles = (steps << QUALITY_SHIFT | 1 << QUALITY_SHIFT - 1).view(np.float32)
        self._qualities = (model.calibration.phred(middles) + 0.5).astype(np.uint8)

    def decode(
        self, pieces: Iterable[Posterior], frames: NDArray[np.int32], result: Future[Decoded]
    ) -> None:
        """Returns once it has taken all the pieces. Unless it raises, it will settle `result`."""
        shape = (len(frames), self._frames)
        decoded = Decoded(np.zeros(shape, np.uint8), np.zeros(shape, np.uint8))
        first, pending = 0, deque[Future[None]]()
        for piece in pieces:
            if len(piece) == 1:  # From a CPU's slot, whose core has it in its cache.
                self._decode(piece, frames, decoded, first)
            else:
                tasks = deque(
                    partial(
                        self._decode, piece[row : row + PIECE_WINDOWS], frames, decoded, first + row
                    )
                    for row in range(0, len(piece), PIECE_WINDOWS)
                )
                pending.append(self._pool.submit(self._work_through, tasks, pending))
            first += len(piece)
        _settle_after(pending, result, decoded)

    def _work_through(self, tasks: deque[Callable[[], None]], pending: deque[Future[None]]) -> None:
        """Asks for one more thread, which if it comes in time does the same. A future for every
        task would hold up the slot, and take much of the GIL when all threads are busy anyway."""
        if len(tasks) > 1:
            with suppress(RuntimeError):  # The pool is closing.
                pending.append(self._pool.submit(self._work_through, tasks, pending))
        while True:
            try:
                task = tasks.popleft()
            except IndexError:
                return
            task()

    def _decode(
        self, posterior: Posterior, frames: NDArray[np.int32], decoded: Decoded, first: int
    ) -> None:
        rows = slice(first, first + len(posterior))
        bases, errors = beam_search(
            posterior, frames[rows], self._width, self._paths, self._run_lengths
        )
        decoded.bases[rows, : posterior.shape[1]] = bases
        look_up_qualities(errors, frames[rows], self._qualities, decoded.qualities[rows])


def _settle_after(pending: deque[Future[None]], result: Future[Decoded], decoded: Decoded) -> None:
    while pending and pending[0].done():
        if error := pending.popleft().exception():
            result.set_exception(error)
            return
    if pending:
        pending[0].add_done_callback(lambda _: _settle_after(pending, result, decoded))
    else:
        result.set_result(decoded)
