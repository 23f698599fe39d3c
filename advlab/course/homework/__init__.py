"""The homework: a starter file, a checker, and a way to try a solution. See docs/instructors.md.

Students keep their files. So the tasks' signatures and `try_out` never change, and a later release
must go on checking every earlier VERSION.
"""

from collections.abc import Mapping
from typing import Any

VERSION = 2

# Each task is the function of that name.
TASKS = (
    "project_linf",
    "project_l2",
    "project_l1",
    "fgsm",
    "pgd",
    "margin",
    "cw_l2",
    "transfer_data",
    "transfer_architecture",
    "nes",
    "label_only",
    "eot",
    "transfer_hidden",
)
TASKS_OF_VERSION_1 = TASKS[:12]


def try_out(functions: Mapping[str, Any]) -> None:
    """The last line of homework.py: run the tasks named on the command line on Model A."""
    from advlab.core.console import run_and_exit
    from advlab.course.homework.trying import main

    run_and_exit(lambda: main(functions))
