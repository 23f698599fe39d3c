"""The result of one task, for the terminal and for Gradescope."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from advlab.course.homework import TASKS


@dataclass(frozen=True)
class Verdict:
    name: str  # a task, or "line 12" for a statement outside the tasks
    status: str  # "PASS", "FAIL" or "TODO"
    lines: Sequence[str] = ()

    def __str__(self) -> str:
        details = [
            textwrap.fill(_printable(line), 100, initial_indent=" " * 6, subsequent_indent=" " * 10)
            for line in self.lines
        ]
        return "\n".join([f"{self.status}  {self.name}", *details])


def _printable(line: str) -> str:
    """A student's text can hold anything, terminal control codes included."""
    return "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in line[:500])


def gradescope(verdicts: Sequence[Verdict], summary: str) -> dict[str, Any]:
    """The content of results.json: one point a task."""
    tests = [
        {
            "name": verdict.name,
            "score": int(verdict.status == "PASS"),
            "max_score": int(verdict.name in TASKS),
            "status": "passed" if verdict.status == "PASS" else "failed",
            "output": str(verdict),
            "output_format": "text",
            "visibility": "visible",
        }
        for verdict in verdicts
    ]
    score = sum(verdict.status == "PASS" for verdict in verdicts)
    return {"score": score, "output": summary, "output_format": "text", "tests": tests}
