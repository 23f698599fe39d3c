"""The grade sheet that Canvas or Moodle exports, and takes back with the grades filled in."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from advlab.core import files
from advlab.course.homework.grading import exports, sheets
from advlab.course.homework.grading.gradebook import Row

UPLOAD = files.Kind("grades to upload")
ABSENT = "sent nothing"
# The school's own ids, by which another system's export names the same student.
SCHOOL_IDS = ("SIS User ID", "SIS Login ID", "ID number", "Email address", "Username")
NO_GRADE_WANTED = ("ex", "n/a")  # Canvas: excused, and not assigned
CANVAS_ASSIGNMENT = re.compile(r"(.*) \((\d+)\)")
MOODLE_IDENTIFIER = re.compile(r"[^\W\d][^\d]*(\d+)")  # "Participant 12", in any language


@dataclass(frozen=True, eq=False)
class Student:
    cells: list[str]
    id: str
    name: str
    school_ids: list[str]
    is_late: bool


@dataclass(frozen=True)
class Roster:
    path: Path
    system: str
    sheet: sheets.Sheet
    students: list[Student]
    column: int  # of the grade
    maximum: float | None

    def require_room_for(self, points: float, whose: str) -> None:
        """Canvas takes extra credit. Moodle would skip such a grade without a word."""
        if self.system == "Moodle" and self.maximum is not None and points > self.maximum:
            raise ValueError(
                f"{whose} {points:g} points, but {self.path} allows {self.maximum:g}; raise the "
                "maximum grade in Moodle, or lower the points with --weight"
            )


def upload_path(table: Path) -> Path:
    return table.with_name(f"{table.stem}-upload.csv")


def read(path: Path, column: str | None) -> Roster:
    sheet = sheets.read(path, lambda row, below: _is_canvas(row) or _is_moodle(row, below))
    if sheet is None:
        raise ValueError(
            f"{path} is not a sheet that Canvas or Moodle takes back; in Canvas use Grades > "
            "Export, and in Moodle the assignment's 'Download grading worksheet'"
        )
    reader = _read_canvas if _is_canvas(sheet.header) else _read_moodle
    roster = reader(path, sheet, column)
    seen = set()
    for student in roster.students:
        if student.id in seen:
            raise ValueError(f"{path} has two rows for the id {student.id}; export it again")
        seen.add(student.id)
    if not seen:
        raise ValueError(f"{path} lists no student")
    return roster


def _is_canvas(row: list[str]) -> bool:
    has_names = sheets.find(row, "Student", "LastName") is not None
    return has_names and sheets.find(row, "ID") is not None


def _is_moodle(row: list[str], below: list[str]) -> bool:
    """Moodle translates the titles, so the row below may have to tell."""
    if sheets.find(row, "Identifier") is not None:
        return True
    titles = [title for title in row if title.strip()]
    if len(titles) < 6 or not below or any(map(str.isdigit, "".join(titles))):
        return False
    is_another_sheet = sheets.find(row, "First name", "submission") is not None
    return not is_another_sheet and MOODLE_IDENTIFIER.fullmatch(below[0].strip()) is not None


def _read_canvas(path: Path, sheet: sheets.Sheet, title: str | None) -> Roster:
    assignments = [one for one in sheet.header if CANVAS_ASSIGNMENT.fullmatch(one)]
    column = _grade_column(path, sheet, title, assignments)
    students = []
    maximum = None
    for cells in sheet.rows:
        (id,) = _cells(sheet, cells, "ID")
        name = ", ".join(_cells(sheet, cells, "Student", "LastName", "FirstName"))
        if sheets.plain(name).startswith("points possible"):
            maximum = sheets.number(cells[column])
        elif id or name.strip(", "):  # the row that says "Manual Posting" has neither
            if not id.isdecimal():
                raise ValueError(f"{path}: the ID of {name} is {id!r}; export the sheet again")
            school_ids = _cells(sheet, cells, *SCHOOL_IDS)
            students.append(Student(cells, id, name, school_ids, is_late=False))
    return Roster(path, "Canvas", sheet, students, column, maximum)


def _read_moodle(path: Path, sheet: sheets.Sheet, title: str | None) -> Roster:
    in_english = sheet.column("Identifier") is not None
    column = _grade_column(path, sheet, title or ("Grade" if in_english else None), sheet.header)
    students = []
    for cells in sheet.rows:
        identifier = cells[sheet.column("Identifier") or 0].strip()
        match = MOODLE_IDENTIFIER.fullmatch(identifier)
        if match is None:
            raise ValueError(f"{path}: {identifier!r} is not an identifier such as 'Participant 7'")
        name = "".join(_cells(sheet, cells, "Full name")) if in_english else cells[1].strip()
        is_late = re.search(r"\blate\b", "".join(_cells(sheet, cells, "Status"))) is not None
        school_ids = _cells(sheet, cells, *SCHOOL_IDS)
        students.append(Student(cells, match[1], name, school_ids, is_late))

    limit = sheet.column("Maximum grade", "Scale") if in_english else column + 1
    maximum = None
    if sheet.rows and limit is not None and limit < len(sheet.header):
        cell = sheet.rows[0][limit]
        maximum = sheets.number(cell)
        if maximum is None:
            raise ValueError(f"{path}: the maximum grade is {cell!r}, and not a number of points")
    return Roster(path, "Moodle", sheet, students, column, maximum)


def _cells(sheet: sheets.Sheet, cells: list[str], *titles: str) -> list[str]:
    """A row's cells in those of the columns that the sheet has."""
    columns = [sheet.column(title) for title in titles]
    return [cells[column].strip() for column in columns if column is not None]


def _grade_column(path: Path, sheet: sheets.Sheet, title: str | None, choices: list[str]) -> int:
    """`title` may leave out Canvas's number for the assignment, or be that number."""

    def is_meant(choice: str) -> bool:
        match = CANVAS_ASSIGNMENT.fullmatch(choice)
        spellings = [choice, *match.groups()] if match else [choice]
        return title is None or sheets.find(spellings, title) is not None

    if not choices:
        raise ValueError(f"{path} has no assignment; publish it in Canvas, and export again")
    meant = list(filter(is_meant, choices))
    if len(meant) != 1:
        listed = ", ".join(map(repr, meant or choices))
        raise ValueError(f"say with --column which column of {path} gets the grades: {listed}")
    return sheet.header.index(meant[0])


def match(roster: Roster, rows: Sequence[Row]) -> list[Student | None]:
    """The student of each row. An id counts only among the ids of its own kind."""
    by_id = {student.id: student for student in roster.students}
    by_school_id = defaultdict(set)
    by_name = defaultdict(set)
    for student in roster.students:
        by_name[sheets.plain(student.name)].add(student)
        for id in student.school_ids:
            by_school_id[sheets.plain(id)].add(student)

    def student_of(row: Row) -> Student | None:
        if not row.id:
            return None
        if row.system == roster.system:
            student = by_id.get(row.id)
            # Moodle names a group's folder by the group's id, which may be some student's too.
            if student and row.system == "Moodle" and not _same_person(row.name, student):
                return None
            return student
        if row.system in ("Canvas", "Moodle"):
            return None
        found = by_school_id[sheets.plain(row.id)]
        if not found and row.system == exports.PLAIN:
            found = by_name[sheets.plain(row.id)]
        return next(iter(found)) if len(found) == 1 else None

    return [student_of(row) for row in rows]


def _same_person(name: str, student: Student) -> bool:
    """Whether one name has all the words of the other. Blind marking calls all 'Participant'."""

    def words(text: str) -> set[str]:
        letters = re.sub(r"[^\w\s-]|\d", "", sheets.plain(text))
        return set(re.sub(r"[-_]", " ", letters).split())

    ours = words(name)
    theirs = words(student.name)
    return ours <= theirs or theirs <= ours or ours == words(student.cells[0])


def reconcile(roster: Roster, rows: Sequence[Row]) -> list[Row]:
    """Add to the rows what the roster knows. Return a row for each student who sent nothing."""
    students = match(roster, rows)
    for row, student in zip(rows, students, strict=True):
        if student is None:
            row.add_note(f"matches nobody in {roster.path.name}")
            continue
        row.name = student.name or row.name
        if student.is_late:
            row.late = "late"
        if students.count(student) > 1:
            row.add_note("another row is the same student's")

    absent = []
    for student in roster.students:
        if student not in students:
            label = f"{student.name}_{student.id}"
            row = Row(label, note=ABSENT, id=student.id, name=student.name, system=roster.system)
            absent.append(row)
    return absent


def filled(roster: Roster, rows: Sequence[Row]) -> tuple[str, int]:
    """The sheet with the grade of each row that has no note, and the number of those grades.

    Every other cell stays as it was, because Canvas takes an emptied cell as a grade to delete.
    """
    grades: dict[Student, float] = {}
    for row, student in zip(rows, match(roster, rows), strict=True):
        if row.note or not (row.total or row.written):
            continue
        if student is None:
            raise ValueError(
                f"{row.label} matches nobody in {roster.path}; give it the student's id and name "
                f"from that sheet, and {roster.system} as its system"
            )
        if student in grades:
            raise ValueError(f"{student.name} has two rows without a note; keep one")
        grades[student] = _points(row, row.total) + _points(row, row.written or "0")
        roster.require_room_for(grades[student], f"{row.label} has")

    count = 0
    for student, grade in grades.items():
        if sheets.plain(student.cells[roster.column]) not in NO_GRADE_WANTED:
            student.cells[roster.column] = f"{round(grade, 2):g}"
            count += 1

    out = io.StringIO()
    if roster.sheet.starts_with_mark:
        out.write("\ufeff")
    csv.writer(out).writerows([roster.sheet.header, *roster.sheet.rows])
    return out.getvalue(), count


def _points(row: Row, cell: str) -> float:
    points = sheets.number(cell)
    if points is None:
        raise ValueError(f"the row {row.label} has {cell!r} where a number of points should be")
    return points
