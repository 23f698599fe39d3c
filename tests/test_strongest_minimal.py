"""`strongest` and `minimal` against closed forms and brute force."""

import itertools

import pytest
import torch
from torch import nn
from toy import exact_distance, lin, linear, random_linear, relu_network

import advlab
from advlab.core import rows as batching
from advlab.core.goal import flat_gradients_expected
from advlab.core.rows import size
from advlab.search.smoothing import SmoothRelus

both_norms = pytest.mark.parametrize("norm", ["linf", "l2"])


def smallest(model, x, y, norm):
    return advlab.evaluate(model, x, y, advlab.minimal(model, x, y, norm=norm)).size(norm)


@pytest.mark.parametrize("scale", [0.1, 1, 1000])
@pytest.mark.parametrize(("norm", "expected"), [("l2", 0.1), ("linf", 0.5 / 7), ("l0", 1)])
def test_minimal_finds_the_known_distance_at_any_logit_scale(norm, expected, scale):
    model, x, y = lin()
    found = smallest(lambda batch: scale * model(batch), x, y, norm).item()
    assert expected <= found <= 1.003 * expected


@both_norms
@pytest.mark.parametrize("seed", range(3))
def test_minimal_finds_the_nearest_of_several_boundaries(norm, seed):
    model, x, y = random_linear(50, seed=seed)
    ratio = smallest(model, x, y, norm) / exact_distance(model, x, y, norm)
    assert ratio.min() >= 1 and ratio.quantile(0.9) <= 1.01


@pytest.mark.parametrize(("norm", "expected"), [("l2", 0.325), ("linf", 0.325)])
def test_minimal_works_round_a_pixel_that_cannot_move(norm, expected):
    model, x, y = linear([[0, 0], [4, 4]], [0, -7.3]), torch.tensor([[1, 0.5]]), torch.tensor([0])
    assert smallest(model, x, y, norm).item() == pytest.approx(expected, rel=0.003)


def test_minimal_l0_matches_brute_force():
    model, x, _ = random_linear(30, (6,), classes=2)
    model[1].bias.data[0] += 6
    y = model(x).argmax(1)
    choices = torch.tensor(list(itertools.product([0.0, 1.0, -1.0], repeat=6)))
    points = choices.where(choices >= 0, x[:, None])
    wrong = model(points.flatten(0, 1)).argmax(1).view(len(x), -1) != y[:, None]
    fewest = (choices >= 0).sum(1).float().where(wrong, torch.inf).amin(1)
    assert fewest.max() > 1 and torch.equal(smallest(model, x, y, "l0"), fewest)


@pytest.mark.parametrize("kappa", [0, 2])
def test_minimal_l0_reaches_a_target_by_kappa_with_nearly_the_fewest_pixels(kappa):
    model, x, y = relu_network(12, d=7)
    choices = torch.tensor(list(itertools.product([0.0, 1.0, -1.0], repeat=7))).to(x)
    points, target = choices.where(choices >= 0, x[:, None]), (y + 1) % 4
    leads = advlab.margin(model(points.flatten(0, 1)), target.repeat_interleave(len(choices)))
    fewest = (choices >= 0).sum(1).where(leads.view(12, -1) > kappa, torch.inf).amin(1)
    x_adv = advlab.minimal(model, x, y, norm="l0", target=target, kappa=kappa, steps=200)
    reached = advlab.margin(model(x_adv), target) > kappa
    extra = (size(x_adv - x, "l0") - fewest)[reached]
    assert reached.sum() >= 0.8 * fewest.isfinite().sum() > 0 and 0 <= extra.mean() <= 0.5


@both_norms
def test_minimal_leaves_flat_ground(norm):
    def model(x):
        return torch.stack([0 * x[:, 0] + 0.1, (x - 0.5).abs().sub(0.2).relu().sum(1)], 1)

    with pytest.warns(advlab.VanishedGradientWarning):
        assert smallest(model, torch.full((5, 8), 0.5), torch.zeros(5).long(), norm).max() < 1.2


@both_norms
@pytest.mark.parametrize("scale", [1, 1000])
def test_strongest_succeeds_exactly_when_the_budget_allows(norm, scale):
    model, x, y = random_linear(40, classes=10)
    distance = exact_distance(model, x, y, norm)
    for factor, expected in (1.02, 1), (0.98, 0):
        eps = factor * distance
        x_adv = advlab.strongest(lambda batch: scale * model(batch), x, y, eps=eps, norm=norm)
        assert (size(x_adv - x, norm) <= eps + 1e-6).all()
        assert advlab.evaluate(model, x, y, x_adv).success_rate == expected


def test_strongest_finds_a_class_that_never_leads_on_the_way():
    model = linear([[0, 0], [0.1, 0], [0, 100]], [0, -1, -59])
    x, y = torch.full((1, 2), 0.5), torch.tensor([0])
    decoyed = advlab.pgd(model, x, y, eps=0.1, loss="margin", random_start=False)
    assert model(decoyed).argmax() == 0
    assert model(advlab.strongest(model, x, y, eps=0.1)).argmax() == 2


def test_strongest_finds_a_steep_class_among_a_thousand():
    weight, bias = torch.zeros(1000, 20), -torch.linspace(0, 5, 1000)
    weight[1:, 0], weight[900, 1:] = 0.01, 5  # 900 classes are nearer, but only this one moves
    model, x = linear(weight, bias - weight.sum(1) / 2), torch.full((6, 20), 0.5)
    x_adv = advlab.strongest(model, x, torch.zeros(6).long(), eps=0.05)
    assert (model(x_adv).argmax(1) == 900).all()


def dead_ends(d=64):
    """Class 1 needs a ReLU that comes on only near one corner of the ball of radius 0.1.

    Like the published networks that threshold their input, it is flat at x and at random corners.
    """
    signs = torch.randn(d, generator=torch.Generator().manual_seed(0)).sign()
    first = linear(signs[None], [-0.5 * signs.sum() - 0.09 * d])
    return nn.Sequential(first, nn.ReLU(), linear([[0], [10]], [1, 0])), torch.full((4, d), 0.5)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 0.8)])
def test_a_flat_start_is_no_reason_to_give_up(norm, eps):
    (model, x), y = dead_ends(), torch.zeros(4).long()
    with flat_gradients_expected():
        stuck = advlab.pgd(model, x, y, eps=eps, norm=norm, restarts=5)
        queried = advlab.square(advlab.Oracle(model, 300), x, y, eps=eps, norm=norm)
    assert not model(stuck).argmax(1).any() and not model(queried).argmax(1).any()
    assert model(advlab.strongest(model, x, y, eps=eps, norm=norm)).argmax(1).all()


def test_strongest_comes_from_outside_where_there_is_no_relu_to_smooth():
    signs = (-1) ** torch.arange(400).bernoulli(0.5, generator=torch.Generator().manual_seed(0))

    def model(x):  # a random corner reaches 2 or so, one three times as far out 6, and the best 40
        reach = ((x - 0.5) * signs).sum(1).abs()
        return torch.stack([20 - 0.001 * x[:, 0], (reach - 8).clamp_min(0)], 1)

    x, y = torch.full((60, 400), 0.5), torch.zeros(60).long()
    assert not model(advlab.pgd(model, x, y, eps=0.1, loss="margin")).argmax(1).any()
    assert model(advlab.strongest(model, x, y, eps=0.1)).argmax(1).sum() >= 4


@pytest.mark.parametrize("relu", [torch.relu, nn.ReLU(inplace=True), lambda z: z.relu_()])
def test_smoothing_changes_the_slope_of_a_relu_and_not_its_value(relu):
    z = torch.tensor([[-3.0, -1, 0, 4], [-30, -10, 0, 40]], requires_grad=True)
    with SmoothRelus(0.5):
        out = relu(z.clone())
    (slope,) = torch.autograd.grad(out.sum(), z)
    assert torch.equal(out, z.relu()) and torch.allclose(slope, z[0].sigmoid().expand(2, -1))


def test_strongest_needs_no_gradient():
    model, x, y = random_linear(20, (1, 4, 4), classes=2)  # no local optimum to end in
    eps = exact_distance(model, x, y, "linf") + 1 / 255

    def rounded(batch):
        return model((255 * batch).round() / 255)

    with pytest.warns(advlab.VanishedGradientWarning):
        x_adv = advlab.strongest(rounded, x, y, eps=eps)
    assert advlab.evaluate(rounded, x, y, x_adv).success.all()


def test_strongest_spends_little_on_inputs_that_are_far_from_flipping():
    model, x, y = random_linear(10, classes=10)
    eps, rows = 0.2 * exact_distance(model, x, y, "linf"), []
    model.register_forward_hook(lambda _, inputs, out: rows.append(len(out)))
    advlab.strongest(model, x, y, eps=eps)
    assert sum(rows) / len(x) < 200  # AutoAttack makes about 8,000 passes for each survivor


def test_both_beat_pgd_on_model_a(model_a, digits):
    x, y = digits[0][:60], digits[1][:60]
    pgd, strongest = (
        advlab.evaluate(model_a, x, y, attack(model_a, x, y, eps=0.05)).success
        for attack in (advlab.pgd, advlab.strongest)
    )
    assert pgd.any() and (strongest | ~pgd).all()
    assert (smallest(model_a, x, y, "linf") <= 0.05).sum() >= pgd.sum()


def test_a_gpu_takes_as_many_inputs_as_its_memory_allows(monkeypatch):
    class OnGpu:
        is_cpu, is_cuda, device, shape = False, True, "cuda", (256, 3, 224, 224)
        total_memory = 80 * 2**30

        def __len__(self):
            return 256

    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: OnGpu)
    assert len(batching.chunks(OnGpu())) == 1
    OnGpu.total_memory //= 10
    assert len(batching.chunks(OnGpu())) == 10
    with batching.batch_size(64):
        assert len(batching.chunks(OnGpu())) == 4


def test_an_attack_that_runs_out_of_memory_goes_on_in_smaller_chunks():
    model, x, y = random_linear(50)

    def limited(most):
        def forward(batch):
            if len(batch) > most and batch.requires_grad and torch.isin(batch, x).all():
                raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
            return model(batch)

        return forward

    assert torch.equal(advlab.fgsm(limited(7), x, y, eps=0.1), advlab.fgsm(model, x, y, eps=0.1))
    assert len(batching.chunks(x)) == 1
    with pytest.raises(RuntimeError, match="allocate"):
        advlab.fgsm(limited(0), x, y, eps=0.1)


def gradients_taken(model, x, y, **options):
    rows = []

    def counted(batch):
        rows.append(len(batch) * batch.requires_grad)
        return model(batch)

    x_adv = advlab.minimal(counted, x, y, **options)
    return sum(rows) / len(x), size(x_adv - x, "l2")


def test_minimal_spends_more_only_where_the_ground_is_rough(monkeypatch):
    assert gradients_taken(*random_linear(20))[0] < 33
    assert gradients_taken(*random_linear(20), steps=4)[0] < 8

    # Like a robust MNIST network, it sees only the pixels that have crossed a threshold.
    head, _, _ = random_linear(shape=(40,))
    x = 0.3 * torch.rand(20, 40, generator=torch.Generator().manual_seed(0))
    head[1].bias.data = torch.tensor([1.0, 0, 0, 0])

    def model(batch):
        return head((batch - 0.4).relu() + 0.002 * batch)

    y = torch.zeros(20).long()
    spent, distances = gradients_taken(model, x, y)
    monkeypatch.setattr("advlab.search.minimal.EXTRA_WIDTHS", ())
    _, without = gradients_taken(model, x, y)
    assert 35 < spent < 100 and distances.min() > 0
    assert (distances <= without).all() and (distances < 0.9 * without).any()
