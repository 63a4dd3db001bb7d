"""The training loop, on one process or on all that `torchrun` started."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils.tensorboard import SummaryWriter

from ...engine.errors import DeviceError, ModelError, OutputError, UsageError
from ...engine.models.description import SIGNAL_MODEL, Model
from ...engine.support.files import PARTIAL
from ...network import Network, NetworkConfig
from ...network.growth import grown_weights
from ..data.corpus import Corpus
from ..data.sampling import seed_of
from .checkpoints import LATEST, Checkpoint
from .homopolymer_fit import windows_around_runs
from .optimisers import learning_rate
from .recipe import Recipe
from .stepper import Stepper
from .teacher import load_teacher
from .validation import label_texts

logger = logging.getLogger(__name__)

LOG_STEPS = 20
BUDGETS = ("steps", "minutes")


@dataclass(frozen=True)
class Start:
    """A trained network to go on from."""

    model: Model
    network: Network

    @property
    def signal_model(self) -> Path | None:
        path = self.model.path / SIGNAL_MODEL
        return path if path.exists() else None

    def pore_files(self, corpus: Corpus) -> dict[str, bytes]:
        """The model's, if they hold for the reads that it is to learn."""
        model = self.model
        same = model.suitability.covers(corpus.suitability) and model.scaling == corpus.scaling
        return model.pore_files() if same else {}

    def weights(self, config: NetworkConfig) -> dict[str, Tensor]:
        try:
            return grown_weights(self.network, config)
        except ValueError as error:
            raise UsageError(str(error)) from error


@dataclass(frozen=True)
class Status:
    step: int
    fraction: float
    loss: float
    identity: float


def pick_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if name not in ("auto", "cuda") and not (name[:5] == "cuda:" and name[5:].isdigit()):
        raise UsageError("the device is auto, cpu, cuda or cuda:N; several GPUs need torchrun")
    index = int(name[5:] or os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise DeviceError(f"PyTorch {torch.__version__} cannot use GPU {index}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@contextmanager
def _process_group(device: torch.device) -> Iterator[tuple[int, int]]:
    """This process's rank, and the number of processes."""
    if "WORLD_SIZE" not in os.environ:
        yield 0, 1
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()


def _budget(settings: dict[str, Any]) -> str:
    return " or ".join(f"{settings[unit]:,.10g} {unit}" for unit in BUDGETS if settings[unit])


def _open_run(folder: Path, recipe: Recipe, corpus: Corpus, start: Start | None) -> Checkpoint:
    fresh = Checkpoint(
        recipe.to_dict(),
        corpus.suitability.to_dict(),
        corpus.describe(),
        {},
        start.model.name if start else "",
        corpus.scaling,
        start.pore_files(corpus) if start else {},
    )
    if not (folder / LATEST).exists():
        if any(not path.name.endswith(PARTIAL) for path in folder.glob("*")):
            raise OutputError(f"{folder} holds something other than a training run")
        torch.manual_seed(recipe.seed)
        fresh.weights = (
            start.weights(recipe.network) if start else Network(recipe.network).state_dict()
        )
        return fresh
    state = Checkpoint.load(folder / LATEST)
    differing = [
        key
        for key, value in Recipe.from_dict(state.recipe).to_dict().items()
        if key not in BUDGETS and fresh.recipe[key] != value
    ]
    differing += ["sources"] * (state.sources != fresh.sources)
    # A tier may name a newer version than it did when the run began.
    differing += ["started_from"] * (
        state.started_from.split("@")[0] != fresh.started_from.split("@")[0]
    )
    if differing:
        raise OutputError(f"{folder} holds a run with other settings ({', '.join(differing)})")
    logger.info("resuming at step %d", state.step)
    before, now = (_budget(settings) for settings in (state.recipe, fresh.recipe))
    if before != now:
        logger.warning("the budget goes from %s to %s, and the learning rate with it", before, now)
    state.recipe = fresh.recipe
    return state


def _fraction_spent(recipe: Recipe, state: Checkpoint) -> float:
    return max(
        state.step / (recipe.steps or math.inf), state.seconds / 60 / (recipe.minutes or math.inf)
    )


def train(
    sources: Sequence[Path],
    folder: Path,
    recipe: Recipe,
    start: Start | None = None,
    device_name: str = "auto",
    on_progress: Callable[[Status], None] = lambda status: None,
) -> Checkpoint:
    """Train until the recipe's budget is spent, going on from any checkpoint in `folder`."""
    if not recipe.steps and not recipe.minutes:
        raise UsageError("give a budget in steps or minutes")
    device = pick_device(device_name)
    corpus = Corpus(sources, recipe, start and start.signal_model)
    teacher = load_teacher(recipe, corpus, device) if recipe.teacher else None
    sampler, validation = corpus.training_sampler(device), corpus.validation_batch()
    state = _open_run(folder, recipe, corpus, start)
    state.validation_signal, state.validation_labels = validation.signal, label_texts(validation)
    around_runs, state.homopolymer_labels = windows_around_runs(corpus, recipe)
    state.homopolymer_signal = torch.from_numpy(around_runs)
    with _process_group(device) as (rank, ranks):
        if recipe.batch % ranks:
            raise UsageError(f"a batch of {recipe.batch} does not divide among {ranks} processes")
        own = slice(rank * recipe.batch // ranks, (rank + 1) * recipe.batch // ranks)
        stepper = Stepper(state, recipe, device, ranks, teacher)
        threads = torch.get_num_threads()
        kind = (
            torch.cuda.get_device_name(device) if device.type == "cuda" else f"{threads}-thread CPU"
        )
        state.device = f"{ranks} x {kind}"
        log = None
        if rank == 0:
            folder.mkdir(parents=True, exist_ok=True)
            state.save(folder / LATEST)
            log = SummaryWriter(str(folder / "logs"), purge_step=state.step + 1)
        began = time.monotonic() - state.seconds
        recent = math.nan
        try:
            while (fraction := _fraction_spent(recipe, state)) < 1:
                state.step += 1
                torch.manual_seed(seed_of(recipe.seed, state.step) + 1 + rank)
                rate = learning_rate(recipe, recipe.network.width, state.step, fraction)
                batch = sampler.batch(recipe.batch, recipe.seed, state.step)[own].to(device)
                loss, dropped, state.seconds = stepper.step(batch, rate, time.monotonic() - began)
                if not math.isfinite(loss):
                    raise ModelError(
                        f"the loss or its gradient is not finite at step {state.step}; "
                        f"{folder / LATEST} is the last good checkpoint. Try a lower learning rate"
                    )
                state.dropped_windows += dropped
                recent = loss if math.isnan(recent) else 0.98 * recent + 0.02 * loss
                if log is None:
                    continue
                if state.step % LOG_STEPS == 0:
                    log.add_scalar("train/loss", recent, state.step)
                    log.add_scalar("train/learning_rate", rate, state.step)
                    log.add_scalar("train/dropped_windows", state.dropped_windows, state.step)
                if state.step % recipe.checkpoint_steps == 0 or _fraction_spent(recipe, state) >= 1:
                    # A model errs less on simulated windows, or on those that it has learned.
                    calibrate = corpus.holds_out_real_reads
                    losses = recent, stepper.validate(validation, state, calibrate)
                    _checkpoint(stepper, state, folder, log, *losses)
                on_progress(Status(state.step, min(fraction, 1), recent, state.identity))
        finally:
            if log is not None:
                log.close()
    return state


def _checkpoint(
    stepper: Stepper,
    state: Checkpoint,
    folder: Path,
    log: SummaryWriter,
    loss: float,
    validation_loss: float,
) -> None:
    if not math.isfinite(validation_loss):
        raise ModelError(
            f"the validation loss is not finite; {folder / LATEST} is the last good checkpoint"
        )
    log.add_scalar("validation/loss", validation_loss, state.step)
    log.add_scalar("validation/identity", state.identity, state.step)
    state.weights = stepper.network.state_dict()
    state.optimisers = [part.state_dict() for part in stepper.stateful]
    state.save(folder / LATEST)
    logger.info(
        "step %d, %.1f min: loss %.4f, validation loss %.4f and identity %.2f%%, "
        "%d windows dropped",
        *(
            state.step,
            state.seconds / 60,
            loss,
            validation_loss,
            state.identity,
            state.dropped_windows,
        ),
    )
