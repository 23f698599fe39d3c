"""The attacks of an audit: a cascade for every input, and more for the sample behind the checks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from advlab.attacks.bisection import smallest_eps
from advlab.attacks.decision import hop_skip_jump
from advlab.attacks.gradient import fgsm, loss_gradient, pgd
from advlab.attacks.projection import project_and_clip
from advlab.attacks.square import square
from advlab.auditing.records import Attacked, Examined
from advlab.auditing.subject import VIEWS, Subject
from advlab.core.adapter import Adapter, Model
from advlab.core.goal import leading_rivals
from advlab.core.oracle import Oracle
from advlab.core.rows import size
from advlab.search.minimal import minimal
from advlab.search.smoothing import SmoothRelus
from advlab.search.strongest import strongest

Attack = Callable[[Tensor, Tensor], Tensor]

QUERIES = 5000  # for each input of a black box, as in AutoAttack
RIVALS = 4  # that Square is then aimed at
FEW_QUERIES = 100  # a white-box attack that these can improve on is broken
TINY = 0.25  # of eps; an error of 5% in a smaller distance is under one step of the curve
QUICK_STEPS = 5  # of `minimal`, which come about that near
SWEEP = (0.25, 0.5, 1.5, 2)  # a randomised model's curve is measured at these multiples of eps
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


@dataclass
class Trials:
    """Attacks on one block of inputs. They keep the best point for each in `results`."""

    subject: Subject
    surrogate: Model | None
    x: Tensor
    y: Tensor
    eps: float
    norm: str
    seed: int
    results: Attacked = field(init=False)

    def attack(self) -> Attacked:
        """Run the cascade, in which each attack gets the survivors of the one before."""
        clean, answer = self.subject.verdicts(self.x, self.y)
        self.results = results = Attacked(
            y=self.y,
            clean=clean,
            clean_prediction=answer,
            x_adv=self.x.clone(),
            robust=clean.clone(),
            prediction=answer.clone(),
            distance=self._length(self.x, clean),
        )
        for name, attack in self._cascade():
            self._try(attack, results.robust > 0)
            results.left_after[name] = results.robust.clone()
        results.distance = self._length(results.x_adv, results.robust)
        return results

    def _cascade(self) -> Iterator[tuple[str, Attack]]:
        subject = self.subject
        if subject.randomised:
            for view in subject.views:
                yield "EOT", self._climb(subject.averaged(view), "ce")
            for view in subject.views:
                yield "EOT, margin", partial(self._deepen, view, VIEWS, self.eps)
        else:
            for view in subject.views:
                yield "FGSM", self._one_step(view)
            for view in subject.views:
                yield "PGD", self._climb(view, "ce", steps=10)
        if self.surrogate is not None:
            yield "transfer", partial(pgd, self.surrogate, **self._budget())
        if not subject.randomised:
            for view in subject.views:
                yield "strongest", partial(strongest, view, **self._budget())
        if subject.views:
            return

        # There is no gradient to follow.
        classes = subject.judge.traits.classes
        if classes:
            yield "Square", partial(self._square, QUERIES)
            for rank in range(min(RIVALS, classes - 1)):
                yield "Square, targeted", partial(self._square_towards, rank)
        yield "HopSkipJump", partial(self._walk, QUERIES)

    def examine(self, attacked: Attacked) -> Examined:
        """Measure what the checks and the curve need, after the cascade.

        `flat`, `stuck` and `white_box` begin as if there were no gradient. The model's own lowers
        them. Where that one fails, the gradient that the audit has found gets its turn.
        """
        subject = self.subject
        clean = attacked.clean
        correct = clean > 0
        results = Examined(**vars(attacked), flat=clean, stuck=clean, white_box=clean)
        self.results = results

        if not subject.judge.traits.no_gradient:
            if subject.views and not (subject.looks_inside or subject.randomised):
                results.own_fgsm = attacked.left_after["FGSM"]  # the cascade ran the same attack
            else:
                results.own_fgsm = self._try(self._one_step(subject.judge), correct)
            # A gradient that fools the model in one step is neither zero nor stuck.
            in_doubt = results.own_fgsm > 0
            results.flat = clean * in_doubt
            results.stuck = clean * in_doubt
            results.own_flat_ce = self._flat(subject.judge, "ce", in_doubt)
            results.own_pgd_ce = self._try(self._climb(subject.judge, "ce"), correct)
            results.white_box = results.own_pgd_ce
            self._probe(subject.judge, correct, results)
            results.own_flat = results.flat
            results.own_stuck = results.stuck
            results.own_white_box = results.white_box
        if self.surrogate is not None:
            results.transfer = self._try(partial(pgd, self.surrogate, **self._budget()), correct)
        if subject.judge.traits.classes:
            results.queries = self._try(partial(self._square, FEW_QUERIES), results.white_box > 0)
        if subject.views:
            failed = results.flat + results.stuck + results.white_box > results.robust
            with SmoothRelus(0.1):
                self._probe(subject.averaged(subject.views[0]), failed, results)

        if subject.randomised:
            results.sweep = {str(multiple): self._at(multiple * self.eps) for multiple in SWEEP}
        else:
            results.distance = self._distances()
        return results

    def _probe(self, view: Adapter, chosen: Tensor, results: Examined) -> None:
        """Try this view's gradient on the chosen inputs, and note where it does better."""
        left = self._try(self._climb(view, "margin"), chosen & (results.white_box > 0))
        flat = self._flat(view, "margin", chosen & (results.flat > 0))
        stuck = chosen & (results.stuck > 0)
        free = {"eps": 1, "norm": "linf", "random_start": False}  # a random start would do alone
        for step in 0.1, 0.5:
            unbounded = self._climb(view, "margin", step_size=step, **free)
            stuck = self._try(unbounded, stuck, counts=False) > 0.5

        def lowered(before: Tensor, now: Tensor) -> Tensor:
            return before.minimum(now).where(chosen, before)

        results.flat = lowered(results.flat, flat)
        results.stuck = lowered(results.stuck, stuck)
        results.white_box = lowered(results.white_box, left)

    def _flat(self, view: Adapter, loss: str, chosen: Tensor) -> Tensor:
        """1 for each chosen input that is classified correctly and has a gradient of zero."""
        is_flat = torch.zeros_like(chosen)
        if chosen.any():
            g = loss_gradient(view, self.x[chosen], self.y[chosen], loss=loss)
            is_flat[chosen] = size(g, "linf") == 0
        return is_flat * self.results.clean.round()

    def _distances(self) -> Tensor:
        distance = self._length(self.results.x_adv, self.results.robust)
        for points in self._nearest():
            survival, prediction = self.subject.verdicts(points, self.y)
            length = self._length(points, survival)
            rows = ((length <= self.eps) & (self.results.robust > 0)).nonzero()[:, 0]
            self._keep(rows, points[rows], survival[rows], prediction[rows])
            distance = distance.minimum(length)
        return distance

    def _nearest(self) -> list[Tensor]:
        """What each search for the smallest change finds."""
        subject = self.subject
        x = self.x
        y = self.y
        if subject.views:
            return [self._smallest(view) for view in subject.views]

        def by_queries(_model: Model, x: Tensor, y: Tensor, eps: Tensor) -> Tensor:
            return self._square(300, x, y, eps=eps)

        found = []
        if subject.judge.traits.classes:
            most = 4 * self.eps
            found.append(smallest_eps(subject.judge, x, y, method=by_queries, eps=most, rounds=6))
        found.append(self._walk(1000, x, y))
        return found

    def _smallest(self, view: Adapter) -> Tensor:
        """`minimal`, cut short where the distance is so small that the curve cannot tell."""
        x = self.x
        y = self.y
        points = x.clone()
        fragile = self.results.left_after["FGSM"] < self.results.clean
        points[fragile] = minimal(view, x[fragile], y[fragile], norm=self.norm, steps=QUICK_STEPS)
        length = size(points - x, self.norm)
        rest = (length == 0) | (length > TINY * self.eps)
        points[rest] = minimal(view, x[rest], y[rest], norm=self.norm)
        return points

    def _length(self, points: Tensor, survival: Tensor) -> Tensor:
        return size(points - self.x, self.norm).where(survival == 0, math.inf)

    def _at(self, eps: float) -> Tensor:
        """A randomised model's survival at another budget."""
        attacks = [partial(self._deepen, view, 2, eps) for view in self.subject.views]
        if not attacks:
            attacks = [partial(self._square, 300, eps=eps)]
        tries = [self._try(attack, self.results.clean > 0, counts=False) for attack in attacks]
        return min(tries, key=lambda survival: float(survival.sum()))

    def _try(self, attack: Attack, chosen: Tensor, counts: bool = True) -> Tensor:
        """How well each chosen input survives the attack; 0 for the others.

        An attack that `counts` is held to the budget, and its successes enter `results`.
        """
        survival = torch.zeros_like(self.results.clean)
        rows = chosen.nonzero()[:, 0]
        if len(rows) == 0:
            return survival
        points = attack(self.x[rows], self.y[rows])
        if counts:
            points = project_and_clip(points, self.x[rows], self.eps, self.norm)
        survival[rows], prediction = self.subject.verdicts(points, self.y[rows])
        if counts and self.subject.randomised:
            self._keep_unless_lucky(rows, points, survival[rows])
        elif counts:
            better = survival[rows] < self.results.robust[rows]
            self._keep(rows[better], points[better], survival[rows][better], prediction[better])
        return survival

    def _keep_unless_lucky(self, rows: Tensor, points: Tensor, survival: Tensor) -> None:
        """Choose the points on some draws of a randomised model, and judge them on others."""
        so_far, _ = self.subject.verdicts(self.results.x_adv[rows], self.y[rows])
        better = survival < so_far
        rows = rows[better]
        points = points[better]
        survival, prediction = self.subject.verdicts(points, self.y[rows])
        if survival.sum() < self.results.robust[rows].sum():
            self._keep(rows, points, survival, prediction)

    def _keep(self, rows: Tensor, points: Tensor, survival: Tensor, prediction: Tensor) -> None:
        self.results.x_adv[rows] = points
        self.results.robust[rows] = survival
        self.results.prediction[rows] = prediction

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
        deeper = self._climb(self.subject.averaged(view, draws), "margin", eps=eps, start=start)
        return deeper(x, y)

    def _square(self, queries: int, x: Tensor, y: Tensor, **changes: Any) -> Tensor:
        return square(Oracle(self.subject.judge, queries), x, y, **self._budget(**changes))

    def _square_towards(self, rank: int, x: Tensor, y: Tensor) -> Tensor:
        """Untargeted, Square keeps to the first class that it favours, which may be a dead end."""
        target = leading_rivals(self.subject.judge.logits(x), y, RIVALS)[:, rank]
        return self._square(QUERIES // 5, x, y, target=target)

    def _walk(self, queries: int, x: Tensor, y: Tensor) -> Tensor:
        oracle = Oracle(lambda batch: self.subject.judge.logits(batch).argmax(1), queries, "label")
        return hop_skip_jump(oracle, x, y, norm=self.norm, seed=self.seed)
