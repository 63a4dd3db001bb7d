"""Barcodes beside qcat (`apt-get install qcat`), read splitting, and alignment beside minimap2.

python benchmarks/finishing.py
"""

import subprocess
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pysam
from catcaller.analysis.call_files import read_calls
from catcaller.engine import Basecaller, Read, Settings, open_reads
from catcaller.engine.calls import Barcode
from catcaller.engine.finish import Finisher
from catcaller.engine.finish.barcodes import Classifier
from catcaller.engine.finish.kits import load_kit
from common import CATCALLER, REFERENCES, TEST_SETS, TRAIN, require_data, show, timed

# Our name for each set's kit, and qcat's.
KITS = {
    "yeast": ("SQK-RBK004", "RBK004"),
    "klebsiella": ("EXP-NBD104", "NBD103/NBD104"),
    "salmonella": ("EXP-NBD104", "NBD103/NBD104"),
    "sequin_cdna": ("SQK-PBK004", "PBK004/LWB001"),
}


def call(source: Path, output: Path, *options: object) -> Path:
    with output.open("wb") as file:
        command = map(str, [*CATCALLER, "basecall", source, *options])
        subprocess.run(list(command), stdout=file, stderr=subprocess.DEVNULL, check=True)
    return output


def untrimmed_calls(name: str, scratch: Path) -> Path:
    options = "--emit-fastq --fastq-header minknow --no-trim --disable-read-splitting -n 500"
    return call(TRAIN / f"{name}.pod5", scratch / f"{name}.fastq", *options.split())


def classify(calls: Path, kit: str) -> dict[str, int]:
    finisher = Finisher(Settings(kit=kit))
    found = {
        record.name: finisher.examine(record.sequence, None)[0].barcode
        for record in read_calls(calls)
    }
    return {name: int(barcode.name[-2:]) for name, barcode in found.items() if barcode}


def qcat_command(calls: Path, kit: str) -> list[str]:
    return ["qcat", "-f", str(calls), "--kit", kit, "--tsv", "--min-read-length", "1"]


def strays(calls: Path, kit_name: str, found: dict[str, int]) -> tuple[int, int]:
    """With each of a kit's barcodes as a kit of its own: others' reads claimed, and those tried."""
    kit, claimed = load_kit(kit_name), []
    records = [record for record in read_calls(calls) if record.name in found]
    for name in kit.ends[0].barcodes:
        ends = tuple(replace(end, barcodes={name: end.barcodes[name]}) for end in kit.ends)
        alone = Classifier([replace(kit, ends=ends)], [Barcode(kit.name, name, "")])
        others = (record for record in records if found[record.name] != int(name[-2:]))
        claimed += [bool(alone(record.sequence).barcode) for record in others]
    return sum(claimed), len(claimed)


def barcodes(scratch: Path) -> None:
    both = differing = 0
    counts, claims = np.zeros((2, 2), int)
    for name, (kit, qcat_kit) in KITS.items():
        ours = classify(calls := untrimmed_calls(name, scratch), kit)
        table = subprocess.run(
            qcat_command(calls, qcat_kit), capture_output=True, text=True, check=True
        ).stdout
        rows = (line.split("\t") for line in table.splitlines()[1:])
        theirs = {row[0]: int(row[2]) for row in rows if row[2].isdigit()}
        show(f"{name}: classified, against qcat's {len(theirs)}", len(ours))
        counts += len(ours), len(theirs)
        claims += strays(calls, kit, ours)
        both += len(ours.keys() & theirs)
        differing += sum(ours[read] != theirs[read] for read in ours.keys() & theirs)
    show(
        f"disagreement on the {both} reads that both classify", 100 * differing / both, "%", most=1
    )
    show("classified in all, over qcat", 100 * counts[0] / counts[1], "%", least=99)
    share = 100 * claims[0] / claims[1]
    show(f"of {claims[1]} reads of other barcodes, claimed by a kit of one", share, "%", most=0.5)
    calls = untrimmed_calls("lambda_rapid", scratch)
    for kit in ("SQK-RBK004", "SQK-RBK114-96", "EXP-NBD196"):
        share = 100 * len(classify(calls, kit)) / len(list(read_calls(calls)))
        show(f"lambda_rapid, which has no barcodes, classified with {kit}", share, "%", most=0.5)
    (many := scratch / "many.fastq").write_bytes((scratch / "salmonella.fastq").read_bytes() * 30)
    ours = timed([*CATCALLER, "demux", many, "--kit-name", "EXP-PBC096", "-o", scratch / "sorted"])
    show(
        "demux over qcat, 96 barcodes, whole process",
        timed(qcat_command(many, "PBC096")).cpu_seconds / ours.cpu_seconds,
        "times",
        least=10,
    )


def picoamps(read: Read) -> np.ndarray:
    assert read.calibration
    return (read.signal + read.calibration[0]) * read.calibration[1]


def splitting() -> None:
    random = np.random.default_rng(0)
    # These reads begin with seconds of open pore.
    open_pore = picoamps(next(open_reads(TRAIN / "ecoli_rapid.pod5")))[1000:15_000]
    pairs = []
    for name in ("yeast", "salmonella", "lambda_flongle", "ecoli_one_locus"):
        reads = [
            picoamps(read)
            for read in islice(
                (r for r in open_reads(TRAIN / f"{name}.pod5") if 4000 < len(r.signal) < 60_000), 25
            )
        ]
        for first, second in pairwise(reads):
            gap = open_pore[
                (start := random.integers(10_000)) : start
                + int(np.exp(random.uniform(np.log(10), np.log(2000))))
            ]
            pairs.append(
                Read(
                    str(len(pairs)),
                    np.rint(np.concatenate([first, gap, second]) / 0.18).astype(np.int16),
                )
            )
    with Basecaller(device="cpu") as caller:
        split = {call.parent_id for call in caller.call(pairs)} - {None}
        show(
            f"of {len(pairs)} pairs joined by 10 to 2,000 samples of open pore, split",
            100 * len(split) / len(pairs),
            "%",
            least=90,
        )
        calls = list(caller.call(TEST_SETS.values()))
        parents = {call.parent_id or call.read_id: bool(call.parent_id) for call in calls}
        show(
            f"of {len(parents)} test reads, split",
            100 * sum(parents.values()) / len(parents),
            "%",
            most=1,
        )


def alignment(scratch: Path) -> None:
    source, reference = TEST_SETS["yeast"], REFERENCES / "yeast.fa.gz"
    ours = call(source, scratch / "ours.sam", "--emit-sam", "--reference", reference)
    calls, theirs = call(source, scratch / "calls.fastq", "--emit-fastq"), scratch / "theirs.sam"
    timed(["minimap2", "-aY", "-x", "map-ont", "-o", theirs, reference, calls])
    found = [
        {tuple(record.to_string().split("\t")[:6]) for record in pysam.AlignmentFile(str(path))}
        for path in (ours, theirs)
    ]
    show(
        f"of minimap2's {len(found[1])} records, identical in flag, place, MAPQ and CIGAR",
        100 * len(found[0] & found[1]) / len(found[1]),
        "%",
    )


if __name__ == "__main__":
    require_data()
    with TemporaryDirectory() as folder:
        barcodes(Path(folder))
        splitting()
        alignment(Path(folder))
