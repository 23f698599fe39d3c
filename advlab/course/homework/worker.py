"""Run a student's file and judge its tasks. The runner starts this in a subprocess."""

import json
import os
import random
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch

from advlab.course.homework import TASKS, black_box, projections, source, white_box
from advlab.course.homework.guard import Guard, without_library_attacks
from advlab.course.homework.judge import Mistake, Solution
from advlab.course.homework.verdict import Verdict

CHECKS: dict[str, Callable[[Solution], None]] = {
    "project_linf": partial(projections.check, "linf"),
    "project_l2": partial(projections.check, "l2"),
    "project_l1": partial(projections.check, "l1"),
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


def judge_file(
    path: Path,
    tasks: Sequence[str],
    seconds: float,
    known: Iterable[Verdict] = (),
    begin: Callable[[str, float], None] = lambda name, seconds: None,
) -> Iterator[Verdict]:
    """Steps with a `known` verdict are left out. `begin` hears of each step before it runs."""
    text, done = source.read(path), {verdict.name for verdict in known}
    guard = Guard(str(path), text)
    module = sys.modules["homework"] = ModuleType("homework")
    module.__file__ = str(path)
    names = vars(module)

    for statement in source.statements(text, str(path)):
        name, verdict = f"line {statement.line}", None
        if isinstance(statement.code, SyntaxError):
            verdict = Verdict(name, "FAIL", guard.explain(statement.code))
        elif name not in done:
            begin(name, seconds)
            verdict = guard.run(name, partial(exec, statement.code, names), seconds)
        if verdict is None or verdict.status == "PASS":
            continue
        if statement.function:
            names[statement.function] = _failing(*verdict.lines)
        if statement.function not in TASKS and name not in done:
            advice = "This is outside the tasks; they are checked without it."
            yield Verdict(name, "FAIL", [*verdict.lines, advice])

    for task in tasks:
        if task in done:
            continue
        limit = seconds * (2 if task == "cw_l2" else 1)
        begin(task, limit)
        if task not in names:
            yield Verdict(task, "TODO", [f"The file defines no function {task}."])
            continue
        for seed in random.seed, np.random.seed, torch.manual_seed:
            seed(0)
        with torch.enable_grad():
            solution = without_library_attacks(names[task])
            verdict = guard.run(task, partial(CHECKS[task], solution), limit)
        if guard.timed_out:  # so that the tasks that call it need not wait as well
            names[task] = _failing(f"It calls {task}, which runs out of time.")
        yield verdict


def _failing(*lines: str) -> Solution:
    def stand_in(*args: Any, **options: Any) -> NoReturn:
        raise Mistake(*lines)

    return stand_in


def main() -> NoReturn:
    job = json.loads(Path(sys.argv[1]).read_text())
    path, known = Path(job["path"]), [Verdict(**entry) for entry in job["known"]]
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    sys.path.append(str(path.parent))  # the student's own modules
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # warnings and progress bars
    with Path(sys.argv[2]).open("a", buffering=1) as file:
        sys.argv = [str(path)]

        def log(entry: object) -> None:
            file.write(json.dumps(entry) + "\n")

        for verdict in judge_file(path, job["tasks"], job["seconds"], known, lambda *s: log(s)):
            log(asdict(verdict))
    os._exit(0)  # without waiting for any thread that the student started
