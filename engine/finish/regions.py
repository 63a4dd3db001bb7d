"""The regions of a BED file, and how many of them an alignment overlaps."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from ..errors import InputError
from ..support.user_files import open_text

_STRANDS = {"+": [False], "-": [True], ".": [False, True]}


def _region(line: str, contigs: Mapping[str, int]) -> tuple[str, int, int, str]:
    # A name may have spaces in it if tabs part the columns.
    cells = [cell.strip().strip('"') for cell in line.split("\t" if "\t" in line else None)]
    if len(cells) < 3 or not (cells[1].isdecimal() and cells[2].isdecimal()):
        raise ValueError("it is not a name, a start and an end, with tabs or spaces between")
    contig, start, end = cells[0], int(cells[1]), int(cells[2])
    if contig not in contigs:
        raise ValueError(f"the reference has no '{contig}': its first is '{next(iter(contigs))}'")
    if start > min(end, contigs[contig]):
        raise ValueError(f"the region starts after its own end, or that of {contig}")
    if (strand := "".join(cells[5:6]) or ".") not in _STRANDS:
        raise ValueError(f"the sixth column is the strand, and so +, - or ., not '{strand}'")
    return contig, start, end, strand


class Regions:
    def __init__(self, path: Path, contigs: Mapping[str, int]) -> None:
        edges: dict[tuple[str, bool], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        with open_text(path) as file:
            for number, line in enumerate((line.strip().lstrip("\ufeff") for line in file), 1):
                if not line or line[0] == "#" or line.split()[0] in ("track", "browser"):
                    continue
                try:
                    contig, start, end, strand = _region(line, contigs)
                except ValueError as error:
                    raise InputError(f"{path}, line {number}: {error}") from error
                for starts, ends in (edges[contig, reverse] for reverse in _STRANDS[strand]):
                    starts.append(start)
                    ends.append(end)
        if not edges:
            raise InputError(f"{path} lists no regions")
        self._edges = {key: (sorted(starts), sorted(ends)) for key, (starts, ends) in edges.items()}

    def count(self, contig: str, reverse: bool, start: int, end: int) -> int:
        starts, ends = self._edges.get((contig, reverse), ([], []))
        return bisect_left(starts, end) - bisect_right(ends, start)
