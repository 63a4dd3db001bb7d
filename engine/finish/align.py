"""Alignment to a reference with minimap2."""

from pathlib import Path
from typing import Any

from ..calls import Alignment
from .references import load_reference


def load_aligner(reference: Path, **seeds: int) -> Any:
    return load_reference(reference, **seeds)[0]


class Reference:
    def __init__(self, path: Path) -> None:
        self._aligner, self.contigs = load_reference(path)

    def align(self, read_id: str, sequence: str) -> tuple[Alignment, ...]:
        # minimap2 breaks ties between repeats by a hash of the name.
        hits = self._aligner.map(sequence, name=read_id, MD=True) if sequence else ()
        return tuple(
            Alignment(
                hit.ctg,
                hit.r_st,
                hit.r_en,
                hit.strand < 0,
                hit.q_st,
                hit.q_en,
                hit.cigar_str,
                hit.mapq,
                hit.NM,
                hit.mlen,
                hit.blen,
                secondary=not hit.is_primary,
                differences=hit.MD,
            )
            for hit in hits
        )
