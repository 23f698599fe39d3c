"""`advlab homework grade` and `advlab homework upload`, from their first file to their last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from advlab.core import files
from advlab.core.seeds import derive
from advlab.course.homework.contest import PUBLIC
from advlab.course.homework.grading import exports, gradebook, roster, sheets
from advlab.course.homework.grading.classroom import Classroom, commonest_tasks
from advlab.course.homework.grading.gradebook import GRADES, Row
from advlab.course.homework.grading.roster import Roster
from advlab.demos.terminal import printable


@dataclass(frozen=True)
class Options:
    tasks: list[str]  # if empty, those that most files list
    workers: int
    due: datetime | None
    sheet: Roster | None


def grade(classroom: Classroom, export: Path, table: Path, options: Options) -> None:
    feedback = gradebook.feedback_folder(table)
    sheet = options.sheet
    files.check([table], GRADES)
    files.check([roster.upload_path(table)] if sheet else [], roster.UPLOAD)
    earlier = gradebook.read(table) if table.exists() and table.stat().st_size else []

    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        class_ = exports.read(export, Path(scratch), classroom.encoding)
        gradebook.make_labels_unique(class_)
        files.check([feedback / f"{one.label}.txt" for one in class_], GRADES)
        _mark_late(class_, options.due)

        works = [classroom.look_into(submission) for submission in class_]
        kept = _rows_of_others(earlier, class_)
        tasks = options.tasks or (list(kept[0].points) if kept else [])
        tasks = tasks or commonest_tasks(works)
        weights = {task: classroom.weights[task] for task in tasks}
        settings = _settings(weights, classroom.checker.seed)
        if not all(_is_comparable(row, tasks, settings) for row in kept):
            raise ValueError(
                f"{table} holds grades of other students, from other tasks, weights, secret or "
                "release, and is left as it is; use the same ones, or another name for --csv"
            )
        if sheet:
            _require_this_class(sheet, class_)
            sheet.require_room_for(sum(weights.values()), "the tasks are worth")

        results = classroom.check(works, tasks, options.workers)

    rows = list(kept)
    contents = {}
    for submission, result in zip(class_, results, strict=True):
        row, text = gradebook.new_row(submission, result, weights, settings)
        rows.append(row)
        contents[feedback / f"{row.label}.txt"] = text
    gradebook.compare(rows)
    if sheet:
        rows += roster.reconcile(sheet, rows)
    else:
        rows += _rows_of_others(earlier, class_, absent=True)
    contents[table] = gradebook.as_csv(rows, tasks)

    _keep_what_changes(table, earlier, rows)
    files.write({path: text.encode(errors="replace") for path, text in contents.items()}, GRADES)
    if any(mark.fooled is not None for result in results for mark in result.marks):
        print("transfer_hidden", "\n".join(classroom.checker.contest.description()))
    _report(table, rows, len(kept))
    if sheet:
        _write_upload(table, sheet, rows)
        _compare_maximum(sheet, sum(weights.values()))


def upload(table: Path, sheet: Roster) -> None:
    """Fill in the sheet from a gradebook in which the instructor has marked and decided."""
    rows = gradebook.read(table)
    if any(row.written for row in rows):
        for row in rows:
            if row.total and not row.written:
                row.add_note("has no written mark; type 0 if that is meant")
    _list_notes(rows)
    _list_unequal_totals(rows)
    _write_upload(table, sheet, rows)


def _list_unequal_totals(rows: Sequence[Row]) -> None:
    """The total is no formula, so it stays behind when the instructor corrects a task's points."""
    for row in rows:
        total = sheets.number(row.total)
        points = sum(sheets.number(cell) or 0 for cell in row.points.values())
        if row.points and total is not None and not math.isclose(total, points, abs_tol=0.005):
            message = f"its total of {total:g} counts, though its tasks add up to {points:g}"
            print(printable(f"{row.label}: {message}"))


def _mark_late(class_: Sequence[exports.Submission], due: datetime | None) -> None:
    if due is None:
        return
    if not any(one.time for one in class_):
        raise ValueError(
            "--due needs the times that only Blackboard's and Gradescope's exports give"
        )
    for submission in class_:
        if submission.time:
            # Blackboard's times name no zone. They are taken to be in the deadline's.
            time = submission.time.replace(tzinfo=submission.time.tzinfo or due.tzinfo)
            submission.late = time.timestamp() > due.timestamp()


def _rows_of_others(
    earlier: Sequence[Row], class_: Sequence[exports.Submission], absent: bool = False
) -> list[Row]:
    """The earlier rows, with grades or else of absent students, that this export leaves alone."""
    labels = {one.label.casefold() for one in class_}
    ids = {(one.system, one.id) for one in class_ if one.id}
    return [
        row
        for row in earlier
        if (row.total == "") == absent
        and row.label.casefold() not in labels
        and (row.system, row.id) not in ids
    ]


def _is_comparable(row: Row, tasks: list[str], settings: str) -> bool:
    """A row without a system is from advlab 0.2, which named students in another way."""
    return bool(row.system) and list(row.points) == tasks and row.settings == settings


def _settings(weights: dict[str, float], seed: int) -> str:
    """Enough of the secret to tell that it was another, and far too little to find it."""
    words = [f"{task}={weight:g}" for task, weight in weights.items() if weight != 1]
    if seed != PUBLIC:
        words.append(f"secret-{derive(seed, 'gradebook') % 16**4:04x}")
    return " ".join(words)


def _require_this_class(sheet: Roster, class_: Sequence[exports.Submission]) -> None:
    rows = [Row(one.label, id=one.id, name=one.name, system=one.system) for one in class_]
    if not any(roster.match(sheet, rows)):
        raise ValueError(
            f"none of the submissions, such as {class_[0].label}, matches a student in "
            f"{sheet.path}; export the sheet of the same course and assignment"
        )


def _keep_what_changes(table: Path, earlier: Sequence[Row], rows: Sequence[Row]) -> None:
    """Before a student's points are replaced by others, copy the gradebook and its feedback."""
    now = {row.label: (row.points, row.fooled) for row in rows}
    graded = [row for row in earlier if row.total]
    changed = [row for row in graded if now.get(row.label) != (row.points, row.fooled)]
    if not changed:
        return
    stem = f"{table.stem}-earlier"
    copy, folder = files.unused(table.parent, stem, table.suffix, "-feedback")
    contents = {copy: table.read_bytes()}
    for path in files.recorded(gradebook.feedback_folder(table), GRADES):
        contents[folder / path.name] = path.read_bytes()
    files.write(contents)
    totals = {row.label: row.total for row in rows}
    for row in changed:
        if row.label in totals:
            print(printable(f"{row.label}: had {row.total} points, and now {totals[row.label]}"))
    print(f"Some grades change. The earlier ones are kept in {copy} and {folder}.")


def _report(table: Path, rows: Sequence[Row], kept: int) -> None:
    _list_notes(rows)
    graded = sum(row.total != "" for row in rows)
    counts = [f"{graded} submissions"]
    if kept:
        counts.append(f"{kept} of them from an earlier run")
    counts.append(f"{sum(bool(row.late) for row in rows)} marked late")
    counts.append(f"{sum(bool(row.note and row.total) for row in rows)} with a note to read")
    print(f"Wrote {table} and {gradebook.feedback_folder(table)}: {', '.join(counts)}.")


def _list_notes(rows: Sequence[Row]) -> None:
    for row in rows:
        if row.note:
            print(printable(f"{row.label}: {row.note}"))


def _write_upload(table: Path, sheet: Roster, rows: Sequence[Row]) -> None:
    text, count = roster.filled(sheet, rows)
    path = roster.upload_path(table)
    files.write({path: text}, roster.UPLOAD)
    title = sheet.sheet.header[sheet.column]
    others = len(sheet.students) - count
    print(f"Wrote {path} for {sheet.system}: {count} grades in {title!r}, {others} left for you.")


def _compare_maximum(sheet: Roster, points: float) -> None:
    if sheet.maximum is not None and sheet.maximum != points:
        print(
            f"Before you import it: {sheet.system} counts out of {sheet.maximum:g}, and the tasks "
            f"are worth {points:g}. Add the written marks, or change the maximum or --weight."
        )
