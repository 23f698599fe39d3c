"""Check a class's submissions side by side, and say where a grade needs the instructor's eye."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from tempfile import TemporaryDirectory

from advlab.core.console import progress
from advlab.course.homework import TASKS, TASKS_OF_VERSION_1, source
from advlab.course.homework.faults import Obstacle, Printed, Stopped
from advlab.course.homework.grading import submissions
from advlab.course.homework.grading.exports import Submission
from advlab.course.homework.runner import Checker, Mark
from advlab.demos.terminal import printable

MOST_VERSIONS = 4  # of the homework in one submission
MOST_REASON_CHARACTERS = 150


@dataclass
class Version:
    """The verdicts on one file."""

    file: str
    marks: list[Mark] = field(default_factory=list)
    error: str = ""  # why the file could not be run

    @property
    def credits(self) -> dict[str, float]:
        return {mark.name: mark.credit for mark in self.marks if mark.name in TASKS}

    @property
    def was_stopped(self) -> bool:
        return bool(self.error) or any(isinstance(mark.fault, Stopped) for mark in self.marks)


@dataclass
class Result:
    marks: list[Mark]
    notes: list[str]
    file: str = ""  # the one that was graded, if there was a choice


@dataclass(frozen=True)
class Work:
    """What a submission holds."""

    submission: Submission
    files: list[str]  # those that may be the homework
    tasks: list[str]  # those that the likeliest file lists
    doubts: list[str]  # to be told if points are missing
    passed_over: dict[str, str] = field(default_factory=dict)  # by task, a second solution's file


def commonest_tasks(works: Sequence[Work]) -> list[str]:
    """What most files list, so that an edited or lost list changes nobody's total."""
    lists = Counter(tuple(work.tasks) for work in works if work.tasks)
    commonest = max(lists, key=lambda tasks: (lists[tasks], len(tasks)), default=TASKS)
    if commonest == TASKS_OF_VERSION_1 and TASKS in lists:  # most have only lost their list
        commonest = TASKS
    if len(lists) > 1:
        progress(f"The files list different tasks. These count: {', '.join(commonest)}.")
    return list(commonest)


@dataclass(frozen=True)
class Classroom:
    checker: Checker
    weights: dict[str, float]
    encoding: str | None  # of the names in zip files

    def look_into(self, submission: Submission) -> Work:
        """Not for several threads at once: in some versions of Python, `ast.parse` then fails."""
        try:
            with self._copy_of(submission) as (folder, troubles):
                code = submissions.read_code(folder, troubles)
        except ValueError as error:
            return Work(submission, [], [], [str(error)])
        chosen = submissions.homework_files(code)
        files = [one.path.relative_to(folder).as_posix() for one in chosen]
        if len(files) > MOST_VERSIONS:
            doubt = f"{len(files)} files look like the homework: {', '.join(files[:5])}"
            return Work(submission, [], [], [doubt])
        return Work(
            submission,
            files,
            tasks=source.handed_out(chosen[0].text),
            doubts=[*troubles, *submission.doubts],
            passed_over=submissions.passed_over(code, chosen),
        )

    def check(self, works: Sequence[Work], tasks: list[str], workers: int) -> list[Result]:
        def first_try(work: Work) -> list[Version]:
            return [self._run(work.submission, file, tasks) for file in work.files]

        tries = []
        with ThreadPool(workers) as pool:
            for work, versions in zip(works, pool.imap(first_try, works), strict=True):
                tries.append(versions)
                progress(printable(f"{len(tries)}/{len(works)}  {work.submission.label}"))

        results = []
        for work, versions in zip(works, tries, strict=True):
            versions = [self._try_alone(work.submission, version, tasks) for version in versions]
            results.append(self._conclude(work, versions, tasks))
        return results

    @contextmanager
    def _copy_of(self, submission: Submission) -> Iterator[tuple[Path, list[str]]]:
        """A new folder with the student's files, and what could not be unpacked there."""
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch).resolve()
            try:
                yield folder, submissions.copy(submission.files, folder, self.encoding)
            except (ValueError, OSError) as error:
                raise ValueError(submissions.without_folder(error, folder)) from None

    def _run(self, submission: Submission, file: str, tasks: list[str]) -> Version:
        try:
            with self._copy_of(submission) as (folder, _):
                path = folder / file
                return Version(file, list(self.checker.check(path, tasks, path.parent)))
        except ValueError as error:
            return Version(file, error=str(error))

    def _try_alone(self, submission: Submission, first: Version, tasks: list[str]) -> Version:
        """The other students' code may have taken the time or the memory that this one lacked."""
        passed = {mark.name: mark for mark in first.marks if mark.status == "PASS"}
        again = [task for task in tasks if task not in passed]
        if not first.was_stopped or not again:
            return first
        progress(printable(f"trying {submission.label} again, alone"))
        second = self._run(submission, first.file, again)
        if second.error and not first.error:
            return first
        marks = {mark.name: mark for mark in second.marks} | passed
        stray = [mark for mark in second.marks if mark.name not in TASKS]
        judged = [marks[task] for task in tasks if task in marks]
        return Version(first.file, [*stray, *judged], second.error)

    def _conclude(self, work: Work, versions: list[Version], tasks: list[str]) -> Result:
        if not versions:
            return Result([], work.doubts)
        best = max(versions, key=self._points)
        missed = [task for task in tasks if best.credits.get(task, 0) < 1]
        notes = []
        if missed:
            notes += _obstacles(best)
            notes += [other.error for other in versions if other.error]
            notes += work.doubts
        for task in missed:
            if task in work.passed_over:
                notes.append(f"{work.passed_over[task]} has another {task}, which was not checked")
        rivals = [other.file for other in versions if _contradicts(other, best)]
        if rivals:
            notes.append(f"graded {best.file}, but {', '.join(rivals)} may deserve other points")
        return Result(best.marks, notes, best.file if len(versions) > 1 else "")

    def _points(self, version: Version) -> float:
        return sum(credit * self.weights[task] for task, credit in version.credits.items())


def _obstacles(version: Version) -> list[str]:
    """Why points may be missing for another reason than a wrong or unwritten solution."""
    places: dict[str, list[str]] = {}  # by reason
    for mark in version.marks:
        if mark.name in TASKS:
            counts = isinstance(mark.fault, Obstacle)
        else:  # a statement that failed may be one that a task needs
            counts = not isinstance(mark.fault, Printed)
        if counts:
            reason = str(mark.lines[0]) if mark.lines else "It fails."
            places.setdefault(reason[:MOST_REASON_CHARACTERS], []).append(mark.name)
    notes = [printable(f"{', '.join(names)}: {reason}") for reason, names in places.items()]

    statuses = {mark.status for mark in version.marks if mark.name in TASKS}
    return ["no task is written"] if statuses == {"TODO"} else notes


def _contradicts(other: Version, best: Version) -> bool:
    """Whether it matters which file was meant. A draft that only lacks some tasks does not."""
    if other is best:
        return False
    return any(
        mark.credit != best.credits.get(mark.name) or isinstance(mark.fault, Obstacle)
        for mark in other.marks
        if mark.name in TASKS and mark.status != "TODO"
    )
