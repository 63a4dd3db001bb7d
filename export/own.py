"""Exports a network of our own, with the data to check it on and its rescaler."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..engine.models.description import RESCALER, SIGNAL_MODEL
from ..training.data.corpus import Corpus
from ..training.fit.homopolymer_fit import windows_around_runs
from ..training.fit.recipe import Recipe
from ..training.fit.rescaler_fit import fit_rescaler
from ..training.fit.validation import label_texts
from . import Exported
from .folder import export_model
from .graph import rescaler_to_onnx
from .sources import load_source

logger = logging.getLogger(__name__)


def export_own(
    source: str | Path,
    output: Path,
    precision: str,
    name: str | None,
    tier: str,
    datasets: Sequence[Path],
    rescaler_data: Sequence[Path],
) -> Exported:
    loaded = load_source(source)
    config = loaded.network.config
    if not datasets and loaded.folder and (loaded.folder / SIGNAL_MODEL).exists():
        logger.info("checking against simulated reads; give --dataset to use real ones")
        datasets = [loaded.folder / SIGNAL_MODEL]
    if datasets:
        recipe = Recipe(config, window_frames=loaded.trained_frames)
        corpus = Corpus(datasets, recipe)
        batch = corpus.validation_batch()
        if corpus.real_datasets:
            loaded = replace(loaded, around_runs=windows_around_runs(corpus, recipe))
        loaded = replace(loaded, signal=batch.signal.numpy(), labels=label_texts(batch))
    if rescaler_data:
        logger.info("fitting the correction for short reads, which takes about a minute")
        rescaler = fit_rescaler(rescaler_data, config, loaded.suitability, loaded.scaling)
        files = loaded.pore_files | {RESCALER: rescaler_to_onnx(rescaler)}
        loaded = replace(loaded, pore_files=files)
    return export_model(loaded, output, precision, name, tier)
