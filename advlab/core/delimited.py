"""Users' text files, and their rows of cells, as spreadsheets and scripts really write them."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LARGEST_FILE = 500 * 2**20
DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|"}

Row = tuple[int, list[str]]  # a line number and its cells


@contextmanager
def opened(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """The file's content. An error in the block gets the file's name."""
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is larger than {LARGEST_FILE >> 20} MiB; use a part of it")
    try:
        content = path.read_text(encoding=encoding)
        if "\0" in content:
            raise UnicodeError
        yield re.sub(r"\A\ufeff?(sep=.(?=\n))?", "", content)  # both are hints for Excel
    except (UnicodeError, LookupError):
        advice = "save it as UTF-8, or for texts pass --encoding latin-1, gbk, utf-16 or the like"
        raise ValueError(f"{path} is not {encoding} text; {advice}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def likeliest_delimiter(content: str) -> str:
    """The one that is in the most lines. A comma loses a tie, since names often hold commas."""
    lines = content.split("\n")
    return max(DELIMITERS.values(), key=lambda mark: sum(mark in line for line in lines))


def rows_of(content: str, delimiter: str) -> list[Row]:
    """The rows that are not empty, with no spaces around their cells."""
    lines = [line.rstrip(" ") + "\n" for line in content.split("\n")]
    try:
        rows = _parse(lines, delimiter, csv.QUOTE_MINIMAL)
        unquoted = delimiter == "\t" and _swallows_rows(rows, lines)
    except ValueError:
        if delimiter != "\t":
            raise
        unquoted = True
    if unquoted:  # TSV files are often written with no quoting, and then a quote is just text
        rows = _parse(lines, delimiter, csv.QUOTE_NONE)
    return [(line, cells) for line, cells in rows if any(cells)]


def _parse(lines: list[str], delimiter: str, quoting: Any) -> list[Row]:
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    rows = []
    line = 1
    try:
        for cells in reader:
            rows.append((line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; check this row's double quotes") from None
    return rows


def _swallows_rows(rows: list[Row], lines: list[str]) -> bool:
    """Whether a pair of quotes has joined lines that are each a whole row of a TSV file."""
    next_starts = [line for line, _ in rows[1:]] + [len(lines) + 1]
    for (start, cells), next_start in zip(rows, next_starts, strict=True):
        joined = [line for line in lines[start - 1 : next_start - 1] if line.strip()]
        tabs_in_a_row = max(1, len(cells) - 1)
        if len(joined) > 1 and all(line.count("\t") >= tabs_in_a_row for line in joined):
            return True
    return False
