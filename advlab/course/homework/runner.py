"""Give each task of a file its verdict. This process never runs a student's code."""

import math
import os
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from advlab.core.seeds import Random, derive
from advlab.course.homework import source
from advlab.course.homework.checks import CHECKS
from advlab.course.homework.checks.trial import Solution
from advlab.course.homework.contest import PUBLIC, Contest
from advlab.course.homework.faults import Mistake, Unwritten
from advlab.course.homework.processes import Job
from advlab.course.homework.student import Student, unusable
from advlab.demos.terminal import printable

MOST_LINES = 10  # of a verdict; the student's code may have written them
MOST_CHARACTERS = 500  # of a line


@dataclass(frozen=True)
class Mark:
    name: str  # a task, or "line 12" for a statement outside the tasks
    status: str  # "PASS", "PART", "FAIL" or "TODO"
    lines: Sequence[object] = ()
    credit: float = 0  # from 0 to 1
    fooled: float | None = None  # the share of hidden victims' answers that are wrong
    fault: Mistake | None = field(default=None, compare=False)

    def __str__(self) -> str:
        shown = [f"{self.status}  {self.name}"]
        for line in self.lines[:MOST_LINES]:
            text = printable(str(line)[:MOST_CHARACTERS])
            shown += textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 10)
        return "\n".join(shown)


def summary(marks: Sequence[Mark]) -> str:
    counts = Counter(mark.status for mark in marks)
    text = f"{counts['PASS']} passed, {counts['FAIL']} failed, {counts['TODO']} to do"
    if counts["PART"]:
        text += f", {counts['PART']} in part"
    return text


class Checker:
    def __init__(self, secret: str | None, seconds: float, megabytes: int) -> None:
        self.seed = derive(0, secret) if secret else PUBLIC
        self.contest = Contest(self.seed)
        self.seconds = seconds
        self.megabytes = megabytes
        if secret:  # a student's code could read the hidden victims from the model cache
            os.environ["ADVLAB_CACHE"] = os.devnull
        torch.set_num_threads(1)  # the other cores are the students'

    def check(
        self,
        path: Path,
        tasks: Sequence[str],
        folder: Path,
        *,
        total_seconds: float = math.inf,
        as_nobody: bool = False,
    ) -> Iterator[Mark]:
        """Verdicts on failed statements, then on `tasks` or else on those that the file lists.

        The code runs in `folder`, and is stopped after `total_seconds` by the clock.
        """
        text = source.read(path)
        tasks = tasks or source.handed_out(text)
        job = Job(path.resolve(), text, folder.resolve(), self.megabytes, as_nobody)

        # Half of the time is set aside in equal parts, so that a task that hangs starves no other.
        halfway = time.monotonic() + total_seconds / 2
        reserved = total_seconds / 2 / len(tasks)

        with closing(Student(job, self.seconds)) as student:
            student.deadline = halfway
            try:
                student.load()
            except Mistake as mistake:
                raise ValueError(f"{path} cannot be run. {mistake.args[0]}") from None
            for line, fault in student.stray.items():
                advice = "This is outside the tasks; they are checked without it."
                yield Mark(f"line {line}", "FAIL", [*fault.args, advice], fault=fault)
            for task in tasks:
                student.deadline += reserved
                yield self._judge(task, partial(student.call, task))

    def _judge(self, task: str, solution: Solution) -> Mark:
        try:
            if task not in CHECKS:
                return self._enter_contest(task, solution)
            CHECKS[task](solution, Random(derive(self.seed, task)))
            return Mark(task, "PASS", credit=1)
        except Mistake as mistake:
            fault = mistake
        except Exception as error:
            fault = unusable(error)
        status = "TODO" if isinstance(fault, Unwritten) else "FAIL"
        # A traceback would keep the tensors of the check alive until the whole class is graded.
        return Mark(task, status, fault.args, fault=type(fault)(*fault.args))

    def _enter_contest(self, task: str, solution: Solution) -> Mark:
        fooled, credit = self.contest.enter(solution)
        lines = [f"yours:     {fooled:.3f} of the victims' answers are wrong"]
        lines += self.contest.description()
        status = {0.0: "FAIL", 1.0: "PASS"}.get(credit, "PART")
        return Mark(task, status, lines, credit, fooled)
