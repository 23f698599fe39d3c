"""Models to hand to a plain algorithm. They add from outside what its own loop leaves out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from advlab.core.goal import Goal

Forward = Callable[[Tensor], Tensor]


class Watched:
    """A model whose gradient always exists and is finite. It notes what passes through it."""

    latest: Tensor  # the last batch whose gradient was asked for

    def __init__(self, model: Forward) -> None:
        self.model = model
        self.may_ignore_x = True
        self.first_logits: Tensor | None = None
        self.first_gradient: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if not (x.requires_grad and torch.is_grad_enabled()):
            return self.model(x)
        self.latest = x.detach()
        x = x.view_as(x)  # the hook belongs to this call alone
        x.register_hook(self._finite)
        logits = self.model(x)
        if self.may_ignore_x:
            logits = logits + 0 * x.sum()  # so that its gradient is 0, and not an error
        if self.first_logits is None:
            self.first_logits = logits.detach()
        return logits

    def _finite(self, g: Tensor) -> Tensor:
        g = g.nan_to_num()
        if self.first_gradient is None:
            self.first_gradient = g
            self.may_ignore_x = not g.any()
        return g


@contextmanager
def watched(model: Forward, goal: Goal) -> Iterator[Watched]:
    """A `Watched` model. At the end it warns if the first gradient was zero (§6.6)."""
    watcher = Watched(model)
    yield watcher
    if watcher.first_gradient is not None and watcher.first_logits is not None:
        goal.warn_if_flat(watcher.first_gradient, watcher.first_logits)


class _AllFooled(Exception):
    """Ends the algorithm's loop."""


class UntilFooled:
    """Early stopping: a model that keeps each image's first success, and then skips that image.

    The algorithm goes on with the whole batch. A skipped image has its last logits and no gradient.
    """

    def __init__(self, model: Forward, x: Tensor, goal: Goal) -> None:
        self.model = model
        self.goal = goal  # of the images `todo`
        self.found = x.clone()
        self.todo = goal.rows
        self.logits: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.logits is None or len(self.todo) == len(x):
            fresh = self.model(x)
            logits = fresh
        else:
            fresh = self.model(x.index_select(0, self.todo))
            logits = self.logits.index_copy(0, self.todo, fresh)
        self.logits = logits.detach()

        fooled = self.goal.reached(fresh)
        if fooled.any():
            rows = self.todo[fooled]
            self.found[rows] = x.detach()[rows]
            self.todo = self.todo[~fooled]
            self.goal = self.goal[~fooled]
        if len(self.todo) == 0:
            raise _AllFooled
        return logits

    def run(self, algorithm: Callable[[Forward], Tensor]) -> Tensor:
        """Call `algorithm(model)`. Return each image's first success, or else its last point."""
        try:
            last = algorithm(self)
        except _AllFooled:
            return self.found
        self.found[self.todo] = last.detach()[self.todo]
        return self.found
