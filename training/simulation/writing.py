"""Writes simulated reads as POD5 with their true sequences, or as a labelled dataset."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import numpy as np
import pod5
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...analysis.sequence import decode, encode
from ...engine.errors import InputError, UsageError
from ...engine.support.fastx import read_fastx
from ...engine.support.files import building_folder
from ...engine.support.version import __version__
from ..data.dataset import NEVER_HELD_OUT, Stretch, write_description, write_stretches
from ..data.sampling import BAND, CONTEXT
from .signal_model import SignalModel
from .simulators import make_simulator

MAX_MEAN_LENGTH = 1_000_000
BASES_A_BATCH = 400_000
STRETCH_SAMPLES, STRETCHES_A_BATCH = 7680, 1024
MEDIAN_PA, DEVIATION_PA, PA_A_STEP = 90.0, 13.0, 0.18


def _run_info(model: SignalModel, seed: int) -> pod5.RunInfo:
    chemistry, time = model.suitability, datetime.fromtimestamp(0, UTC)
    tags = {"experiment_type": "rna" if chemistry.molecule == "rna" else "genomic_dna"}
    if chemistry.pore:
        tags["simulated_pore"] = chemistry.pore
    if chemistry.speed:
        tags["selected_speed_bases_per_second"] = str(chemistry.speed)
    unstated = (
        "flow_cell_product_code protocol_name sequencing_kit sequencer_position "
        "sequencer_position_type system_name system_type"
    )
    return pod5.RunInfo(
        acquisition_id=f"simulated-{seed}",
        acquisition_start_time=time,
        adc_max=4095,
        adc_min=-4096,
        context_tags=tags,
        experiment_name="simulated",
        flow_cell_id="simulated",
        protocol_run_id=f"simulated-{seed}",
        protocol_start_time=time,
        sample_id="simulated",
        sample_rate=round(chemistry.sample_rates[0]),
        software=f"catcaller simulate {__version__}",
        tracking_id={},
        **dict.fromkeys(unstated.split(), ""),
    )


def _fragment(
    contigs: list[NDArray[np.uint8]],
    shares: NDArray[np.float64],
    length: int,
    random: np.random.Generator,
) -> NDArray[np.uint8]:
    contig = contigs[random.choice(len(contigs), p=shares)]
    start = random.integers(max(len(contig) - length, 0) + 1)
    bases = contig[start : start + length]
    return 3 - bases[::-1] if random.random() < 0.5 else bases


def write_simulated_reads(
    model: SignalModel,
    output: Path,
    reads: int,
    mean_length: int,
    reference: Path | None = None,
    seed: int = 0,
) -> None:
    """Writes reads.pod5 and truth.fasta, of random sequence or of fragments of `reference`."""
    if reads < 1 or not 10 <= mean_length <= MAX_MEAN_LENGTH or seed < 0:
        raise UsageError(
            f"simulate at least 1 read, of 10 to {MAX_MEAN_LENGTH:,} bases, with a seed from 0"
        )
    records = read_fastx(reference) if reference else ()
    contigs = [bases[bases < 4] for bases in (encode(record.sequence) for record in records)]
    sizes = np.array([len(contig) for contig in contigs], float)
    if reference and not sizes.any():
        raise InputError(f"cannot read any sequence from {reference}")
    simulator, run = make_simulator(model, torch.device("cpu")), _run_info(model, seed)
    random, torch_random = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    clock = random.integers(60 * run.sample_rate, size=512)

    def sequence() -> Tensor:
        length = max(int(random.gamma(4, mean_length / 4)), 10)
        if contigs:
            return torch.from_numpy(_fragment(contigs, sizes / sizes.sum(), length, random)).long()
        return simulator.random_bases(1, length, torch_random)[0]

    def simulated() -> Iterator[tuple[Tensor, Tensor]]:
        size = BASES_A_BATCH // mean_length + 1
        for first in range(0, reads, size):
            sequences = [sequence() for _ in range(min(size, reads - first))]
            yield from zip(sequences, simulator.signals(sequences, torch_random), strict=True)

    with (
        building_folder(output) as folder,
        pod5.Writer(folder / "reads.pod5") as writer,
        (folder / "truth.fasta").open("w") as truth,
    ):
        for number, (bases, signal) in enumerate(simulated()):
            read_id, channel = UUID(bytes=random.bytes(16), version=4), random.integers(len(clock))
            read = pod5.Read(
                read_id=read_id,
                pore=pod5.Pore(int(channel) + 1, 1, "not_set"),
                calibration=pod5.Calibration(0.0, PA_A_STEP),
                read_number=number,
                start_sample=int(clock[channel]),
                median_before=220.0,
                end_reason=pod5.EndReason(pod5.EndReasonEnum.SIGNAL_POSITIVE, False),
                run_info=run,
                signal=np.rint((MEDIAN_PA + DEVIATION_PA * signal.numpy()) / PA_A_STEP).astype(
                    np.int16
                ),
            )
            writer.add_read(read)
            clock[channel] += len(signal) + run.sample_rate
            truth.write(f">{read_id} simulated\n{decode(bases.numpy().astype(np.uint8))}\n")


def write_simulated_dataset(model: SignalModel, output: Path, samples: int, seed: int = 0) -> None:
    """A compact dataset of at least `samples`, which train and never validate."""
    simulator = make_simulator(model, torch.device("cpu"))
    random = torch.Generator().manual_seed(seed)

    def stretches() -> Iterator[Stretch]:
        left, count = samples, min(samples // STRETCH_SAMPLES * 9 // 8 + 1, STRETCHES_A_BATCH)
        while left > 0:
            drawn = simulator.excerpts(count, STRETCH_SAMPLES, STRETCH_SAMPLES // 6, random)
            labels = drawn.bases[:, CONTEXT + BAND :].byte().numpy()
            timings = drawn.starts[:, BAND:].round().long().numpy()
            for signal, bases, starts in zip(drawn.signal.numpy(), labels, timings, strict=True):
                last = int(np.searchsorted(starts, STRETCH_SAMPLES)) - 1
                own = signal[starts[0] : starts[last]]
                left -= len(own)
                yield Stretch(own, bases[:last], starts[:last] - starts[0], NEVER_HELD_OUT)

    with building_folder(output) as folder:
        written, bases = write_stretches(folder, stretches(), compact=True)
        facts = {"simulated": True, "samples": written, "bases": bases}
        write_description(folder, model.suitability, model.scaling, compact=True, **facts)
