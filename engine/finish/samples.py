"""Which samples a run has, and which of them a read is from."""

import logging
from collections import Counter
from pathlib import Path

from ..calls import Barcode
from ..errors import UsageError
from ..reads import UNKNOWN_RUN, RunInfo
from ..settings import Settings
from .barcodes import Classification, Classifier
from .kits import Kit, load_kits
from .sample_sheet import kits_in_sheet, read_sample_sheet

logger = logging.getLogger(__name__)


def kits_of(settings: Settings) -> list[Kit]:
    if settings.kit:
        return load_kits(settings.kit, settings.barcode_sequences)
    if settings.sample_sheet:
        named = kits_in_sheet(Path(settings.sample_sheet))
        return load_kits(" ".join(named), settings.barcode_sequences)
    return []


class Barcoding:
    """The kits and the sample sheet that the settings name."""

    def __init__(self, settings: Settings) -> None:
        self.kits = kits_of(settings)
        self._both_ends, self._samples = settings.barcode_both_ends, None
        if settings.sample_sheet:
            self._samples = read_sample_sheet(Path(settings.sample_sheet), self.kits)
        for kit in self.kits:
            for note in kit.notes:
                logger.warning("%s", note)
            if kit.unlisted and not self._samples:
                message = "%s has no public sequence for %s: their reads stay unclassified"
                logger.warning(message, kit.name, ", ".join(kit.unlisted))
            if self._both_ends and len(kit.ends) == 1:
                end = "rear" if kit.rear_only else "front"
                raise UsageError(f"{kit.name} puts a barcode on the {end} only, not on both ends")
        self._names = Counter(name for kit in self.kits for name in kit.ends[0].barcodes)
        self._classifiers: dict[tuple[str, str], Classifier] = {}

    def is_shared(self, name: str) -> bool:
        """Whether several kits have a barcode of this name, which then needs the kit's too."""
        return self._names[name] > 1

    def _barcode(self, kit: Kit, name: str, alias: str = "", sample_type: str = "") -> Barcode:
        if self.is_shared(name) and alias in ("", name):
            alias = f"{kit.name}_{name}"
        return Barcode(kit.name, name, kit.sequence_of(name), alias, sample_type)

    def barcodes(self, run: RunInfo) -> list[Barcode]:
        """Those that reads of this run can be given."""
        if self._samples is None:
            return [self._barcode(kit, name) for kit in self.kits for name in kit.ends[0].barcodes]
        kits = {kit.name: kit for kit in self.kits}
        listed: dict[tuple[str, str], Barcode] = {}
        for sample in filter(lambda sample: sample.applies_to(run), self._samples):
            kit, name = kits[sample.kit], sample.barcode
            barcode = self._barcode(kit, name, sample.alias, sample.sample_type)
            if listed.setdefault((kit.name, name), barcode).alias != barcode.alias:
                raise UsageError(
                    f"the sample sheet, line {sample.line}: {sample.barcode} has several aliases, "
                    "and the reads do not say which flow cell they are from"
                )
        if not listed:
            raise UsageError(
                f"the sample sheet has no row for flow cell '{run.flow_cell_id}' "
                f"or position '{run.device_id}'"
            )
        return list(listed.values())

    def classify(self, sequence: str, run: RunInfo | None) -> Classification:
        run = run or UNKNOWN_RUN
        place = (run.flow_cell_id, run.device_id) if self._samples else ("", "")
        if place not in self._classifiers:
            self._classifiers[place] = Classifier(self.kits, self.barcodes(run), self._both_ends)
        return self._classifiers[place](sequence)
