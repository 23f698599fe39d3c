"""Set our numbers beside the lecture's, and say how far chance explains each difference."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from advlab.core.judge import Rate
from advlab.demos.page import Cell, Table
from advlab.report import lecture
from advlab.report.lecture import Figures, in_prose

NOTICEABLE = 0.1  # an anecdote differs if it is off by this share, or is another whole number
HAIR = 0.02  # a number that is no rate is nearly tied with whatever lies within this share of it

# Why an entry is in the list of what moved, in the order in which they are listed
CHANGED_VERDICTS = ["verdict", "now differs", "now within"]
NOTES = [*CHANGED_VERDICTS, "lecture figure", ""]


@dataclass(frozen=True)
class FigureVerdict:
    subject: lecture.Quoted
    values: list[float]  # one for each seed; the first is the one reported

    @property
    def ours(self) -> float:
        return self.values[0]

    @property
    def within(self) -> bool | None:
        return self.subject.matches(self.ours)

    @property
    def differs(self) -> bool:
        """Whether it is outside its tolerance or, for an anecdote, noticeably different."""
        if self.within is not None:
            return not self.within
        allowed = 0 if isinstance(self.ours, int) else NOTICEABLE * abs(self.subject.value)
        return not abs(self.ours - self.subject.value) <= allowed  # NaN differs too

    @property
    def word(self) -> str:
        tolerance = self.subject.tolerance
        if tolerance is None:
            return "anecdote differs" if self.differs else "anecdote agrees"
        if self.within:
            return "within"
        gap = abs(self.ours - self.subject.value)
        return "just outside" if gap <= (1 + NOTICEABLE) * tolerance else "differs"

    @property
    def numbers(self) -> str:
        text = f"We get {in_prose(self.ours)}. The lecture has {self.subject.value:g}"
        if self.subject.tolerance:
            return f"{text}, and our tolerance is {self.subject.tolerance:g}."
        return f"{text}."

    @property
    def chance(self) -> str:
        if not isinstance(self.ours, Rate):
            return ""
        variance = sum(p * (1 - p) for p in (self.ours, self.subject.value)) / self.ours.n
        error = 1.96 * math.sqrt(variance)  # the lecture's value comes from a sample too
        side = "within" if abs(self.ours - self.subject.value) <= error else "beyond"
        return f"The gap is {side} sampling error ({error:.3f} for two samples of {self.ours.n})."

    @property
    def interval(self) -> str:
        if not isinstance(self.ours, Rate):
            return ""
        return "{:.3f} to {:.3f}, n = {}".format(*self.ours.interval, self.ours.n)

    @property
    def spread(self) -> str:
        known = [value for value in self.values if not math.isnan(value)] or [math.nan]
        return f"{in_prose(min(known))} to {in_prose(max(known))}"

    @property
    def seeds_within(self) -> str:
        count = sum(bool(self.subject.matches(value)) for value in self.values)
        return "" if self.within is None else f"{count} of {len(self.values)}"

    @property
    def over_seeds(self) -> str:
        return f"It runs from {self.spread}, and is within tolerance on {self.seeds_within} seeds."


@dataclass(frozen=True)
class ConclusionVerdict:
    subject: lecture.Conclusion
    by_seed: list[bool]
    figures: Figures  # those that decide it, on the first seed

    @property
    def holds(self) -> bool:
        return self.by_seed[0]

    @property
    def word(self) -> str:
        if self._turns(self._nearby):
            return "holds narrowly" if self.holds else "near tie"
        return "holds" if self.holds else "fails"

    @property
    def numbers(self) -> str:
        return self.subject.in_words(self.figures)

    @property
    def chance(self) -> str:
        if self._turns(lambda value: value.interval if isinstance(value, Rate) else ()):
            return "That is within sampling error: the verdict turns inside a rate's 95% interval."
        if all(isinstance(value, Rate) for value in self.figures.values()):
            return "That is beyond the sampling error of any one of these rates."
        return ""

    @property
    def over_seeds(self) -> str:
        return f"It holds on {sum(self.by_seed)} of {len(self.by_seed)} seeds."

    def _nearby(self, value: float) -> Iterable[float]:
        if isinstance(value, Rate):
            step = math.sqrt(value * (1 - value) / max(value.n, 1))  # one standard error
        else:  # a count, or an exact equality that holds, is no close call
            step = 0 if isinstance(value, int) or self.holds else HAIR * value
        return value - step, value + step

    def _turns(self, others: Callable[[float], Iterable[float]]) -> bool:
        """Whether the verdict changes when one figure takes one of its other values."""
        return any(
            self.subject.holds({**self.figures, name: other}) != self.holds
            for name, value in self.figures.items()
            for other in others(value)
        )


@dataclass(frozen=True)
class Verdicts:
    seeds: list[int]
    figures: list[FigureVerdict]
    conclusions: list[ConclusionVerdict]

    @classmethod
    def of(cls, runs: Mapping[int, Figures]) -> "Verdicts":
        """Judge the figures of each seed. The first seed leads."""
        each = list(runs.values())
        try:
            figures = [FigureVerdict(q, [r[q.id] for r in each]) for q in lecture.quoted_figures()]
            conclusions = [
                ConclusionVerdict(c, [c.holds(run) for run in each], c.numbers(each[0]))
                for c in lecture.conclusions()
            ]
        except KeyError as missing:
            advice = "undo the change to that demo's settings or tables"
            raise ValueError(f"no demo gives the lecture's figure {missing}; {advice}") from None
        return cls(list(runs), figures, conclusions)

    def headlines(self) -> list[str]:
        compared = [figure for figure in self.figures if figure.within is not None]
        within = sum(bool(figure.within) for figure in compared)
        failed = [c.word for c in self.conclusions if not c.holds]
        holding = len(self.conclusions) - len(failed)
        lines = [
            f"{holding} of the lecture's {len(self.conclusions)} conclusions hold in this run "
            f"(seed {self.seeds[0]}), and {within} of its {len(compared)} figures are close to "
            "ours."
        ]
        ties = failed.count("near tie")
        if ties:
            lines.append(f"Near ties account for {ties} of the {len(failed)} that do not hold.")
        if len(self.seeds) > 1:
            always = sum(all(c.by_seed) for c in self.conclusions)
            never = sum(not any(c.by_seed) for c in self.conclusions)
            lines.append(
                f"Over seeds {self.seeds[0]} to {self.seeds[-1]}, {always} conclusions hold every "
                f"time, {len(self.conclusions) - always - never} on some seeds only, and {never} "
                "on none."
            )
        return lines

    def differences(self) -> list[ConclusionVerdict | FigureVerdict]:
        """The failed conclusions, then the figures that differ, then the anecdotes."""
        return [
            *(c for c in self.conclusions if not c.holds),
            *(f for f in self.figures if f.differs and f.within is not None),
            *(f for f in self.figures if f.differs and f.within is None),
        ]

    def tables(self) -> dict[str, Table]:
        figures = [
            {
                "id": figure.subject.id,
                "section": figure.subject.section,
                "meaning": figure.subject.label,
                "lecture": figure.subject.value,
                "tolerance": figure.subject.tolerance or "",
                "ours": figure.ours,
                "95% interval": figure.interval,
                "verdict": figure.word,
                "range over seeds": figure.spread,
                "seeds within": figure.seeds_within,
            }
            for figure in self.figures
        ]
        conclusions = [
            {
                "id": conclusion.subject.id,
                "section": conclusion.subject.section,
                "conclusion": conclusion.subject.label,
                "verdict": conclusion.word,
                "seeds holding": f"{sum(conclusion.by_seed)} of {len(self.seeds)}",
                "with our numbers": conclusion.numbers,
            }
            for conclusion in self.conclusions
        ]
        return {
            "figures": _table("The lecture's figures (the tolerances are ours)", figures),
            "conclusions": _table("The lecture's conclusions (the margins are ours)", conclusions),
        }


def _table(title: str, rows: Sequence[Mapping[str, object]]) -> Table:
    return Table(title, list(rows[0]), [list(row.values()) for row in rows])


def moved(old: Figures, new: Figures) -> Table:
    """What differs between two runs: verdicts first, then the lecture's figures, then the rest."""
    rows: list[list[Cell]] = []
    for conclusion in lecture.conclusions():
        try:
            words = ["holds" if conclusion.holds(run) else "fails" for run in (old, new)]
        except KeyError:  # the old file is from fewer demos
            continue
        if words[0] != words[1]:
            rows.append([conclusion.id, *words, "verdict", conclusion.label])

    quoted = {figure.id: figure for figure in lecture.quoted_figures()}
    shared = [name for name in new if name in old]
    for name in shared:
        before = old[name]
        now = new[name]
        if not math.isfinite(before) and not math.isfinite(now):
            continue
        if math.isclose(before, now, rel_tol=1e-6, abs_tol=1e-6):
            continue
        figure = quoted.get(name)
        if figure is None:
            rows.append([name, before, now, "", ""])
        elif figure.matches(before) == figure.matches(now):
            rows.append([name, before, now, "lecture figure", figure.label])
        else:
            note = "now within" if figure.matches(now) else "now differs"
            rows.append([name, before, now, note, figure.label])

    rows.sort(key=lambda row: NOTES.index(str(row[3])))
    title = f"What moved among the {len(shared)} figures of both runs, and their verdicts"
    if not rows:
        title = f"None of the {len(shared)} figures of both runs has moved"
    return Table(title, ["id", "before", "now", "note", "meaning"], rows)


def changed_verdicts(moved: Table) -> Table:
    """The rows of `moved` in which a conclusion or a figure gets another verdict."""
    rows = [row for row in moved.rows if row[moved.columns.index("note")] in CHANGED_VERDICTS]
    return Table("The verdicts that changed", moved.columns, rows)
