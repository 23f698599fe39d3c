"""Give each task of a file its verdict. This process never runs a student's code."""

import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from advlab.core.seeds import Random, derive
from advlab.course.homework import black_box, source, white_box
from advlab.course.homework.contest import PUBLIC, Contest
from advlab.course.homework.marking import Mistake, Solution, Unwritten
from advlab.course.homework.student import Student, unusable
from advlab.demos.terminal import printable

CHECKS: dict[str, Callable[[Solution, Random], None]] = {
    "project_linf": partial(white_box.check_projection, "linf"),
    "project_l2": partial(white_box.check_projection, "l2"),
    "project_l1": partial(white_box.check_projection, "l1"),
    "fgsm": white_box.check_fgsm,
    "pgd": white_box.check_pgd,
    "margin": white_box.check_margin,
    "cw_l2": white_box.check_cw_l2,
    "transfer_data": partial(black_box.check_transfer, disjoint=True),
    "transfer_architecture": partial(black_box.check_transfer, disjoint=False),
    "nes": black_box.check_nes,
    "label_only": black_box.check_label_only,
    "eot": white_box.check_eot,
}


@dataclass(frozen=True)
class Mark:
    name: str  # a task, or "line 12" for a statement outside the tasks
    status: str  # "PASS", "PART", "FAIL" or "TODO"
    lines: Sequence[object] = ()
    credit: float = 0  # from 0 to 1
    fooled: float | None = None  # the share of hidden victims' answers that are wrong

    def __str__(self) -> str:
        lines = [printable(str(line)[:500]) for line in self.lines[:10]]  # a student wrote some
        fill = partial(textwrap.fill, width=100, initial_indent=" " * 6, subsequent_indent=" " * 10)
        return "\n".join([f"{self.status}  {self.name}", *map(fill, lines)])


class Checker:
    def __init__(self, secret: str | None, seconds: float, megabytes: int) -> None:
        self.seed = derive(0, secret) if secret else PUBLIC
        self.contest, self.limits = Contest(self.seed), (seconds, megabytes)
        if secret:  # a student's code could read the hidden victims from the model cache
            os.environ["ADVLAB_CACHE"] = os.devnull
        torch.set_num_threads(1)  # the other cores are the students'

    def check(self, path: Path, tasks: Sequence[str], folder: Path) -> Iterator[Mark]:
        """Verdicts on failed statements, then on `tasks` or else on those that the file lists."""
        tasks = tasks or source.handed_out(source.read(path))
        with closing(Student(path, folder, *self.limits)) as student:
            student.load()
            for line, lines in student.stray.items():
                advice = "This is outside the tasks; they are checked without it."
                yield Mark(f"line {line}", "FAIL", [*lines, advice])
            for task in tasks:
                yield self._judge(task, partial(student.call, task))

    def _judge(self, task: str, solution: Solution) -> Mark:
        try:
            if task in CHECKS:
                CHECKS[task](solution, Random(derive(self.seed, task)))
                return Mark(task, "PASS", credit=1)
            fooled, credit = self.contest.enter(solution)
        except Mistake as mistake:
            return Mark(task, "TODO" if isinstance(mistake, Unwritten) else "FAIL", mistake.args)
        except Exception as error:
            return Mark(task, "FAIL", unusable(error).args)
        lines = [f"yours:     {fooled:.3f} of the victims' answers are wrong", str(self.contest)]
        status = "PASS" if credit == 1 else "PART" if credit else "FAIL"
        return Mark(task, status, lines, credit, fooled)
