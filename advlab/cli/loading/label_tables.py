"""A table such as labels.csv, with a row for each photo: its file's name, and its class."""

import unicodedata
from collections import defaultdict
from pathlib import Path

from advlab.cli.loading.folders import ADVICE
from advlab.cli.loading.networks import Network
from advlab.core.class_names import NO_LABEL, minus_one_may_be_a_class
from advlab.core.delimited import Row, likeliest_delimiter, opened, rows_of
from advlab.text.reading import LABELS, plain_label

TABLE_SUFFIXES = {".csv", ".tsv"}

PhotosByName = dict[str, list[Path]]


def table_labels(
    table: Path, photos: list[Path], network: Network, outputs: float
) -> tuple[dict[Path, int], str]:
    """The class of each photo that has one in the table, and a sentence that says what was read."""
    by_name = _by_name(photos, table.parent)
    with opened(table) as content:
        rows = rows_of(content, likeliest_delimiter(content))
        width = max((len(cells) for _, cells in rows), default=0)
        rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
        photo_at = _photo_column(rows, by_name)
        naming = [(line, cells) for line, cells in rows if _plain(cells[photo_at]) in by_name]
        above = [cells for line, cells in rows if line < naming[0][0]]
        label_at = _label_column(above, naming, photo_at)

        labels = {line: plain_label(cells[label_at]) for line, cells in naming}
        classes = _classes(labels, network, outputs)
        found: dict[Path, int] = {}
        for line, cells in naming:
            photo = _only_photo(by_name[_plain(cells[photo_at])], line, table.parent)
            index = classes.get(labels[line])
            if index is not None and found.setdefault(photo, index) != index:
                raise ValueError(f"line {line}: {photo.name} gets a second class; keep one")
        if not found:
            raise ValueError("no photo has a label in it")

    rule = f"labels from column {label_at + 1} of {table.name}"
    if len(found) < len(photos):
        rule += f"; photos left out for having no label there: {len(photos) - len(found)}"
    without_photo = len(rows) - len(naming) - min(1, len(above))  # the header is no such row
    if without_photo:
        rule += f"; rows that name no photo: {without_photo}"
    return found, rule


def _by_name(photos: list[Path], folder: Path) -> PhotosByName:
    """A table may call images/a/7.png by that path or by any end of it, with or without .png."""
    by_name = defaultdict(list)
    for photo in photos:
        for path in photo.relative_to(folder), photo.relative_to(folder).with_suffix(""):
            for first in range(len(path.parts)):
                by_name[_plain("/".join(path.parts[first:]))].append(photo)
    return dict(by_name)


def _plain(name: str) -> str:
    """A path without what Windows and macOS write differently."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").casefold()


def _photo_column(rows: list[Row], by_name: PhotosByName) -> int:
    """The one that names the most photos. Labels 0 to 9 may name a few too, such as 7.png."""
    columns = zip(*(cells for _, cells in rows), strict=True)
    named = [{_plain(cell) for cell in column} & by_name.keys() for column in columns]
    if not any(named):
        raise ValueError("no column names the photos beside it; write rows such as a.png,cat")
    # Row numbers may name as many as the files' names do, and those are longer.
    return max(range(len(named)), key=lambda i: (len(named[i]), len("".join(named[i]))))


def _label_column(above: list[list[str]], naming: list[Row], photo_at: int) -> int:
    """The one with a heading such as "label", or else the only other one."""
    for name in LABELS.split(","):
        for cells in above:
            headings = [cell.casefold() for cell in cells]
            if name in headings and headings.index(name) != photo_at and any(headings[1:]):
                return headings.index(name)
    filled = {i for _, cells in naming for i, cell in enumerate(cells) if cell}
    others = filled - {photo_at}
    if len(others) != 1:
        raise ValueError('cannot tell which column holds the classes; head it "label"')
    return others.pop()


def _classes(labels: dict[int, str], network: Network, outputs: float) -> dict[str, int]:
    """The class of each label, given the label on each line. An empty one and -1 have none."""
    classes = {}
    ambiguous = minus_one_may_be_a_class(set(labels.values()), outputs)
    for line, label in labels.items():
        index = network.class_index(label)
        if index is not None and index < outputs:
            classes[label] = index
        elif label and (label != NO_LABEL or ambiguous):
            raise ValueError(f"line {line}: the model has no class {label!r:.40}; {ADVICE}")
    return classes


def _only_photo(photos: list[Path], line: int, folder: Path) -> Path:
    if len(photos) > 1:
        first, second = (photo.relative_to(folder).as_posix() for photo in photos[:2])
        raise ValueError(f"line {line}: this could be {first} or {second}; write the whole path")
    return photos[0]
