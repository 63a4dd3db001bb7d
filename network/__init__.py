"""The PyTorch network and its presets."""

from .config import PRESETS, NetworkConfig
from .model import Network

__all__ = ["PRESETS", "Network", "NetworkConfig"]
