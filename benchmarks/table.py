"""Every run as CSV, and a summary of each attack against its fastest valid peer."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import groupby

from advlab.demos.page import Table
from advlab.demos.tables import comma_separated, markdown
from benchmarks.harness import BARE, Case, Result

FURTHEST = 4  # a peer whose perturbations are this many times ours has not done the same job


@dataclass(frozen=True)
class Race:
    """One case on one subject at one batch size."""

    case: Case
    subject: str
    batch: int
    results: Mapping[str, Result]

    @property
    def ours(self) -> Result:
        return self.results["advlab"]

    @property
    def theirs(self) -> Result:
        """The result of the fastest peer that did the job."""
        return self.results[self.rival or ""]

    def counts(self, peer: Result) -> bool:
        """Whether a peer did the job. One that was stopped counts with its time so far."""
        too_far = not self.case.bounded and peer.distance > FURTHEST * self.ours.distance
        too_weak = peer.success < self.ours.success / 2
        return peer.stopped or not (peer.problem or too_far or too_weak)

    @property
    def rival(self) -> str | None:
        if self.ours.problem:  # there is no time to compare with
            return None
        peers = [name for name in self.results if name not in ("advlab", BARE)]
        valid = [name for name in peers if self.counts(self.results[name])]
        return min(valid, key=lambda name: self.results[name].seconds, default=None)

    def ratio(self, measure: str) -> float:
        """The rival's seconds or distance, over ours."""
        ours = getattr(self.ours, measure)
        return getattr(self.theirs, measure) / ours if ours else math.nan


def every_run(races: Sequence[Race]) -> str:
    columns = ["attack", "model", "batch", "library", *(field.name for field in fields(Result))]
    rows = [
        [race.case.name, race.subject, race.batch, name]
        + [float(f"{cell:.4g}") if isinstance(cell, float) else cell for cell in astuple(result)]
        for race in races
        for name, result in race.results.items()
    ]
    return comma_separated(Table("", columns, rows))


def summary(races: Sequence[Race]) -> str:
    """A row for each attack. A ratio is the geometric mean over models and batch sizes."""
    columns = [
        "attack",
        "fastest peer",
        "its time / ours, on batches",
        "on one input",
        "on ResNet-18",
        "our success - its, at worst",
        "its distance / ours",
    ]
    table = Table("", columns, [])
    for name, all_runs in groupby(races, lambda race: race.case.name):
        runs = [race for race in all_runs if race.rival]
        if not runs:
            table.add(name, "none did the job", *["-"] * 5)
            continue
        large = [race for race in runs if race.subject == "resnet18"]
        batches = [race for race in runs if race not in large and race.batch > 1]
        singles = [race for race in runs if race not in large and race.batch == 1]
        finished = [race for race in batches if not race.theirs.stopped]
        gains = [race.ours.success - race.theirs.success for race in finished]
        table.add(
            name,
            ", ".join(sorted({race.rival or "" for race in runs})),
            _mean(batches, "seconds"),
            _mean(singles, "seconds"),
            _mean(large, "seconds"),
            f"{min(gains):+.2f}" if gains else "-",
            "-" if runs[0].case.bounded else _mean(finished, "distance"),
        )
    return markdown(table)


def _mean(races: Sequence[Race], measure: str) -> str:
    ratios = [race.ratio(measure) for race in races]
    known = [ratio for ratio in ratios if ratio > 0]
    return f"{statistics.geometric_mean(known):.3g}" if known else "-"
