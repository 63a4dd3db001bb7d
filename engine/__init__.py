"""Raw reads in, called reads out."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .basecaller import Basecaller
    from .calls import Alignment, Barcode, Call
    from .errors import (
        Cancelled,
        CatcallerError,
        DeviceError,
        InputError,
        ModelError,
        OutputError,
        SkippedInput,
        UsageError,
    )
    from .live.answers import Answer, LiveCounts
    from .live.session import Live
    from .pipeline.tally import Counts, Progress
    from .readers import open_reads
    from .reads import Read, RunInfo, Skipped
    from .runs.job import Job
    from .runs.manifest import Manifest
    from .runs.run import basecall_run
    from .settings import Settings
    from .support.version import __version__
    from .writers.records import RecordFormat

__all__ = [
    "Alignment",
    "Answer",
    "Barcode",
    "Basecaller",
    "Call",
    "Cancelled",
    "CatcallerError",
    "Counts",
    "DeviceError",
    "InputError",
    "Job",
    "Live",
    "LiveCounts",
    "Manifest",
    "ModelError",
    "OutputError",
    "Progress",
    "Read",
    "RecordFormat",
    "RunInfo",
    "Settings",
    "Skipped",
    "SkippedInput",
    "UsageError",
    "__version__",
    "basecall_run",
    "open_reads",
]

_HOMES = (
    "errors reads calls settings support.version readers writers.records pipeline.tally "
    "live.answers live.session basecaller runs.job runs.manifest runs.run"
)
"""Each imports only those before it."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """On first use, so that a worker process starts without what it does not need."""
        for home in _HOMES.split() if name in __all__ else ():
            if name in vars(module := import_module(f".{home}", __name__)):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


# The host program decides what is shown; without a handler, Python would print warnings itself.
logging.getLogger("catcaller").addHandler(logging.NullHandler())
