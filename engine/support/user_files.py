"""Text files that users type or save from a spreadsheet."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..errors import InputError, first_line

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_LIKE_A_UUID = re.compile(r"(?=.{24})[0-9a-z]{1,9}(-[0-9a-f]{1,14}){2,5}-?|[0-9a-f]{32}", re.I)


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Gzipped or not. A ValueError raised while it is open is put down to the file."""
    try:
        with path.open("rb") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            if b"\0" in data.peek(1024):
                raise ValueError("it is not UTF-8 text: save it as CSV UTF-8, or as plain text")
            yield io.TextIOWrapper(data, "utf-8-sig", errors="replace")
    except (OSError, ValueError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"cannot read {path}: {cause}") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        if "\0" in (text := file.read()):
            raise ValueError("it is damaged: part of it is not text")
        return text


def read_rows(path: Path, header_word: str, comments: bool = False) -> list[Row]:
    """The rows that are not empty, with their cells stripped. A comment's starts with #.

    The line that holds `header_word` as a cell decides between tabs, semicolons and commas.
    """
    text = read_text(path)
    word = re.compile(rf"(^|[,;\t])[\s\"]*{header_word}[\s\"]*($|[,;\t])", re.I)
    sample = next(filter(word.search, io.StringIO(text)), text[-4096:])
    delimiter = max(",;\t", key=lambda mark: (sample.count(mark), mark != ","))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            # A note may have several lines, but not ones that are rows in their own right.
            inner = (part for cell in row for part in cell.split("\n")[1:])
            if any(part.strip() and part.count(delimiter) >= len(row) - 1 for part in inner):
                raise csv.Error("a quotation mark is not closed, and takes in the next row")
            if any(cells) and (comments or not cells[0].startswith("#")):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {first_line(error)}") from error
    return rows


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _ids_in_a_column(path: Path, rows: list[Row]) -> list[Row] | None:
    for number, (_, header) in enumerate(rows[:20]):
        names = [column_name(c).replace("readid", "read_id").removesuffix("s") for c in header]
        # A split read is in the signal files under its parent's id.
        if columns := [names.index(n) for n in ("parent_read_id", "read_id") if n in names]:
            found = []
            for line, cells in rows[number + 1 :]:
                own = (cells[column] for column in columns if column < len(cells))
                if not (read_id := next((c for c in own if c not in ("", "-", "NA")), None)):
                    raise InputError(f"{path}, line {line}: the row has no read id")
                found += [(line, [read_id])] * (cells != header)
            return found
    return None


def read_id_list(path: Path) -> frozenset[str]:
    """Ids one a line or all on one, or a table with a read_id column, such as a summary."""
    rows = read_rows(path, "(parent.)?read.?ids?")
    in_column = _ids_in_a_column(path, rows)
    lines = [
        (line, [word.strip("@>'\"{}[]") for word in re.split(r"[\s,;]+", " ".join(cells))])
        for line, cells in (rows if in_column is None else in_column)
    ]
    first = next((line for line, words in lines if any(map(_UUID.fullmatch, words))), 0)
    ids = set()
    for line, words in lines:
        whole = [word.lower() for word in words if _UUID.fullmatch(word)]
        others = [word for word in words if word and not _UUID.fullmatch(word)]
        if first and (damaged := next(filter(_LIKE_A_UUID.fullmatch, others), None)):
            raise InputError(f"{path}, line {line}: '{damaged}' is not a whole read id")
        # Words beside a UUID are its notes or tags, and lines above the first are titles.
        is_title = (
            line < first and in_column is None and not re.fullmatch(r"\S*\d\S*", " ".join(words))
        )
        ids.update(whole or (() if is_title else others))
    if not ids:
        raise InputError(f"{path} lists no read ids")
    return frozenset(ids)
