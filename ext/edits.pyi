from collections.abc import Sequence

MAX_PATTERN: int
IUPAC: dict[str, str]

class Patterns:
    def __init__(self, patterns: Sequence[str]) -> None: ...
    def search(self, text: str) -> tuple[list[int], list[int]]:
        """Each pattern's least distance to a part of `text`, and where the first such part ends."""
    def nearest(
        self, text: str, twins: list[int] | None = None, least_lead: int = 0
    ) -> tuple[int, int, int, int]:
        """The number of the first pattern with the least distance, that distance, where it ends,
        and its lead over all others but `twins[number]`.

        With less than `least_lead`, the end is -1."""
