"""Raw reads in, called reads out."""

import logging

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
from .pipeline.tally import Progress
from .readers import open_reads
from .reads import Read, RunInfo, Skipped
from .runs.job import Counts, Job
from .runs.manifest import Manifest
from .runs.run import basecall_run
from .settings import Settings
from .support.version import __version__
from .writers.records import RecordFormat

__all__ = [
    "Alignment",
    "Barcode",
    "Basecaller",
    "Call",
    "Cancelled",
    "CatcallerError",
    "Counts",
    "DeviceError",
    "InputError",
    "Job",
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

# The host program decides what is shown; without a handler, Python would print warnings itself.
logging.getLogger("catcaller").addHandler(logging.NullHandler())
