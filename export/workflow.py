"""All that `catcaller export` does, as one call."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..engine.models.description import RESCALER, SIGNAL_MODEL
from ..training.data.corpus import Corpus
from ..training.fit.recipe import Recipe
from ..training.fit.rescaler_fit import fit_rescaler
from ..training.fit.validation import label_texts
from .folder import Exported, export_model
from .graph import rescaler_to_onnx
from .sources import load_source

logger = logging.getLogger(__name__)


def export(
    source: str | Path,
    output: Path,
    *,
    precision: str = "fp32",
    name: str | None = None,
    tier: str = "custom",
    dataset: Path | None = None,
    rescaler_data: Sequence[Path] = (),
) -> Exported:
    """`dataset` gives the windows to check on, and `rescaler_data` the reads to fit a rescaler."""
    loaded = load_source(source)
    config = loaded.network.config
    if dataset is None and loaded.folder and (loaded.folder / SIGNAL_MODEL).exists():
        logger.info("checking against simulated reads; give --dataset to use real ones")
        dataset = loaded.folder / SIGNAL_MODEL
    if dataset:
        recipe = Recipe(config, window_frames=loaded.trained_frames)
        batch = Corpus([dataset], recipe).validation_batch()
        loaded = replace(loaded, signal=batch.signal.numpy(), labels=label_texts(batch))
    if rescaler_data:
        logger.info("fitting the correction for short reads, which takes about a minute")
        rescaler = fit_rescaler(rescaler_data, config, loaded.suitability, loaded.scaling)
        files = loaded.pore_files | {RESCALER: rescaler_to_onnx(rescaler)}
        loaded = replace(loaded, pore_files=files)
    return export_model(loaded, output, precision, name, tier)
