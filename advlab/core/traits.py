"""Ask a model about a few made-up inputs, and learn how to read its answers.

Nothing is remembered from one call of the library to the next, since a model can change in ways
that nobody can see. So a sound model costs only two passes here, of three inputs in all.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from advlab.core import answers
from advlab.core.answers import InputForm, Model, Rounding
from advlab.core.buffers import undo_if_harmless
from advlab.core.eval_mode import EvalMode
from advlab.core.seeds import Random, global_generator

MOST_NOISE = 0.02  # as a share of the logits' spread: a larger change is not rounding
CYCLES = 16  # of the test for memory; a randomised model fails it once in 2^15 times
NUDGE = 0.002  # small enough for a network to be nearly linear, and well above rounding

Read = Callable[[Tensor], Tensor]  # a batch of inputs -> logits


@dataclass(frozen=True)
class Traits:
    form: InputForm
    classes: int | None  # None if the model answers with class indices
    probabilities: bool = False  # it ends in a softmax or a sigmoid
    dtypes: frozenset[torch.dtype] = frozenset()  # that it is known to compute in
    precision: float = 0.0  # the relative error of its arithmetic
    rounding: Rounding = Rounding()
    draws: bool = False  # from torch's global generator
    randomised: bool = False
    # gradient_traits.py fills in the rest, if the caller needs gradients.
    no_gradient: str = ""  # why it has none
    edges: str = ""  # what its gradient is at exactly 0 and 1: "clipped", "infinite" or ""
    misleading: bool = False  # its gradient explains little of how its answers change

    def logits(self, model: Model, x: Tensor) -> Tensor:
        return answers.as_logits(self.form.ask(model, x).to(x), self.probabilities)


class Probes(NamedTuple):
    """The made-up inputs, each as a batch of one."""

    dim: Tensor  # it holds neither the largest value of a batch nor the smallest
    corner: Tensor  # every value is 0 or 1
    near_corner: Tensor  # every value is up to NUDGE inside that


def probes_like(x: Tensor) -> Probes:
    return _probes(x.shape[1:], x.dtype, x.device)


@functools.lru_cache(maxsize=4)
def _probes(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Probes:
    random = Random(0, torch.empty(0, dtype=dtype, device=device))
    dim = random.uniform(1, *shape, low=0.1, high=0.6)
    corner = random.uniform(1, *shape).round()
    near_corner = (corner - random.uniform(1, *shape, high=NUDGE)).abs()
    return Probes(dim, corner, near_corner)


def examine(model: Model, mode: EvalMode, form: InputForm, x: Tensor) -> tuple[Traits, Tensor]:
    """The traits of a model for inputs like x, and its logits for `dim` and `near_corner`."""
    probes = probes_like(x)
    pair = torch.cat([probes.dim, probes.near_corner])
    with torch.no_grad(), global_generator(0, x.device) as has_drawn:
        form, scores = first_answer(model, mode, form, pair, seed=0)
        if not scores.is_floating_point():
            no_gradient = "it answers with a class"
            return Traits(form, None, draws=has_drawn(), no_gradient=no_gradient), scores

        dtypes = frozenset({*form.dtypes(x.device), _dtype_behind(scores[0])})
        precision = answers.precision_of(dtypes, x.device)
        scores = scores.detach().to(x)
        largest_score = scores[0].max().item()
        if not largest_score < math.inf:
            raise ValueError(f"model returned {largest_score}; it must return finite logits")
        probabilities = _gives_probabilities(model, form, scores, pair, x)

        def read(batch: Tensor) -> Tensor:
            _, scores = form.ask_first(model, batch)
            return answers.as_logits(scores.detach().to(x), probabilities)

        # A sound model gives the first probe the same answer when it comes alone.
        logits = answers.as_logits(scores, probabilities)
        change = _largest(read(probes.dim) - logits[:1])
        draws = has_drawn()
        spread = answers.spread_of(logits)
        randomised = False
        if change > Rounding.of(precision, spread).floor:
            randomised = draws or _differs_on_repeating(read, probes)
            if randomised:
                change = _change_with_the_batch(read, probes) if draws else 0
            rounding = Rounding.of(precision, 0).at(logits)[0]
            if change > max(MOST_NOISE, 4 * precision) * spread + rounding:
                raise ValueError(
                    "model's answer for one input depends on the other inputs in the batch; use "
                    "running statistics in BatchNorm (call eval() before you trace or export) and "
                    "no mean or maximum over the batch, or pass "
                    "lambda x: torch.cat([model(row[None]) for row in x])"
                )
    traits = Traits(
        form=form,
        classes=logits.shape[1],
        probabilities=probabilities,
        dtypes=dtypes,
        precision=precision,
        rounding=Rounding.of(precision, spread, 0 if randomised else change),
        draws=draws,
        randomised=randomised,
    )
    return traits, logits


def first_answer(
    model: Model, mode: EvalMode, form: InputForm, x: Tensor, seed: int
) -> tuple[InputForm, Tensor]:
    """The form that works, and the scores. The caller has just seeded torch with `seed`."""
    form, scores = form.ask_first(model, x)

    def answers_as_before() -> bool:
        with global_generator(seed, x.device):
            return bool(form.ask(model, x).isclose(scores, equal_nan=True).all())

    undo_if_harmless(mode.buffers, answers_as_before)
    return form, scores


def _dtype_behind(row: Tensor) -> torch.dtype:
    """Scores keep the short digits of half precision, even if the model converts them back."""
    values = row.tolist()
    by_chance = len(set(values)) <= 2 or all(value % 0.125 == 0 for value in values)
    if not by_chance:
        for dtype in torch.bfloat16, torch.float16:
            if row.to(dtype).tolist() == values:
                return dtype
    return row.dtype


def _gives_probabilities(
    model: Model, form: InputForm, scores: Tensor, pair: Tensor, x: Tensor
) -> bool:
    if scores.shape[1] == 1:
        if _ends_in_sigmoid(model, form, pair[:1]):
            return True
        others = torch.cat([1 - pair, x[:16]])
        answers.require_unambiguous(torch.cat([scores, form.ask(model, others).to(x)]))
        return False
    if not answers.could_be_probabilities(scores[:1]):
        return False
    others = torch.cat([1 - pair, x[:1]])
    scores = torch.cat([scores, form.ask(model, others).detach().to(x)])
    return answers.like_probabilities(scores[~scores.isnan().any(1)])


@torch.enable_grad()
def _ends_in_sigmoid(model: Model, form: InputForm, x: Tensor) -> bool:
    try:
        node = form.ask(model, x.clone().requires_grad_()).grad_fn
    except RuntimeError:  # it leaves torch
        return False
    reshapes = "View", "UnsafeView", "Squeeze", "Unsqueeze", "Select", "Slice", "Reshape", "ToCopy"
    while node is not None and node.name().startswith(reshapes):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")


def _largest(difference: Tensor) -> float:
    return float(difference.nan_to_num(0, 0, 0).abs().max())


def _change_with_the_batch(read: Read, probes: Probes) -> float:
    """How far another input moves the first one's answer, under the same random draws."""
    firsts = []
    for other in probes.corner, probes.corner, (1 - probes.corner) / 2:
        with global_generator(0, other.device):
            firsts.append(read(torch.cat([probes.dim, other]))[0])
    if not torch.equal(firsts[0], firsts[1]):  # it has another generator too
        return 0
    return _largest(firsts[2] - firsts[0])


def _differs_on_repeating(read: Read, probes: Probes) -> bool:
    """Whether the same call gives several answers. A model that remembers is refused.

    Ask about another input, and then twice about the first. Chance alone would not always make
    the same one of these two answers the larger.
    """
    differences = []
    for _ in range(CYCLES):
        read(probes.near_corner)
        difference = read(probes.dim) - read(probes.dim)
        differences.append(difference[0].nan_to_num(0, 0, 0))
    columns = torch.stack(differences)
    liveliest = columns[:, columns.abs().sum(0).argmax()]
    if liveliest.sign().sum().abs() == CYCLES:
        raise ValueError(
            "model keeps state between calls, so its answer depends on earlier inputs; "
            "reset that state at the start of each call"
        )
    return bool(columns.any())
