"""The only view of the model that a black-box attack gets (§9.3 and §9.4)."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from advlab.core import answers, checks
from advlab.core.adapter import Adapter
from advlab.core.answers import InputForm, Model, Rounding
from advlab.core.eval_mode import EvalMode, modules_in, safe_from_ctrl_c
from advlab.core.rows import chunks
from advlab.core.seeds import derive, global_generator
from advlab.core.traits import first_answer

# Log-probabilities hide the size of the logits, and so of their rounding errors.
ASSUMED_SPREAD = 60


@dataclass
class _Session:
    """What the slices of one oracle share.

    An oracle may not examine the model with inputs of its own, so it learns from the queries.
    """

    form: InputForm
    labels: dict[str, Tensor | None]
    answered: bool = False
    draws: bool = True  # from torch's global generator; assumed until the first answer
    probabilities: bool = True  # assumed until an answer cannot be
    seed: int = 0  # of the attack that is running
    mode: EvalMode | None = None  # of the latest attack or lone query
    fresh: bool = True  # nothing has been asked in this `mode`


class Oracle:
    """Answers queries, counts them for each example, and refuses any beyond the budget.

    `reveals="scores"` answers with log-probabilities, and `"label"` with the predicted class.
    `queries` has one count for each example attacked. Further attacks on the same batch draw on
    the same budget; another batch starts a new count.
    """

    def __init__(self, model: Model, budget: int = 1000, reveals: str = "scores") -> None:
        checks.function(model, "model")
        checks.count(budget, "budget")
        checks.choice(reveals, "reveals", ("scores", "label"))
        self.budget = budget
        self.reveals = reveals
        self.queries = torch.zeros(0, dtype=torch.long)
        self._model = model
        self._batch: Tensor | None = None

    @property
    def remaining(self) -> Tensor:
        return self.budget - self.queries

    def affordable(self, rows: Tensor, k: int, reserve: int = 0) -> Tensor:
        """(k, N): which of k more queries each of `rows` can pay for and still keep `reserve`."""
        return torch.arange(k, device=rows.device)[:, None] < self.remaining[rows] - reserve

    def require_scores(self) -> None:
        if self.reveals != "scores":
            raise ValueError(
                "this attack needs scores but the oracle reveals only the label; "
                "use hop_skip_jump or boundary, or Oracle(model, reveals='scores')"
            )

    def open(self, x: Tensor, **labels: Tensor | None) -> None:
        """Name the batch that the next queries are about. Attacks do this themselves."""
        old = self._batch
        if old is None or old.device != x.device or not torch.equal(old, x):
            with torch.inference_mode(False):
                self._batch = x.detach().clone()
                self.queries = torch.zeros(len(x), dtype=torch.long, device=x.device)
        if isinstance(self._model, Adapter):
            form = InputForm.expected([], x)
            self.precision = self._model.traits.precision
            self.rounding = self._model.rounding
        else:
            form = InputForm.expected(modules_in(self._model), x)
            self.precision = answers.precision_of(form.dtypes(x.device), x.device)
            self.rounding = Rounding.of(self.precision, ASSUMED_SPREAD)
        self._session = _Session(form, labels)

    @contextmanager
    def attacked(self, x: Tensor, seed: int, **labels: Tensor | None) -> Iterator[None]:
        """Keep the model in eval mode for a whole attack on x."""
        self.open(x, **labels)
        self._session.seed = seed
        with self._in_eval_mode():
            yield

    def _in_eval_mode(self) -> EvalMode:
        session = self._session
        session.mode = EvalMode(self._model)
        session.fresh = True  # the model may have changed since the last query
        session.probabilities = True
        return session.mode

    def __getitem__(self, rows: slice) -> "Oracle":
        """The oracle for a slice of the batch. It shares this one's counts."""
        part = copy.copy(self)
        part.queries = self.queries[rows]
        return part

    @safe_from_ctrl_c
    def __call__(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """Answer for each point and charge it to example `rows[i]` (by default, example i)."""
        points = torch.as_tensor(points)
        if self._batch is None:
            self.open(points)
        if rows is None:
            rows = torch.arange(len(points), device=points.device)
        cost = torch.bincount(rows, minlength=len(self.queries))
        if len(rows) != len(points) or len(cost) != len(self.queries):
            raise ValueError(
                f"{len(points)} points do not match the {len(self.queries)} examples; "
                "pass rows, the example that each point belongs to"
            )
        if (cost > self.remaining).any():
            raise ValueError(f"this query exceeds the budget of {self.budget}; check `remaining`")
        self.queries += cost
        if self._session.mode is not None and self._session.mode.is_open:
            return self._answers(points)
        with self._in_eval_mode():
            return self._answers(points)

    def labels(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """The predicted class, whichever kind of answer this oracle gives."""
        answer = self(points, rows)
        return answer.argmax(1) if self.reveals == "scores" else answer

    @torch.no_grad()
    def _answers(self, points: Tensor) -> Tensor:
        session = self._session
        if not (session.draws or session.fresh):
            return self._read(self._scores(points, session.seed), points)
        seed = derive(session.seed, int(self.queries.sum()))
        with global_generator(seed, points.device) as has_drawn:
            scores = self._scores(points, seed)
            session.draws = has_drawn()
        return self._read(scores, points)

    def _scores(self, points: Tensor, seed: int) -> Tensor:
        session = self._session
        parts = []
        for rows in chunks(points):
            batch = points[rows]
            if session.fresh and session.mode is not None:
                session.form, scores = first_answer(
                    self._model, session.mode, session.form, batch, seed
                )
                session.fresh = False
            else:
                session.form, scores = session.form.ask_first(self._model, batch)
            parts.append(scores.detach())
        scores = torch.cat(parts).to(points.device)
        if not session.answered and scores.is_floating_point():
            if scores.isnan().any():
                raise ValueError("model returned nan; it must return finite logits")
            if scores.shape[1] == 1:
                answers.require_unambiguous(scores)
            answers.require_classes(max(2, scores.shape[1]), session.labels)
        session.answered = True
        return scores

    def _read(self, scores: Tensor, points: Tensor) -> Tensor:
        if not scores.is_floating_point():
            if self.reveals == "scores":
                raise ValueError(
                    "model answers with a class, not with scores; use "
                    "Oracle(model, reveals='label') with hop_skip_jump or boundary"
                )
            return answers.one_hot(scores, 2, points).argmax(1)
        scores = scores.to(points)
        if self.reveals == "label":
            return answers.as_logits(scores, probabilities=False).argmax(1)
        # The logarithm keeps the order, so logits that sum to 1 by chance come to no harm.
        session = self._session
        if session.probabilities:
            session.probabilities = scores.shape[1] > 1 and answers.could_be_probabilities(scores)
        return answers.as_logits(scores, session.probabilities).log_softmax(1)


def probe_groups(directions: Tensor, points: Tensor) -> list[Tensor]:
    """Split `directions` so that probing all `points` along one group takes little memory."""
    return [directions[group] for group in chunks(directions, scale=4 / len(points))]


def selected(points: Tensor, rows: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
    """The `points` (k, N, ...) where `asked` (k, N) holds, and the example that each belongs to."""
    owners = rows.expand(asked.shape)[asked]
    every = len(owners) == asked.numel()  # the usual case needs no copy
    return points.flatten(0, asked.ndim - 1) if every else points[asked], owners
