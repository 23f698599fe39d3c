"""Make the mutants once, keeping those that are still accurate, and ask them about inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from advlab.core.seeds import Random, derive
from advlab.mutation.hypothesis import Bounds, Detection
from advlab.mutation.network import MutableCopy, Mutant

KEPT_ACCURACY = 0.9  # as a share of the original's accuracy
TRIES = 20  # candidates for each mutant kept, before giving up
ROUND = 100  # candidates that share one pass of the original


@dataclass(frozen=True)
class Pool:
    network: MutableCopy
    mutants: Sequence[Mutant]
    shape: tuple[int, ...]  # of one input
    normal_flips: Tensor  # `flips` of the normal inputs that the original gets right
    tried: int

    def flips(self, x: Tensor) -> Tensor:
        """(N, mutants): whether each mutant's label differs from the original's."""
        flips = torch.zeros(len(x), len(self.mutants), dtype=torch.bool, device=x.device)
        for rows, trace in self.network.traces(x):
            label = trace.logits.argmax(1)
            for i, mutant in enumerate(self.mutants):
                flips[rows, i] = self.network.logits(mutant, trace).argmax(1) != label
        return flips

    def decide(self, x: Tensor, bounds: Bounds) -> Detection:
        """Ask one mutant after another, each about the inputs that are still undecided."""
        changes = torch.zeros(len(x), dtype=torch.long, device=x.device)
        used = torch.zeros_like(changes)
        low = bounds.low.tolist()
        high = bounds.high.tolist()
        for rows, trace in self.network.traces(x):
            label = trace.logits.argmax(1)
            todo = torch.arange(rows.start, rows.stop, device=x.device)
            z = torch.zeros_like(todo)
            for i, mutant in enumerate(self.mutants):
                z += self.network.logits(mutant, trace).argmax(1) != label
                undecided = (low[i] < z) & (z < high[i])
                if undecided.all() and i + 1 < len(self.mutants):
                    continue
                changes[todo] = z
                used[todo] = i + 1
                if not undecided.any():
                    break
                keep = undecided.nonzero()[:, 0]
                trace = trace[keep]
                label = label[keep]
                todo = todo[keep]
                z = z[keep]
        return bounds.verdicts(changes, used)


def make_pool(
    network: MutableCopy, x: Tensor, y: Tensor, *, operator: str, rate: float, size: int, seed: int
) -> Pool:
    original = network.labels(x, y)
    correct = original == y
    needed = KEPT_ACCURACY * correct.sum()
    random = Random(derive(seed, "mutants"))
    mutants: list[Mutant] = []
    flips = []
    tried = 0
    while len(mutants) < size:
        if tried >= max(2 * ROUND, TRIES * len(mutants)):
            raise ValueError(
                f"only {len(mutants)} of {tried} mutants differ from the model and keep "
                f"{KEPT_ACCURACY:.0%} of its accuracy; lower rate={rate} or try another operator"
            )
        count = min(ROUND, size - len(mutants))
        drawn = [network.mutate(operator, rate, random) for _ in range(count)]
        candidates = [mutant for mutant in drawn if mutant]
        tried += count
        labels, differs = _labels(network, candidates, x)
        for i, mutant in enumerate(candidates):
            if differs[i] and (labels[i] == y).sum() >= needed:
                mutants.append(mutant)
                flips.append(labels[i] != original)

    # A misread input lies near a boundary, as an attacked one does. Counted as normal, it would
    # raise the threshold until attacks pass.
    normal_flips = torch.stack(flips, 1)[correct].cpu()
    return Pool(network, mutants, tuple(x.shape[1:]), normal_flips, tried)


def _labels(network: MutableCopy, mutants: list[Mutant], x: Tensor) -> tuple[Tensor, list[bool]]:
    """Each mutant's labels, and whether any logit moved (a dead neuron's change moves none)."""
    labels = torch.zeros(len(mutants), len(x), dtype=torch.long, device=x.device)
    differs = [False] * len(mutants)
    for rows, trace in network.traces(x):
        for i, mutant in enumerate(mutants):
            logits = network.logits(mutant, trace)
            labels[i, rows] = logits.argmax(1)
            differs[i] = differs[i] or not torch.equal(logits, trace.logits)
    return labels, differs
