"""What is done to a call before it is written: split, classify, trim, align."""

import logging
from dataclasses import replace
from pathlib import Path

from ..calls import Barcode, Call
from ..errors import UsageError
from ..models.catalogue import find_models
from ..reads import UNKNOWN_RUN, Read, RunInfo
from ..settings import Settings
from .adapters import front_adapter_end, rear_adapter_length
from .align import Reference
from .barcodes import Classification, Classifier
from .kits import canonical_kit_name, kit_names, load_kit
from .sample_sheet import read_sample_sheet
from .split import split_call

logger = logging.getLogger(__name__)

TRIAL_READS, FEW_CLASSIFIED = 200, 0.1
FEW_CLASSIFIED_WARNING = "nearly all reads are unclassified: is the kit right"


class Finisher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.kit = load_kit(settings.kit, settings.barcode_sequences) if settings.kit else None
        self._rules = {model.name: model.signal for model in find_models(settings.model)}
        self._samples = None
        for note in self.kit.notes if self.kit else ():
            logger.warning("%s", note)
        if settings.sample_sheet:
            if self.kit is None:
                raise UsageError("a sample sheet needs a kit (--kit-name)")
            self._samples = read_sample_sheet(Path(settings.sample_sheet), self.kit)
        elif self.kit and self.kit.unlisted:
            message = "%s has no public sequence for %s: their reads stay unclassified"
            logger.warning(message, self.kit.name, ", ".join(self.kit.unlisted))
        if settings.barcode_both_ends and self.kit and len(self.kit.ends) == 1:
            end = "rear" if self.kit.rear_only else "front"
            raise UsageError(f"{self.kit.name} puts a barcode on the {end} only, not on both ends")
        self.reference = Reference(Path(settings.reference)) if settings.reference else None
        self._classifiers: dict[tuple[str, str], Classifier] = {}
        self._stated_kits: set[str] = set()
        self._trial: list[bool] = []

    @property
    def has_sample_sheet(self) -> bool:
        return self._samples is not None

    def barcodes(self, run: RunInfo) -> list[Barcode]:
        """Those that reads of this run can be given."""
        if self.kit is None:
            return []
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

    def _check_kit(self, call: Call, classified: bool) -> None:
        """Warns of signs that the kit is not the one that the library was made with."""
        assert self.kit
        stated = call.source.run.kit if call.source.run else ""
        if stated not in self._stated_kits:
            self._stated_kits.add(stated)
            name, shipped = canonical_kit_name(stated), kit_names()
            if name != self.kit.name and name in shipped and self.kit.name in shipped:
                logger.warning("the reads say that their kit is %s, not %s", name, self.kit.name)
        if len(self._trial) < TRIAL_READS:
            self._trial.append(classified)
            if len(self._trial) == TRIAL_READS and sum(self._trial) < FEW_CLASSIFIED * TRIAL_READS:
                logger.warning("%s? (Judged by the first %d)", FEW_CLASSIFIED_WARNING, TRIAL_READS)

    def examine(self, sequence: str, run: RunInfo | None) -> tuple[Classification, int, int]:
        """A read's barcode, and the start and end of the bases to keep."""
        found = Classification()
        if self.kit:
            run = run or UNKNOWN_RUN
            place = (run.flow_cell_id, run.device_id) if self._samples else ("", "")
            if place not in self._classifiers:
                both_ends = self._settings.barcode_both_ends
                self._classifiers[place] = Classifier(self.kit, self.barcodes(run), both_ends)
            found = self._classifiers[place](sequence)
        if not self._settings.trim:
            return found, 0, len(sequence)
        # An unclassified read keeps whatever barcode it has, for a second try with `demux`.
        start = found.front or front_adapter_end(sequence, spare_barcodes=True)
        end = len(sequence) - (found.rear or rear_adapter_length(sequence))
        return (found, start, end) if start < end else (found, 0, len(sequence))

    def __call__(self, call: Call, read: Read) -> list[Call]:
        parts = (
            split_call(call, read.signal, self._rules[call.model])
            if self._settings.split
            else [call]
        )
        return [self._finish(part) for part in parts]

    def _finish(self, call: Call) -> Call:
        found, start, end = self.examine(call.sequence, call.source.run)
        if self.kit:
            self._check_kit(call, bool(found.barcode))
        if end - start < len(call.sequence):
            call = call.trimmed(start, end)
        if found.barcode:
            call = replace(call, barcode=found.barcode, barcode_score=found.score)
        if self.reference:
            call = replace(call, alignments=self.reference.align(call.read_id, call.sequence))
        return call
