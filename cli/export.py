"""catcaller export"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .console import logger


def export(
    source: Annotated[str, Argument(help="A training run, a checkpoint, or a model.")],
    output: Annotated[Path, Option("-o", "--output", help="The model folder to make.")],
    precision: Annotated[str, Option(help="Of the ONNX graph: fp32 or fp16.")] = "fp32",
    name: Annotated[
        str | None, Option(help="As read groups will show it, such as my_model@v1.0.0.")
    ] = None,
    dataset: Annotated[
        Path | None,
        Option(help="A dataset or signal model to check against, not the run's own windows."),
    ] = None,
    rescaler_data: Annotated[
        list[Path] | None,
        Option(help="Fit the correction for short reads to this dataset of long ones. Repeatable."),
    ] = None,
    tier: Annotated[str, Option(hidden=True)] = "custom",
) -> None:
    """Write a model folder, and check it against PyTorch."""
    from ..engine.models.description import RESCALER, SIGNAL_MODEL
    from ..export.folder import export_model
    from ..export.graph import rescaler_to_onnx
    from ..export.sources import load_source
    from ..training.data.corpus import Corpus
    from ..training.fit.recipe import Recipe
    from ..training.fit.rescaler_fit import fit_rescaler
    from ..training.fit.validation import label_texts

    loaded = load_source(source)
    if dataset is None and loaded.folder and (loaded.folder / SIGNAL_MODEL).exists():
        logger.info("checking against simulated reads; give --dataset to use real ones")
        dataset = loaded.folder / SIGNAL_MODEL
    if dataset:
        batch = Corpus(
            [dataset], Recipe(loaded.network.config, window_frames=loaded.trained_frames)
        ).validation_batch()
        loaded = replace(loaded, signal=batch.signal.numpy(), labels=label_texts(batch))
    if rescaler_data:
        logger.info("fitting the correction for short reads, which takes about a minute")
        rescaler = fit_rescaler(
            rescaler_data, loaded.network.config, loaded.suitability, loaded.scaling
        )
        files = loaded.pore_files | {RESCALER: rescaler_to_onnx(rescaler)}
        loaded = replace(loaded, pore_files=files)
    exported = export_model(loaded, output, precision, name, tier)
    for kind, identity in exported.identities.items():
        cost = exported.identities["fp32"] - identity
        logger.info(
            f"validation identity in {kind.upper()}: {identity:.2f}%"
            + f" (cost {cost:+.2f} points)" * (kind != "fp32")
        )
    logger.info(f"wrote {exported.name} to {output}, within {exported.distance:.1e} of PyTorch")
