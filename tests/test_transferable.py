"""`transferable`, and the half precision that it may use."""

import pytest
import torch
from torch import nn
from toy import linear, random_linear

import advlab
import models
from advlab.core.goal import Goal
from advlab.search import precision
from advlab.search.leads import log_odds


def two_classes(*weights):
    return linear([[0] * len(weights), weights], [5, 0])


@pytest.mark.parametrize("steps", [1, 3, 20])
@pytest.mark.parametrize("group", [list, tuple, nn.ModuleList])
def test_it_reaches_the_corner_that_is_best_for_the_surrogates_together(steps, group):
    surrogates = group([two_classes(3, -1, 1), two_classes(-1, 3, -2)])
    x = torch.full((1, 3), 0.5)
    x_adv = advlab.transferable(surrogates, x, [0], eps=0.1, steps=steps)
    assert torch.allclose(x_adv, torch.tensor([[0.6, 0.6, 0.4]]))


@pytest.mark.parametrize("target", [None, torch.tensor([2, 3])])
def test_log_odds_lead_where_cross_entropy_does_and_never_saturate(target):
    goal = Goal(torch.tensor([0, 1]), target)
    logits = torch.tensor([[3.0, 1, 0, 2], [0, 4, 1, 3]], requires_grad=True)
    (ours,) = torch.autograd.grad(log_odds(logits, goal).sum(), logits)
    (theirs,) = torch.autograd.grad(goal.loss(logits).sum(), logits)
    assert torch.cosine_similarity(ours, theirs).min() > 0.9999
    (sure,) = torch.autograd.grad(log_odds(1000 * logits, goal).sum(), logits)
    assert sure.abs().amax(1).min() >= 999


def test_each_surrogate_gives_one_gradient_a_step():
    model, x, y = random_linear(7, (3, 5, 9))
    rows = []
    model.register_forward_hook(lambda _, inputs, out: rows.append(len(out)))
    advlab.transferable([model, model], x, y, eps=0.1, steps=6)
    assert rows.count(7) == 12


def test_the_seed_decides_the_views():
    model, x, y = random_linear(2, (1, 60, 70))
    first, again, other = (advlab.transferable(model, x, y, eps=0.1, seed=s) for s in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_bad_surrogates_are_named():
    model, x, y = random_linear(3)
    for surrogates, message in [
        ([], "empty"),
        ([model, "resnet18"], "is a str"),
        ([model, random_linear(classes=6)[0]], r"\[4, 6\] classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            advlab.transferable(surrogates, x, y, eps=0.1)


@pytest.mark.slow
def test_on_the_digits_it_transfers_better_than_pgd(model_a, digits):
    x, y = digits[0][:300], digits[1][:300]
    surrogate = models.load("a2")
    ours, plain = (
        advlab.evaluate(model_a, x, y, attack(surrogate, x, y, eps=0.07)).success_rate
        for attack in (advlab.transferable, advlab.pgd)
    )
    assert ours > plain > 0.2


@pytest.mark.parametrize(
    ("side", "hardware", "half"), [(96, True, True), (96, False, False), (32, True, False)]
)
def test_half_precision_is_for_large_inputs_on_hardware_that_has_it(
    side, hardware, half, monkeypatch
):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: hardware)
    model, x, y = random_linear(1, (3, side, side))
    seen = set()
    model.register_forward_hook(lambda _, inputs, out: seen.add(out.dtype))
    x_adv = advlab.transferable(model, x, y, eps=0.03, steps=2)
    assert (torch.bfloat16 in seen) == half
    assert x_adv.dtype == model[1].weight.dtype == torch.float32


def test_a_model_that_fails_in_half_precision_runs_in_its_own(monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)
    model, x, y = random_linear(1, (3, 96, 96))

    def logged(batch):
        logits = model(batch)
        logits.detach().numpy()  # NumPy has no bfloat16
        return logits

    x_adv = advlab.transferable(logged, x, y, eps=0.03, steps=2)
    assert (x_adv - x).abs().max() == pytest.approx(0.03, abs=1e-6)
