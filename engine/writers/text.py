"""Keeps text from metadata from breaking the file that it is written into."""

import re
from functools import lru_cache

# Control characters, Unicode's line breaks, and the undecodable bytes of file names.
_BREAKING = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NOT_IN_NAMES, LONGEST_NAME = re.compile(r"[^!#-?A-~]"), 254


@lru_cache(4096)
def field(text: str) -> str:
    """For a SAM header or tag."""
    return _BREAKING.sub("_", text) or "unknown"


@lru_cache(4096)
def word(text: str) -> str:
    """For a list that spaces separate."""
    return re.sub(r"[\s=]", "_", field(text))


@lru_cache(4096)
def cell(text: str) -> str:
    """For a table, where a quote would open a field and a spreadsheet would run a formula."""
    return re.sub(r"^(?=[=+@-])", "'", field(text).replace('"', "'"))


def file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:40] or "unknown"


def read_name(read_id: str) -> str:
    """As SAM allows."""
    return _NOT_IN_NAMES.sub("_", read_id)[:LONGEST_NAME] or "unknown"


def are_read_names(ids: list[str]) -> bool:
    """Whether `read_name` would leave them all as they are."""
    fitting = all(ids) and max(map(len, ids), default=0) <= LONGEST_NAME
    return fitting and not _NOT_IN_NAMES.search("".join(ids))
