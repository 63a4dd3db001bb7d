"""Live calling: replays real reads in chunks, for the delay, the share mapped, and memory.

`pace` and `ont` go by the clock, so they need a core that is otherwise idle.

    python benchmarks/live.py [pace | ont [MODEL] | accuracy [MODEL [train]] | r10 | memory]
"""

import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from catcaller.engine import Answer, Basecaller, Live, Read, open_reads
from catcaller.engine.backends.int8 import usable_instruction_sets
from catcaller.engine.finish.align import load_aligner
from catcaller.engine.signal.scaling import measure_signal
from common import DATA, EXAMPLE, REFERENCES, ROOT, TEST_SETS, TRAIN, require_data, show

CHUNK_SECONDS = 0.4, 0.8
TARGET_CHANNELS, PROMPT, PROMPT_SHARE = 128, 0.1, 0.95
REPLAY_SECONDS = 8
R9_READS, R10_READS = TRAIN / "klebsiella.pod5", DATA / "r10" / "train" / "zymo_5khz.blow5"
R10_MODEL, R10_RATE, R10_PIECE = "dna_r10.4.1_e8.2_400bps_hac@v5.0.0", 5000, 8000
ONT_MODELS = {"dna_r9.4.1_e8.1_fast@v3.4": R9_READS, R10_MODEL: R10_READS}
"""The first is for a slower motor than these reads had, which does not change its cost."""
GENOMES = "ecoli", "klebsiella"
FIRST_SAMPLES, RATE = 4000, 4000
SAME, REPEAT, ELSEWHERE = PLACES = "same place", "another copy of its repeat first", "elsewhere"
CHANGE = "identity less that of one call"
TARGETS = {SAME: {"least": 85}, ELSEWHERE: {"most": 0.99}, CHANGE: {"least": -0.5}}
TINY_MODEL = ROOT / "tests" / "released" / "0.3.0" / "int8_model"
MEMORY_READS, MOST_CHANNELS = 200_000, 3000


def stall_of(read: Read) -> int:
    return measure_signal(read.signal, "quantile").start


class Replay:
    """Every channel sends moving DNA without pause: stalls, which cost nothing, are left out."""

    def __init__(self, model: str | Path, reads: Path) -> None:
        backend = "avx2" if "avx2" in usable_instruction_sets() else "auto"
        self.caller = Basecaller(model, device="cpu", backend=backend, threads=1, force_model=True)
        self.reads = [
            replace(read, signal=read.signal[stall_of(read) :]) for read in open_reads(reads)
        ]
        self.run = self.reads[0].run
        assert self.run and self.run.chemistry.sample_rate
        self.rate = self.run.chemistry.sample_rate

    def _chunks(self, channel: int, size: int) -> Iterator[tuple[str, Read, int]]:
        for number, read in enumerate(islice(cycle(self.reads), channel, None)):
            for stop in range(size, len(read.signal) + 1, size):
                yield f"{channel}/{number}", read, stop

    def _pushes(self, live: Live, channels: int, seconds: float) -> Iterator[tuple[int, str, int]]:
        """Each step pushes the next channel's chunk, and gives its read and that read's length."""
        size = round(seconds * self.rate)
        for channel, chunks in cycle(enumerate(self._chunks(at, size) for at in range(channels))):
            name, read, stop = next(chunks)
            live.push(channel, name, read.signal[stop - size : stop], read.calibration)
            yield channel, name, stop

    def capacity(self, seconds: float) -> float:
        """The channels that would take all of a core's time, with the fullest batches."""
        with self.caller.live(self.run, max_delay=600) as live:
            pushes, rounds = self._pushes(live, 48, seconds), 0
            for rounds in count():
                if rounds == 1:  # A read's first chunk has no overlap.
                    began = time.process_time()
                elif rounds and time.process_time() - began > 1:
                    break
                deque(islice(pushes, 48), 0)
                deque(live.drain(), 0)
        return (rounds - 1) * 48 * seconds / (time.process_time() - began)

    def delays(self, channels: int, seconds: float) -> np.ndarray:
        """From when each chunk is due until another thread holds an answer that covers it. That
        is infinite for one that gets none."""
        due: dict[str, deque[tuple[int, float]]] = defaultdict(deque)
        received: list[tuple[float, Answer]] = []
        chunks = round(REPLAY_SECONDS / seconds) * channels

        def sequence() -> None:
            pushes, began = self._pushes(live, channels, seconds), time.monotonic()
            for number in range(chunks):
                when = began + number * seconds / channels
                time.sleep(max(when - time.monotonic(), 0))
                _, name, stop = next(pushes)
                due[name].append((stop, when))

        with self.caller.live(self.run) as live, ThreadPoolExecutor(1) as pool:
            sequencer = pool.submit(sequence)
            while not sequencer.done():
                received += [(time.monotonic(), answer) for answer in live.answers(0.1)]
            sequencer.result()
            received += [(time.monotonic(), answer) for answer in live.drain()]
        delays = []
        for when, answer in received:
            waiting = due[answer.read_id]
            while waiting and waiting[0][0] <= answer.samples:
                delays.append(when - waiting.popleft()[1])
        return np.array(delays + [np.inf] * (chunks - len(delays)))

    def sustained(self, seconds: float, limit: float, most: float, least: int = 0) -> int:
        """The most channels that keep their answers within `limit`, to about 6% of `most`."""
        while most - least > max(0.06 * most, 1):
            channels = round((least + most) / 2)
            if slow(self.delays(channels, seconds)) <= limit:
                least = channels
            else:
                most = channels
        return least


def slow(delays: np.ndarray) -> float:
    return float(np.quantile(delays, PROMPT_SHARE, method="higher"))


def on_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def pace() -> None:
    on_one_core()
    replay = Replay("fast", R9_READS)
    for seconds in CHUNK_SECONDS:
        title, delays = f"fast, chunks of {seconds} s", replay.delays(TARGET_CHANNELS, seconds)
        show(f"{title}, {TARGET_CHANNELS} channels: median delay", 1e3 * np.median(delays), "ms")
        show(f"{title}, {TARGET_CHANNELS} channels: 95% within", 1e3 * slow(delays), "ms", most=100)
        show(f"{title}: a core is full at", most := replay.capacity(seconds), "channels")
        channels = replay.sustained(
            seconds, PROMPT, most, TARGET_CHANNELS * (slow(delays) <= PROMPT)
        )
        show(f"{title}: 95% within 100 ms up to", channels, "channels", least=TARGET_CHANNELS)
    delays = replay.delays(round(3 * most), seconds)
    answered = delays[np.isfinite(delays)]
    show(
        "three times as many as fill a core: chunks answered",
        100 * len(answered) / len(delays),
        "%",
    )
    show("three times as many as fill a core: longest delay", answered.max(), "s", most=1.2)


def ont(*names: str) -> None:
    """An LSTM takes as long over one window as over 16, so its answers are never very quick."""
    on_one_core()
    for name in names or ONT_MODELS:
        replay, seconds = Replay(DATA / "ont-models" / name, ONT_MODELS[name]), CHUNK_SECONDS[0]
        title = f"{name}, chunks of {seconds} s"
        show(
            f"{title}: one channel's delay", 1e3 * (alone := slow(replay.delays(1, seconds))), "ms"
        )
        show(f"{title}: a core is full at", most := replay.capacity(seconds), "channels")
        show(f"{name}, chunks of 0.8 s: a core is full at", replay.capacity(0.8), "channels")
        for limit in PROMPT, 1:
            channels = replay.sustained(seconds, limit, most, 1) if alone <= limit else 0
            show(f"{title}: 95% within {1e3 * limit:.0f} ms up to", channels, "channels")


def in_chunks(caller: Basecaller, reads: list[Read], size: int) -> list[str]:
    sequences = [""] * len(reads)
    with caller.live(reads[0].run, max_delay=600) as live:
        for start in range(0, max(len(read.signal) for read in reads), size):
            for channel, read in enumerate(reads):
                live.push(channel, read.read_id, read.signal[start:][:size], read.calibration)
            for answer in live.drain():
                sequences[answer.channel] = answer.sequence
    return sequences


def primary_hits(aligner: Any, sequence: str) -> list[Any]:
    return [hit for hit in aligner.map(sequence) if hit.is_primary]


def is_same_place(hit: Any, whole: list[Any]) -> bool:
    return any(
        (hit.ctg, hit.strand) == (own.ctg, own.strand)
        and hit.r_st < own.r_en
        and own.r_st < hit.r_en
        for own in whole
    )


def place_of(hits: list[Any], whole: list[Any]) -> str | None:
    """A few hundred bases of a repeat fit each copy alike, and the aligner picks one. readfish
    looks at all the hits, so such a read is counted apart: as neither right nor wrong."""
    if not (same := [is_same_place(hit, whole) for hit in hits]):
        return None
    return SAME if same[0] else REPEAT if any(same) else ELSEWHERE


def change(reads: list[list[Any]], others: list[list[Any]]) -> float:
    """In the best hit's identity, as a mean over the reads that map both ways."""
    pairs = ((a[0], b[0]) for a, b in zip(reads, others, strict=True) if a and b)
    return float(np.mean([one.mlen / one.blen - other.mlen / other.blen for one, other in pairs]))


def r10() -> None:
    """There are too few reads to go by their fronts, so pieces of them stand in for reads."""
    caller = Basecaller(DATA / "ont-models" / R10_MODEL, device="cpu", split=False)
    aligner = load_aligner(REFERENCES / "zymo.fa.gz")
    pieces = [
        replace(read, signal=read.signal[start : start + R10_PIECE])
        for read in open_reads(DATA / "r10" / "test" / "zymo_5khz.blow5")
        for start in range(stall_of(read), len(read.signal) - R10_PIECE, R10_PIECE)[:16]
    ]
    at_once = [list(aligner.map(call.sequence)) for call in caller.call(pieces)]
    show(f"pieces of {R10_PIECE} samples that map when called at once", sum(map(bool, at_once)))
    for seconds in CHUNK_SECONDS:
        sequences = in_chunks(caller, pieces, round(seconds * R10_RATE))
        hits = [list(aligner.map(sequence)) for sequence in sequences]
        show(f"in chunks of {seconds} s: pieces that map", sum(map(bool, hits)))
        show(f"in chunks of {seconds} s: change in identity", 100 * change(hits, at_once), "points")


def accuracy(model: str = "fast", part: str = "test") -> None:
    """Only the default model on the test reads is held to the targets."""
    caller, cases = Basecaller(model, device="cpu", split=False, force_model=True), []
    for name in GENOMES:
        aligner = load_aligner(REFERENCES / f"{name}.fa.gz")
        reads = list(open_reads(TEST_SETS[name] if part == "test" else TRAIN / f"{name}.pod5"))
        for read, call in zip(reads, caller.call(reads), strict=True):
            if whole := primary_hits(aligner, call.sequence):
                cases.append((read, aligner, whole))
    show("reads that map when whole", len(cases))

    def mapped(sequences: list[str]) -> list[list[Any]]:
        return [list(case[1].map(bases)) for case, bases in zip(cases, sequences, strict=True)]

    for samples in 1600, 3200, FIRST_SAMPLES, 6400, 8000:
        reads = [
            replace(read, signal=read.signal[: stall_of(read) + samples]) for read, *_ in cases
        ]
        at_once = mapped([call.sequence for call in caller.call(reads)])
        for seconds in CHUNK_SECONDS:
            live = mapped(in_chunks(caller, reads, round(seconds * RATE)))
            places = [place_of(hits, case[2]) for hits, case in zip(live, cases, strict=True)]
            figures = {place: (places.count(place) / len(cases), "%") for place in PLACES}
            figures[CHANGE] = change(live, at_once), "points"
            title = f"{samples / RATE} s after the stall, in chunks of {seconds} s"
            targets = TARGETS if (model, part, samples) == ("fast", "test", FIRST_SAMPLES) else {}
            for what, (share, unit) in figures.items():
                show(f"{title}: {what}", 100 * share, unit, **targets.get(what, {}))


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def memory() -> None:
    """Short reads on all channels but one, whose read never ends."""
    signal = np.concatenate([read.signal[stall_of(read) :] for read in open_reads(EXAMPLE)])
    caller = Basecaller(TINY_MODEL, device="cpu", threads=1, force_model=True)
    sizes, bases = [], 0
    with caller.live(max_delay=600) as live:
        for number in range(MEMORY_READS):
            channel, start = number % MOST_CHANNELS, number * 977 % (len(signal) - 40_000)
            size = 800 if channel else 40_000
            live.push(channel, str(number if channel else 0), signal[start : start + size])
            if channel == MOST_CHANNELS - 1 or number == MEMORY_READS - 1:
                bases += sum(len(answer.sequence) for answer in live.drain())
                sizes.append(resident_megabytes())
        show("chunks answered", live.counts.answered_chunks, least=MEMORY_READS)
    show("bases", bases, least=1)
    show("memory after a tenth of the reads", early := sizes[len(sizes) // 10], "MB")
    show("growth from then on", max(sizes) - early, "MB", most=5)
    with caller.live(max_delay=600) as live:
        for start in range(0, 19_200, 3200):
            for channel in range(MOST_CHANNELS):
                live.push(channel, "long", signal[start : start + 3200])
            deque(live.drain(), 0)
        show("more with 4.8 s of a read on every channel", resident_megabytes() - early, "MB")


if __name__ == "__main__":
    require_data()
    parts = {part.__name__: part for part in (accuracy, r10, memory, pace, ont)}
    for chosen in sys.argv[1:2] or parts:
        parts[chosen](*sys.argv[2:])
