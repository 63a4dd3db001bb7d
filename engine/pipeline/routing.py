"""Chooses each read's model: by its metadata, and where that is not enough, by its signal."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..calls import Call
from ..models.catalogue import nearest_model, shipped_models
from ..models.chemistry import Chemistry
from ..models.description import Model
from ..models.ont import OntModel
from ..models.ont.offers import ont_model_for
from ..reads import Read, SignalSample, Skipped

logger = logging.getLogger(__name__)

STRETCH_BASES, GOOD_QUALITY, GOOD_SHARE = 200, 9, 0.01
"""A model fits if this share of stretches has this mean quality. Another pore's stay under 8.5."""
POOR_QUALITY = 7
GUESSING_QUALITY, GUESSED_BASES = 6, 600
"""ONT's R10.4.1 model keeps its pace on R9.4.1 signal, but at a mean quality of 5."""
SLOW_PACES = {0.82: 600, 0.2: 50}
"""Shares of the bases that the time allows, and how many bases it takes to be sure of each. A poor
read of the right pore keeps its pace. An R9.4.1 model gets 0.7 from R10.4.1, and 0.14 from RNA."""
PAUSE_SAMPLES = 500
"""Longer without a base is a stall, which says nothing about the pore."""
LEAST_IDENTITY = 85
"""A model that calls its own reads worse than this cannot tell them from others."""


def _qualities(calls: Sequence[Call]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(call.qualities for call in calls), np.uint8)


def fits(calls: Sequence[Call]) -> bool:
    qualities = _qualities(calls)
    whole = len(qualities) // STRETCH_BASES * STRETCH_BASES
    good = qualities[:whole].reshape(-1, STRETCH_BASES).sum(1) >= GOOD_QUALITY * STRETCH_BASES
    return bool(np.count_nonzero(good) > GOOD_SHARE * len(good))


def misfits(calls: Sequence[Call], model: Model) -> bool:
    """Whether they show that the signal is not what the model is for. Poor calls alone do not."""
    qualities = _qualities(calls)
    if qualities.sum() >= POOR_QUALITY * len(qualities) or fits(calls):
        return False
    is_guess = len(qualities) >= GUESSED_BASES and qualities.mean() < GUESSING_QUALITY
    if isinstance(model, OntModel) and is_guess:
        return True
    dwells = np.concatenate([np.diff(np.flatnonzero(call.moves)) * call.stride for call in calls])
    dwells = dwells[dwells <= PAUSE_SAMPLES]
    expected = dwells.sum() / model.suitability.sample_rates[0] * (model.suitability.speed or 0)
    return any(bases <= len(dwells) < pace * expected for pace, bases in SLOW_PACES.items())


def _can_judge(model: Model) -> bool:
    is_good = model.training.get("validation_identity", 0) >= LEAST_IDENTITY
    return is_good or isinstance(model, OntModel)


class ModelChoice:
    def __init__(self, models: list[Model], force: bool) -> None:
        self._models, self._force = models, force
        self._by_sample = WeakKeyDictionary[SignalSample, Model | None]()
        self._said_unstated = False
        self._reasons: dict[Chemistry, str] = {}

    def candidates(self, chemistry: Chemistry | None) -> list[Model]:
        """The models that the metadata allow, the likeliest first."""
        if chemistry is None:
            return self._models[:1]
        if chemistry.has_unlisted_pore and all(
            model.suitability.pore != chemistry.pore for model in self._models
        ):
            chemistry = replace(chemistry, pore=None)
        allowed = [model for model in self._models if model.suitability.allows(chemistry)]
        return allowed or [nearest_model(self._models, chemistry.pore)] * self._force

    def choose(
        self, read: Read, try_out: Callable[[Model, NDArray[np.int16]], Call]
    ) -> Model | Skipped:
        chemistry = read.run.chemistry if read.run else None
        if not (candidates := self.candidates(chemistry)):
            assert chemistry is not None
            if chemistry not in self._reasons:
                self._reasons[chemistry] = self._refusal(chemistry)
            return _skipped(read, self._reasons[chemistry])
        model = candidates[0]
        if read.sample:
            if read.sample not in self._by_sample:
                self._by_sample[read.sample] = self._judge(read.sample, candidates, try_out)
            if (model := self._by_sample[read.sample]) is None:
                return _misfit(read, candidates)
        if chemistry and not chemistry.pore and not self._said_unstated:
            self._said_unstated = True
            message = "%s does not name its flow cell or kit: calling such reads as %s"
            logger.warning(message, read.path or read.read_id, model.suitability)
        return model

    def vet(self, read: Read, call: Call) -> Skipped | None:
        """A read that nothing else vouches for is its own sample, which costs no second call."""
        if self._force or read.sample or (read.run and read.run.chemistry.is_certain):
            return None
        model = next(model for model in self._models if model.name == call.model)
        return _misfit(read, [model]) if _can_judge(model) and misfits([call], model) else None

    def _judge(
        self,
        sample: SignalSample,
        candidates: list[Model],
        try_out: Callable[[Model, NDArray[np.int16]], Call],
    ) -> Model | None:
        """The first model that fits, or else the first that is not shown to be wrong."""
        possible = []
        for model in candidates:
            calls: list[Call] = []
            for signal in sample.signals if _can_judge(model) else ():
                calls.append(try_out(model, signal))
                if fits(calls):
                    return model
            if self._force or not misfits(calls, model):
                possible.append(model)
        return possible[0] if possible else None

    def _refusal(self, chemistry: Chemistry) -> str:
        suitability = nearest_model(self._models, chemistry.pore).suitability
        advice = " (--force-model calls them, less accurately)" * suitability.is_near(chemistry)
        if shipped := [each for each in shipped_models() if each.suitability.allows(chemistry)]:
            advice += f"; -m {shipped[0].tier} is for them"
        elif offered := ont_model_for(chemistry):
            advice += f"; ONT's {offered} is for them: download it, and give its folder to -m"
        return (
            f"wrong {suitability.mismatch(chemistry)}: the reads are {chemistry}, and the model is "
            f"for {suitability}{advice}"
        )


def _misfit(read: Read, models: list[Model]) -> Skipped:
    tried = " or ".join(str(model.suitability) for model in models)
    return _skipped(read, f"wrong signal: nothing states its chemistry, and it is not like {tried}")


def _skipped(read: Read, reason: str) -> Skipped:
    return Skipped(read.path, reason, read.read_id, read.index, 1, wrong_chemistry=True)
