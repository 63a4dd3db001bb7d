"""Writes to any number of files, with only one open at a time."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

BUFFER_LETTERS = 16 << 20


class Spools:
    """Text is held until there is much of it, and then appended file by file."""

    def __init__(self, encode: Callable[[bytes], bytes] = bytes) -> None:
        self._encode = encode
        self._pending: dict[Path, list[str]] = defaultdict(list)
        self._letters = 0

    def write(self, path: Path, text: str) -> None:
        self._pending[path].append(text)
        self._letters += len(text)
        if self._letters > BUFFER_LETTERS:
            self.flush()

    def flush(self) -> None:
        for path, pieces in self._pending.items():
            with path.open("ab") as file:
                file.write(self._encode("".join(pieces).encode()))
        self._pending.clear()
        self._letters = 0
