"""The lecture's own figures and conclusions, for comparison only: no demo reads them."""

import fnmatch
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from advlab.core.judge import Rate
from advlab.report.lecture.inequalities import HOLDS

Figures = Mapping[str, float]
ARGUMENT = re.compile(r"\{(\w+)=([^}]+)\}")


@dataclass(frozen=True)
class Quoted:
    """A number that the lecture quotes. The tolerance is ours, and an anecdote has none."""

    id: str
    section: str
    value: float
    tolerance: float | None
    label: str

    def matches(self, ours: float) -> bool | None:
        if self.tolerance is None:
            return None
        return abs(ours - self.value) <= self.tolerance + 1e-9  # 0.93 - 0.9 exceeds 0.03 in binary


@dataclass(frozen=True)
class Conclusion:
    """A conclusion of the lecture. `words` names the figures that `inequality` takes."""

    id: str
    section: str
    label: str
    words: str
    inequality: Callable[..., object]

    def numbers(self, figures: Figures) -> Figures:
        """The figures that decide it. Raises KeyError if one is missing."""
        patterns = dict(ARGUMENT.findall(self.words)).values()
        wanted = {name for pattern in patterns for name in self._ids(pattern, figures)}
        return {name: value for name, value in figures.items() if name in wanted}

    def holds(self, figures: Figures) -> bool:
        arguments = {}
        for argument, pattern in ARGUMENT.findall(self.words):
            values = np.array([figures[name] for name in self._ids(pattern, figures)], float)
            arguments[argument] = values if "*" in pattern else values[0]
        with np.errstate(all="ignore"):
            return bool(self.inequality(**arguments))

    def in_words(self, figures: Figures) -> str:
        return ARGUMENT.sub(
            lambda match: ", ".join(in_prose(figures[n]) for n in self._ids(match[2], figures)),
            self.words,
        )

    def _ids(self, pattern: str, figures: Figures) -> list[str]:
        full = pattern if pattern[0].isdigit() else f"{demo_of(self.id)}.{pattern}"
        ids = fnmatch.filter(figures, full)
        if not ids:
            raise KeyError(full)
        return ids


def in_prose(value: float) -> str:
    """A number as a sentence would give it: 0.520, 2, 84.7 or 0.0049."""
    if not math.isfinite(value):
        return "(no value)"
    if isinstance(value, Rate):
        return f"{value:.3f}"
    if value % 1 == 0:
        return f"{value:.0f}"
    if abs(value) < 0.01:
        return f"{value:.2g}"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"


def demo_of(identifier: str) -> str:
    """The demo in an id: 01.4a for 01.4a.acc.step_eps."""
    return ".".join(identifier.split(".")[:2])


def quoted_figures() -> list[Quoted]:
    return [
        Quoted(name, section, float(value), float(tolerance) if tolerance else None, label)
        for name, section, value, tolerance, label in _rows("figures.tsv")
    ]


def conclusions() -> list[Conclusion]:
    return [
        Conclusion(name, section, label, words, HOLDS[name])
        for name, section, label, words in _rows("conclusions.tsv")
    ]


def page_of(identifier: str) -> str:
    """The demo that shows a figure or conclusion. Two groups of ids have no demo of their name."""
    demo = demo_of(identifier)
    if demo == "04.1":
        return "04.1b" if re.search("eot|pgd|straight", identifier) else "04.1a"
    return "01.1" if demo == "00.0" else demo


def causes() -> list[list[str]]:
    """Each known cause of a difference: where it shows, the ids that it explains, and the cause."""
    return _rows("causes.tsv")


def cause_of(identifier: str) -> str:
    """Why we differ from the lecture in this figure or conclusion, or "" if nobody foresaw it."""
    for _, ids, cause in causes():
        if any(fnmatch.fnmatch(identifier, pattern) for pattern in ids.split(", ")):
            return cause
    return ""


def errata() -> list[list[str]]:
    """Where the lecture is wrong or silent: its section, what it says, and what holds."""
    return _rows("errata.tsv")


def _rows(name: str) -> list[list[str]]:
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    _headings, *lines = text.splitlines()
    return [line.split("\t") for line in lines]
