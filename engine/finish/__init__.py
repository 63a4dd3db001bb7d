"""What is done to a call before it is written: split, classify, trim, align."""

import logging
from functools import partial
from pathlib import Path

from ..calls import Barcode, Call
from ..reads import RunInfo
from ..settings import Settings
from . import stages
from .align import Reference
from .barcodes import Classification
from .kits import canonical_kit_name, kit_names
from .samples import Barcoding

logger = logging.getLogger(__name__)

TRIAL_READS, FEW_CLASSIFIED = 200, 0.1
FEW_CLASSIFIED_WARNING = "nearly all reads are unclassified: is the kit right"


class Finisher:
    """Reads the user's files once. Without a reference it can then be pickled, and a copy in any
    process gives the same calls: only `review` logs or keeps count."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.barcoding = Barcoding(settings) if settings.barcoded else None
        self.kits = self.barcoding.kits if self.barcoding else []
        self.reference = None
        if settings.reference:
            options = settings.mm2_options or ""
            self.reference = Reference(Path(settings.reference), options, settings.bed_file)
        self.contigs = self.reference.contigs if self.reference else {}
        wanted = [
            self.barcoding and partial(stages.classify, self.barcoding),
            settings.trim and partial(stages.trim, settings.keep_barcodes),
            self.reference and partial(stages.align, self.reference),
        ]
        self.stages: list[stages.Stage] = [stage for stage in wanted if stage]
        self._stated_kits: set[str] = set()
        self._records = self._classified = 0

    def __call__(self, calls: list[Call]) -> list[Call]:
        """Each is one molecule: a read that holds several is split first."""
        for stage in self.stages:
            calls = list(map(stage, calls))
        return calls

    @property
    def splits(self) -> bool:
        return self._settings.split

    @property
    def trims(self) -> bool:
        return self._settings.trim

    @property
    def has_sample_sheet(self) -> bool:
        return bool(self._settings.sample_sheet)

    def barcodes(self, run: RunInfo) -> list[Barcode]:
        """Those that reads of this run can be given."""
        return self.barcoding.barcodes(run) if self.barcoding else []

    def examine(self, sequence: str, run: RunInfo | None) -> tuple[Classification, int, int]:
        """For bases without signal: their barcode, and the start and end of those to keep."""
        found = self.barcoding.classify(sequence, run) if self.barcoding else Classification()
        if not self._settings.trim:
            return found, 0, len(sequence)
        ends = () if self._settings.keep_barcodes else (found.front, found.rear)
        return found, *stages.insert_of(sequence, *ends)

    def review(self, run: RunInfo | None, records: int, classified: int) -> None:
        """Takes the counts of a batch of finished calls, and warns, once, of each sign that the
        kit is not the one that the library was made with."""
        if not self.kits:
            return
        if run and run.kit not in self._stated_kits:
            self._stated_kits.add(run.kit)
            name, own = canonical_kit_name(run.kit), [kit.name for kit in self.kits]
            if name not in own and {name, *own} <= set(kit_names()):
                logger.warning("the reads say that their kit is %s, not %s", name, " or ".join(own))
        if self._records < TRIAL_READS:
            self._records += records
            self._classified += classified
            if self._records >= TRIAL_READS and self._classified < FEW_CLASSIFIED * self._records:
                message = "%s? (Judged by the first %d)"
                logger.warning(message, FEW_CLASSIFIED_WARNING, self._records)
