"""Sorts calls into output files, and holds their records until the next commit."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from ..writers.encoder import Encoder, Group
from ..writers.header import read_group
from ..writers.summary import UNCLASSIFIED
from ..writers.text import file_name
from .journal import Bytes, Spool

RECORDS_A_FILE = 4000


@dataclass
class Pending:
    """What the next commit will write."""

    data: dict[str, list[Bytes]] = field(default_factory=lambda: defaultdict(list))
    size: int = 0
    spools: dict[int, Spool] = field(default_factory=dict)
    sealed: list[int] = field(default_factory=list)

    def add(self, name: str, data: Bytes) -> int:
        self.data[name].append(data)
        self.size += len(data)
        return len(data)


class Spools:
    """One is open for each read group's passes, and one for its fails."""

    def __init__(self, shard: int, known: dict[int, Spool], encoder: Encoder) -> None:
        self._shard, self._encoder = shard, encoder
        self._count = len(known)
        self._open = {
            spool.key: (number, replace(spool))
            for number, spool in known.items()
            if spool.sha256 is None
        }
        self.pending = Pending()

    def add(self, key: str, group: Group, data: Bytes) -> int:
        """Gives the number of the file that the record goes to."""
        if key not in self._open:
            path = self._final_path(group, self._count)
            self._open[key] = self._count, Spool(path, key, f"{self._count}.spool")
            self._count += 1
            line = read_group(group.run, group.model, group.stride, group.barcode)
            data = self._encoder.opening([line]) + bytes(data)
        number, spool = self._open[key]
        self.pending.spools[number] = spool
        spool.size += self.pending.add(spool.staged, data)
        spool.records += 1
        if spool.records >= RECORDS_A_FILE:
            self._seal(key)
        return number

    def _final_path(self, group: Group, number: int) -> str:
        run, kind = group.run, self._encoder.records.kind
        verdict = "pass" if group.passed else "fail"
        sample = [group.barcode.folder if group.barcode else UNCLASSIFIED] * self._encoder.barcoded
        name = [file_name(run.flow_cell_id), verdict, *sample, file_name(run.run_id)[:8]]
        file = f"{'_'.join(name)}_{self._shard}_{number}{self._encoder.records.suffix}"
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
