"""Every error that CATCaller raises on purpose."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .reads import Skipped

MAX_NAMED_SKIPS = 3


class CatcallerError(Exception):
    """The root of them all. Its message is one line, written for the user."""


class UsageError(CatcallerError):
    """Arguments that are of the wrong type, out of range, or do not go together."""


class InputError(CatcallerError):
    """An input is missing, damaged, or not what the job needs."""


class SkippedInput(InputError):
    """Some input was left out, and no `on_skip` was there to be told. All the rest was given."""

    def __init__(self, skipped: Iterable["Skipped"]) -> None:
        self.skipped = list(skipped)
        super().__init__(self.skipped)

    def __str__(self) -> str:
        more = len(self.skipped) - MAX_NAMED_SKIPS
        named = "; ".join(map(str, self.skipped[:MAX_NAMED_SKIPS]))
        return f"skipped {named}" + (f"; and {more:,} more" if more > 0 else "")


class ModelError(CatcallerError):
    """A model cannot be found, loaded, trained or exported."""


class DeviceError(CatcallerError):
    """A device or back end cannot run."""


class DeviceMemoryError(DeviceError):
    """A batch did not fit on a device."""


class OutputError(CatcallerError):
    """The output cannot be written, or its folder belongs to something else."""


class Cancelled(CatcallerError):
    """The work was stopped on request."""


def first_line(error: BaseException) -> str:
    """A foreign library's error, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
