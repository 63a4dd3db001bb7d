import os

import numpy as np
import pytest
from catcaller.engine.readers import Readers, find_parts
from helpers import write_pod5

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="signal is not shared")
BATCH = 200_000


def file_of(batch):
    return os.fstat(batch.reads.shared.file.descriptor).st_ino


def signals_of(lengths, seed):
    random = np.random.default_rng(seed)
    return [random.integers(0, 1000, length, np.int16) for length in lengths]


@pytest.mark.parametrize("processes", [1, 3])
def test_memory_is_used_again_but_never_under_a_kept_read(tmp_path, processes):
    signals = signals_of(np.random.default_rng(0).integers(100_000, 2 * BATCH, 60), processes)
    parts = find_parts(write_pod5(tmp_path / "reads.pod5", signals))
    kept, files = [], []
    with Readers(None, processes, BATCH) as readers:
        for batch in readers.read(parts):
            files.append(file_of(batch))
            for read in batch.reads.unpacked():
                assert np.array_equal(read.signal, signals[read.index])
                if read.index % 10 == 0:
                    kept.append((read.index, read.signal[5:]))
    assert len(kept) == 6
    assert all(np.array_equal(view, signals[index][5:]) for index, view in kept)
    assert len(set(files)) < len(files) / 2


def test_the_memory_of_a_huge_read_is_given_back(tmp_path):
    signals = signals_of([10 * BATCH] + [BATCH] * 12, 0)
    with Readers(None, 1, BATCH) as readers:
        parts = find_parts(write_pod5(tmp_path / "reads.pod5", signals))
        huge, *later = map(file_of, readers.read(parts))
    assert len(set(later)) < len(later)
    assert huge not in later
