"""FGSM, PGD, DeepFool, greedy L0, EOT and stickers against answers worked out on paper."""

import itertools

import pytest
import torch
from torch import nn
from toy import exact_distance, lin, linear, random_linear

import advlab
from advlab.core.rows import size
from advlab.core.seeds import Random

NORMS = ["linf", "l2", "l1"]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("attack", [advlab.fgsm, advlab.pgd])
def test_flips_a_two_class_linear_model_exactly_at_the_dual_norm_distance(attack, norm):
    model, x, y = random_linear(classes=2)
    distance = exact_distance(model, x, y, norm)
    options = {"random_start": False} if attack is advlab.pgd else {}
    for factor in 0.99, 1.01:
        x_adv = attack(model, x, y, eps=factor * distance, norm=norm, **options)
        assert (advlab.evaluate(model, x, y, x_adv).success == (factor > 1)).all()


def test_a_random_start_cannot_leave_the_ball():
    model, x, y = lin(100)
    x_adv = advlab.pgd(model, x, y, eps=0.05, steps=1, step_size=0.05)
    assert size(x_adv - x, "linf").max() <= 0.05 + 1e-7
    assert not advlab.evaluate(model, x, y, x_adv).success.any()


def test_projection_leaves_inner_points_alone():
    model, x, y = lin()
    x_adv = advlab.pgd(model, x, y, eps=0.3, norm="l2", steps=1, step_size=0.01, random_start=False)
    assert x_adv[0].tolist() == pytest.approx([0.506, 0.508])


@pytest.mark.parametrize("norm", NORMS)
def test_random_starts_are_uniform_in_the_ball(norm):
    model, x, y = lin(4000)
    radii = size(advlab.pgd(model, x, y, eps=0.2, norm=norm, steps=0) - x, norm)
    assert (radii <= 0.1).float().mean() == pytest.approx(0.25, abs=0.025)


def test_the_l1_step_skips_pixels_that_cannot_move():
    model, y = linear([[0, 0, 0], [-9, 2, 1]], [0, -5]), torch.tensor([0])
    x_adv = advlab.fgsm(model, torch.tensor([[0, 0.75, 0.5]]), y, eps=0.5, norm="l1")
    assert x_adv.tolist() == [[0, 1, 0.75]]


@pytest.mark.parametrize("norm", NORMS)
def test_exact_projection_beats_every_feasible_grid_point(norm):
    random = Random(0)
    x, point = random.uniform(30, 2), random.uniform(30, 2, low=-1, high=2)
    nearest = advlab.project(point, x, eps=0.4, norm=norm)
    assert size(nearest - x, norm).max() <= 0.4 + 1e-6 and 0 <= nearest.min() <= nearest.max() <= 1
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 101)] * 2)
    for centre, wanted, found in zip(x, point, nearest, strict=True):
        feasible = grid[size(grid - centre, norm) <= 0.4]
        assert (found - wanted).norm() <= size(feasible - wanted, "l2").min() + 1e-5


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("seed", range(5))
def test_projection_satisfies_the_obtuse_angle_condition(norm, seed):
    random = Random(seed)
    x, point = random.normal(50, 40).clamp(0, 1), random.normal(50, 40)
    eps = random.uniform(50, high=3)
    nearest = advlab.project(point, x, eps=eps, norm=norm)
    on_the_rim = advlab.project(random.normal(50, 40), x, eps=eps, norm=norm)
    for other in random.in_ball(x, eps, norm), on_the_rim:
        assert ((point - nearest) * (other - nearest)).sum(1).max() <= 1e-4


def test_vanished_gradients_are_reported_and_the_margin_loss_still_works():
    model, x, y = lin()

    def scaled(batch):
        return 1000 * model(batch)

    with pytest.warns(advlab.VanishedGradientWarning):
        assert torch.equal(advlab.fgsm(scaled, x, y, eps=0.1), x)
    assert scaled(advlab.pgd(scaled, x, y, eps=0.1, loss="margin")).argmax() == 1


def test_a_tiny_gradient_still_gives_a_full_l2_step():
    model, x, y = lin()
    x_adv = advlab.fgsm(lambda batch: 150 * model(batch), x, y, eps=0.2, norm="l2")
    assert x_adv[0].tolist() == pytest.approx([0.62, 0.66])


def test_restarts_keep_every_success_and_early_stopping_loses_none(model_a, digits):
    x, y = (part[:100] for part in digits)

    def fooled(**options):
        x_adv = advlab.pgd(model_a, x, y, eps=0.05, steps=5, **options)
        return advlab.evaluate(model_a, x, y, x_adv).success

    once = fooled()
    assert 0 < once.sum() < 100
    assert fooled(restarts=3)[once].all() and fooled(early_stop=True)[once].all()


@pytest.mark.parametrize("overshoot", [0.02, 0.5])
def test_deepfool_overshoots_by_the_stated_factor(overshoot):
    model, x, y = lin()
    length = (advlab.deepfool(model, x, y, overshoot=overshoot) - x).norm()
    assert length == pytest.approx((0.1 + 1e-4) * (1 + overshoot), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_deepfool_finds_the_nearest_boundary_of_a_linear_model(seed):
    model, x, y = random_linear(classes=10, seed=seed)
    found = advlab.evaluate(model, x, y, advlab.deepfool(model, x, y, overshoot=0)).size("l2")
    assert torch.allclose(found, exact_distance(model, x, y, "l2") + 1e-4, rtol=1e-3, atol=5e-5)


def test_bisection_finds_the_exact_linf_distance():
    model, x, y = lin()
    x_adv = advlab.smallest_eps(model, x, y, method=advlab.fgsm, rounds=16)
    assert size(x_adv - x, "linf") == pytest.approx(0.5 / 7, abs=1e-4)


def test_greedy_l0_matches_brute_force_on_a_two_class_linear_model():
    model, x, _ = random_linear(shape=(5,), classes=2)
    x = (5 * x - 2).clamp(0, 1)
    y = model(x).argmax(1)
    found = advlab.evaluate(model, x, y, advlab.greedy_l0(model, x, y)).size("l0")
    choices = torch.tensor(list(itertools.product([0.0, 1.0, torch.nan], repeat=5)))
    for row, label, pixels in zip(x, y, found, strict=True):
        candidates = choices.where(~choices.isnan(), row)
        assert pixels == size(candidates - row, "l0")[model(candidates).argmax(1) != label].min()


def test_least_likely_is_the_smallest_logit():
    model = linear([[0.0], [1], [-1]], [0, 0, 0.5])
    assert advlab.least_likely(model, torch.tensor([[0.1], [0.9]])).tolist() == [0, 2]


def test_eot_attacks_what_the_model_sees_after_the_transform():
    model, x, y = linear([[0, 0], [1, 0]], [0, -1]), torch.full((1, 2), 0.5), torch.tensor([0])
    x_adv = advlab.eot_pgd(model, x, y, eps=0.1, transform=lambda v: v.flip(1), random_start=False)
    assert x_adv[0].tolist() == pytest.approx([0.5, 0.6])


def test_black_pixels_can_move_through_the_camera():
    model, x = linear([[0] * 16, [1] * 16], [0, -9]), torch.zeros(1, 1, 4, 4)
    options = {"eps": 0.1, "transform": advlab.random_transform, "random_start": False}
    assert (advlab.eot_pgd(model, x, torch.tensor([0]), **options) > 0.09).all()


def test_the_camera_shifts_by_at_most_one_pixel_and_needs_images():
    x = torch.zeros(200, 1, 5, 5)
    x[:, :, 2, 2] = 1
    brightest = advlab.random_transform(x, Random(0)).flatten(1).argmax(1)
    assert set(brightest.tolist()) == {6, 7, 8, 11, 12, 13, 16, 17, 18}
    with pytest.raises(ValueError, match="images only"):
        advlab.random_transform(torch.zeros(3, 4))


def test_a_sticker_changes_only_its_mask_and_reaches_the_best_corner():
    model, x, y = random_linear(shape=(1, 4, 4), classes=2)
    mask = torch.eye(4).bool()
    x_adv = advlab.patch_attack(model, x, y, mask=mask, loss="margin")
    assert torch.equal(x_adv[..., ~mask], x[..., ~mask])
    uphill = (model[1].weight[1 - y] > model[1].weight[y]).view(x.shape)
    assert torch.equal(x_adv[..., mask], uphill[..., mask].float())


def test_a_model_that_works_in_place_or_ends_in_a_sigmoid():
    model, x, y = lin()
    in_place = advlab.pgd(lambda batch: model(batch.sub_(0.5) + 0.5), x, y, eps=0.1)
    assert in_place[0].tolist() == pytest.approx([0.6, 0.6]) and (x == 0.5).all()
    probability = nn.Sequential(linear([[3, 4]], [-4]), nn.Sigmoid())
    assert (advlab.deepfool(probability, x, y) - x).norm() == pytest.approx(
        1.02 * (0.1 + 1e-4), rel=1e-3
    )
    with pytest.raises(ValueError, match="two columns"):
        advlab.nes(advlab.Oracle(probability), x, y, eps=0.1)


def test_logits_that_happen_to_sum_to_one_are_still_logits():
    model, x, y = lin()[0], torch.tensor([[1.0, 0.5]]), torch.tensor([1])
    assert model(x).tolist() == [[0, 1]]
    assert (advlab.deepfool(model, x, y) - x).norm() == pytest.approx(0.204, rel=1e-3)
    assert model(advlab.square(advlab.Oracle(model), x, y, eps=0.15)).argmax() == 0


def test_a_model_without_gradients_is_refused():
    model, x, y = lin()
    with pytest.raises(ValueError, match="advlab.Oracle"):
        advlab.fgsm(lambda batch: model(batch).detach(), x, y, eps=0.1)


def test_the_judge_counts_every_row_and_gives_failures_infinite_size():
    model, x, y = lin(4)
    y[3] = 1
    x_adv = x + torch.tensor([[0.12, 0.16], [0.01, 0], [0, 0], [0, 0]])
    outcome = advlab.evaluate(model, x, y, x_adv)
    assert (outcome.success_rate, outcome.accuracy) == (0.5, 0.5)
    assert outcome.size("l2").tolist() == pytest.approx([0.2, torch.inf, torch.inf, 0])
    assert outcome.accuracy.interval == pytest.approx((0.15, 0.85), abs=1e-3)


@pytest.mark.parametrize("name", ["steps", "seed", "mask", "transform", "loss"])
def test_a_wrong_option_is_named(name):
    options = {"mask": torch.ones(2), name: {"transform": 3, "seed": -1}.get(name)}
    with pytest.raises(ValueError, match=f"{name} is"):
        advlab.patch_attack(*lin(), **options)
