"""What each remedy for too little real data is worth.

A small network passes twenty times over a few E. coli reads, about as often as the shipped models
pass over their genome-wide reads. It is scored on other reads of that run, none of them test reads.

    python benchmarks/remedies.py
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from accuracy import score
from catcaller.analysis.sequence import kmer_indices
from catcaller.engine import Basecaller, open_reads
from catcaller.engine.backends.torch_network import load_network
from catcaller.engine.decode.search import posterior_of
from catcaller.engine.finish.align import load_aligner
from catcaller.engine.models.catalogue import find_models
from catcaller.export.folder import export_model
from catcaller.export.sources import load_source
from catcaller.network import NetworkConfig
from catcaller.training.data.dataset import (
    NEVER_HELD_OUT,
    Dataset,
    Stretch,
    write_description,
    write_stretches,
)
from catcaller.training.data.sampling import Augmentation, Batch
from catcaller.training.fit import trainer
from catcaller.training.fit.cpu_kernels import use_cpu_kernels
from catcaller.training.fit.losses import window_losses
from catcaller.training.fit.recipe import Recipe
from common import CATCALLER, DATA, REFERENCES, TRAIN, require_data, show, timed, write_pod5

REAL_SAMPLES, MADE_SAMPLES = 1_500_000, 12_000_000
RECIPE = Recipe(
    NetworkConfig(64, (5, 9, 9, 15)), steps=1200, batch=16, learning_rate=0.016, compile=True
)
TEACHER = "dna_r9.4.1_catcaller_fast@v0.1.0"
SHARED_BASES, PIECE_BASES, PIECES = 7, 20, 40


def spliced(dataset: Dataset) -> Iterator[Stretch]:
    """Walks along the reads, jumping now and then to another place with the same k-mer."""
    random, starts = np.random.default_rng(0), np.asarray(dataset.starts)
    kmers, places = kmer_indices(dataset.bases, SHARED_BASES, -5), defaultdict(list)
    for first, end in zip(dataset.base_bounds, dataset.base_bounds[1:], strict=False):
        for at in range(first + SHARED_BASES, end - 2 * PIECE_BASES):
            places[kmers[at]].append(at)
    origins, made = [at for found in places.values() for at in found], 0
    while made < MADE_SAMPLES:
        at, pieces = origins[random.integers(len(origins))], []
        while len(pieces) < PIECES:
            end = at + random.integers(PIECE_BASES // 2, 3 * PIECE_BASES // 2)
            pieces.append((at, end))
            if not places[kmers[end]]:
                break
            at = random.choice(places[kmers[end]])
        signal = np.concatenate([dataset.signal[starts[a] : starts[b]] for a, b in pieces])
        chosen = np.concatenate([np.arange(a, b) for a, b in pieces])
        dwells, made = starts[chosen + 1] - starts[chosen], made + len(signal)
        yield Stretch(
            signal / dataset.unit, dataset.bases[chosen], dwells.cumsum() - dwells, NEVER_HELD_OUT
        )


class Distillation:
    """Takes half of the gradient from a shipped model's posterior, instead of the label's."""

    def __init__(self) -> None:
        self._teacher = load_network(find_models(TEACHER)[0])
        use_cpu_kernels(self._teacher)

    def __call__(
        self, scores: torch.Tensor, batch: Batch, config: NetworkConfig
    ) -> tuple[torch.Tensor, torch.Tensor]:
        losses, fits = window_losses(scores, batch, config)
        with torch.no_grad():
            own, taught = (
                posterior_of(each.numpy()) for each in (scores, self._teacher(batch.signal))
            )
        pull = (scores * torch.from_numpy(own - taught)).sum(2).mean(1)
        return (losses + pull) / 2, fits


def main(scratch: Path) -> None:
    torch.set_num_threads(1)
    reads, reference = list(open_reads(TRAIN / "ecoli.pod5")), REFERENCES / "ecoli.fa.gz"
    count = int(np.searchsorted(np.cumsum([len(read.signal) for read in reads]), REAL_SAMPLES))
    few = write_pod5(scratch / "few.pod5", [read.signal for read in reads[:count]])
    real, fitted, simulated, joined = (
        scratch / name for name in ("real", "fitted.npz", "simulated", "spliced")
    )
    for arguments in (
        ["prepare", few, "--reference", reference, "-o", real],
        ["simulate", real, "--pore-table", DATA / "pores" / "r9.4_6mer.tsv", "-o", fitted],
        ["simulate", fitted, "--dataset-samples", MADE_SAMPLES, "-o", simulated],
    ):
        timed([*CATCALLER, *arguments, "-t", 1])
    joined.mkdir()
    write_stretches(joined, spliced(dataset := Dataset(real)), compact=False)
    write_description(joined, dataset.suitability, dataset.scaling, compact=False)
    aligner = load_aligner(reference)

    def measure(name: str, sources: list[Path], **changes: object) -> None:
        recipe = RECIPE.changed({"weights": {path.name: 1 for path in sources}, **changes})
        trainer.train(sources, scratch / name, recipe, device_name="cpu")
        export_model(load_source(scratch / name), model := scratch / f"{name} model")
        with Basecaller(model, device="cpu", threads=1, trim=False, split=False) as caller:
            result = score(caller.call(reads[count:]), aligner)
        show(f"{name}: median identity", result.median_identity, "%")

    measure("no remedy", [real], augmentation=asdict(Augmentation.none()))
    measure("augmentation", [real])
    measure("and splicing", [real, joined])
    measure("and the simulator", [real, simulated])
    with patch.object(trainer, "window_losses", Distillation()):
        measure("and distillation", [real])


if __name__ == "__main__":
    require_data()
    with TemporaryDirectory() as folder:
        main(Path(folder))
