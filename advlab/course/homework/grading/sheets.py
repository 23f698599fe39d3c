"""Read a CSV file that a spreadsheet or a course system has saved."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MOST_BYTES = 50 << 20
SEPARATORS = ",;\t"


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    rows: list[list[str]]  # each as long as the header
    starts_with_mark: bool  # a byte-order mark

    def column(self, *titles: str) -> int | None:
        """The first column with one of these titles, in any letter case."""
        return find(self.header, *titles)


def find(header: list[str], *titles: str) -> int | None:
    wanted = [plain(title) for title in titles]
    return next((index for index, title in enumerate(header) if plain(title) in wanted), None)


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()


def read(path: Path, is_header: Callable[[list[str], list[str]], bool]) -> Sheet | None:
    """The table that starts where `is_header(row, next_row)` holds, or None if there is none."""
    if not path.is_file():
        raise ValueError(f"{path} is not a file")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MOST_BYTES >> 20} MB")
    try:
        text = path.read_bytes().decode()
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None

    csv.field_size_limit(MOST_BYTES)  # Moodle's worksheet holds each student's online text
    for separator in SEPARATORS:
        lines = io.StringIO(text.removeprefix("\ufeff"), newline="")
        try:
            rows = [row for row in csv.reader(lines, delimiter=separator) if "".join(row).strip()]
        except csv.Error as error:
            raise ValueError(f"{path} cannot be read as CSV: {error}") from None
        for index, row in enumerate(rows):
            below = rows[index + 1] if index + 1 < len(rows) else []
            if is_header(row, below):
                return _table(path, rows[index:], text.startswith("\ufeff"))
    return None


def _table(path: Path, rows: list[list[str]], starts_with_mark: bool) -> Sheet:
    """Cut off the empty columns on both sides, and fill up short rows."""
    titled = [index for index, title in enumerate(rows[0]) if title.strip()]
    start = titled[0]
    end = titled[-1] + 1
    table = []
    for row in rows:
        if "".join(row[end:]).strip():
            raise ValueError(f"{path}: the row of {row[start]!r} has more cells than the header")
        table.append((row + [""] * end)[start:end])
    return Sheet([title.strip() for title in table[0]], table[1:], starts_with_mark)


def number(text: str) -> float | None:
    """Points such as 9.75 or 9,75, or None for anything else."""
    try:
        points = float(re.sub(r",(?=\d\d?$)", ".", text.strip()))
    except ValueError:
        return None
    return points if math.isfinite(points) else None
