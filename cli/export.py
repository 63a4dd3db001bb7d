"""catcaller export"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .console import logger


def export(
    source: Annotated[
        str, Argument(help="A training run, a checkpoint, a model, or a Dorado or Bonito folder.")
    ],
    output: Annotated[Path, Option("-o", "--output", help="The model folder to make.")],
    precision: Annotated[str, Option(help="Of the ONNX graph: fp32 or fp16.")] = "fp32",
    name: Annotated[
        str | None, Option(help="As read groups will show it, such as my_model@v1.0.0.")
    ] = None,
    dataset: Annotated[
        list[Path] | None,
        Option(help="A dataset or signal model to use in place of the run's windows. Repeatable."),
    ] = None,
    rescaler_data: Annotated[
        list[Path] | None,
        Option(help="Fit the correction for short reads to this dataset of long ones. Repeatable."),
    ] = None,
    tier: Annotated[str, Option(hidden=True)] = "custom",
) -> None:
    """Write a model folder, and check that it runs."""
    from ..export import workflow

    exported = workflow.export(
        source,
        output,
        precision=precision,
        name=name,
        tier=tier,
        dataset=dataset,
        rescaler_data=rescaler_data or (),
    )
    for kind, identity in exported.identities.items():
        cost = exported.identities["fp32"] - identity
        logger.info(
            f"validation identity in {kind.upper()}: {identity:.2f}%"
            + f" (cost {cost:+.2f} points)" * (kind != "fp32")
        )
    checked = "" if exported.distance is None else f", within {exported.distance:.1e} of PyTorch"
    logger.info(f"wrote {exported.name} to {output}{checked}")
