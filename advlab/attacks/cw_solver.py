"""The one optimiser under the three Carlini-Wagner attacks."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advlab import checks
from advlab.attacks.ball import per_row, size
from advlab.attacks.cw_objectives import BOXES, OBJECTIVES, handicapped
from advlab.attacks.goal import Goal
from advlab.classifier import Model, input_gradient
from advlab.optim import Adam
P=dict(b1=.8,b2=.99,g=.2,end=.02,r=1.,r2=.5,cap=.5,tol=.01,c0=2)

@dataclass(frozen=True)
class Problem:
    """What stays fixed during an attack on the flat rows x. Index it to select rows."""

    model: Model
    x: Tensor  # (N, d)
    goal: Goal
    kappa: Tensor  # (N,)
    objective: str
    box: str

    @classmethod
    def of(
        cls, model: Model, x: Tensor, goal: Goal, kappa: float | Tensor, objective: str, box: str
    ) -> "Problem":
        checks.choice(objective, "objective", OBJECTIVES)
        checks.choice(box, "box", BOXES)
        return cls(model, x.flatten(1), goal, per_row(kappa, x).flatten(), objective, box)

    def __getitem__(self, rows: Tensor) -> "Problem":
        return replace(self, x=self.x[rows], goal=self.goal[rows], kappa=self.kappa[rows])

    def probe(self, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """f at `point`, its gradient, and whether the point is adversarial."""
        point = point.detach().requires_grad_()
        logits = self.model(point)
        f = OBJECTIVES[self.objective](handicapped(logits, self.goal, self.kappa), self.goal)
        return f.detach(), input_gradient(f, point), self.goal.reached(logits, self.kappa)


def solve(problem, start, c, rate, steps, adapt=False):
    x, box = problem.x, BOXES[problem.box]
    best, smallest = x, torch.full_like(c, math.inf)
    w0 = box.variable(start)
    w = w0; u=torch.zeros_like(w)
    if adapt: rate=(rate/box.slope(start)).clamp_max(P['cap'])
    adam = Adam([u], (P['b1'],P['b2']) if adapt else (.9,.999))
    for step in range(steps+1):
        p = box.pixel(w)
        point = p.clamp(0, 1)
        _, g, fooled = problem.probe(point)
        distance = size(point - x, "l2").where(fooled, math.inf)[:,None]
        best, smallest = point.where(distance < smallest, best), distance.minimum(smallest)
        if problem.box=="clipped": g=g*(p==point)
        u.zero_()
        decay=P['end']+(1-P['end'])*(1+math.cos(math.pi*step/max(steps,1)))/2 if adapt else 1
        adam.step([(2 * (p - x) + c * g) * box.slope(p)], decay)
        w = (w+rate*u).clamp(box.low, box.high)
        if adapt: c=torch.where(fooled[:,None],c/(1+P['g']),c*(1+P['g']))
    return best, smallest[:,0], point, c
