"""Checks the values of a TOML file against a type, with a message that names the setting."""

import json
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

Kind = TypeVar("Kind")


def checked(kind: type[Kind], values: dict[str, Any]) -> Kind:
    """Raises a ValueError. Nothing is converted: "8" and `true` are not numbers."""
    try:
        # As JSON, or strictness would also refuse a list for a tuple and a table for a dataclass.
        return TypeAdapter(kind).validate_json(json.dumps(values, default=str), strict=True)
    except ValidationError as failure:
        error = failure.errors()[0]
        name = ".".join(part for part in error["loc"] if isinstance(part, str))
        if error["type"] == "value_error":
            raise ValueError(error["msg"].removeprefix("Value error, ")) from None
        if error["type"] == "missing":
            raise ValueError(f"the setting {name} is missing") from None
        rule = error["msg"].replace("Input", "it")
        if isinstance(error["input"], dict):
            rule += " (a name with a dot needs quotes)"
        raise ValueError(f"{name} cannot be {error['input']!r}: {rule}") from None
