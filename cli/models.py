"""catcaller models"""

from ..engine.models.catalogue import shipped_models
from .console import print_table


def models() -> None:
    """List the shipped models, and the reads that each is for."""
    rows = [
        [model.tier, model.name, str(model.suitability), str(model.path)]
        for model in shipped_models()
    ]
    print_table(["tier", "name", "for", "folder"], rows)
