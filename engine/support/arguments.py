"""Checks the types of what a program passes in, so that a slip is named where it is made."""

import os
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import Any, get_args
from uuid import UUID

import numpy as np

from ..errors import UsageError

ReadId = str | UUID


def wrong_type(name: str, value: object, wanted: str) -> UsageError:
    return UsageError(f"{name} must be {wanted}, not {_name_of(type(value))}")


def _name_of(kind: type) -> str:
    return "None" if kind is NoneType else kind.__name__


def check_type(name: str, value: object, *kinds: type) -> None:
    """A bool does not pass for a number."""
    if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
        raise wrong_type(name, value, " or ".join(map(_name_of, kinds)))


def check_fields(options: Any) -> None:
    """For a frozen dataclass of plain types. NumPy's scalars and foreign paths are converted."""
    for field in fields(options):
        value, kinds = getattr(options, field.name), get_args(field.type) or (field.type,)
        if isinstance(value, np.generic):
            value = value.item()
        elif isinstance(value, os.PathLike):
            value = Path(os.fsdecode(value))
        check_type(field.name, value, *kinds)  # pyright: ignore[reportArgumentType]
        object.__setattr__(options, field.name, value)


def check_callbacks(**callbacks: object) -> None:
    for name, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise wrong_type(name, callback, "a function")


def one_or_many(name: str, given: Any, *kinds: type) -> list[Any]:
    many = isinstance(given, Iterable) and not isinstance(given, (bytes, *kinds))
    values = list(given) if many else [given]
    for value in values:
        check_type(name, value, *kinds)
    return values


def as_read_ids(given: ReadId | Iterable[ReadId]) -> frozenset[str]:
    return frozenset(str(value).strip() for value in one_or_many("read_ids", given, str, UUID))
