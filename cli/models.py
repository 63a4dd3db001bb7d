"""catcaller models"""

from ..engine.models.description import find_models, shipped_models
from .console import print_table


def models() -> None:
    """List the shipped models, and the reads that each is for. An earlier version has no tier."""
    rows = [
        [
            model.tier if model in find_models(model.tier) else "-",
            model.name,
            str(model.suitability),
            str(model.path),
        ]
        for model in shipped_models()
    ]
    print_table(["tier", "name", "for", "folder"], rows)
