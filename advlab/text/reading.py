"""Read users' texts and word tables from CSV, TSV, JSON Lines and plain text files."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from advlab.text.querying import LONGEST_TEXT
from advlab.text.spans import plain

LARGEST_FILE = 500 * 2**20
TEXT_NAMES = (
    "text", "sentence", "review", "content", "comment", "abstract", "message", "tweet",
    "文本", "评论", "内容",
)  # fmt: skip
LABEL_NAMES = (
    "label", "labels", "class", "category", "sentiment", "topic", "target", "polarity",
    "标签", "类别", "情感",
)  # fmt: skip
ROW_NUMBERS = {"id", "idx", "index", "", "unnamed: 0", "序号"}  # pandas leaves its index unnamed

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Dataset:
    texts: list[str]
    labels: list[str] | None  # as the file spells them; None if it holds texts only
    lines: list[int]  # where each text begins in the file


def read_texts(
    path: str | Path, text_column: str | None = None, label_column: str | None = None
) -> Dataset:
    """Columns are given by name or number (from 1), or found by their usual names.

    Of two columns with no such name, the one with more text, repeats aside, holds the texts.
    """
    path = Path(path)
    named = {_key(name) for name in (text_column, label_column) if name and not name.isdecimal()}
    header, rows = _table(path, {*TEXT_NAMES, *LABEL_NAMES, *named})
    width = len(header or rows[0][1])
    text_at = _column(path, header, width, text_column, TEXT_NAMES)
    label_at = _column(path, header, width, label_column, LABEL_NAMES)
    if text_at is None and width <= 2:
        others = [i for i in range(width) if i != label_at]
        text_at = max(others, key=lambda i: len("".join({c[i] for _, c in rows})), default=None)
    if label_at is None and width == 2 and text_at is not None and ROW_NUMBERS.isdisjoint(header):
        label_at = 1 - text_at
    if text_at is None and width == 1:
        raise ValueError(f"{path} holds labels but no texts")
    if text_at is None or text_at == label_at or (label_at is None and width > 2):
        raise ValueError(
            f"{path}, line {rows[0][0]}: cannot tell which of {width} columns hold the text and "
            'the label; head them "text" and "label", or choose them by name or number'
        )
    if not header and label_at is not None and _heads([c[label_at] for _, c in rows], rows[0][1]):
        rows = rows[1:]
    for line, cells in rows:
        for what, column in ("text", text_at), ("label", label_at):
            if column is not None and not cells[column].strip():
                raise ValueError(f"{path}, line {line}: no {what}; fill it in or delete the row")
        if len(cells[text_at]) > LONGEST_TEXT:
            raise ValueError(f"{path}, line {line}: the text has over {LONGEST_TEXT:,} characters")
    if not any(c.isalpha() for _, cells in rows for c in cells[text_at]):
        raise ValueError(f"{path} holds no texts: there are no letters in column {text_at + 1}")
    labels = None if label_at is None else _unified([cells[label_at] for _, cells in rows])
    return Dataset(
        [cells[text_at].strip() for _, cells in rows], labels, [line for line, _ in rows]
    )


def read_table(path: str | Path) -> dict[str, list[str]]:
    """Each row is a word, then what may stand for it: `film,movie,picture`."""
    table: dict[str, list[str]] = defaultdict(list)
    for line, cells in _delimited(Path(path), _decoded(Path(path))):
        word, *others = [cell.strip() for cell in cells if cell.strip()]
        if not others:
            raise ValueError(
                f"{path}, line {line}: {word!r:.40} stands alone; write word,other,..."
            )
        table[plain(word)] += others
    if not table:
        raise ValueError(f"{path} is empty; write a row such as film,movie for each word")
    return dict(table)


def _decoded(path: Path) -> str:
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is larger than {LARGEST_FILE >> 20} MiB; use a part of it")
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    if "\0" in content:
        line = content.count("\n", 0, content.index("\0")) + 1
        raise ValueError(f"{path}, line {line}: holds a NUL character; save the file as UTF-8 text")
    return content


def _table(path: Path, known: Collection[str]) -> tuple[list[str], list[Row]]:
    """The header, if one of its names is known, and rows of equal width."""
    content = _decoded(path)
    header: list[str] = []
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        header, rows = _json_lines(path, content)
    elif path.suffix.lower() == ".txt" and "\t" not in content:
        rows = [(n, [line]) for n, line in enumerate(content.split("\n"), 1) if line.strip()]
    else:
        rows = _delimited(path, content)
        for i, (_, cells) in enumerate(rows[:10]):
            filled = sum(bool(cell.strip()) for cell in cells)
            has_names = any(_key(c) in known for c in cells) and max(map(len, cells)) <= 40
            if has_names and (filled > 1 or len(cells) == 1 or not cells[0]):
                header, rows = [_key(cell) for cell in cells], rows[i + 1 :]
            if header or filled > 1:  # only one-cell rows, such as a title, may precede a header
                break
    if not rows:
        raise ValueError(f"{path} holds no texts")
    width = len(header) or Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    for line, cells in rows:
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise ValueError(
                f"{path}, line {line}: expected {width} cells but found {len(cells)}; "
                "a text that holds the separator needs double quotes around it"
            )
    used = [i for i in range(width) if any(header[i : i + 1]) or any(c[i].strip() for _, c in rows)]
    rows = [(line, [cells[i] for i in used]) for line, cells in rows]
    header = [header[i] for i in used if header]
    return header, [row for row in rows if list(map(_key, row[1])) != header] or rows


def _delimited(path: Path, content: str) -> list[Row]:
    content = re.sub(r"\Asep=.\n", "\n", content)  # Excel's hint
    delimiter = _delimiter(content, "\t" if path.suffix.lower() == ".tsv" else "\t;,|")
    # Tab-separated files are often written with no quoting at all, so a quote may be plain text.
    stray_quote = delimiter == "\t" and re.search(
        r'(?m)(?:^|\t)"(?!(?:[^"]|"")*+"(?:\t|$))', content
    )
    reader = csv.reader(
        io.StringIO(re.sub(r"(?m) +$", "", content) if '" \n' in content else content),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if stray_quote else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}; check this row's double quotes") from None
    return rows


def _delimiter(content: str, candidates: str) -> str:
    """The one that splits most rows into the same number of cells."""

    def evenness(delimiter: str) -> int:
        rows = csv.reader(
            io.StringIO(content[:100_000]), delimiter=delimiter, skipinitialspace=True
        )
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    best = max(candidates, key=evenness)
    return best if evenness(best) else candidates[-2:][0]


def _json_lines(path: Path, content: str) -> tuple[list[str], list[Row]]:
    records = []
    for line, source in enumerate(content.split("\n"), 1):
        if source.strip():
            try:
                fields = json.loads(source, parse_constant=lambda _: None).items()
            except (ValueError, AttributeError, RecursionError):
                raise ValueError(
                    f"{path}, line {line}: not a whole JSON object; "
                    'write one on each line: {"text": "...", "label": "..."}'
                ) from None
            simple = {_key(k): str(v) for k, v in fields if isinstance(v, str | int | float)}
            records.append((line, simple))
    header = list(dict.fromkeys(key for _, record in records for key in record))
    return header, [(line, [record.get(key, "") for key in header]) for line, record in records]


def _column(
    path: Path, header: list[str], width: int, chosen: str | None, usual: Collection[str]
) -> int | None:
    if chosen is None:
        return next((header.index(name) for name in usual if name in header), None)
    if _key(chosen) in header:
        return header.index(_key(chosen))
    if chosen.isdecimal() and 1 <= int(chosen) <= width:
        return int(chosen) - 1
    raise ValueError(f"{path} has no column {chosen!r}; choose from {header or f'1 to {width}'}")


def _heads(labels: list[str], first_row: list[str]) -> bool:
    """Is the first row a header of unknown names: short, with a label that is no real class?"""
    first, *rest = _unified(labels)
    if not rest or first in rest or first.isdecimal() or max(len(c.split()) for c in first_row) > 2:
        return False
    return all(label.isdecimal() for label in rest) or 2 <= len(set(rest)) <= len(rest) / 2


def _unified(labels: list[str]) -> list[str]:
    """Spell each class one way: "Spam " and "spam" are the same, as are 1 and 1.0."""
    spelling: dict[str, str] = {}
    return [spelling.setdefault(label.casefold(), label) for label in map(_tidy, labels)]


def _tidy(label: str) -> str:
    label = " ".join(unicodedata.normalize("NFKC", label).split()).rstrip(".")
    is_number = re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?([eE][-+]?\d+)?", label)
    return f"{float(label):.15g}" if is_number else label


def _key(name: str) -> str:
    return name.strip().casefold()
