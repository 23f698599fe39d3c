"""`to_8bit` against brute force, and through real PNG files."""

import io
import itertools

import pytest
import torch
from toy import linear, random_linear, relu_network

import advlab
from advlab.cli.loading.photos import fit, open_photo, png_bytes
from advlab.core.rows import size


def rounded(x):
    return (255 * x).round() / 255


def on_the_grid(n=12, d=10, seed=0):
    model, x, _ = relu_network(n, d, seed=seed, dtype=torch.float32)
    x = rounded(x)
    return model, x, model(x).argmax(1)


def faint():
    """Many pixels that each matter little, as in a photo: the boundary is 0.2 levels away."""
    weight = torch.randn(192, generator=torch.Generator().manual_seed(0))
    x = torch.full((2, 3, 8, 8), 100 / 255)
    bias = -(100 * weight.sum() + 0.2 * weight.abs().sum()) / 255
    return linear(torch.stack([0 * weight, weight]), [0, bias]), x, torch.zeros(2).long()


@pytest.mark.parametrize("attack", [advlab.minimal, advlab.deepfool])
def test_a_success_that_rounding_undoes_survives_a_png_file(attack):
    model, x, y = faint()
    x_adv = attack(model, x, y)
    assert model(x_adv).argmax(1).all() and not model(rounded(x_adv)).argmax(1).any()
    saved = advlab.to_8bit(model, x, y, x_adv)
    read = torch.stack([fit(open_photo(io.BytesIO(png_bytes(image))), None) for image in saved])
    assert torch.equal(read / 255, saved) and model(saved).argmax(1).all()

    # The fewest pixels that can do it, with one level each
    steepest = model[1].weight[1].abs().sort(descending=True).values
    fewest = (steepest.cumsum(0) < 0.2 * steepest.sum()).sum() + 1
    assert (size(255 * (saved - x), "l1").round() <= fewest + 1).all()


def test_it_is_about_as_near_as_brute_force():
    model, x, _ = random_linear(30, (5,), classes=2)
    x = rounded(x)
    y = model(x).argmax(1)
    x_adv = advlab.minimal(model, x, y)
    moves = torch.tensor(list(itertools.product(range(-2, 3), repeat=5))) / 255
    points = rounded(x_adv)[:, None] + moves
    wrong = model(points.flatten(0, 1)).argmax(1).view(30, -1) != y[:, None]
    nearest = (points - x_adv[:, None]).norm(dim=2).where(wrong, torch.inf).amin(1)
    saved = advlab.to_8bit(model, x, y, x_adv)
    assert (model(saved).argmax(1) != y).all()
    assert (size(saved - x_adv, "l2") / nearest).mean() < 1.1


@pytest.mark.parametrize("norm", ["linf", "l2", "l0"])
@pytest.mark.parametrize("targeted", [False, True])
def test_every_smallest_success_holds_on_a_nonlinear_model(norm, targeted):
    model, x, y = on_the_grid()
    target = (y + 1) % 4 if targeted else None
    x_adv = advlab.minimal(model, x, y, norm=norm, target=target, steps=8)
    saved = advlab.to_8bit(model, x, y, x_adv, norm=norm, target=target)
    before = advlab.evaluate(model, x, y, x_adv, target).success
    assert before.any() and torch.equal(advlab.evaluate(model, x, y, saved, target).success, before)
    assert torch.equal(saved, rounded(saved)) and (saved - x_adv).abs().max() <= 2 / 255


@pytest.mark.parametrize(("norm", "eps"), [("linf", 20.7 / 255), ("l2", 0.2), ("l1", 0.4)])
@pytest.mark.parametrize("off_the_grid", [0, 0.001])
def test_rounding_never_breaks_the_budget(norm, eps, off_the_grid):
    model, x, y = on_the_grid(40)
    x = (x + off_the_grid).clamp(0, 1)
    x_adv = advlab.pgd(model, x, y, eps=eps, norm=norm)
    assert size(rounded(x_adv) - x, norm).max() > eps + 1e-4
    saved = advlab.to_8bit(model, x, y, x_adv, eps=eps, norm=norm)
    held = advlab.evaluate(model, x, y, saved, eps=eps, norm=norm).success
    assert held.sum() >= advlab.evaluate(model, x, y, x_adv).success.sum() - 2 > 5
    assert torch.equal(saved[held], rounded(saved[held])) and torch.equal(saved[~held], x[~held])


@pytest.mark.parametrize("levels", [1, 2, 2.5])
def test_no_pixel_of_a_large_image_between_the_levels_slips_past_the_budget(levels):
    x = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))

    def model(batch):
        return torch.stack([0 * batch[:, 0, 0, 0], (batch - x).mean((1, 2, 3)) - 0.001], 1)

    x_adv = (x + levels / 255).clamp(0, 1)
    saved = advlab.to_8bit(model, x, [0], x_adv, eps=levels / 255)
    assert advlab.evaluate(model, x, [0], saved, eps=levels / 255).success.all()


def test_under_l0_only_the_attacked_pixels_change():
    model, x, y = faint()
    x_adv = advlab.minimal(model, x, y)
    chosen = (x_adv - x).abs() > (x_adv - x).abs().median()
    x_adv = x + 1.1 * (x_adv - x) * chosen
    saved = advlab.to_8bit(model, x, y, x_adv, norm="l0", eps=96)
    assert model(saved).argmax(1).all() and torch.equal(saved[~chosen], x[~chosen])


def test_the_clean_image_comes_back_where_nothing_can_be_saved():
    model, x, y = faint()
    x_adv = advlab.minimal(model, x, y)
    saved = advlab.to_8bit(model, x, y, x_adv, eps=torch.tensor([0.9, 1]) / 255)
    assert torch.equal(saved[0], x[0]) and model(saved).argmax(1).tolist() == [0, 1]
    assert torch.equal(advlab.to_8bit(model, x, y, x.lerp(x_adv, 0.5)), x)


def test_an_image_that_works_already_is_only_rounded():
    model, x, y = faint()
    x_adv = advlab.fgsm(model, x, y, eps=3.3 / 255)
    assert torch.equal(advlab.to_8bit(model, x, y, x_adv), rounded(x_adv))


@pytest.mark.parametrize("hidden", [torch.Tensor.detach, lambda logits: logits.argmax(1)])
def test_it_needs_no_gradient(hidden):
    model, x, y = faint()
    x_adv = advlab.minimal(model, x, y, norm="linf")
    saved = advlab.to_8bit(lambda batch: hidden(model(batch)), x, y, x_adv)
    assert model(saved).argmax(1).all() and (saved - x).abs().max() < 1.01 / 255


def test_a_wrong_x_adv_is_named():
    model, x, y = faint()
    with pytest.raises(ValueError, match="x_adv has shape"):
        advlab.to_8bit(model, x, y, x[:1])
