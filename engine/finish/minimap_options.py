"""minimap2's command-line options, as far as its Python binding can follow them."""

import re
import shlex
from dataclasses import dataclass, field
from getopt import GetoptError, gnu_getopt
from typing import NamedTuple

from ..errors import UsageError


class Scores(NamedTuple):
    """A gap costs the less of two prices, each for opening it and for each of its bases."""

    match: int
    mismatch: int
    gap: tuple[int, int]
    long_gap: tuple[int, int]


_USUAL = Scores(2, 4, (4, 2), (24, 1))
PRESETS = {
    "map-ont": (15, 10, _USUAL),
    "lr:hq": (19, 19, _USUAL),
    "map-hifi": (19, 19, Scores(1, 4, (6, 2), (26, 1))),
    "splice": (15, 5, None),
    "splice:hq": (15, 5, None),
}
"""The seeds' size and window, and the scores where they follow from the CIGAR alone."""
_NUMBERS = {
    "-k": ("k", 1, 28),
    "-w": ("w", 1, 255),
    "-N": ("best_n", 1, 10**6),
    "-n": ("min_cnt", 1, 10**6),
    "-m": ("min_chain_score", 0, 10**9),
    "-s": ("min_dp_score", 0, 10**9),
}
_FLAGS = {"--for-only": 0x100000, "--rev-only": 0x200000, "--eqx": 0x4000000}
_ALWAYS = ("-a", "-Y", "--MD", "-I", "-K")
"""What is so in any case, and sizes of batches, of which there is only one."""
_LONG_BAND = 20_000


@dataclass
class MinimapOptions:
    preset: str = "map-ont"
    keywords: dict[str, int] = field(default_factory=dict)
    """For mappy's aligner."""
    secondary: bool = True
    cs: bool = False

    @property
    def scores(self) -> Scores | None:
        return PRESETS[self.preset][2]


def _number(option: str, text: str, least: int, most: int) -> int:
    parts = re.fullmatch(r"(\d{1,10})([km]?)", text.lower())
    value = int(parts[1]) * {"": 1, "k": 1000, "m": 10**6}[parts[2]] if parts else -1
    if not least <= value <= most:
        raise ValueError(f"{option} takes a whole number from {least} to {most}, not '{text}'")
    return value


def _take(options: MinimapOptions, name: str, value: str) -> None:
    keywords = options.keywords
    if name == "-x":
        if value not in PRESETS:
            raise ValueError(f"-x is one of {', '.join(PRESETS)}")
        options.preset = value
    elif name in _NUMBERS:
        keyword, *limits = _NUMBERS[name]
        keywords[keyword] = _number(name, value, *limits)
    elif name == "-r":
        bands = [_number(name, band, 1, 10**8) for band in value.split(",", 1)]
        if bands[0] > [*bands, _LONG_BAND][1]:
            raise ValueError(f"-r's first band is over its second, by default {_LONG_BAND}")
        keywords.update(zip(("bw", "bw_long"), bands, strict=False))
    elif name == "--secondary":
        if value not in ("yes", "y", "no", "n"):
            raise ValueError("--secondary is yes or no")
        options.secondary = value[0] == "y"
    elif name == "--cs":
        options.cs = True
    elif name not in _ALWAYS:
        keywords["extra_flags"] = keywords.get("extra_flags", 0) | _FLAGS[name]


def parse_minimap_options(text: str) -> MinimapOptions:
    options, words = MinimapOptions(), ["secondary=", "cs", "MD", "eqx", "for-only", "rev-only"]
    try:
        given, rest = gnu_getopt(shlex.split(text), "aYx:k:w:N:n:m:s:r:I:K:", words)
        if rest:
            raise ValueError(f"'{rest[0]}' is not an option")
        for name, value in given:
            _take(options, name, value)
    except (GetoptError, ValueError) as error:
        known = " ".join(["-x", *_NUMBERS, "-r", "--secondary", "--cs", *_FLAGS, *_ALWAYS])
        advice = f". Those that CATCaller has are {known}" * isinstance(error, GetoptError)
        raise UsageError(f"--mm2-opts: {error}{advice}") from error
    size, window, _ = PRESETS[options.preset]
    options.keywords = {"k": size, "w": window} | options.keywords
    return options
