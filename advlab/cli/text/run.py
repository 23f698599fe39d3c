"""What `advlab text attack` and `advlab text test` are given, and how they print."""

import argparse
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from advlab.cli.loading.texts import Classes
from advlab.demos.page import Table
from advlab.demos.terminal import format_table, printable, wrap
from advlab.text import HubClassifier
from advlab.text.findings import Finding

Record = dict[str, Any]  # a line of the file that --out names
NO_RATE = "none"  # stands where a rate would say nothing about the model


@dataclass(frozen=True)
class Run:
    args: argparse.Namespace
    model: HubClassifier
    classes: Classes
    texts: list[str]
    lines: list[int]  # where each text begins in the file
    labels: list[int]  # the model's answers, if the file has no labels
    answers: list[int]
    finding: Finding | None  # what is wrong with those answers


def show(text: str) -> None:
    """Users' text must not steer the terminal."""
    print(re.sub(r"[^\t\n]+", lambda match: printable(match[0]), text))


def show_table(title: str, columns: list[str], rows: list[list[Any]]) -> None:
    show("\n" + format_table(Table(title, columns, rows)))


def show_findings(findings: Iterable[Finding | None]) -> None:
    for finding in dict.fromkeys(filter(None, findings)):
        show("\n" + wrap(str(finding)))
