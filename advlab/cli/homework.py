"""`advlab homework`: hand out the homework, check one solution, or grade a class."""

import argparse
import codecs
import getpass
import io
import os
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from advlab.core import files
from advlab.course.homework import TASKS, handing_out, processes

if TYPE_CHECKING:  # `advlab homework new` does not wait for torch
    from advlab.course.homework.runner import Checker

MOST_WORKERS = 8  # by default; each may use all the memory that a student is allowed
GRADESCOPE_MINUTES = 8  # its limit is 10, and the contest's training cannot be interrupted


def main(argv: list[str]) -> int:
    args = _parser().parse_args(_one_value_each(argv))
    return args.run(args)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="advlab homework", description="The lecture's homework.")
    actions = parser.add_subparsers(dest="action", required=True)

    new = actions.add_parser("new", help="write homework.py and the handout")
    new.set_defaults(run=_new)
    new.add_argument("folder", type=Path, metavar="DIR")
    _add_tasks(new)

    check = actions.add_parser("check", help="give each task PASS, FAIL or TODO")
    check.set_defaults(run=_check)
    check.add_argument("file", type=Path, metavar="FILE", help="a Python file or a notebook")
    _add_tasks(check)
    _add_checking(check)
    check.add_argument("--gradescope", type=Path, metavar="FILE", help="also write results.json")
    check.add_argument(
        "--minutes",
        type=float,
        default=GRADESCOPE_MINUTES,
        help=f"for the whole check, with --gradescope ({GRADESCOPE_MINUTES})",
    )

    grade = actions.add_parser("grade", help="check a class; write a gradebook and feedback")
    grade.set_defaults(run=_grade)
    grade.add_argument("folder", type=Path, metavar="EXPORT", help="a folder or a zip file")
    grade.add_argument("--csv", type=Path, required=True, metavar="FILE", help="the gradebook")
    _add_roster(grade, required=False)
    _add_tasks(grade)
    _add_checking(grade)
    grade.add_argument("--due", type=_time, metavar="TIME", help="such as 2027-03-01T23:59")
    grade.add_argument("--encoding", type=_encoding, help="of the names in zip files, such as gbk")
    grade.add_argument("--workers", type=int, metavar="N", help="students checked at once")

    upload = actions.add_parser("upload", help="fill in the roster from an edited gradebook")
    upload.set_defaults(run=_upload)
    upload.add_argument("csv", type=Path, metavar="FILE", help="the gradebook")
    _add_roster(upload, required=True)
    return parser


def _add_tasks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--task",
        choices=TASKS,
        action="append",
        default=[],
        metavar="NAME",
        help=f"only these: {', '.join(TASKS)}",
    )


def _add_checking(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weight", type=_weight, action="append", default=[], metavar="NAME=POINTS")
    add("--secret", action="store_true", help="ask for a phrase that changes the inputs")
    add("--timeout", type=float, default=5, metavar="S", help="processor seconds a call (5)")
    add("--memory", type=int, default=1024, metavar="MB", help="for the student's code (1024)")


def _add_roster(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--roster",
        type=Path,
        required=required,
        metavar="SHEET.csv",
        help="Canvas's or Moodle's grade sheet; a filled copy is written beside the gradebook",
    )
    parser.add_argument("--column", metavar="TITLE", help="the sheet's column for the grades")


def _one_value_each(argv: list[str]) -> list[str]:
    """Read `--task a b` as `--task a --task b`. With nargs="+", no file name could follow."""
    words: list[str] = []
    option = ""
    for word in argv:
        name, _, _ = word.partition("=")
        if name in ("--task", "--weight"):
            option = name
        elif name not in TASKS:
            option = ""
        elif option and words[-1] != option:
            words.append(option)
        words.append(word)
    return words


def _weight(text: str) -> tuple[str, float]:
    task, _, points = text.partition("=")
    if task not in TASKS or not re.fullmatch(r"\d*\.?\d+", points):
        raise argparse.ArgumentTypeError("give a task and its points, such as cw_l2=3")
    return task, float(points)


def _time(text: str) -> datetime:
    """A deadline includes the whole of its last minute."""
    match = re.fullmatch(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d)([+-]\d\d:\d\d)?", text)
    if match is None:
        raise argparse.ArgumentTypeError("give a time such as 2027-03-01T23:59 or ...T23:59+08:00")
    return datetime.fromisoformat(f"{match[1]}:59{match[2] or ''}")


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError("give an encoding such as gbk, big5 or cp932") from None


def _tasks(args: argparse.Namespace) -> list[str]:
    return [task for task in TASKS if task in args.task]


def _weights(args: argparse.Namespace) -> dict[str, float]:
    return dict.fromkeys(TASKS, 1.0) | dict(args.weight)


def _secret() -> str:
    """Other processes can read arguments and the environment, so it is typed or piped in."""
    secret = getpass.getpass("Secret phrase: ") if sys.stdin.isatty() else _piped_line()
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)  # if that was a file, no child inherits it
    if not secret.strip():
        raise ValueError("--secret needs a phrase on standard input")
    return secret.strip()


def _piped_line() -> str:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8", errors="replace")
    line = sys.stdin.readline().lstrip("\ufeff")
    # Windows PowerShell 5.1 pipes a question mark in place of each letter beyond ASCII.
    has_lost_letters = "??" in line or ("?" in line and sys.platform == "win32")
    if has_lost_letters or "\ufffd" in line or "\0" in line:
        raise ValueError(
            "the piped phrase is not UTF-8, or the shell has turned letters into '?'; "
            "type it in instead of piping it"
        )
    return line


def _checker(args: argparse.Namespace, *preloaded: str) -> "Checker":
    for option in "timeout", "memory", "minutes", "workers":
        value = getattr(args, option, None)
        if value is not None and not 0 < value < 1e6:
            raise ValueError(f"--{option} must be a positive number below a million")
    secret = _secret() if args.secret else None
    processes.warm_up(*preloaded)
    from advlab.course.homework.runner import Checker

    return Checker(secret, args.timeout, args.memory)


def _new(args: argparse.Namespace) -> int:
    contents = handing_out.contents(_tasks(args) or TASKS)
    files.write({args.folder / name: text for name, text in contents.items()})
    handouts = " or ".join(str(args.folder / name) for name in handing_out.HANDOUTS)
    print(f"Wrote {args.folder / 'homework.py'}. Start with {handouts}.")
    return 0


def _check(args: argparse.Namespace) -> int:
    checker = _checker(args)
    from advlab.course.homework import gradescope, runner

    if args.gradescope:
        verdicts = gradescope.check(
            checker,
            args.file,
            args.gradescope,
            tasks=_tasks(args),
            weights=_weights(args),
            total_seconds=60 * args.minutes,
        )
    else:
        path = args.file / "homework.py" if args.file.is_dir() else args.file
        verdicts = checker.check(path, _tasks(args), Path())

    marks = []
    for mark in verdicts:
        print(mark, flush=True)
        marks.append(mark)
    print(f"\n{runner.summary(marks)}")
    return 0 if all(mark.status == "PASS" for mark in marks) else 1


def _grade(args: argparse.Namespace) -> int:
    if args.column and not args.roster:
        raise ValueError("--column names a column of the sheet that --roster gives")
    # Adam imports torch's compiler, which takes longer than most checks. A class does so once.
    checker = _checker(args, "torch._dynamo")
    from advlab.course.homework.grading import commands, roster
    from advlab.course.homework.grading.classroom import Classroom
    from advlab.demos.threads import workers

    if not args.secret:
        print("There is no --secret, so these inputs and victims are the ones students know.")
    options = commands.Options(
        tasks=_tasks(args),
        workers=args.workers or workers(MOST_WORKERS),
        due=args.due,
        sheet=roster.read(args.roster, args.column) if args.roster else None,
    )
    classroom = Classroom(checker, _weights(args), args.encoding)
    commands.grade(classroom, args.folder, args.csv, options)
    return 0


def _upload(args: argparse.Namespace) -> int:
    from advlab.course.homework.grading import commands, roster

    commands.upload(args.csv, roster.read(args.roster, args.column))
    return 0
