"""Text files that users type or save from a spreadsheet."""

import csv
import io
import re
from pathlib import Path

from .errors import InputError, first_line

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)


def _is_uuid(word: str) -> bool:
    return bool(_UUID.fullmatch(word.lstrip("@>")))


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8, or as plain text")
    return text


def read_rows(path: Path, header_word: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, with their line numbers and their cells stripped.

    The line that holds `header_word` as a cell decides between commas, semicolons and tabs.
    """
    text = read_text(path)
    lines = text.splitlines()
    word = re.compile(rf"(^|[,;\t])[\s\"]*{header_word}[\s\"]*($|[,;\t])", re.I)
    sample = next(filter(word.search, lines), text[:4096])
    reader = csv.reader(
        io.StringIO(text), delimiter=max(",;\t", key=sample.count), skipinitialspace=True
    )
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {first_line(error)}") from error
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("#")]


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def read_id_list(path: Path) -> frozenset[str]:
    """Ids one a line or all on one, or a table with a read_id column, such as a summary."""
    rows = [cells for _, cells in read_rows(path, "(parent.)?read.?ids?")]
    words = [word for cells in rows for word in " ".join(cells).split()]
    for number, cells in enumerate(rows[:20]):
        names = [column_name(cell).replace("readid", "read_id").removesuffix("s") for cell in cells]
        # A split read is in the signal files under its parent's id.
        if name := next((name for name in ("parent_read_id", "read_id") if name in names), None):
            column = names.index(name)
            words = [row[column] for row in rows[number + 1 :] if len(row) > column and row[column]]
            break
    # Beside real ids, all other words are titles, notes or tags.
    ids = frozenset(word.lstrip("@>") for word in list(filter(_is_uuid, words)) or words)
    if not ids:
        raise InputError(f"{path} lists no read ids")
    return frozenset(read_id.lower() if _is_uuid(read_id) else read_id for read_id in ids)
