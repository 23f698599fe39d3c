"""`advlab homework new DIR`, `advlab homework check FILE` and `advlab homework grade FOLDER`."""

import argparse
import getpass
import json
import math
import os
import re
import sys
from collections import Counter
from importlib import resources
from pathlib import Path
from typing import Any

from advlab.core import files
from advlab.course import sources
from advlab.course.homework import TASKS, processes

RESULTS = files.Kind("results.json")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="advlab homework", description="The lecture's homework.")
    actions = parser.add_subparsers(dest="action", required=True)
    new = actions.add_parser("new", help="write homework.py and HANDOUT.md")
    new.add_argument("folder", type=Path, metavar="DIR")
    check = actions.add_parser("check", help="give each task PASS, FAIL or TODO")
    check.add_argument("file", type=Path, metavar="FILE")
    check.add_argument("--gradescope", type=Path, metavar="FILE", help="also write results.json")
    grade = actions.add_parser("grade", help="check a class; write a gradebook and feedback")
    grade.add_argument("folder", type=Path, metavar="FOLDER", help="a folder or a zip file")
    grade.add_argument("--csv", type=Path, required=True, metavar="FILE", help="the gradebook")
    for add in new.add_argument, check.add_argument, grade.add_argument:
        names = f"only these: {', '.join(TASKS)}"
        add("--task", choices=TASKS, action="append", metavar="NAME", help=names)
    for add in check.add_argument, grade.add_argument:
        add("--weight", type=_weight, action="append", default=[], metavar="NAME=POINTS")
        add("--secret", action="store_true", help="ask for a phrase that changes the inputs")
        add("--timeout", type=float, default=5, metavar="S", help="processor seconds a call (5)")
        add("--memory", type=int, default=1024, metavar="MB", help="for the student's code (1024)")
    args = parser.parse_args(_one_value_each(argv))
    args.task = [task for task in TASKS if task in (args.task or [])]
    if args.action == "new":
        return _new(args.folder, args.task or list(TASKS))
    for option in "timeout", "memory":
        if not 0 < getattr(args, option) < 1e6:
            raise ValueError(f"--{option} must be a positive number below a million")
    secret = _secret() if args.secret else None
    # Adam imports torch's compiler, which takes longer than most checks. A class does so once.
    processes.warm_up(*["torch._dynamo"] if args.action == "grade" else [])
    from advlab.course.homework import gradebook, runner

    checker = runner.Checker(secret, args.timeout, args.memory)
    weights = dict.fromkeys(TASKS, 1.0) | dict(args.weight)
    if args.action == "grade":
        if not secret:
            print("There is no --secret, so these inputs and victims are the ones students know.")
        gradebook.grade(checker, args.folder, args.csv, args.task, weights)
        return 0
    path = args.file / "homework.py" if args.file.is_dir() else args.file
    return _check(checker, path, args.task, weights, args.gradescope)


def _one_value_each(argv: list[str]) -> list[str]:
    """Read `--task a b` as `--task a --task b`. With nargs="+", no file name could follow."""
    words: list[str] = []
    option = ""
    for word in argv:
        if not (option and word.partition("=")[0] in TASKS):
            option = word.partition("=")[0] if word.startswith(("--task", "--weight")) else ""
        elif words[-1] != option:
            words.append(option)
        words.append(word)
    return words


def _weight(text: str) -> tuple[str, float]:
    task, _, points = text.partition("=")
    if task not in TASKS or not re.fullmatch(r"\d*\.?\d+", points):
        raise argparse.ArgumentTypeError("give a task and its points, such as cw_l2=3")
    return task, float(points)


def _secret() -> str:
    """Other processes can read arguments and the environment, so it is typed or piped in."""
    secret = getpass.getpass("Secret phrase: ") if sys.stdin.isatty() else sys.stdin.readline()
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)  # if that was a file, no child inherits it
    if not secret.strip():
        raise ValueError("--secret needs a phrase on standard input")
    return secret.strip()


def _new(folder: Path, tasks: list[str]) -> int:
    package = resources.files("advlab.course.homework")
    starter = package.joinpath("starter.py").read_text("utf-8")
    starter = starter.replace(": list[str] = []", f" = {json.dumps(tasks, indent=4)}")
    if (sources.HOME / "advlab").is_dir():  # a clone, which may not be installed
        line = "    from advlab.course.homework import try_out\n"
        path = f"    import sys\n\n    sys.path.append({str(sources.HOME)!r})  # to find advlab\n"
        starter = starter.replace(line, path + line)
    handout = package.joinpath("handout.md").read_text("utf-8")
    for task in set(TASKS) - set(tasks):  # its function goes, and each question that needs it
        starter = re.sub(rf"(?s)def {task}\(.*?\n\n\n", "", starter)
        handout = re.sub(rf"\n\*\*Q.*`{task}`.*\n(.+\n)*", "", handout)
    handout = handout if "**Q" in handout else handout.partition("\n## Questions")[0]
    files.write({folder / "homework.py": starter, folder / "HANDOUT.md": handout})
    print(f"Wrote {folder / 'homework.py'}. Start with {folder / 'HANDOUT.md'}.")
    return 0


def _check(
    checker: Any, path: Path, tasks: list[str], weights: dict[str, float], results: Path | None
) -> int:
    files.check([results] if results else [], RESULTS)
    verdicts, summary = [], "the checker was stopped"
    try:
        for verdict in checker.check(path, tasks, Path()):
            print(verdict, flush=True)
            verdicts.append(verdict)
        counts = Counter(verdict.status for verdict in verdicts)
        summary = f"{counts['PASS']} passed, {counts['FAIL']} failed, {counts['TODO']} to do"
        summary += ", 1 in part" * counts["PART"]
    except ValueError as error:  # on Gradescope too, the student should see why there is no score
        summary = str(error)
        raise
    finally:
        if results:
            tests = [
                {
                    "name": verdict.name,
                    "score": verdict.credit * weights.get(verdict.name, 0),
                    "max_score": weights.get(verdict.name, 0),
                    "status": "passed" if verdict.status == "PASS" else "failed",
                    "output": str(verdict),
                    "output_format": "text",
                    "visibility": "visible",
                }
                for verdict in verdicts
            ]
            score = math.fsum(test["score"] for test in tests)
            content = {"score": score, "output": summary, "output_format": "text", "tests": tests}
            files.write({results: json.dumps(content, indent=1) + "\n"}, RESULTS)
    print(f"\n{summary}")
    return int(counts["PASS"] < len(verdicts))
