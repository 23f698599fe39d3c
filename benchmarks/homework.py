"""python -m benchmarks.homework: grade a mixed class, verify each grade, and print the time.

It needs the solutions in instructor/. The class comes as Canvas exports it.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from advlab.course import sources
from advlab.course.homework import TASKS, handing_out

SOLUTIONS = sources.HOME / "instructor"
FIRST_ID = 1000
CONTEST = "transfer_hidden"


@dataclass(frozen=True)
class Kind:
    files: dict[str, str]
    passed: set[str]  # the tasks that must get their point, while the others must get none
    has_note: bool = False


def kinds() -> list[Kind]:
    """Twenty students. One has an endless loop, and two enter the contest."""
    blank_entry = f"\n\ndef {CONTEST}(*args):\n    raise NotImplementedError\n"
    batched = (SOLUTIONS / "solution_batched.py").read_text() + blank_entry
    looped = (SOLUTIONS / "solution_looped.py").read_text() + blank_entry
    entry = (SOLUTIONS / "solution_contest.py").read_text().replace("HOMEWORK_TASKS", "UNUSED")
    starter = handing_out.contents(TASKS)["homework.py"]
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": f"!pip list\n{batched}"}]})
    half = starter + batched.partition("def cw_l2")[0]
    endless = batched.replace("    point = x.clone()\n", "    while True:\n        pass\n", 1)
    wrong_sign = batched.replace("x + eps * gradient", "x - eps * gradient")
    no_search = batched.replace("range(rounds)", "range(1)")
    printing = batched.replace("    true = F", "    print(y)\n    true = F")

    twelve = set(TASKS) - {CONTEST}
    need_pgd = {"pgd", "transfer_data", "transfer_architecture"}
    return [
        Kind({"homework.py": batched + entry}, set(TASKS)),
        Kind({"homework.py": endless}, twelve - need_pgd, has_note=True),
        Kind({"homework.py": looped}, twelve),
        Kind({"homework.py": wrong_sign}, twelve - {"fgsm"}),
        Kind({"homework.py": no_search}, twelve - {"cw_l2"}),
        Kind({"homework.py": "from models import *", "models-1.py": batched}, twelve),
        Kind({"homework.py": starter, "mine.ipynb": notebook}, twelve),
        Kind({"homework.py": printing}, twelve - {"margin", "cw_l2"}, has_note=True),
        Kind({"homework.py": starter}, set(), has_note=True),
        Kind({"answers.pdf": "%PDF"}, set(), has_note=True),
        Kind({"homework-1.py": batched + entry}, set(TASKS)),
        *[Kind({"homework.py": half}, set(TASKS[:6]))] * 3,
        *[Kind({"homework.py": batched}, twelve)] * 6,
    ]


def export(class_: list[Kind], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for id, kind in enumerate(class_, FIRST_ID):
            for upload, (name, text) in enumerate(kind.files.items(), 10 * id):
                archive.writestr(f"student_{id}_{upload}_{name}", text)


def wrong_rows(class_: list[Kind], table: Path) -> list[str]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    rows.sort(key=lambda row: int(row["id"]))
    wrong = []
    for kind, row in zip(class_, rows, strict=True):
        points = {task: float(row[task]) for task in TASKS}
        expected = {task: float(task in kind.passed) for task in TASKS}
        if points != expected or bool(row["note"]) != kind.has_note:
            wrong.append(f"{row['submission']}: {points} {row['note']}")
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=200)
    parser.add_argument("--workers", help="as for `advlab homework grade`")
    args = parser.parse_args()
    mix = kinds()
    class_ = [mix[number % len(mix)] for number in range(args.students)]

    with TemporaryDirectory() as folder:
        export(class_, Path(folder, "export.zip"))
        command = ["homework", "grade", "export.zip", "--csv", "grades.csv", "--secret"]
        if args.workers:
            command += ["--workers", args.workers]
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "advlab", *command],
            input=b"a phrase for the benchmark\n",
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(sources.HOME)},
            check=True,
        )
        seconds = time.perf_counter() - began
        wrong = wrong_rows(class_, Path(folder, "grades.csv"))

    print(f"{len(class_)} submissions in {seconds:.0f} s; {len(wrong)} wrong grades or notes")
    if wrong:
        sys.exit("\n".join(wrong))


if __name__ == "__main__":
    main()
