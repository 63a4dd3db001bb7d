"""A model folder's network in PyTorch: for the torch back end, fine-tuning and export."""

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ...network import Network, NetworkConfig
from ..errors import ModelError, first_line
from ..models.description import WEIGHTS, Model
from ..models.ont import OntModel


def build_network(config: NetworkConfig, weights: dict[str, Tensor]) -> Network:
    network = Network(config)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split()[:40])
        raise ModelError(f"the weights do not fit the network: {detail}") from error
    return network.eval()


def load_network(model: Model) -> Network:
    if isinstance(model, OntModel):
        raise ModelError(f"{model.name} is a Dorado or Bonito model, which only Bonito can train")
    try:
        return build_network(
            NetworkConfig.from_dict(model.network), load_file(model.path / WEIGHTS)
        )
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise ModelError(f"cannot load the weights in {model.path}: {first_line(error)}") from error
