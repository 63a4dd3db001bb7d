"""Gives minimap2 a reference, having made sure that it will use all of it."""

import logging
import os
import struct
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO

from ..errors import InputError
from ..support.fastx import named_sequences

logger = logging.getLogger(__name__)

INDEX_MAGIC = b"MMI\2"
HOMOPOLYMERS_COMPRESSED, NO_SEQUENCE, NO_NAMES = 1, 2, 4
SEEDS = {"k": 15, "w": 10}
"""Those of the map-ont preset."""


def _read_index(file: BinaryIO, path: Path, seeds: dict[str, int]) -> dict[str, int]:
    """Walks the file from just after its magic: mappy loads one part, and checks nothing."""

    def numbers(layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, file.read(struct.calcsize(layout)))

    window, size, bucket_bits, count, flags = numbers("<5I")
    if flags & (NO_SEQUENCE | NO_NAMES):
        raise InputError(f"the index {path} was made without its sequences or their names")
    contigs = {}
    for _ in range(count):
        name = file.read(*numbers("B")).decode(errors="replace")
        if name in contigs:
            raise InputError(f"{path} has two sequences of the same name, {name}")
        (contigs[name],) = numbers("<I")
    for _ in range(1 << min(bucket_bits, 32)):
        for entry_bytes in (8, 16):
            file.seek(entry_bytes * numbers("<I")[0], os.SEEK_CUR)
    end = file.seek((sum(contigs.values()) + 7) // 8 * 4, os.SEEK_CUR)
    if file.read(len(INDEX_MAGIC)) == INDEX_MAGIC:
        raise InputError(
            f"the index {path} has several parts: give the FASTA file, or index it in one part, "
            "with a minimap2 -I above its length"
        )
    if end != file.seek(0, os.SEEK_END):
        raise struct.error
    if {"k": size, "w": window} != seeds or flags & HOMOPOLYMERS_COMPRESSED:
        made = f"-k {size} -w {window}" + " -H" * (flags & HOMOPOLYMERS_COMPRESSED)
        message = "%s was indexed with %s, which holds in place of -k %d -w %d"
        logger.warning(message, path, made, seeds["k"], seeds["w"])
    return contigs


def load_reference(path: Path, preset: str, **options: int) -> tuple[Any, dict[str, int]]:
    """mappy's aligner, and the length of each sequence."""
    import mappy

    def aligner_of(name: str | Path) -> Any:
        if not (aligner := mappy.Aligner(str(name), preset=preset, **options)):
            raise InputError(f"minimap2 cannot load the reference {path}")
        return aligner

    if not (path.is_file() and os.access(path, os.R_OK)):
        raise InputError(f"cannot read the reference {path}: give a FASTA file or minimap2 index")
    with path.open("rb") as file:
        try:
            is_index = file.read(len(INDEX_MAGIC)) == INDEX_MAGIC
            seeds = {key: options.get(key, usual) for key, usual in SEEDS.items()}
            lengths = _read_index(file, path, seeds) if is_index else {}
        except struct.error as error:
            raise InputError(f"the index {path} is cut short or damaged") from error
    if not is_index:
        lengths = {record.name: len(record.sequence) for record in named_sequences(path)}
    for name in lengths:
        if name[:1] in "*=" or "\ufffd" in name or not name.isprintable():
            raise InputError(f"{path}: SAM does not allow a sequence to be named {name!r}")
    contigs = {name: length for name, length in lengths.items() if length}
    if not contigs:
        raise InputError(f"the reference {path} holds no bases")
    if empty := [name for name in lengths if name not in contigs]:
        logger.warning("%s: %d empty records are left out, such as %s", path, len(empty), empty[0])
    aligner = aligner_of(path)
    if is_index or (
        aligner.n_seq == len(lengths)
        and all(len(aligner.seq(name) or "") == length for name, length in contigs.items())
    ):
        return aligner, contigs
    # minimap2 counts spaces and comments as bases, which would shift every position after them.
    del aligner
    with NamedTemporaryFile("w", encoding="utf-8", suffix=".fasta") as plain:
        plain.writelines(f">{r.name}\n{r.sequence}\n" for r in named_sequences(path))
        plain.flush()
        return aligner_of(plain.name), contigs
