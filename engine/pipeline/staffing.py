"""How many processes feed the network, and how much they hand over at once."""

from dataclasses import dataclass
from typing import Self

LARGEST_BATCH = 8_000_000
"""Samples. Handing a batch on takes a millisecond of the GIL, whatever its size."""
CPU_BATCH = 30_000
"""Samples for each core. More would delay the first call, and lose more work to a kill."""
MOST_READERS, MOST_WORKERS = 8, 32


@dataclass(frozen=True)
class Staffing:
    readers: int
    workers: int
    """Processes that scale, finish and encode. With none, threads do that."""
    batch_samples: int
    writers: int = 1
    """Threads that compress a file, of which only a GPU's rate needs several."""

    @classmethod
    def of(cls, cores: int, on_gpu: bool) -> Self:
        """Threads, which take turns at Python, keep up with a few cores but not with a GPU."""
        if on_gpu:
            workers = min(cores, MOST_WORKERS) if cores > 1 else 0
            # Even two cores need two readers: one waits for a core, and then all else waits for it.
            readers = min(1 + (cores + 2) // 4, MOST_READERS)
            return cls(readers, workers, LARGEST_BATCH, min(cores, 4))
        readers, workers = min(1 + cores // 32, MOST_READERS), min(cores // 8, MOST_WORKERS)
        return cls(readers, workers, min(CPU_BATCH * cores, LARGEST_BATCH))
