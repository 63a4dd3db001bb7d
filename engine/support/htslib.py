"""pysam, set up as every use of it needs."""

from functools import cache
from typing import Any


@cache
def import_pysam() -> Any:
    """On demand, as it is slow to load; and silenced, as htslib would print its errors itself."""
    import pysam

    pysam.set_verbosity(0)
    return pysam


def parse_record(line: str, header: Any) -> Any:
    # As bytes: pysam would pass the length in characters, and so cut off text with accents.
    return import_pysam().AlignedSegment.fromstring(line.encode(), header)
