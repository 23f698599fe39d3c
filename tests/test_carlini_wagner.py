"""The Carlini-Wagner attacks against closed forms and brute force."""

import math
from itertools import combinations

import pytest
import torch
from toy import exact_distance, lin, linear, random_linear

import advlab
from advlab.attacks.carlini_wagner import BY_NORM
from advlab.attacks.cw_variants import BOXES, OBJECTIVES, OTHER_OBJECTIVES, Linearised
from advlab.attacks.projection import room
from advlab.core.goal import Goal
from advlab.core.rows import size
from advlab.targets import every_target, random_targets

every_norm = pytest.mark.parametrize("norm", BY_NORM)


def sizes(norm, model, x, y, target=None, **options):
    x_adv = BY_NORM[norm](model, x, y, target=target, **options)
    return advlab.evaluate(model, x, y, x_adv, target).size(norm)


def assert_just_above(found, exact, share=0.02):
    assert (found >= exact * (1 - 1e-4)).all() and (found <= exact * (1 + share)).all()


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize(("norm", "exact"), [("l2", 0.1), ("linf", 0.5 / 7), ("l0", 1)])
def test_two_features(norm, exact, box):
    assert_just_above(sizes(norm, *lin(), box=box), exact)


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("seed", range(2))
def test_exact_distance_of_a_linear_model(norm, seed):
    model, x, y = random_linear(50, (30,), 2, seed)
    assert_just_above(sizes(norm, model, x, y), exact_distance(model, x, y, norm))


def test_among_many_classes_it_reaches_the_boundary_that_it_heads_for():
    """The margin leads towards the runner-up, which need not be the nearest class."""
    model, x, y = random_linear(50, (30,), 10)
    outcome = advlab.evaluate(model, x, y, advlab.cw_l2(model, x, y))
    ratio = outcome.size("l2") / exact_distance(model, x, y, "l2", outcome.prediction)
    assert ratio.min() >= 1 and ratio.median() <= 1.01


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_exact_distance_to_a_target_with_a_kappa_for_each_row(norm):
    model, x, y = random_linear(20, (30,), classes=2)
    kappa, gap = torch.linspace(0, 4, 20), advlab.margin(model(x), y).detach()
    exact = exact_distance(model, x, y, norm, 1 - y) * (gap + kappa) / gap
    assert_just_above(sizes(norm, model, x, y, 1 - y, kappa=kappa), exact)


@pytest.mark.parametrize(
    ("norm", "exact", "box"),
    [*(("l2", 0.2, b) for b in BOXES), ("linf", 0.2 / 2**0.5, "projected")],
)
def test_black_and_white_pixels_move_but_only_inwards(norm, exact, box):
    model = linear([[0] * 4, [1, -1, -9, 9]], [8 + 0.2 * 2**0.5, 0])
    x, y = torch.tensor([[0.0, 1, 0, 1]]), torch.tensor([0])
    assert_just_above(sizes(norm, model, x, y, box=box), exact)


@pytest.mark.parametrize("box", BOXES)
def test_l0_is_near_the_fewest_pixels_by_brute_force(box):
    model, x, y = random_linear(30, (8,), classes=2)
    x = (10 * x - 4.5).clamp(0, 1)
    y, weight = model(x).argmax(1), model[1].weight.detach()
    g = weight[1 - y] - weight[y]
    gains, gap = g.abs() * room(x, g), advlab.margin(model(x), y)
    fewest = torch.full((30,), torch.inf)
    for k in range(8, 0, -1):
        for pixels in combinations(range(8), k):
            fewest[gains[:, pixels].sum(1) > gap] = k
    found = sizes("l0", model, x, y, box=box)
    assert fewest.max() > 1 and (found >= fewest).all() and (found <= fewest + 1).all()
    assert (found == fewest).float().mean() >= 0.8


def test_l0_keeps_the_pixel_that_does_most_not_those_that_move_most():
    """The margin is 4. The first pixel can move only by 0.1, which gains 3; any other gains 1.2."""
    model = linear([[0] * 5, [30, 1.2, 1.2, 1.2, 1.2]], [27 + 4, 0])
    x, y = torch.tensor([[0.9, 0, 0, 0, 0]]), torch.tensor([0])
    assert sizes("l0", model, x, y).item() == 2


def test_linf_with_the_penalty_of_the_paper():
    model, x, y = random_linear(20, (30,), classes=2)
    exact = exact_distance(model, x, y, "linf")
    assert_just_above(sizes("linf", model, x, y, c=0.03, steps=100), exact, 0.1)


def test_fixed_c_has_the_threshold_of_the_linear_model():
    """The minimum of |delta|^2 + c f lies at c |w| / 2, so LIN flips from c = 0.04."""
    model, x, y = lin(2)
    found = sizes("l2", model, x, y, c=torch.tensor([0.02, 0.06]), lr=0.005)
    assert found[0] == torch.inf
    assert_just_above(found[1], 0.1)


def test_with_too_large_a_rate_it_returns_the_closest_success_not_the_last():
    model, x, y = lin()
    visited = []
    x_adv = advlab.cw_l2(lambda p: model(visited.append(p.detach()) or p), x, y, c=1, lr=0.5)
    points = torch.cat(visited[-202:-1])
    distances = size(points - x, "l2").where(model(points).argmax(1) == 1, torch.inf)
    assert distances.argmin() < 200 and torch.equal(x_adv[0], points[distances.argmin()])


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("box", BOXES)
def test_every_objective_in_every_box(objective, box):
    model, x, y = lin()
    keeps_pulling = objective in ("f3", "f4", "probability", "log_probability")  # exercise 3a
    found = sizes("l2", model, x, y, objective=objective, box=box)
    assert_just_above(found, 0.1, 0.25 if keeps_pulling else 0.02)


def test_objectives_have_their_formulas():
    p = torch.tensor([[0.6, 0.3, 0.1]])
    y, target, log = torch.tensor([0]), torch.tensor([1]), math.log
    expected = {
        "f1": -log(0.3) - 1,
        "f2": 0.3,
        "f3": log(1 + torch.e**0.3) - log(2),
        "f4": 0.2,
        "f5": -log(0.6),
        "f7": log(3) - log(2),
    }
    for name, value in expected.items():
        assert OTHER_OBJECTIVES[name](p.log(), Goal(y, target)).item() == pytest.approx(
            value, abs=1e-6
        )
    assert OTHER_OBJECTIVES["probability"](p.log(), Goal(y)).item() == pytest.approx(0.6)
    assert OTHER_OBJECTIVES["log_probability"](p.log(), Goal(y)).item() == pytest.approx(log(0.6))


@every_norm
@pytest.mark.parametrize("scale", [0.01, 1000, 100_000])
def test_the_scale_of_the_logits_does_not_matter(norm, scale):
    model, x, y = lin()
    scaled = sizes(norm, lambda p: scale * model(p), x, y)
    assert scaled.item() == pytest.approx(sizes(norm, model, x, y).item(), rel=0.02)


@every_norm
def test_kappa_is_reached_or_the_row_stays_clean(norm):
    model, x, y = lin(2)  # the margin cannot fall below -3
    x_adv = BY_NORM[norm](model, x, y, kappa=torch.tensor([2.0, 4.0]))
    assert advlab.margin(model(x_adv), y)[0] < -2 and torch.equal(x_adv[1], x[1])


def test_a_long_failing_search_stays_finite():
    model, x, y = lin()
    model.register_forward_pre_hook(lambda _, inputs: None if inputs[0].isfinite().all() else 1 / 0)
    assert torch.equal(advlab.cw_l2(model, x, y, kappa=4, rounds=40), x)


@every_norm
def test_a_tie_is_broken(norm):
    model, x = linear([[0, 0], [1, -1]], [0, 0]), torch.full((1, 2), 0.5)
    assert sizes(norm, model, x, torch.tensor([0])) <= (1 if norm == "l0" else 1e-3)


@every_norm
def test_a_warm_start_is_never_lost(norm):
    model, x, y = random_linear(20, (30,))
    start = BY_NORM[norm](model, x, y, kappa=1)
    assert (sizes(norm, model, x, y, start=start, steps=1) <= size(start - x, norm)).all()


@every_norm
def test_restarts_leave_a_flat_spot(norm):
    def model(p):
        return 10 * ((p - 0.5).abs() - 0.1).relu().sum(1) - 1

    x, y = torch.full((8, 2), 0.5), torch.zeros(8).long()
    with pytest.warns(advlab.VanishedGradientWarning):
        assert sizes(norm, model, x, y).isinf().all()
        assert sizes(norm, model, x, y, restarts=3, rounds=3).isfinite().all()


@every_norm
@pytest.mark.parametrize("bad", [{"objective": "f8"}, {"box": "sigmoid"}, {"kappa": -1}])
def test_bad_options_are_named(norm, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        BY_NORM[norm](*lin(), **bad)


def test_every_target_gives_best_average_and_worst():
    model = linear([[0, 0], [10, 0], [0, 10]], [0, -6, -8])
    x, y = torch.full((1, 2), 0.5), torch.tensor([0])
    found = every_target(advlab.cw_l2, model, x, y, norm="l2")
    assert found.targets.tolist() == [[1, 2]] and model(found.x_adv[0]).argmax(1).tolist() == [1, 2]
    cases = {name: size.item() for name, size in found.cases.items()}
    assert cases == pytest.approx({"best": 0.1, "average": 0.2, "worst": 0.3}, rel=0.02)


def test_random_targets_are_uniform_over_the_wrong_classes():
    counts = random_targets(torch.full((3000,), 2), 4).bincount()
    assert counts[2] == 0 and (counts[[0, 1, 3]] - 1000).abs().max() < 100


def _plane(squash):
    """A model with a flat boundary, some inputs, their labels and their distances to it."""
    generator = torch.Generator().manual_seed(0)
    w = torch.randn(36, generator=generator)
    x = 0.25 + torch.rand(12, 36, generator=generator) / 2

    def model(batch):
        score = squash((batch - 0.5) @ w)
        return torch.stack([score, -score], 1)

    return model, x, model(x).argmax(1), ((x - 0.5) @ w).abs() / w.norm()


def test_a_model_that_is_nearly_flat_at_x_does_not_mislead_the_first_c():
    model, x, y, _ = _plane(lambda score: 3 * torch.tanh(4 * score))
    linear = Linearised.at(model, x, Goal(y))
    assert (linear.gap / linear.slope()).max() > 1000  # in a box whose diagonal is 6
    assert linear.first_c().max() < 100  # halving would never come down from millions


def test_the_search_returns_from_a_far_start():
    model, x, y, exact = _plane(lambda score: score)
    found = advlab.evaluate(model, x, y, advlab.cw_l2(model, x, y, start=1 - x)).size("l2")
    assert (found < 1.2 * exact).all()
