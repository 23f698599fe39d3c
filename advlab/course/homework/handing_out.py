"""`advlab homework new`: the starter file and the handouts, cut down to the chosen tasks."""

import json
import re
from collections.abc import Sequence
from importlib import resources

from advlab.course.homework import TASKS

HANDOUTS = {"HANDOUT.md": "handout.md", "HANDOUT-zh.md": "handout-zh.md"}


def contents(tasks: Sequence[str]) -> dict[str, str]:
    """The text of each file, by its name."""
    left_out = [task for task in TASKS if task not in tasks]
    starter = _template("starter.py")
    starter = starter.replace(": list[str] = []", f" = {json.dumps(list(tasks), indent=4)}")
    for task in left_out:
        starter = re.sub(rf"(?s)def {task}\(.*?\n\n\n", "", starter)
    handouts = {name: _handout(template, left_out) for name, template in HANDOUTS.items()}
    return {"homework.py": starter, **handouts}


def _handout(template: str, left_out: list[str]) -> str:
    """A question names the tasks that it needs on its first line. The questions come last."""
    text = _template(template)
    for task in left_out:
        text = re.sub(rf"\n\*\*Q.*`{task}`.*\n(.+\n)*", "", text)
    if "**Q" not in text:
        text, _, _ = text.rpartition("\n## ")
    return text


def _template(name: str) -> str:
    return resources.files("advlab.course.homework").joinpath(name).read_text("utf-8")
