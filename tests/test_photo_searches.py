"""What makes Square, the audit and `advlab attack` quick on photos."""

import pytest
import torch
from toy import exact_distance, linear, random_linear

import advlab
from advlab.search.convincing import convincing


def test_square_finds_a_texture_that_flat_squares_miss():
    def model(x):  # class 1 is horizontal stripes, which neither the start nor a flat square has
        energy = (255 * x.mean(1).diff(dim=1)).square().mean((1, 2)) / 16**2
        return torch.stack([0 * energy + 0.2, energy], 1)

    x = torch.full((1, 3, 64, 64), 0.5)
    x_adv = advlab.square(advlab.Oracle(model, 60), x, [0], eps=8 / 255)
    assert advlab.evaluate(model, x, [0], x_adv, eps=8 / 255).success.all()


def test_square_on_a_photo_goes_on_to_flat_squares():
    model = linear([[0] * 4096, [1 / 4096] * 4096], [1, 0])
    x = torch.full((1, 1, 64, 64), 0.5)
    oracle = advlab.Oracle(model, 800)
    x_adv = advlab.square(oracle, x, [0], eps=0.1)
    assert oracle.queries == 800 and (x_adv > x).float().mean() > 0.9


@pytest.mark.parametrize("target", [None, 7])
def test_a_convincing_attack_ends_sure_of_an_unlikely_class(target):
    model, x, y = random_linear(3, (3, 16, 16), classes=40)
    x = (255 * x).round() / 255
    x_adv = convincing(model, x, y, eps=8 / 255, target=target)
    confidence, answer = model(x_adv).softmax(1).max(1)
    assert confidence.min() >= 0.9 and torch.equal(x_adv, (255 * x_adv).round() / 255)
    assert (x_adv - x).abs().max() <= 8 / 255 + 1e-6
    if target is None:
        assert not (model(x).topk(10).indices == answer[:, None]).any()
    else:
        assert (answer == target).all()


def test_the_audit_spends_few_gradients_on_a_fragile_model_and_still_knows_the_distances():
    model, x, y = random_linear(64, (50,), classes=10)
    exact = exact_distance(model, x, y, "linf")
    rows = []
    model.register_forward_hook(lambda _, given, out: rows.append(len(out) * out.requires_grad))
    report = advlab.audit(model, x, y, eps=0.3)
    assert report.robust_accuracy == 0 and sum(rows) / len(x) < 16
    assert (report.distances / exact).quantile(0.9) < 1.01
