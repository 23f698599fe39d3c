"""Read users' texts and word tables from CSV, TSV, JSON Lines and plain text files."""

import csv
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

from advlab.core import checks
from advlab.core.delimited import DELIMITERS, Row, likeliest_delimiter, opened, rows_of
from advlab.text.querying import LONGEST_TEXT
from advlab.text.spans import plain

SEPARATORS = [*DELIMITERS, "space", "none"]
OPTIONS = {  # of `read_texts`, as the command and the extra offer them
    "text_column": "by name, or by number from 1; 2+3 joins two columns",
    "label_column": "by name, or by number from 1",
    "encoding": "of the file, such as latin-1 (utf-8)",
    "separator": f"between the columns, where that is unclear: {', '.join(SEPARATORS)}",
}
TEXTS = "text,sentence,review,content,comment,abstract,description,message,tweet,文本,评论,内容"
LABELS = "label,labels,class,class index,category,sentiment,topic,target,polarity,标签,类别,情感"
ROW_NUMBERS = {"id", "idx", "index", "", "unnamed: 0", "序号"}  # pandas leaves its index unnamed
TOTALS = {"total", "totals", "grand total", "sum", "合计", "总计"}  # begin a spreadsheet's last row
LABEL_THEN_TEXT = re.compile(r"(\d{1,2}|[-+]1)( [^\t]*)?$")  # 1 a stirring film
NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d+)?([eE][-+]?\d+)?")
LONGEST_HEADING = 40  # characters; a row with a longer cell is no header


@dataclass(frozen=True)
class TextFile:
    texts: list[str]
    labels: list[str] | None  # as the file spells them; None if it holds texts only
    lines: list[int]  # where each text begins in the file
    skipped: int  # rows without a text


def read_texts(
    path: str | Path,
    text_column: str | None = None,
    label_column: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
) -> TextFile:
    """Read a file of texts, with or without labels. docs/text.md lists its forms."""
    text_names = _key(text_column).split("+") if text_column else TEXTS.split(",")
    label_names = [_key(label_column)] if label_column else LABELS.split(",")
    known = {name for name in text_names + label_names if not name.isdecimal()}
    suffix = Path(path).suffix.lower()
    with opened(Path(path), encoding) as content:
        if suffix in (".jsonl", ".ndjson", ".json"):
            header, rows = _json_lines(content, known)
        else:
            separator = separator or _separator(content, suffix in (".csv", ".tsv"), known)
            header, rows = _table(_split(content, separator), known)
        if not rows:
            raise ValueError("it holds no texts")
        text_at = _find(text_names, header, rows, required=bool(text_column))
        label_at = _find(label_names, header, rows, required=bool(label_column))
        text_at, label_at = _complete(text_at, label_at, header, rows)
        return _texts(rows, text_at, label_at, has_header=bool(header))


def read_table(path: str | Path) -> dict[str, list[str]]:
    """Each row is a word, then what may stand for it: `film,movie,picture`."""
    table: dict[str, list[str]] = defaultdict(list)
    with opened(Path(path)) as content:
        for line, cells in rows_of(content, likeliest_delimiter(content)):
            word, *others = filter(None, cells)
            if not others:
                raise ValueError(f"line {line}: {word!r:.40} stands alone; write word,other,...")
            table[plain(word)] += others
        if not table:
            raise ValueError("it is empty; write a row such as film,movie for each word")
    return dict(table)


def plain_label(cell: str) -> str:
    """A label without what spreadsheets and habits add, so that 1, 1.0 and "1." are one class."""
    label = " ".join(cell.split()).rstrip(".")
    return f"{float(label):.15g}" if NUMBER.fullmatch(label) else label


def _separator(content: str, is_table: bool, known: set[str]) -> str:
    """The one that splits most of the first lines alike."""
    lines = [line.strip(" ")[:9999] for line in content.split("\n", 200)[:200] if line.strip()]
    half = len(lines) / 2
    fits = {"none": 0.0 if is_table else half}
    for name, delimiter in DELIMITERS.items():
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        has_header = bool(rows) and _count_known(rows[0], known) > 0
        # Prose is full of commas, so plain lines are split at them only under a header.
        if is_table or name == "tab" or has_header:
            widths = Counter(len(row) for row in rows if len(row) > 1)
            fits[name] = max(widths.values(), default=0)
    best_fit = max(fits.values())
    numbered = sum(bool(LABEL_THEN_TEXT.match(line)) for line in lines)
    if numbered > max(best_fit, half):
        return "space"
    best = [name for name, fit in fits.items() if fit == best_fit]
    if len(best) > 1 and best[0] not in ("none", "tab"):
        raise ValueError(f"it can be split at each {' or '.join(best)}; choose with --separator")
    return best[0]


def _split(content: str, separator: str) -> list[Row]:
    """The separator "space" parts a line once, and "none" not at all."""
    checks.choice(separator, "--separator", SEPARATORS)
    if separator in DELIMITERS:
        return rows_of(content, DELIMITERS[separator])
    width = 2 if separator == "space" else 1
    rows = []
    for number, line in enumerate(content.split("\n"), 1):
        cells = line.strip().split(maxsplit=width - 1)
        if cells:
            rows.append((number, [*cells, ""][:width]))
    return rows


def _table(rows: list[Row], known: set[str]) -> tuple[list[str], list[Row]]:
    """The header, if one of its names is known, and rows of equal width."""
    if not rows:
        return [], []
    first = _first_row_below_a_title(rows, known)
    header = [_key(cell) for cell in rows[first][1]]
    if _count_known(header, known) and max(map(len, header)) <= LONGEST_HEADING:
        rows = _body(rows[first:], header)
        width = len(header)
    else:
        header = []
        width = mode(len(cells) for _, cells in rows)
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            advice = "quote a text that holds the separator, or pass --separator"
            raise ValueError(f"line {line}: expected {width} cells, not {len(cells)}; {advice}")
    return header, [(line, cells[:width]) for line, cells in rows]


def _first_row_below_a_title(rows: list[Row], known: set[str]) -> int:
    """A title fills one cell. One row of group headings may stand between it and the header."""
    wide = [i for i, (_, cells) in enumerate(rows[:10]) if any(cells[1:])]
    for i in wide[:2]:
        if _count_known(rows[i][1], known) > 1:
            return i
    return wide[0] if wide else 0


def _body(rows: list[Row], header: list[str]) -> list[Row]:
    """The rows without the header, which may repeat. A row of totals is emptied, and so counted."""
    rows = [(line, cells) for line, cells in rows if list(map(_key, cells)) != header]
    if rows:
        line, cells = rows[-1]
        first_cell = next(filter(None, cells))
        if _key(first_cell).rstrip(":") in TOTALS:
            rows[-1] = line, [""] * len(header)
    return rows


def _json_lines(content: str, known: set[str]) -> tuple[list[str], list[Row]]:
    """The columns are the first few keys and the known names, however many others follow."""
    records = {}
    for line, (source,) in _split(content, "none"):
        try:
            fields = json.loads(source, parse_constant=lambda _: None).items()
        except (ValueError, AttributeError, RecursionError):
            advice = 'write one on each line: {"text": "...", "label": "..."}'
            raise ValueError(f"line {line}: not a whole JSON object; {advice}") from None
        # Half an emoji, as in a shortened tweet, is legal JSON but no character.
        records[line] = {
            _key(name): str(value).encode(errors="replace").decode()
            for name, value in fields
            if isinstance(value, str | int | float)
        }
    keys = dict.fromkeys(key for record in records.values() for key in record)
    header = [key for i, key in enumerate(keys) if i < 10 or key in known]
    rows = [(line, [record.get(key, "") for key in header]) for line, record in records.items()]
    return header, rows


def _find(names: list[str], header: list[str], rows: list[Row], required: bool) -> list[int]:
    """The columns of all the names if they are `required`, or else of the first that is there."""
    width = len(rows[0][1])
    columns = {str(i + 1): i for i in range(width)}
    columns |= {name: i for i, name in enumerate(header)}
    found = [columns[name] for name in names if name in columns]
    if not required:
        return found[:1]
    missing = set(names) - columns.keys()
    if missing:
        raise ValueError(f"it has no column {min(missing)!r}; choose from {list(columns)}")
    return found


def _complete(
    text_at: list[int], label_at: list[int], header: list[str], rows: list[Row]
) -> tuple[list[int], list[int]]:
    """Choose the columns that no name gave, if only one choice makes sense."""
    values = [set(column) for column in zip(*(cells for _, cells in rows), strict=True)]
    rest = [i for i, column in enumerate(values) if any(column) and i not in text_at + label_at]
    rest = [i for i in rest if not header or header[i] not in ROW_NUMBERS]
    if not header and rest == [0, 1, 2] and _is_class_title_and_text(values, len(rows)):
        return [1, 2], [0]
    if not text_at and 0 < len(rest) <= 2 - len(label_at):
        longest = max(rest, key=lambda i: len("".join(values[i])))
        text_at = [longest]
        rest.remove(longest)
    label_is_unclear = not label_at and len(rest) > 1
    if not text_at or label_is_unclear or set(label_at) & set(text_at):
        advice = "choose them with --text-column and --label-column"
        raise ValueError(f"cannot tell which of {len(values)} columns to read; {advice}")
    return text_at, label_at or rest


def _is_class_title_and_text(values: list[set[str]], rows: int) -> bool:
    """As in AG News: a column of a few numbers, then two columns of prose."""
    classes, titles, texts = values[:3]
    are_few = len(classes) <= min(len(texts), max(4, rows / 2))
    are_prose = " " in "".join(titles) and " " in "".join(texts)
    return are_few and are_prose and "".join(classes).isdecimal()


def _texts(rows: list[Row], text_at: list[int], label_at: list[int], has_header: bool) -> TextFile:
    texts = []
    labels = []
    lines = []
    spelling: dict[str, str] = {}  # "Spam" and "spam" are one class
    for line, cells in rows:
        text = " ".join(cells[i] for i in text_at).strip()
        if not text:
            continue
        label = plain_label(cells[label_at[0]]) if label_at else "none"
        if not label:
            raise ValueError(f"line {line}: no label; add it or delete the row")
        if len(text) > LONGEST_TEXT:
            raise ValueError(f"line {line}: over {LONGEST_TEXT:,} characters; cut the text")
        texts.append(text)
        labels.append(spelling.setdefault(label.casefold(), label))
        lines.append(line)
    if not any(map(str.isalpha, "".join(texts))):
        raise ValueError(f"it holds no texts: there are no letters in column {text_at[0] + 1}")
    skipped = len(rows) - len(texts)
    are_numbers_below = "".join(label.removeprefix("-") for label in labels[1:]).isdecimal()
    if not has_header and are_numbers_below and not NUMBER.fullmatch(labels[0]):
        del texts[0], labels[0], lines[0]  # a name above numbers is a header after all
    return TextFile(texts, labels if label_at else None, lines, skipped)


def _count_known(cells: list[str], known: set[str]) -> int:
    return len(known.intersection(map(_key, cells)))


def _key(name: str) -> str:
    return name.strip().casefold()
