"""Alignment to a reference with minimap2."""

from functools import cached_property
from pathlib import Path
from typing import Any

from ..calls import Alignment
from ..errors import InputError


def load_aligner(reference: Path, **seeds: int) -> Any:
    import mappy

    aligner = (
        mappy.Aligner(str(reference), preset="map-ont", **seeds) if reference.is_file() else None
    )
    if not aligner or not aligner.n_seq:
        raise InputError(
            f"cannot read the reference {reference}: it must be FASTA or a minimap2 index"
        )
    if len(set(aligner.seq_names)) < aligner.n_seq:
        raise InputError(f"the reference {reference} has two sequences of the same name")
    return aligner


class Reference:
    def __init__(self, path: Path) -> None:
        self._aligner = load_aligner(path)

    @cached_property
    def contigs(self) -> dict[str, int]:
        return {name: len(self._aligner.seq(name) or "") for name in self._aligner.seq_names}

    def align(self, read_id: str, sequence: str) -> tuple[Alignment, ...]:
        # minimap2 breaks ties between repeats by a hash of the name.
        hits = self._aligner.map(sequence, name=read_id) if sequence else ()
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
            )
            for hit in hits
        )
