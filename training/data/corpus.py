"""The datasets and simulators of one run, weighted and split by locus."""

import logging
from collections.abc import Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import torch

from ...engine.errors import InputError, UsageError
from ...engine.models.chemistry import Suitability
from ..fit.recipe import Recipe
from ..simulation.signal_model import SignalModel
from ..simulation.simulators import make_simulator
from .dataset import Dataset, main_scaling
from .sampling import (
    Augmentation,
    Batch,
    DatasetSource,
    Sampler,
    Source,
    excerpt_samples,
    usable_samples,
)

logger = logging.getLogger(__name__)

SIMULATOR_WEIGHT = 10.0
CPU = torch.device("cpu")


def _real_samples(member: Dataset | SignalModel) -> int:
    if isinstance(member, SignalModel) or member.description.get("simulated"):
        return 0
    return len(member.signal)


class Corpus:
    def __init__(self, paths: Sequence[Path], recipe: Recipe, replay: Path | None = None) -> None:
        self._recipe = recipe
        self._members = [
            (path.resolve().name, Dataset(path) if path.is_dir() else SignalModel.load(path))
            for path in paths
        ]
        if unknown := recipe.weights.keys() - {name for name, _ in self._members}:
            raise UsageError(
                f"there is a weight for {', '.join(sorted(unknown))}, but no such input"
            )
        names = [name for name, _ in self._members]
        if len({path.resolve() for path in paths}) < len(paths):
            raise UsageError("an input is given twice: to favour it, use a recipe's [weights]")
        if shared := [name for name in recipe.weights if names.count(name) > 1]:
            raise UsageError(f"there is a weight for {shared[0]}, but two inputs of that name")
        self.suitability = reduce(
            Suitability.joined, (member.suitability for _, member in self._members)
        )
        self._weights = [
            recipe.weights.get(name, _real_samples(member) / 1e6 or SIMULATOR_WEIGHT)
            for name, member in self._members
        ]
        if recipe.replay:
            self._add_replay(SignalModel.load(replay) if replay else None)
        scalings = (member.scaling for _, member in self._members)
        self.scaling = main_scaling(zip(scalings, self._weights, strict=True))

    def _add_replay(self, model: SignalModel | None) -> None:
        if not (model and model.suitability.covers(self.suitability)):
            message = "nothing is replayed: that needs a starting model with a signal model of %s"
            logger.warning(message, self.suitability)
            return
        self._members.append(("replay", model))
        self._weights.append(sum(self._weights) * self._recipe.replay / (1 - self._recipe.replay))

    @property
    def real_datasets(self) -> list[Dataset]:
        members = (member for _, member in self._members if _real_samples(member))
        return [member for member in members if isinstance(member, Dataset)]

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "samples": _real_samples(member),
                "weight": round(weight, 3),
            }
            for (name, member), weight in zip(self._members, self._weights, strict=True)
        ]

    def _sampler(
        self, held_out: bool, augmentation: Augmentation, device: torch.device, simulate: bool
    ) -> Sampler | None:
        recipe = self._recipe
        samples = excerpt_samples(recipe.window, augmentation)
        sources: list[tuple[Source, float]] = []
        for (name, member), weight in zip(self._members, self._weights, strict=True):
            if isinstance(member, SignalModel):
                sources += [(make_simulator(member, device), weight)] if simulate else []
                continue
            chosen = member.held_out(recipe.validation_fraction) == held_out
            if (places := usable_samples(member, chosen, samples)).any():
                sources.append((DatasetSource(member, places, device), weight))
            elif not held_out:
                logger.warning("%s has no stretch of %d samples to train on", name, samples)
        if not any(weight for _, weight in sources):
            return None
        return Sampler(sources, recipe.window, recipe.network.stride, augmentation, device)

    def training_sampler(self, device: torch.device) -> Sampler:
        """On `device`, unless the datasets would crowd the network out of its memory."""
        if device.type == "cuda":
            datasets = [member for _, member in self._members if isinstance(member, Dataset)]
            size = sum(data.signal.nbytes + 9 * len(data.bases) for data in datasets)
            device = device if size < torch.cuda.mem_get_info(device)[0] / 3 else CPU
        if sampler := self._sampler(False, self._recipe.augmentation, device, simulate=True):
            return sampler
        raise InputError(
            f"nothing to train on: no stretch is as long as a window of {self._recipe.window}"
        )

    @cached_property
    def _held_out(self) -> Sampler | None:
        return self._sampler(True, Augmentation.none(), CPU, simulate=False)

    @property
    def holds_out_real_reads(self) -> bool:
        return self._held_out is not None

    def validation_batch(self) -> Batch:
        """Real held-out windows where there are any, since those are what the model is for."""
        if (sampler := self._held_out) is None:
            logger.warning("no real locus is held out, so validation will flatter the model")
            sampler = self._sampler(False, Augmentation.none(), CPU, simulate=True)
        if sampler is None:
            raise InputError(f"no stretch is as long as a window of {self._recipe.window}")
        return sampler.batch(self._recipe.validation_windows, seed=0)
