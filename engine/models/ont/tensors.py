"""Reads the tensors of a Dorado folder, or of one that `export` converted, as plain numbers."""

import math
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from ...errors import ModelError, first_line
from ..description import WEIGHTS
from .layers import Weights

MAX_WEIGHT = 6e4
"""FP16 ends here, and ONT runs its models in that."""


def _read_tensor(path: Path, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """The file is a TorchScript archive. Its pickle and its code are not even read."""
    if not path.is_file():
        raise ValueError("it is missing")
    with zipfile.ZipFile(path) as archive:
        members = [each for each in archive.infolist() if "/data/" in each.filename]
        if len(members) != 1:
            raise ValueError("it does not hold one tensor")
        count = math.prod(shape)
        if (kind := {4 * count: "<f4", 2 * count: "<f2"}.get(members[0].file_size)) is None:
            raise ValueError(f"its size is not that of a tensor of {shape}")
        values = np.frombuffer(archive.read(members[0]), kind)
        return values.reshape(shape).astype(np.float32, copy=False)


def check_tensor(values: NDArray[np.float32] | None, shape: tuple[int, ...]) -> None:
    if values is None or values.shape != shape or values.dtype != np.float32:
        raise ValueError(f"a tensor of {shape} is missing")
    if not -MAX_WEIGHT <= values.min() <= values.max() <= MAX_WEIGHT:
        raise ValueError("it holds numbers that no network would")


def read_tensors(
    folder: Path, shapes: dict[str, tuple[int, ...]], optional: set[str], converted: bool
) -> Weights:
    path = folder / WEIGHTS
    try:
        tensors = load_file(path) if converted else {}
        for name, shape in shapes.items():
            if not converted:
                path = folder / f"{name}.tensor"
                if name not in optional or path.exists():
                    tensors[name] = _read_tensor(path, shape)
            if name not in optional or name in tensors:
                check_tensor(tensors.get(name), shape)
    except Exception as error:  # A damaged archive raises errors of many kinds.
        raise ModelError(f"cannot use {path}: {first_line(error)}") from error
    return {name: tensors[name] for name in shapes if name in tensors}
