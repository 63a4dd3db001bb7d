"""What the readers of all formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError, first_line
from ..reads import Read, RunInfo, Skipped

MAX_READ_SAMPLES = 500_000_000
"""Ten times the longest read on record. A greater length is taken for damage."""


class SignalFile(ABC):
    """An open file whose reads are numbered from 0."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int) -> Read: ...

    @abstractmethod
    def read_id(self, index: int) -> str | None:
        """The id, where it can be had without loading the signal."""

    @abstractmethod
    def runs(self) -> Iterator[RunInfo]:
        """The runs of its reads, perhaps with repeats, without loading any signal."""

    @abstractmethod
    def close(self) -> None: ...

    def damage(self) -> str | None:
        """A fault of the file that leaves its numbered reads usable."""
        return None

    def reads(
        self, indices: range, wanted: frozenset[str] | None
    ) -> Iterator[Read | Skipped | None]:
        """One item for each index: None where the read is not `wanted`."""
        for index in indices:
            read_id = None
            try:
                read_id = self.read_id(index)
                if wanted is not None and read_id is not None and read_id not in wanted:
                    item = None
                else:
                    read = self.read(index)
                    item = read if wanted is None or read.read_id in wanted else None
            except Exception as error:  # Native libraries raise every kind on damaged data.
                reason = f"cannot be read ({first_line(error)})"
                item = Skipped(self.path, reason, read_id, index, 1)
            yield item


def check_length(samples: int) -> None:
    if samples > MAX_READ_SAMPLES:
        raise InputError(f"{samples:,} samples is past the limit of {MAX_READ_SAMPLES:,} a read")
