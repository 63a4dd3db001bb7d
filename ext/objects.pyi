from typing import Any, Generic, TypeVar

_Made = TypeVar("_Made")

class Maker(Generic[_Made]):
    def __init__(self, kind: type[_Made]) -> None:
        """`kind` is a dataclass with plain defaults, and no `__post_init__`."""

    def __call__(self, *values: Any) -> _Made:
        """As `kind(*values)`."""
