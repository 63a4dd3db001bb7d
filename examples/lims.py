"""A LIMS step: call a run, and hand back one record for each sample.

    python examples/lims.py READS RUN_FOLDER [KIT [SAMPLE_SHEET]]

Run it again after a crash, and it goes on where it stopped.
"""

import csv
import json
import logging
import sys
from collections import Counter, defaultdict
from pathlib import Path

from catcaller.engine import CatcallerError, Job, Progress, RecordFormat, Settings, basecall_run

logger = logging.getLogger("lims")


def show(progress: Progress) -> None:
    logger.debug("%d reads called", progress.reads)


def process(
    reads: str, folder: str, kit: str | None = None, sample_sheet: str | None = None
) -> dict[str, object]:
    settings = Settings(kit=kit, sample_sheet=sample_sheet)
    manifest = basecall_run(
        reads, folder, settings, Job(RecordFormat("fastq"), min_qscore=7), on_progress=show
    )
    assert manifest is not None  # Only a shard can end before its run does.
    samples: dict[str, Counter[str]] = defaultdict(Counter)
    with Path(folder, "sequencing_summary.txt").open(encoding="utf-8") as summary:
        for row in csv.DictReader(summary, delimiter="\t"):
            if row["passes_filtering"] == "TRUE":
                samples[row.get("alias", row["sample_id"])].update(
                    reads=1, bases=int(row["sequence_length_template"])
                )
    return {
        "status": manifest.status,
        "samples": samples,
        "skipped": list(map(str, manifest.skipped)),
    }


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    try:
        print(json.dumps(process(*sys.argv[1:]), indent=2))
    except CatcallerError as error:
        sys.exit(f"basecalling failed: {error}")
