"""The gradebook: a row for each student, and a folder with each one's feedback."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from advlab.core import files
from advlab.course.homework import TASKS
from advlab.course.homework.grading import sheets
from advlab.course.homework.grading.classroom import Result
from advlab.course.homework.grading.exports import Submission
from advlab.course.homework.grading.unpacking import NOT_IN_A_FILE_NAME

GRADES = files.Kind("gradebook")
MOST_LABEL_CHARACTERS = 60  # it becomes a file name
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# What a spreadsheet would run or rewrite: =SUM(1), 00123, mar12, 1e5. It leaves 123 as it is.
NOT_KEPT_AS_TEXT = re.compile(
    rf"(?is)(?![1-9]\d{{0,10}}$)([=+@'-].+|({MONTHS})?[\d\W]+|\d+e\d+|true|false)"
)

# The columns after the tasks' points, and the attribute of a Row that each shows.
COLUMNS = {
    "total": "total",
    "victims fooled": "fooled",
    "rank": "rank",
    "note": "note",
    "id": "id",
    "name": "name",
    "late": "late",
    "submitted": "submitted",
    "written": "written",
    "system": "system",
    "settings": "settings",
}
FREE_TEXT = ("note", "id", "name")


@dataclass
class Row:
    """The cells, as text. A student who sent nothing has no total."""

    label: str
    points: dict[str, str] = field(default_factory=dict)  # by task
    total: str = ""
    fooled: str = ""
    rank: str = ""
    note: str = ""
    id: str = ""
    name: str = ""
    late: str = ""
    submitted: str = ""
    written: str = ""  # the instructor's marks for the questions
    system: str = ""  # whose id this is
    settings: str = ""  # which must be the same for grades to be comparable

    def add_note(self, note: str) -> None:
        if note not in self.note:
            self.note = f"{self.note}; {note}" if self.note else note


def feedback_folder(table: Path) -> Path:
    return table.with_name(f"{table.stem}-feedback")


def make_labels_unique(class_: Sequence[Submission] | Sequence[Row]) -> None:
    """Each label names a file, also where letter case does not count."""
    taken = set()
    for student in class_:
        stem = NOT_IN_A_FILE_NAME.sub("_", student.label)[-MOST_LABEL_CHARACTERS:]
        student.label = stem
        number = 1
        while student.label.casefold() in taken:
            number += 1
            student.label = f"{stem} ({number})"
        taken.add(student.label.casefold())


def new_row(
    submission: Submission, result: Result, weights: dict[str, float], settings: str
) -> tuple[Row, str]:
    """The student's row, and their feedback. `weights` has the tasks that count."""
    credits = {mark.name: mark.credit for mark in result.marks}
    points = {task: credits.get(task, 0) * weight for task, weight in weights.items()}
    fooled = [mark.fooled for mark in result.marks if mark.fooled is not None]
    row = Row(
        submission.label,
        points={task: f"{value:g}" for task, value in points.items()},
        total=f"{sum(points.values()):g}",
        fooled=f"{fooled[0]:.3f}" if fooled else "",
        note="; ".join(result.notes),
        id=submission.id,
        name=submission.name,
        late="late" if submission.late else "",
        submitted=submission.time.isoformat(" ") if submission.time else "",
        system=submission.system,
        settings=settings,
    )
    lines = [f"Graded: {result.file}"] if result.file else []
    lines += [*map(str, result.marks), row.note]
    lines.append(f"{row.total} of {sum(weights.values()):g} points")
    return row, "\n".join(lines) + "\n"


def compare(rows: Sequence[Row]) -> None:
    """Rank the contest's entries, and point out a student who has two rows."""
    rates = [float(row.fooled) for row in rows if row.fooled]
    ids = Counter((row.system, row.id.casefold()) for row in rows if row.id)
    for row in rows:
        if row.fooled:
            row.rank = str(1 + sum(rate > float(row.fooled) for rate in rates))
        if ids[row.system, row.id.casefold()] > 1:
            row.add_note("another row has the same id")


def as_csv(rows: Sequence[Row], tasks: Sequence[str]) -> str:
    out = io.StringIO()
    out.write("\ufeff")  # for Excel
    writer = csv.writer(out)
    writer.writerow(["submission", *tasks, *COLUMNS])
    for row in rows:
        cells = [_as_text(row.label), *(row.points.get(task, "") for task in tasks)]
        for column, attribute in COLUMNS.items():
            cell = getattr(row, attribute)
            cells.append(_as_text(cell) if column in FREE_TEXT else cell)
        writer.writerow(cells)
    return out.getvalue()


def _as_text(cell: str) -> str:
    return f"'{cell}" if NOT_KEPT_AS_TEXT.fullmatch(cell) else cell


def read(table: Path) -> list[Row]:
    """The rows of a gradebook, which the instructor may have edited."""
    sheet = sheets.read(table, _is_header)
    if sheet is None:
        raise ValueError(
            f"{table} is no gradebook: it needs the columns submission, total and note"
        )
    rows = []
    for cells in sheet.rows:
        cell = {
            sheets.plain(title): text.strip().removeprefix("'")
            for title, text in zip(sheet.header, cells, strict=True)
        }
        points = {task: cell[task] for task in TASKS if task in cell}
        others = {attribute: cell.get(column, "") for column, attribute in COLUMNS.items()}
        rows.append(Row(cell["submission"], points, **others))
    return rows


def _is_header(row: list[str], below: list[str]) -> bool:
    return all(sheets.find(row, title) is not None for title in ("submission", "total", "note"))
