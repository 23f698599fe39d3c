"""The judge's checks of the budget and the range, and its rates."""

import pytest
import torch

import advlab


def bright(x):
    """Class 1 if the mean pixel is above a half."""
    above = x.flatten(1).mean(1) - 0.5
    return torch.stack([-above, above], 1)


@pytest.mark.parametrize(
    ("norm", "eps", "excess"),
    [("linf", 0.05, "0.05"), ("l2", 0.15, "0.05"), ("l1", 0.3, "0.1"), ("l0", 3, "1")],
)
def test_the_image_that_breaks_the_budget_is_named(norm, eps, excess):
    x = torch.full((3, 4), 0.3)
    x_adv = x.clone()
    x_adv[2] += 0.1
    with pytest.raises(ValueError, match=f"image #2 breaks the budget by {excess}:"):
        advlab.evaluate(bright, x, [0, 0, 0], x_adv, eps=eps, norm=norm)


def test_each_image_may_have_its_own_budget():
    x = torch.full((2, 4), 0.3)
    eps = torch.tensor([0.3, 0.1])
    assert advlab.evaluate(bright, x, [0, 0], x + eps[:, None], eps=eps).accuracy == 0.5
    with pytest.raises(ValueError, match="image #1"):
        advlab.evaluate(bright, x, [0, 0], x + 0.3, eps=eps)


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
@pytest.mark.parametrize("eps", [1e-4, 8 / 255, 0.3])
def test_rounding_alone_breaks_no_budget(norm, eps):
    x = torch.rand(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    y = bright(x).argmax(1)
    x_adv = advlab.pgd(bright, x, y, eps=eps, norm=norm, steps=3)
    assert len(advlab.evaluate(bright, x, y, x_adv, eps=eps, norm=norm).success) == 8


def test_the_image_that_leaves_the_range_is_named():
    x = torch.full((3, 4), 0.02)
    x_adv = x.clone()
    x_adv[1, 0] = -0.03
    with pytest.raises(ValueError, match="image #1 leaves that range by 0.03"):
        advlab.evaluate(bright, x, [0, 0, 0], x_adv, eps=0.05)


def test_the_flip_rate_leaves_out_images_that_were_already_wrong():
    x = torch.tensor([[0.4], [0.4], [0.9], [0.9]])
    x_adv = torch.tensor([[0.6], [0.4], [0.9], [0.9]])
    outcome = advlab.evaluate(bright, x, [0, 0, 0, 0], x_adv)
    assert outcome.success_rate == 0.75
    assert outcome.flip_rate == 0.5
    assert outcome.flip_rate.n == 2


def start_of(x, **options):
    return advlab.pgd(bright, x, torch.zeros(len(x)), eps=0.1, steps=0, **options) - x


def test_one_call_repeats_but_other_data_gets_other_noise():
    first = torch.full((4, 50), 0.4)
    second = torch.full((4, 50), 0.3)
    assert torch.equal(start_of(first), start_of(first.clone()))
    assert (start_of(first) - start_of(second)).abs().mean() > 0.04


def test_no_seed_follows_torchs_generator():
    x = torch.full((4, 50), 0.4)
    with torch.random.fork_rng():
        torch.manual_seed(1)
        first = start_of(x, seed=None)
        second = start_of(x, seed=None)
        torch.manual_seed(1)
        assert torch.equal(start_of(x, seed=None), first)
    assert not torch.equal(first, second)
