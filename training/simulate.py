"""All that `catcaller simulate` does: finds or fits a signal model, and saves or draws from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ..engine import OutputError, Settings, UsageError
from ..engine.models.catalogue import find_models, nearest_model
from ..engine.models.chemistry import Suitability
from ..engine.models.description import SIGNAL_MODEL
from .data.dataset import Dataset
from .data.pores import load_pore_table
from .simulation.fit import fit_signal_model
from .simulation.signal_model import SignalModel
from .simulation.writing import write_simulated_dataset, write_simulated_reads

MAX_DATASET_SAMPLES = 10**12


def simulate(
    sources: Sequence[Path],
    output: Path,
    *,
    pore_table: Path | None = None,
    chemistry: str | None = None,
    reference: Path | None = None,
    reads: int = 100,
    length: int = 3000,
    dataset_samples: float = 0,
    seed: int = 0,
    steps: int = 3000,
    threads: int = 0,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> SignalModel:
    """Writes the signal model itself if `output` ends in .npz, and else a dataset or reads."""
    if threads:
        torch.set_num_threads(Settings(threads=threads).cores)
    if not 0 <= dataset_samples <= MAX_DATASET_SAMPLES:
        raise UsageError(f"a simulated dataset has at most {MAX_DATASET_SAMPLES:,} samples")
    if output.suffix == ".npz" and output.exists():
        raise OutputError(f"{output} already exists: choose another name, or remove it")
    stored = next(filter(Path.is_file, sources), None)
    if stored and len(sources) > 1:
        raise UsageError(f"give datasets to fit, or one signal model alone, such as {stored}")
    table = load_pore_table(pore_table) if pore_table else None
    wanted = Suitability.parse(chemistry) if chemistry else None
    if stored:
        model = SignalModel.load(stored)
    elif sources:
        model = fit_signal_model([Dataset(path) for path in sources], table, steps, on_progress)
    elif table:
        if wanted is None:
            raise UsageError("a pore table alone needs its --chemistry")
        model = SignalModel.from_table(table, wanted)
    else:
        shipped = nearest_model(find_models("fast"), wanted.pore if wanted else None)
        model = SignalModel.load(shipped.path / SIGNAL_MODEL)
    if wanted:
        if model.suitability.pore not in (None, wanted.pore):
            raise UsageError(
                f"the signal is that of {model.suitability}, and can be retimed but not made "
                f"{wanted.pore}'s: give that pore's --pore-table, datasets or signal model"
            )
        model = model.retimed(replace(wanted, molecule=model.suitability.molecule))
    if output.suffix == ".npz":
        model.save(output)
    elif dataset_samples:
        write_simulated_dataset(model, output, math.ceil(dataset_samples), seed)
    else:
        write_simulated_reads(model, output, reads, length, reference, seed)
    return model
