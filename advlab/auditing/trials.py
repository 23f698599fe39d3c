"""The attacks of an audit: a cascade for every input, and more for the sample behind the checks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from advlab.attacks.bisection import smallest_eps
from advlab.attacks.decision import hop_skip_jump
from advlab.attacks.gradient import fgsm, loss_gradient, pgd, project_and_clip
from advlab.attacks.square import square
from advlab.auditing.subject import VIEWS, Subject
from advlab.core.adapter import Adapter, Model
from advlab.core.goal import leading_rivals
from advlab.core.oracle import Oracle
from advlab.core.rows import size
from advlab.search.minimal import minimal
from advlab.search.smoothing import SmoothRelus
from advlab.search.strongest import strongest

Columns = dict[str, Tensor]  # each has a row for every input
Attack = Callable[[Tensor, Tensor], Tensor]

QUERIES = 5000  # for each input of a black box, as in AutoAttack
RIVALS = 4  # that Square is then aimed at
FEW_QUERIES = 100  # a white-box attack that these can improve on is broken
SWEEP = (0.25, 0.5, 1.5, 2)  # a randomised model's curve is measured at these multiples of eps
FAILURES = "flat", "stuck", "white box"  # left by no slope, by unbounded PGD, and by PGD at eps
SETTINGS = {
    "FGSM": "1 step, cross-entropy",
    "PGD": "10 steps of eps/4, 1 random start, cross-entropy",
    "EOT": f"20 steps of PGD, each gradient over {VIEWS} draws",
    "EOT, margin": "the same with the margin loss, from where advlab.minimal ends",
    "transfer": "20 steps of PGD on the surrogate",
    "strongest": "advlab.strongest",
    "Square": f"{QUERIES} queries for scores",
    "Square, targeted": f"{QUERIES // 5} towards each of the {RIVALS} likeliest classes",
    "HopSkipJump": f"{QUERIES} queries for labels",
    "checks": "what the checks and the curve found on their sample",
}


@dataclass(frozen=True)
class Trials:
    """Attacks on one block of inputs. They keep the best point for each in `results`."""

    subject: Subject
    surrogate: Model | None
    x: Tensor
    y: Tensor
    eps: float
    norm: str
    seed: int
    results: Columns

    def attack(self) -> Columns:
        """Run the cascade. Each attack gets a column that tells who is left after it."""
        results, (clean, answer) = self.results, self.subject.verdicts(self.x, self.y)
        kept = results.pop("kept")  # the rows whose images are still needed afterwards
        results |= {"clean": clean, "robust": clean.clone(), "x_adv": self.x.clone()}
        results |= {"clean prediction": answer, "prediction": answer.clone()}
        for name, attack in self._cascade():
            self._try(attack, results["robust"] > 0)
            results[name] = results["robust"].clone()
        results["distance"] = self._length(results["x_adv"], results["robust"])
        return results | {"x_adv": results["x_adv"][kept]}

    def _cascade(self) -> Iterator[tuple[str, Attack]]:
        subject, views, budget = self.subject, self.subject.views, self._budget()
        if subject.randomised:
            yield from (("EOT", self._climb(subject.averaged(view), "ce")) for view in views)
            yield from (("EOT, margin", partial(self._deepen, v, VIEWS, self.eps)) for v in views)
        else:
            yield from (("FGSM", self._one_step(view)) for view in views)
            yield from (("PGD", self._climb(view, "ce", steps=10)) for view in views)
        if self.surrogate is not None:
            yield "transfer", partial(pgd, self.surrogate, **budget)
        if not subject.randomised:
            yield from (("strongest", partial(strongest, view, **budget)) for view in views)
        if not views and (classes := subject.judge.traits.classes):
            yield "Square", partial(self._square, QUERIES)
            for rank in range(min(RIVALS, classes - 1)):
                yield "Square, targeted", partial(self._square_towards, rank)
        if not views:
            yield "HopSkipJump", partial(self._walk, QUERIES)

    def examine(self) -> Columns:
        """Measure what the checks and the curve need, after `attack`.

        The columns in `FAILURES` begin as if there were no gradient. The model's own lowers them,
        and the copies named "own ..." keep that. Where it failed, the audit's gets its turn.
        """
        subject, judge, results = self.subject, self.subject.judge, self.results
        correct = results["clean"] > 0
        results |= dict.fromkeys(FAILURES, results["clean"])
        if not judge.traits.no_gradient:
            results["own flat ce"] = self._flat(judge, "ce")
            results["one step"] = self._try(self._one_step(judge), correct)
            results["white box"] = results["own ce"] = self._try(self._climb(judge, "ce"), correct)
            self._probe(judge, correct)
            results |= {f"own {name}": results[name] for name in FAILURES}
        if self.surrogate is not None:
            transfer = partial(pgd, self.surrogate, **self._budget())
            results["surrogate"] = self._try(transfer, correct)
        if judge.traits.classes:
            left = results["white box"] > 0
            results["queries"] = self._try(partial(self._square, FEW_QUERIES), left)
        failed = sum(results[name] for name in FAILURES) > results["robust"]
        if subject.views:
            with SmoothRelus(0.1):
                self._probe(subject.averaged(subject.views[0]), failed)
        return results | (self._sweep() if subject.randomised else self._distances())

    def _probe(self, view: Adapter, chosen: Tensor) -> None:
        left, stuck = self._try(self._climb(view, "margin"), chosen), chosen
        free = {"eps": 1, "norm": "linf", "random_start": False}  # a random start would do alone
        for step in 0.1, 0.5:
            unbounded = self._climb(view, "margin", step_size=step, **free)
            stuck = self._try(unbounded, stuck, counts=False) > 0.5
        for name, found in zip(FAILURES, (self._flat(view, "margin"), stuck, left), strict=True):
            before = self.results[name]
            self.results[name] = before.minimum(found).where(chosen, before)

    def _flat(self, view: Adapter, loss: str) -> Tensor:
        g = loss_gradient(view, self.x, self.y, loss=loss)
        return (size(g, "linf") == 0) * self.results["clean"].round()

    def _distances(self) -> Columns:
        judge, x, y = self.subject.judge, self.x, self.y

        def by_queries(_model: Model, x: Tensor, y: Tensor, eps: Tensor) -> Tensor:
            return self._square(300, x, y, eps=eps)

        nearest = [minimal(view, x, y, norm=self.norm) for view in self.subject.views]
        if not nearest and judge.traits.classes:
            nearest += [smallest_eps(judge, x, y, method=by_queries, eps=4 * self.eps, rounds=6)]
        nearest += [] if self.subject.views else [self._walk(1000, x, y)]
        distance = self._length(self.results["x_adv"], self.results["robust"])
        for points in nearest:
            length = self._length(points, self.subject.verdicts(points, y)[0])
            self._offer((length <= self.eps).nonzero()[:, 0], points[length <= self.eps])
            distance = distance.minimum(length)
        return {"distance": distance}

    def _length(self, points: Tensor, survival: Tensor) -> Tensor:
        return size(points - self.x, self.norm).where(survival == 0, math.inf)

    def _sweep(self) -> Columns:
        columns, views = {}, self.subject.views
        for share in SWEEP:
            attacks = [partial(self._deepen, view, 2, share * self.eps) for view in views]
            attacks = attacks or [partial(self._square, 300, eps=share * self.eps)]
            tries = [self._try(each, self.results["clean"] > 0, counts=False) for each in attacks]
            columns[f"at {share}"] = min(tries, key=lambda survival: float(survival.sum()))
        return columns

    def _try(self, attack: Attack, chosen: Tensor, counts: bool = True) -> Tensor:
        """How well each chosen input survives the attack; 0 for the others."""
        survival = torch.zeros_like(self.results["clean"])
        if len(rows := chosen.nonzero()[:, 0]):
            points = attack(self.x[rows], self.y[rows])
            if counts:
                points = project_and_clip(points, self.x[rows], self.eps, self.norm)
            survival[rows] = self.subject.verdicts(points, self.y[rows])[0]
            if counts:
                so_far = self.results["robust"][rows]
                if self.subject.randomised:
                    so_far = self.subject.verdicts(self.results["x_adv"][rows], self.y[rows])[0]
                better = survival[rows] < so_far
                self._offer(rows[better], points[better])
        return survival

    def _offer(self, rows: Tensor, points: Tensor) -> None:
        """Judge anew, so that luck does not count, and keep the points if they do better."""
        survival, prediction = self.subject.verdicts(points, self.y[rows])
        before = self.results["robust"][rows]
        keep = survival < before
        if self.subject.randomised:
            keep[:] = survival.sum() < before.sum()
        for name, values in ("x_adv", points), ("robust", survival), ("prediction", prediction):
            self.results[name][rows[keep]] = values[keep]

    def _budget(self, **changes: Any) -> dict[str, Any]:
        return {"eps": self.eps, "norm": self.norm, "seed": self.seed} | changes

    def _climb(self, view: Adapter, loss: str, **changes: Any) -> Attack:
        early_stop = not self.subject.randomised
        return partial(pgd, view, loss=loss, early_stop=early_stop, **self._budget(**changes))

    def _one_step(self, view: Adapter) -> Attack:
        return partial(fgsm, view, eps=self.eps, norm=self.norm)

    def _deepen(self, view: Adapter, draws: int, eps: float, x: Tensor, y: Tensor) -> Tensor:
        """`minimal` picks the class, and PGD goes deeper than the noise."""
        start = minimal(self.subject.averaged(view, draws // 2), x, y, norm=self.norm)
        return self._climb(self.subject.averaged(view, draws), "margin", eps=eps, start=start)(x, y)

    def _square(self, queries: int, x: Tensor, y: Tensor, **changes: Any) -> Tensor:
        return square(Oracle(self.subject.judge, queries), x, y, **self._budget(**changes))

    def _square_towards(self, rank: int, x: Tensor, y: Tensor) -> Tensor:
        """Untargeted, Square keeps to the first class that it favours, which may be a dead end."""
        target = leading_rivals(self.subject.judge.logits(x), y, RIVALS)[:, rank]
        return self._square(QUERIES // 5, x, y, target=target)

    def _walk(self, queries: int, x: Tensor, y: Tensor) -> Tensor:
        oracle = Oracle(lambda batch: self.subject.judge.logits(batch).argmax(1), queries, "label")
        return hop_skip_jump(oracle, x, y, norm=self.norm, seed=self.seed)
