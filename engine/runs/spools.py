"""Sorts calls into output files, and holds their text until the next commit."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from ..basecaller import Basecaller
from ..calls import Call
from ..reads import UNKNOWN_RUN
from ..writers.header import read_group, read_group_id
from ..writers.summary import UNCLASSIFIED, summary_row
from ..writers.text import file_name
from .job import Job
from .journal import Spool

RECORDS_A_FILE = 4000


@dataclass
class Pending:
    """What the next commit will write."""

    data: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    size: int = 0
    spools: dict[int, Spool] = field(default_factory=dict)
    sealed: list[int] = field(default_factory=list)

    def add(self, name: str, data: bytes) -> int:
        self.data[name].append(data)
        self.size += len(data)
        return len(data)


class Spools:
    """One is open for each read group's passes, and one for its fails."""

    def __init__(self, shard: int, known: dict[int, Spool], caller: Basecaller, job: Job) -> None:
        self._shard, self._job, self._header = shard, job, job.header(caller)
        self._barcoded, self._aligned = bool(caller.finisher.kit), bool(caller.finisher.reference)
        self._count = len(known)
        self._open = {
            spool.key: (number, replace(spool))
            for number, spool in known.items()
            if spool.sha256 is None
        }
        self.pending = Pending()

    def add(self, call: Call) -> bytes:
        """Gives the call's row of the summary."""
        passed, run = self._job.passes(call), call.source.run or UNKNOWN_RUN
        key = f"{passed} {read_group_id(run, call.model, call.barcode)}"
        text = self._job.records.text(call)
        if key not in self._open:
            path = self._final_path(call, passed, self._count)
            self._open[key] = self._count, Spool(path, key, f"{self._count}.spool")
            self._count += 1
            if self._job.records.is_sam:
                group = read_group(run, call.model, call.stride, call.barcode)
                text = self._header.text([group]) + text
        number, spool = self._open[key]
        self.pending.spools[number] = spool
        spool.size += self.pending.add(spool.staged, text.encode())
        spool.records += 1
        if spool.records >= RECORDS_A_FILE:
            self._seal(key)
        return summary_row(call, passed, number, self._barcoded, self._aligned).encode()

    def _final_path(self, call: Call, passed: bool, number: int) -> str:
        run, kind = call.source.run or UNKNOWN_RUN, self._job.records.kind
        verdict = "pass" if passed else "fail"
        sample = [call.barcode.folder if call.barcode else UNCLASSIFIED] * self._barcoded
        name = [file_name(run.flow_cell_id), verdict, *sample, file_name(run.run_id)[:8]]
        file = f"{'_'.join(name)}_{self._shard}_{number}.{kind}"
        return "/".join([f"{kind}_{verdict}", *sample, file])

    def _seal(self, key: str) -> None:
        number, spool = self._open.pop(key)
        self.pending.spools[number] = spool
        self.pending.sealed.append(number)

    def seal_all(self) -> None:
        for key in list(self._open):
            self._seal(key)

    def take(self) -> Pending:
        taken, self.pending = self.pending, Pending()
        taken.spools = {number: replace(spool) for number, spool in taken.spools.items()}
        return taken
