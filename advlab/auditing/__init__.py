"""Judge a model, and check that the judgement can be trusted (lecture 8.2)."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from advlab.auditing.blocks import block_rows, blocks, remembered
from advlab.auditing.report import Audit, Check, Example, Record
from advlab.auditing.subject import Subject
from advlab.auditing.summary import summarised
from advlab.auditing.trials import Columns, Trials
from advlab.core import answers, checks
from advlab.core.adapter import Model, adapted
from advlab.core.eval_mode import modules_in
from advlab.core.goal import flat_gradients_expected
from advlab.core.judge import logits_of
from advlab.core.rows import batch_size as rows_a_pass
from advlab.core.seeds import Random, derive, global_generator

__all__ = ["Audit", "Check", "Example", "Record", "audit"]

FIRST_LOOK = 16  # inputs from which the audit learns how to attack the model


def audit(
    model: Model,
    x: Any,
    y: Any = None,
    *,
    eps: float,
    norm: str = "linf",
    surrogate: Model | None = None,
    seed: int = 0,
    sample: int = 100,
    keep_images: bool = False,
    batch_size: int | None = None,
    device: torch.device | str | None = None,
    checkpoints: Path | str | None = None,
    resume: bool = True,
    progress: Callable[[int], None] | None = None,
    sample_progress: Callable[[int], None] | None = None,
) -> Audit:
    """Measure robust accuracy and look for gradient masking. Lecture 8; Carlini et al. 2019.

    An input counts as robust only if it survives every attack, so the result is an upper bound.
    Where gradients are masked, the attacks go round the masking, and `conclusive` tells whether
    they got there. The checks and the curve use a random `sample` of the inputs.

    `x` may be a DataLoader or Dataset, without `y`. docs/audit.md describes the other options.
    """
    checks.budget(eps, norm)
    checks.choice(norm, "norm", ("linf", "l2"))
    checks.count(seed, "seed")
    checks.count(sample, "sample", 1)
    if device is None and y is None:
        device = next((p.device for m in modules_in(model) for p in m.parameters()), None)

    def run(step: Callable[[Trials], Columns], name: object, part: Columns) -> Columns:
        """A block depends on no other, so that a resumed audit ends as an unbroken one would."""
        x, y, own = part.pop("x"), part.pop("y"), derive(seed, name)
        work = partial(step, Trials(subject, surrogate, x, y, float(eps), norm, own, part))
        with global_generator(own, x.device) if subject.randomised else nullcontext():
            if checkpoints is None:
                return work()
            about = own, eps, norm, subject.outputs, len(subject.views)
            logits = _signatures([(*subject.views, judge)[0], surrogate], x)
            return remembered(work, Path(checkpoints), resume, about, x, y, *part.values(), *logits)

    with torch.inference_mode(False), ExitStack() as stack:
        stack.enter_context(rows_a_pass(batch_size))
        stack.enter_context(flat_gradients_expected())
        if (first := next(stream := blocks(x, y, device), None)) is None:
            raise ValueError("x is empty; pass at least one input")
        judge = stack.enter_context(adapted(model, first[0], seed=seed, y=first[1]))
        subject = Subject.of(judge, first[0][:FIRST_LOOK], first[1][:FIRST_LOOK])

        # Each input draws a ticket, and the lowest tickets so far make up the sample.
        parts: list[Columns] = []
        drawn: Columns = {}
        random, highest, done = Random(derive(seed, "sample")), math.inf, 0
        for x, y in chain([first], stream):
            answers.require_classes(judge.traits.classes or math.inf, {"y": y})
            tickets = random.uniform(len(x)).to(x.device)
            kept = (tickets < highest) | keep_images
            results = run(Trials.attack, done, {"x": x, "y": y, "kept": kept})
            images = x.index_put((kept,), results.pop("x_adv"))
            results |= {"y": y, "index": torch.arange(done, done := done + len(x), device=x.device)}
            parts.append(_rows(results | ({"x_adv": images} if keep_images else {}), device="cpu"))
            drawn = _joined([drawn, results | {"x": x, "x_adv": images, "ticket": tickets}])
            drawn = _rows(drawn, drawn["ticket"].argsort()[:sample].sort().values)
            highest = float(drawn["ticket"].max()) if done >= sample else math.inf
            if progress:
                progress(done)

        examined = []
        for rows in torch.arange(len(drawn["x"])).split(block_rows(drawn["x"])):
            examined.append(run(Trials.examine, f"sample {rows[0]}", _rows(drawn, rows)))
            if sample_progress:
                sample_progress(int(rows[-1]) + 1)
    every, sampled = _joined(parts), _rows(drawn | _joined(examined), device="cpu")
    return summarised(subject, every, sampled, float(eps), norm, seed)


def _signatures(models: list[Model | None], x: Tensor) -> list[Tensor]:
    """What tells these models from others. On blends of inputs, even their labels differ."""
    with global_generator(0, x.device):
        return [logits_of(model, (x + x.roll(1, 0)) / 2) for model in models if model is not None]


def _rows(columns: Columns, rows: Any = slice(None), device: str | None = None) -> Columns:
    return {name: column[rows].to(device) for name, column in columns.items()}


def _joined(parts: Iterable[Columns]) -> Columns:
    parts = list(filter(None, parts))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
