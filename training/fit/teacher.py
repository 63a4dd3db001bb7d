"""A trained model as the teacher of another, which is called distillation."""

import torch
from torch import Tensor

from ...engine.backends.int8 import FusedSlot, runs_fused, usable_instruction_sets
from ...engine.backends.torch_network import load_network
from ...engine.errors import UsageError
from ...engine.models.catalogue import find_models, nearest_model
from ...engine.models.ont import OntModel
from ..data.corpus import Corpus
from .losses import Teacher, log_total
from .recipe import Recipe


def load_teacher(recipe: Recipe, corpus: Corpus, device: torch.device) -> Teacher:
    model = nearest_model(find_models(recipe.teacher), corpus.suitability.pore)
    pupil = recipe.network
    rules = {
        "be a CATCaller model": not isinstance(model, OntModel),
        f"be for {corpus.suitability}": model.suitability.covers(corpus.suitability),
        f"be scaled by {corpus.scaling}, like the data": model.scaling == corpus.scaling,
        "have a CRF head, as must its pupil": model.head == pupil.head == "crf",
        f"have a stride of {pupil.stride}": model.stride == pupil.stride,
        "have no less history than its pupil": model.scores_per_frame >= pupil.scores_per_frame,
        f"take windows of {recipe.window} samples": recipe.window % model.length_step == 0,
    }
    for rule, holds in rules.items():
        if not holds:
            raise UsageError(f"{model.name} cannot teach: a teacher must {rule}")

    if device.type == "cpu" and runs_fused(model) and (usable := usable_instruction_sets()):
        slot = FusedSlot(model, usable[0])

        def posterior(signal: Tensor) -> Tensor:
            return torch.from_numpy(slot.posterior(signal.numpy()))
    else:
        network = load_network(model).to(device).requires_grad_(False)

        def posterior(signal: Tensor) -> Tensor:
            scores = network(signal).requires_grad_()
            return torch.autograd.grad(log_total(scores).sum(), scores)[0]

    # The bases that the pupil's states lack are the oldest, and so the last digits of a column.
    ones = torch.ones(model.scores_per_frame // pupil.scores_per_frame, device=device)
    return lambda signal: posterior(signal).unflatten(2, (-1, len(ones))) @ ones
