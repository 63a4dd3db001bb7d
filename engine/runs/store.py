"""Keeps a shard on disk, so that a kill at any moment loses only the last seconds.

A shard has spools, which grow into output files; a ledger, with a row for each record in them;
and sightings, a line for each read met in the input, called or not. All are appended to, and
then the journal notes their new lengths along with the reads that this covers. To resume is to
cut them back to those lengths. A whole file is staged, noted in the journal with its SHA-256,
and only then given its final name.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ..errors import OutputError
from ..readers.batch import Reads
from ..readers.parts import Stamp
from ..support.files import sha256_of, sync
from ..writers.sorting import write_index
from ..writers.summary import COLUMNS
from .folder import RunFolder
from .journal import Bytes, Commit, Spool, append, replay, roll_back
from .record_files import Packing

SIGHTINGS = "sightings.tsv"
UNKNOWN, ABSENT = -1, -2
"""In place of a checksum, in rows from format 1: it has none, or its record is not in its file."""
BATCH, PARENT, NAME, PASSED, LENGTH = map(
    COLUMNS.index,
    ("batch_id", "parent_read_id", "read_id", "passes_filtering", "sequence_length_template"),
)


def ledger_name(edition: int) -> str:
    return f"ledger-{edition}.tsv"


def ledger_line(source: str, checksum: int, summary: bytes) -> bytes:
    return b"%s\t%d\t%s" % (source.encode(), checksum, summary)


def sighting_lines(source: str, reads: Reads) -> bytes:
    columns = zip(reads.ids, reads.checksums, reads.indices, reads.lengths.tolist(), strict=True)
    lines = [f"{name}\t{sum_}\t{source}\t{index}\t{size}\n" for name, sum_, index, size in columns]
    return "".join(lines).encode()


class Row(NamedTuple):
    """A record's line in the ledger: where its read came from, and its row of the summary."""

    source: str
    checksum: int
    summary: bytes
    spool: int
    parent: str
    name: str
    passed: bool
    bases: int

    @classmethod
    def parse(cls, line: bytes) -> "Row":
        source, checksum, summary = line.split(b"\t", 2)
        cells = summary.decode().split("\t", LENGTH + 1)
        facts = int(cells[BATCH]), cells[PARENT], cells[NAME], cells[PASSED] == "TRUE"
        return cls(source.decode(), int(checksum), summary, *facts, int(cells[LENGTH]))


class ShardStore:
    """Opening it recovers from a kill, so nothing else may be writing the shard."""

    def __init__(self, folder: RunFolder, shard: int, packing: Packing) -> None:
        self.folder, self.shard, self._packing = folder, shard, packing
        self._work, self._journal = folder.shard_folder(shard), folder.journal(shard)
        self._work.mkdir(exist_ok=True)
        self.stamps: dict[str, Stamp] = {}
        """Of the files that this process has summed and published, which need no second reading."""
        self.state, journal_size = replay(self._journal)
        sizes = {name: self.state.sizes.get(name, 0) for name in (self.ledger, SIGHTINGS)}
        sizes[self._journal.name] = journal_size
        for spool in self.state.spools.values():
            if spool.sha256 is None:
                sizes[spool.staged] = spool.size
            elif (self._work / spool.staged).exists():
                self._publish(spool)
        for name, size in sizes.items():
            roll_back(self._work / name, size)
        for path in self._work.iterdir():
            if path.name not in sizes and not path.name.startswith(".nfs"):
                path.unlink()

    @property
    def ledger(self) -> str:
        return ledger_name(self.state.edition)

    @property
    def published(self) -> dict[int, Spool]:
        spools = self.state.spools.items()
        return {n: spool for n, spool in spools if spool.sha256 is not None and spool.records}

    def _blocks(self, name: str) -> Iterator[list[bytes]]:
        if self.state.sizes.get(name):
            with (self._work / name).open("rb") as file:
                yield from iter(lambda: file.readlines(1 << 20), [])

    def _lines(self, name: str) -> Iterator[bytes]:
        return chain.from_iterable(self._blocks(name))

    def reads(self) -> Iterator[list[Row]]:
        """The rows of each read in the output."""
        try:
            for _, rows in groupby(map(Row.parse, self._lines(self.ledger)), attrgetter("parent")):
                yield list(rows)
        except (ValueError, IndexError) as error:
            raise OutputError(f"{self._work} is damaged: start a new folder") from error

    def summary_rows(self) -> Iterator[bytes]:
        """Many at a time."""
        for lines in self._blocks(self.ledger):
            yield b"".join([line.split(b"\t", 2)[2] for line in lines])

    def sightings(self) -> Iterator[list[str]]:
        """Each with its name, checksum, source, index and samples."""
        return (line.decode().split() for line in self._lines(SIGHTINGS))

    def count_sightings(self) -> int:
        return sum(map(len, self._blocks(SIGHTINGS)))

    def write(self, commit: Commit, data: dict[str, list[Bytes]], sealed: Iterable[int]) -> None:
        """Append `data` to the files that it names, and publish the spools that are `sealed`."""
        self.folder.manifest.unlink(missing_ok=True)
        sizes = {name: append(self._work / name, data[name]) for name in data}
        commit.sizes = {name: sizes[name] for name in (self.ledger, SIGHTINGS) if name in sizes}
        spent = []
        for number in sealed:
            spool = commit.spools[number]
            if self._packing.is_needed:
                spent.append(self._work / spool.staged)
                spool = replace(spool, staged=f"{number}{self._packing.records.suffix}")
                self._packing.pack(spent[-1], self._work / spool.staged)
            commit.spools[number] = self._sealed(spool)
        self._commit(commit, spent)

    def withdraw(self, unwanted: Container[int]) -> None:
        """Take reads out of the ledger and the files, by their place in `reads()`."""
        self.folder.manifest.unlink(missing_ok=True)
        commit = Commit(edition=self.state.edition + 1)
        ledger = self._work / ledger_name(commit.edition)
        names: dict[int, list[str]] = defaultdict(list)
        with ledger.open("wb") as kept:
            for place, rows in enumerate(self.reads()):
                for row in rows:
                    if place in unwanted:
                        names[row.spool].append(row.name)
                    else:
                        kept.write(ledger_line(row.source, row.checksum, row.summary))
            commit.sizes[ledger.name] = kept.tell()
        sync(ledger)
        for number, dropped in names.items():
            spool = self.state.spools[number]
            final, staged = self.folder.path / spool.path, f"{number}.edition-{commit.edition}"
            spool = replace(spool, staged=staged, records=max(spool.records - len(dropped), 0))
            if spool.records:
                self._packing.copy_without(set(dropped), final, self._work / staged)
                spool = self._sealed(spool)
            else:  # Safe before the commit: the reads of a missing file are withdrawn anyway.
                final.unlink(missing_ok=True)
                if spool.index_sha256:
                    self._index_of(final).unlink(missing_ok=True)
            commit.spools[number] = spool
        self._commit(commit, [self._work / self.ledger])

    def _index_of(self, path: Path) -> Path:
        return path.with_name(path.name + self._packing.index_suffix)

    def _staged_index(self, spool: Spool) -> Path:
        return self._index_of(self._work / spool.staged)

    def indexes(self) -> Iterator[Path]:
        """Those of the published files. One that is missing or changed is made again."""
        for spool in self.published.values():
            if spool.index_sha256:
                index = self._index_of(final := self.folder.path / spool.path)
                if not index.exists() or sha256_of(index) != spool.index_sha256:
                    write_index(final, staged := self._staged_index(spool))
                    sync(staged)
                    staged.replace(index)
                yield index

    def _sealed(self, spool: Spool) -> Spool:
        sync(staged := self._work / spool.staged)
        if self._packing.index_suffix:
            write_index(staged, index := self._staged_index(spool))
            sync(index)
            spool = replace(spool, index_sha256=sha256_of(index))
        return replace(spool, size=staged.stat().st_size, sha256=sha256_of(staged))

    def _commit(self, commit: Commit, spent: list[Path]) -> None:
        sync(self._work)
        append(self._journal, [line := commit.line()])
        self.state.absorb(line)
        for spool in commit.spools.values():
            if spool.sha256 is not None and spool.records:
                self._publish(spool)
                self.stamps[spool.path] = Stamp.of((self.folder.path / spool.path).stat())
        for path in spent:
            path.unlink()

    def _publish(self, spool: Spool) -> None:
        final = self.folder.path / spool.path
        final.parent.mkdir(parents=True, exist_ok=True)
        if spool.index_sha256:  # At no moment may a file stand beside an earlier edition's index.
            self._index_of(final).unlink(missing_ok=True)
        (self._work / spool.staged).replace(final)
        if spool.index_sha256:
            self._staged_index(spool).replace(self._index_of(final))
        sync(final.parent)
