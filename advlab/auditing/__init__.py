"""Judge a model, and check that the judgement can be trusted (lecture 8.2)."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from advlab.auditing import records
from advlab.auditing.blocks import block_rows, blocks, remembered
from advlab.auditing.records import Attacked, Examined, Sample
from advlab.auditing.report import Audit, Check, Example, Record
from advlab.auditing.subject import Subject
from advlab.auditing.summary import summarised
from advlab.auditing.trials import Trials
from advlab.core import answers, checks
from advlab.core.adapter import Model, adapted
from advlab.core.eval_mode import modules_in, safe_from_ctrl_c
from advlab.core.goal import flat_gradients_expected
from advlab.core.judge import logits_of
from advlab.core.rows import batch_size as rows_a_pass
from advlab.core.seeds import Random, derive, global_generator

__all__ = ["Audit", "Check", "Example", "Record", "audit"]

FIRST_LOOK = 16  # inputs from which the audit learns how to attack the model

Progress = Callable[[int], None] | None
Results = TypeVar("Results", bound=Attacked)


@safe_from_ctrl_c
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
    progress: Progress = None,
    sample_progress: Progress = None,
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

    with torch.inference_mode(False), ExitStack() as stack:
        stack.enter_context(rows_a_pass(batch_size))
        stack.enter_context(flat_gradients_expected())
        stream = blocks(x, y, device)
        first = next(stream, None)
        if first is None:
            raise ValueError("x is empty; pass at least one input")
        x, y = first
        judge = stack.enter_context(adapted(model, x, seed=seed, y=y))
        run = _Run(
            subject=Subject.of(judge, x[:FIRST_LOOK], y[:FIRST_LOOK]),
            surrogate=surrogate,
            eps=float(eps),
            norm=norm,
            seed=seed,
            checkpoints=None if checkpoints is None else Path(checkpoints),
            resume=resume,
        )
        every, drawn = run.attack_all(chain([first], stream), sample, keep_images, progress)
        examined = run.examine(drawn, sample_progress)
    return summarised(
        run.subject, every, records.on_cpu(drawn), examined, eps=run.eps, norm=norm, seed=seed
    )


@dataclass(frozen=True)
class _Run:
    """An audit's two stages. Each works through its inputs a block at a time."""

    subject: Subject
    surrogate: Model | None
    eps: float
    norm: str
    seed: int
    checkpoints: Path | None
    resume: bool

    def attack_all(
        self, stream: Iterable[tuple[Tensor, Tensor]], size: int, keep: bool, progress: Progress
    ) -> tuple[Attacked, Sample]:
        """The results for all inputs, with their images only if `keep`, and a sample of `size`."""
        parts = []
        samples: list[Sample] = []
        random = Random(derive(self.seed, "sample"))
        highest_ticket = math.inf
        done = 0
        for x, y in stream:
            answers.require_classes(self.subject.judge.traits.classes or math.inf, {"y": y})
            tickets = random.uniform(len(x)).to(x.device)
            results = self._attack(done, x, y, needed=(tickets < highest_ticket) | keep)
            parts.append(records.on_cpu(results if keep else _without_images(results)))

            # The lowest tickets so far make up the sample.
            index = torch.arange(done, done + len(x), device=x.device)
            candidates = records.joined([*samples, Sample(index, tickets, x, results)])
            lowest = candidates.ticket.argsort()[:size].sort().values
            samples = [records.rows_of(candidates, lowest)]
            done += len(x)
            if done >= size:
                highest_ticket = float(samples[0].ticket.max())
            if progress:
                progress(done)
        return records.joined(parts), samples[0]

    def examine(self, sample: Sample, progress: Progress) -> Examined:
        parts = []
        for rows in torch.arange(len(sample.x)).split(block_rows(sample.x)):
            parts.append(self._examine(f"sample {rows[0]}", records.rows_of(sample, rows)))
            if progress:
                progress(int(rows[-1]) + 1)
        return records.on_cpu(records.joined(parts))

    def _attack(self, name: object, x: Tensor, y: Tensor, needed: Tensor) -> Attacked:
        """Only the `needed` rows get their attacked images, so that a checkpoint stays small."""

        def step(trials: Trials) -> Attacked:
            results = trials.attack()
            return replace(results, x_adv=results.x_adv[needed])

        results = self._block(step, Attacked, name, inputs=[x, y, needed])
        return replace(results, x_adv=x.index_put((needed,), results.x_adv))

    def _examine(self, name: object, part: Sample) -> Examined:
        inputs = [part.x, part.results.y, *records.packed(part.results).values()]
        return self._block(lambda trials: trials.examine(part.results), Examined, name, inputs)

    def _block(
        self,
        step: Callable[[Trials], Results],
        kind: type[Results],
        name: object,
        inputs: list[Tensor],
    ) -> Results:
        """Run a step, or read its checkpoint. `inputs` are x, y and all else that it depends on.

        A block has a seed of its own, so that a resumed audit ends as an unbroken one would.
        """
        subject = self.subject
        x, y = inputs[:2]
        seed = derive(self.seed, name)
        trials = Trials(subject, self.surrogate, x, y, eps=self.eps, norm=self.norm, seed=seed)
        with global_generator(seed, x.device) if subject.randomised else nullcontext():
            if self.checkpoints is None:
                return step(trials)
            about = kind.__name__, seed, self.eps, self.norm, subject.outputs, len(subject.views)
            attacked = subject.views[0] if subject.views else subject.judge
            tensors = remembered(
                lambda: records.packed(step(trials)),
                self.checkpoints,
                self.resume,
                about,
                *inputs,
                *_signatures([attacked, self.surrogate], x),
            )
            return records.unpacked(kind, tensors)


def _without_images(results: Attacked) -> Attacked:
    return replace(results, x_adv=results.x_adv.new_empty(len(results.y), 0))


def _signatures(models: list[Model | None], x: Tensor) -> list[Tensor]:
    """What tells these models from others. On blends of inputs, even their labels differ."""
    with global_generator(0, x.device):
        return [logits_of(model, (x + x.roll(1, 0)) / 2) for model in models if model is not None]
