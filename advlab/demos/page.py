"""What one demo shows, as data. The terminal, the JSON file and the report all read it."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from advlab.demos.own_code import OwnAttack
from advlab.demos.settings import listed, written

Cell = str | int | float

NO_NUMBER = r"\b(nan|inf)\b"
NOTHING_MEASURED = (
    "With these settings a number that this demo compares has no value, as happens when no attack "
    "succeeds or nothing changes."
)
EMPTY = math.nan  # a cell that has not been written


@dataclass(frozen=True)
class Table:
    """Cells are written and read by name: `table[row, column]`, or `facts[row]` for a fact.

    A row's label is kept as text, so that eps 0.05 is not printed as 0.050.
    """

    title: str
    columns: list[str]  # the first is the heading of the rows' labels
    rows: list[list[Any]]  # of Cell

    @property
    def labels(self) -> list[str]:
        return [written(row[0]) for row in self.rows]

    def __setitem__(self, place: Any, value: Any) -> None:
        """Write one cell. A row or column that is new is added at the end."""
        label, name = _row_and_column(place)
        if name not in self.columns[1:]:
            self.columns.append(name)
        if label not in self.labels:
            self.rows.append([label])
        for row in self.rows:
            row.extend([EMPTY] * (len(self.columns) - len(row)))
        row = self.rows[self.labels.index(label)]
        column = self.columns.index(name, 1)
        if row[column] is not EMPTY:
            raise ValueError(
                f"row {label!r}, column {name!r} of the table {self.title!r} is written twice; "
                "give the new result a name of its own"
            )
        row[column] = _plain(value)

    def __getitem__(self, place: Any) -> Any:
        label, name = _row_and_column(place)
        if label not in self.labels:
            raise ValueError(f"the table {self.title!r} has no row {label!r}")
        return self.column(name)[self.labels.index(label)]

    def column(self, name: str) -> list[Any]:
        if name not in self.columns:
            raise ValueError(f"the table {self.title!r} has no column {name!r}")
        return [row[self.columns.index(name)] for row in self.rows]

    def add(self, label: Any, *cells: Any) -> None:
        """Add a whole row, with its cells in the order of the columns."""
        if len(cells) != len(self.columns) - 1:
            raise ValueError(
                f"the table {self.title!r} has {len(self.columns) - 1} columns after the first, "
                f"but its row {written(label)!r} has {len(cells)} cells"
            )
        self.rows.append([written(label), *map(_plain, cells)])

    def curves(self, y_label: str, *names: str, log_x: bool = False, caption: str = "") -> "Curves":
        """Those columns, by default all, against the rows' labels where these are numbers."""
        labels = [label for label in self.labels if label[0].isdigit()]
        x = [float(label) for label in labels]
        series = {}
        for name in names or self.columns[1:]:
            series[name] = [self[label, name] for label in labels]
        return Curves(
            title=f"{y_label[0].upper()}{y_label[1:]} against {self.columns[0]}",
            x_label=self.columns[0],
            y_label=y_label,
            x=x,
            series=series,
            log_x=log_x and min(x) > 0,
            caption=caption,
        )

    @property
    def text_columns(self) -> list[bool]:
        """Which columns hold only text, and so align to the left."""
        return [all(isinstance(row[i], str) for row in self.rows) for i in range(len(self.columns))]


@dataclass(frozen=True)
class Panel:
    """One (C, H, W) image. `signed` is for a perturbation or a gradient."""

    caption: str
    image: Tensor
    signed: bool = False
    marked: bool = False  # it gets a thick frame


@dataclass(frozen=True)
class Images:
    """Rows of pictures."""

    title: str
    rows: Sequence[Sequence[Panel]]
    caption: str = ""  # how to read the picture

    def titled(self, legend: str) -> str:
        """The title, followed by `legend` if a panel is a signed grey image."""
        signed = any(panel.signed and len(panel.image) == 1 for row in self.rows for panel in row)
        return f"{self.title} ({legend})" if signed else self.title


@dataclass(frozen=True)
class Curves:
    title: str
    x_label: str
    y_label: str
    x: Sequence[float]
    series: Mapping[str, Sequence[float]]
    log_x: bool = False
    caption: str = ""


@dataclass(frozen=True)
class Heatmap:
    title: str
    x_label: str
    y_label: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[float]]
    caption: str = ""


Picture = Images | Curves | Heatmap


@dataclass
class Page:
    """A demo reads `seed` and `options` from its page, and writes its results to it."""

    script: str
    number: str
    section: str
    title: str
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    own_attacks: Sequence[OwnAttack] = ()  # from --attack
    skipped: bool = False
    threat: str = ""
    blocks: list[str | Table | Images] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)

    def __repr__(self) -> str:
        """What the script prints."""
        from advlab.demos.terminal import format_page

        return format_page(self)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from advlab.demos.html import page_html

        return page_html(self)

    @property
    def id(self) -> str:
        return f"{self.script}.{self.number}"

    @property
    def heading(self) -> str:
        return f"Demo {self.id}: {self.title} (lecture {self.section})"

    @property
    def origin(self) -> str:
        """What a table or picture has to carry when it leaves its page (§8.2)."""
        parts = f"Demo {self.id}, seed {self.seed}", self.threat, self._choices
        return "; ".join(filter(None, parts))

    @property
    def mnist(self) -> Path | None:
        """The folder that was given with --mnist, or None for the lecture's generated digits."""
        folder = self.options.get("mnist")
        return None if folder is None else Path(folder)

    @property
    def _choices(self) -> str:
        """The settings, and whether the digits are real ones."""
        words = [listed(self.settings)] if self.settings else []
        if self.mnist:
            words.append("(with --mnist)")
        return " ".join(words)

    @property
    def tables(self) -> list[Table]:
        return [block for block in self.blocks if isinstance(block, Table)]

    def setup(self, threat: str, method: str) -> None:
        """State the threat model, and everything needed to repeat the numbers (§8.2)."""
        self.threat = threat
        settings = f"Settings: {self._choices}\n" if self._choices else ""
        self.blocks.append(f"Threat model: {threat}\n{settings}Method: {method}")

    def say(self, *lines: str) -> None:
        self.blocks.append("\n".join(lines))

    def skip(self, reason: str) -> None:
        """Say why the demo does not run."""
        self.skipped = True
        self.say(f"Skipped: {reason}")

    def with_own_attacks(
        self, ours: Mapping[str, Callable[..., Tensor]]
    ) -> dict[str, Callable[..., Tensor]]:
        """Our attacks by name, followed by any that were given with --attack."""
        attacks = dict(ours)
        for attack in self.own_attacks:
            name = attack.name
            if name in attacks:  # such as an edited copy of pgd.py
                name = f"{attack.path}:{attack.name}"
            attacks[name] = attack
        return attacks

    def notice(self, *words: str) -> None:
        """What to take away, worded from the measured result. A further call adds to it."""
        text = " ".join(filter(None, words))
        has_no_value = re.search(NO_NUMBER, text)
        last = self.blocks[-1] if self.blocks else None
        if not (isinstance(last, str) and last.startswith("Notice:")):
            self.say(f"Notice: {NOTHING_MEASURED if has_no_value else text}")
        elif not has_no_value:
            self.blocks[-1] = f"{last} {text}"

    def table(
        self, title: str, columns: str | Iterable[str], rows: Iterable[Iterable[Any]] = ()
    ) -> Table:
        """Add a table, and return it to be filled. `columns` may be just the first heading."""
        headings = [columns] if isinstance(columns, str) else list(columns)
        table = Table(title, headings, [[_plain(cell) for cell in row] for row in rows])
        self.blocks.append(table)
        return table

    def facts(self, title: str, values: Mapping[str, Any] | None = None) -> Table:
        """Add a table with one value in each row, to be filled by `facts[name] = value`."""
        return self.table(title, ["measure", "value"], (values or {}).items())

    def art(self, title: str, *panels: Panel, caption: str = "") -> None:
        """Show images side by side: as ASCII art in the terminal, and as a picture."""
        self.blocks.append(Images(title, [panels]))
        self.plot(Images(title, [panels], caption))

    def plot(self, picture: Picture) -> None:
        """Add a picture for `--plot` and the report only."""
        self.pictures.append(picture)

    def record(self, figures: Mapping[str, Any], prefix: str | None = None) -> None:
        """Keep numbers for the JSON file, under ids such as "physical.1." + "pixels.ring"."""
        for name, value in figures.items():
            self.figures[f"{prefix or self.id}.{name}"] = _plain(value)


def _row_and_column(place: Any) -> tuple[str, str]:
    label, name = place if isinstance(place, tuple) else (place, "value")
    return written(label), written(name)


def _plain(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    return int(value) if isinstance(value, bool) else value
