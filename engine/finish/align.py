"""Alignment to a reference with minimap2."""

from pathlib import Path
from typing import Any

from ..calls import Alignment
from .minimap_options import Scores, parse_minimap_options
from .references import load_reference
from .regions import Regions

INSERTION, DELETION = 1, 2


def load_aligner(reference: Path, **seeds: int) -> Any:
    return load_reference(reference, "map-ont", **seeds)[0]


def _derived_tags(hit: Any, scores: Scores | None) -> list[tuple[str, Any]]:
    """Those of minimap2's tags that mappy does not give, but that follow from what it does."""
    gaps = [length for length, kind in hit.cigar if kind in (INSERTION, DELETION)]
    unknown, mismatches = hit.NM - hit.blen + hit.mlen, hit.blen - hit.mlen - sum(gaps)
    events = hit.mlen + mismatches + unknown + len(gaps)
    tags = [("nn:i", unknown), ("de:f", round(1 - hit.mlen / events, 4))]
    if scores:
        (opening, each), (long_opening, long_each) = scores.gap, scores.long_gap
        cost = sum([min(opening + each * gap, long_opening + long_each * gap) for gap in gaps])
        score = scores.match * hit.mlen - scores.mismatch * mismatches - unknown - cost
        tags.append(("AS:i", score))
    return tags


class Reference:
    def __init__(self, path: Path, options: str = "", bed_file: str | Path | None = None) -> None:
        self._options = chosen = parse_minimap_options(options)
        self._aligner, self.contigs = load_reference(path, chosen.preset, **chosen.keywords)
        self._regions = Regions(Path(bed_file), self.contigs) if bed_file else None

    def _tags(self, hit: Any) -> tuple[tuple[str, Any], ...]:
        tags = _derived_tags(hit, self._options.scores)
        if self._options.cs:
            tags.append(("cs:Z", hit.cs))
        if self._regions:
            tags.append(("bh:i", self._regions.count(hit.ctg, hit.strand < 0, hit.r_st, hit.r_en)))
        return tuple(tags)

    def align(self, read_id: str, sequence: str) -> tuple[Alignment, ...]:
        if not sequence:
            return ()
        # minimap2 breaks ties between repeats by a hash of the name.
        hits = self._aligner.map(sequence, name=read_id, MD=True, cs=self._options.cs)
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
                tags=self._tags(hit),
            )
            for hit in hits
            if hit.is_primary or self._options.secondary
        )
