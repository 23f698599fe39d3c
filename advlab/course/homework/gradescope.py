"""`advlab homework check --gradescope`: check one submission, and write its results.json."""

import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from advlab.core import files
from advlab.course.homework import confinement
from advlab.course.homework.grading import submissions
from advlab.course.homework.runner import Checker, Mark, summary

RESULTS = files.Kind("results.json")


def check(
    checker: Checker,
    submission: Path,
    results: Path,
    *,
    tasks: Sequence[str],
    weights: Mapping[str, float],
    total_seconds: float,
) -> Iterator[Mark]:
    """The verdicts. `results` is written after each, so that it is there however the run ends."""
    files.write({results: _as_json([], weights, "The checker was stopped.")}, RESULTS)
    marks: list[Mark] = []
    heading = ""

    def save(message: str) -> None:
        # The name was ours a moment ago, so whatever else it holds now is the student's doing.
        if results.is_dir() and not results.is_symlink():
            shutil.rmtree(results)
        results.unlink(missing_ok=True)
        files.write({results: _as_json(marks, weights, heading + message)}, RESULTS)

    message = "The checker was stopped. These are the tasks that it had judged."
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        try:
            path = _copy(submission, folder)
            heading = f"{path.relative_to(folder)}: "
            as_nobody = confinement.can_become_nobody()
            for mark in checker.check(
                path, tasks, path.parent, total_seconds=total_seconds, as_nobody=as_nobody
            ):
                marks.append(mark)
                save(message)
                yield mark
            message = summary(marks)
        except ValueError as error:  # the student should see why there is no score
            heading = ""
            message = submissions.without_folder(error, folder)
            raise ValueError(message) from None
        finally:
            save(message)


def _copy(submission: Path, folder: Path) -> Path:
    """Copy the submission's whole folder, and return the file to check."""
    if submission.is_dir():
        troubles = submissions.copy({Path(): submission}, folder, encoding=None)
        code = submissions.read_code(folder, troubles)
        return submissions.homework_files(code)[0].path
    if not submission.is_file():
        raise ValueError(f"{submission} is not a file; name your homework.py")
    submissions.copy({Path(): submission.parent}, folder, encoding=None)
    return folder / submission.name


def _as_json(marks: Sequence[Mark], weights: Mapping[str, float], output: str) -> str:
    tests = [
        {
            "name": mark.name,
            "score": mark.credit * weights.get(mark.name, 0),
            "max_score": weights.get(mark.name, 0),
            "status": "passed" if mark.status == "PASS" else "failed",
            "output": str(mark),
            "output_format": "text",
            "visibility": "visible",
        }
        for mark in marks
    ]
    score = math.fsum(mark.credit * weights.get(mark.name, 0) for mark in marks)
    content = {"score": score, "output": output, "output_format": "text", "tests": tests}
    return json.dumps(content, indent=1) + "\n"
