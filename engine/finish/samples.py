"""Which samples a run has, and which of them a read is from."""

import logging
from pathlib import Path

from ..calls import Barcode
from ..errors import UsageError
from ..reads import UNKNOWN_RUN, RunInfo
from ..settings import Settings
from .barcodes import Classification, Classifier
from .kits import load_kit
from .sample_sheet import read_sample_sheet

logger = logging.getLogger(__name__)


class Barcoding:
    """The kit and the sample sheet that the settings name."""

    def __init__(self, settings: Settings) -> None:
        assert settings.kit
        self.kit = load_kit(settings.kit, settings.barcode_sequences)
        self._both_ends, self._samples = settings.barcode_both_ends, None
        for note in self.kit.notes:
            logger.warning("%s", note)
        if settings.sample_sheet:
            self._samples = read_sample_sheet(Path(settings.sample_sheet), self.kit)
        elif self.kit.unlisted:
            message = "%s has no public sequence for %s: their reads stay unclassified"
            logger.warning(message, self.kit.name, ", ".join(self.kit.unlisted))
        if self._both_ends and len(self.kit.ends) == 1:
            end = "rear" if self.kit.rear_only else "front"
            raise UsageError(f"{self.kit.name} puts a barcode on the {end} only, not on both ends")
        self._classifiers: dict[tuple[str, str], Classifier] = {}

    def barcodes(self, run: RunInfo) -> list[Barcode]:
        """Those that reads of this run can be given."""
        kit = self.kit.name
        sequences = {name: self.kit.sequence_of(name) for name in self.kit.ends[0].barcodes}
        if self._samples is None:
            return [Barcode(kit, name, sequence) for name, sequence in sequences.items()]
        listed: dict[str, Barcode] = {}
        for sample in filter(lambda sample: sample.applies_to(run), self._samples):
            barcode = Barcode(
                kit, sample.barcode, sequences[sample.barcode], sample.alias, sample.sample_type
            )
            if listed.setdefault(sample.barcode, barcode).alias != sample.alias:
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
            self._classifiers[place] = Classifier(self.kit, self.barcodes(run), self._both_ends)
        return self._classifiers[place](sequence)
