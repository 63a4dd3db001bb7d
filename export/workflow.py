"""All that `catcaller export` does, as one call."""

from collections.abc import Sequence
from pathlib import Path

from ..engine.errors import UsageError
from ..engine.models.description import DESCRIPTION, Model
from ..engine.models.ont import CONFIG, OntModel
from . import Exported


def _ont_source(folder: Path) -> Path | OntModel | None:
    if (folder / DESCRIPTION).is_file():
        return model if isinstance(model := Model.load(folder), OntModel) else None
    return folder if (folder / CONFIG).is_file() else None


def export(
    source: str | Path,
    output: Path,
    *,
    precision: str = "fp32",
    name: str | None = None,
    tier: str = "custom",
    dataset: Path | Sequence[Path] | None = None,
    rescaler_data: Sequence[Path] = (),
) -> Exported:
    """`dataset` gives the windows to check on and to fit homopolymers' lengths to, and
    `rescaler_data` the reads to fit a rescaler."""
    if precision not in ("fp32", "fp16"):
        raise UsageError("the precision is fp32 or fp16; a CPU runs either in INT8 by itself")
    if ont := _ont_source(Path(source)):
        if dataset or rescaler_data:
            raise UsageError("a Dorado or Bonito model is converted as it is, without datasets")
        from .ont import export_ont

        return export_ont(ont, output, precision, name)
    from .own import export_own  # With PyTorch, which a Dorado model does without.

    datasets = [dataset] if isinstance(dataset, Path) else dataset or []
    return export_own(source, output, precision, name, tier, datasets, rescaler_data)
