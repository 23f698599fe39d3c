"""Each of the lecture's algorithms against a version written for one input at a time, on ReLU
networks, where a wrong step, sign or order changes the result."""

import math

import pytest
import torch
import torch.nn.functional as F
from toy import relu_network, two_basins

import advlab
from advlab.algorithms.carlini_wagner import search_c
from advlab.attacks import carlini_wagner
from advlab.core.judge import median
from advlab.core.seeds import Random, derive, seed_for

seeds = pytest.mark.parametrize("seed", range(2))


def same(found, expected, tolerance=1e-9):
    assert (found - torch.stack(list(expected))).abs().max() <= tolerance


def margin_of(logits, label):
    return logits[label] - max(z for k, z in enumerate(logits) if k != label)


def slope(function, point):
    return torch.autograd.functional.jacobian(function, point)


def one_pgd(loss_slope, x, eps, steps, alpha, norm="linf", finished=lambda point: False):
    point = x
    for _ in range(steps):
        if finished(point):
            break
        g = loss_slope(point)
        point = point + alpha * (g.sign() if norm == "linf" else g / g.norm())
        if norm == "linf":
            point = torch.min(torch.max(point, x - eps), x + eps)
        elif (point - x).norm() > eps:
            point = x + eps * (point - x) / (point - x).norm()
        point = point.clamp(0, 1)
    return point


def ce_slope(model, label):
    return lambda point: slope(lambda p: F.cross_entropy(model(p[None])[0], label), point)


@seeds
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 0.3)])
def test_fgsm_and_bim(norm, eps, seed):
    model, x, y = relu_network(seed=seed)
    rows = list(zip(x, y, strict=True))
    once = (one_pgd(ce_slope(model, label), row, eps, 1, eps, norm) for row, label in rows)
    same(advlab.fgsm(model, x, y, eps=eps, norm=norm), once)
    often = (
        one_pgd(ce_slope(model, label), row, eps, 8, 2.5 * eps / 8, norm) for row, label in rows
    )
    same(advlab.pgd(model, x, y, eps=eps, norm=norm, steps=8, random_start=False), often)


def test_early_stop_returns_each_first_success():
    model, x, y = relu_network()

    def stopped(row, label):
        def fooled(point):
            return model(point[None]).argmax() != label

        return one_pgd(ce_slope(model, label), row, 0.2, 10, 0.02, finished=fooled)

    options = {"eps": 0.2, "steps": 10, "step_size": 0.02, "random_start": False}
    early = advlab.pgd(model, x, y, early_stop=True, **options)
    same(early, map(stopped, x, y))
    assert not torch.equal(early, advlab.pgd(model, x, y, **options))


def test_restarts_find_the_other_basin():
    """One start in three lies on the cliff's side of the valley at 0.46."""
    x, y = torch.full((300, 1), 0.5), torch.zeros(300).long()
    chance = (0.4591 - 0.4) / 0.2
    for restarts in 1, 2, 8:
        x_adv = advlab.pgd(two_basins, x, y, eps=0.1, restarts=restarts)
        success = advlab.evaluate(two_basins, x, y, x_adv).success_rate
        assert success == pytest.approx(1 - (1 - chance) ** restarts, abs=0.09)
    assert (advlab.pgd(two_basins, x, y, eps=0.1, random_start=False) > 0.5).all()


def test_an_input_that_survives_every_restart_ends_at_its_highest_loss():
    x, y = torch.full((200, 1), 0.5), torch.zeros(200).long()

    def two_hills(x):
        """Never fooled. The hill at 0.4 is higher than that at 0.6, and as wide."""
        offset = x[:, 0] - 0.5
        return torch.stack([9 + 0 * offset, 20 * offset.abs() - 10 * offset], 1)

    on_the_higher = advlab.pgd(two_hills, x, y, eps=0.1, restarts=5) < 0.5
    assert on_the_higher.float().mean() == pytest.approx(1 - 0.5**5, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"early_stop": True}, {"restarts": 3}])
def test_a_loss_function_may_hold_a_row_for_each_input_however_the_batch_is_split(options):
    model, x, y = relu_network()
    target = (y + 1) % 4

    def towards_the_target(logits, labels):
        assert torch.equal(labels, y)
        return -F.cross_entropy(logits, target, reduction="none")

    options = options | {"eps": 0.1, "target": target}
    with advlab.batch_size(5):
        expected = advlab.pgd(model, x, y, **options)
        assert torch.equal(advlab.pgd(model, x, y, loss=towards_the_target, **options), expected)


def test_the_loss_of_trades():
    model, x, y = relu_network()
    clean = model(x).detach().softmax(1)
    start = (x + 0.001 * Random(0, x).normal(*x.shape)).clamp(0, 1)

    def divergence(logits, _y, clean=clean):
        return F.kl_div(logits.log_softmax(1), clean, reduction="none").sum(1)

    def one(row, first, p):
        g = slope(lambda point: divergence(model(point[None]), None, p[None])[0], first)
        return (first + 0.02 * g.sign()).clamp(row - 0.1, row + 0.1).clamp(0, 1)

    found = advlab.pgd(model, x, y, eps=0.1, loss=divergence, steps=1, step_size=0.02, start=start)
    same(found, map(one, x, start, clean))


@pytest.mark.parametrize(
    ("loss", "message"),
    [(F.cross_entropy, 'reduction="none"'), (lambda z, y: z.detach()[:, 0], "no gradient")],
)
def test_an_unusable_loss_function_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        advlab.pgd(*relu_network(), eps=0.1, loss=loss)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("random_signs", {"eps": 0.1}),
        ("pgd", {"eps": 0.1, "steps": 1, "step_size": 0.01}),
        ("eot_pgd", {"eps": 0.1, "steps": 1, "step_size": 0.01, "transform": None}),
        ("eot_pgd", {"eps": 0.1, "random_start": False, "transform": torch.rand_like}),
        ("patch_attack", {"steps": 1, "mask": torch.ones(10)}),
        ("cw_l2", {"steps": 3, "rounds": 1, "restarts": 3}),
        *[(name, {"eps": 0.05}) for name in ("nes", "spsa", "square")],
        ("zoo", {"eps": 0.05, "pairs": 2}),
        ("boundary", {}),
        ("hop_skip_jump", {}),
    ],
)
def test_the_seed_decides_every_draw(name, options):
    model, x, y = relu_network()
    if options.get("transform"):
        options = options | {"transform": lambda v: v + torch.rand_like(v), "views": 1}

    def run(seed):
        black_box = name in ("nes", "spsa", "zoo", "square", "boundary", "hop_skip_jump")
        victim = (
            advlab.Oracle(model, 12 if name in ("square", "zoo") else 110) if black_box else model
        )
        return getattr(advlab, name)(victim, x, y, seed=seed, **options)

    assert torch.equal(run(1), run(1)) and not torch.equal(run(1), run(2))


@seeds
def test_deepfool(seed):
    model, x, y = relu_network(seed=seed)

    def one(row, label):
        r, point = torch.zeros_like(row), row
        while (z := model(point[None])[0]).argmax() == label:
            rows = slope(lambda p: model(p[None])[0], point)
            pairs = [(z[label] - z[k], rows[k] - rows[label]) for k in range(4) if k != label]
            f, w = min(pairs, key=lambda pair: pair[0] / pair[1].norm())
            r = r + (f / w.norm() + 1e-4) * w / w.norm()
            point = (row + 1.02 * r).clamp(0, 1)
        return point.detach()

    error = (advlab.deepfool(model, x, y) - torch.stack(list(map(one, x, y)))).norm(dim=1)
    assert error.quantile(0.9) < 1e-3  # the two aim at slightly different depths


@seeds
def test_greedy_l0(seed):
    model, x, y = relu_network(seed=seed)

    def one(row, label):
        point, free = row.clone(), list(range(len(row)))
        while free and model(point[None]).argmax() == label:
            g = slope(lambda p: margin_of(model(p[None])[0], label), point)
            _, j, value = min((g[j] * (v - point[j]), j, v) for j in free for v in (0, 1))
            point[j] = value
            free.remove(j)
        return point if model(point[None]).argmax() != label else row

    same(advlab.greedy_l0(model, x, y), map(one, x, y))


def one_cw_run(model, x, label, c, steps, lr, kappa=0.0):
    """torch's own Adam on the lecture's objective. Returns the closest success, or None."""
    w = (2 * x - 1).clamp(-0.99, 0.99).atanh().requires_grad_()
    adam, successes = torch.optim.Adam([w], lr=lr), []
    for _ in range(steps + 1):
        point = (w.tanh() + 1) / 2
        margin = margin_of(model(point[None])[0], label)
        if margin < -kappa:
            successes.append(point.detach())
        (w.grad,) = torch.autograd.grad(
            (point - x).square().sum() + c * margin.clamp_min(-kappa), w
        )
        adam.step()
    return min(successes, key=lambda point: (point - x).norm(), default=None)


@pytest.mark.parametrize(("c", "kappa"), [(0.02, 0), (1, 0), (1, 1)])
def test_cw_l2_with_a_fixed_c(c, kappa):
    model, x, y = relu_network(n=6)
    runs = [
        one_cw_run(model, row, label, c, 30, 0.05, kappa) for row, label in zip(x, y, strict=True)
    ]
    expected = [row if run is None else run for row, run in zip(x, runs, strict=True)]
    same(advlab.cw_l2(model, x, y, c=c, kappa=kappa, steps=30), expected, 1e-6)
    assert any(run is None for run in runs) == (c < 1)


def test_the_search_raises_c_after_a_failure_and_lowers_it_after_a_success():
    least = torch.tensor([2.56, 0.016])  # a run succeeds exactly if its c is above this
    tried = [[], []]

    def attempt(todo, c):
        for row, constant in zip(todo.tolist(), c.tolist(), strict=True):
            tried[row].append(constant)
        return c[:, None], c.where(c > least[todo], torch.inf)

    best = search_c(attempt, torch.zeros(2, 1), torch.full((2,), 0.1), rounds=9)
    assert tried[0] == pytest.approx([0.1, 1, 10, 5.5, 3.25, 2.125])
    assert tried[1] == pytest.approx([0.1, 0.05, 0.025, 0.0125])
    assert best[:, 0].tolist() == pytest.approx([3.25, 0.025])


@seeds
def test_cw_l2_search_is_as_good_as_the_best_constant_for_each_row(seed):
    model, x, y = relu_network(n=20, seed=seed)

    def sizes(**options):
        return advlab.evaluate(model, x, y, advlab.cw_l2(model, x, y, **options)).size("l2")

    best = torch.stack([sizes(c=c, lr=0.02) for c in (0.01, 0.03, 0.1, 0.3, 1)]).amin(0)
    assert (sizes() / best).median() <= 1.01


@pytest.mark.parametrize("name", ["nes", "spsa"])
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_nes_and_spsa(name, momentum):
    model, x, y = relu_network()
    random = Random(derive(seed_for(x, 5), 0), x)
    directions = [(random.normal if name == "nes" else random.signs)(3, 10) for _ in range(6)]

    def one(row, label):
        def loss(point):
            return -margin_of(model(point.clamp(0, 1)[None])[0], label).detach()

        rounds, m = iter(directions), torch.zeros_like(row)

        def estimate(point):
            terms = [(loss(point + 0.01 * u) - loss(point - 0.01 * u)) * u for u in next(rounds)]
            return m.mul_(momentum).add_(sum(terms) / (6 * 0.01))

        return one_pgd(estimate, row, 0.1, 6, 0.01, finished=lambda point: loss(point) > 0)

    oracle = advlab.Oracle(model, budget=6 * 7 + 1)
    x_adv = getattr(advlab, name)(oracle, x, y, eps=0.1, pairs=3, momentum=momentum, seed=5)
    same(x_adv, map(one, x, y))


def test_eot_takes_the_sign_of_the_mean_gradient():
    model, x, y = relu_network()
    views = [lambda v: v.roll(1, -1), lambda v: 0.5 * v, lambda v: 1 - v]
    turns = iter(views * 4)

    def one(row, label):
        def loss(p):
            return sum(F.cross_entropy(model(view(p)[None])[0], label) for view in views) / 3

        return one_pgd(lambda point: slope(loss, point), row, 0.1, 4, 2.5 * 0.1 / 4)

    options = {"eps": 0.1, "steps": 4, "views": 3, "random_start": False}
    same(advlab.eot_pgd(model, x, y, transform=lambda v: next(turns)(v), **options), map(one, x, y))


def test_the_camera_blurs_by_a_mean_weight_of_0_3():
    """A dot keeps 1 - 8/9 w of its height above a grey ground, and its neighbours get w/9 each."""
    dot = torch.full((3000, 1, 9, 9), 0.2)
    ground = advlab.random_transform(dot, Random(0))
    dot[:, :, 4, 4] = 0.7
    light = (advlab.random_transform(dot, Random(0)) - ground).flatten(1) / 0.5
    top = light.topk(9).values.mean(0)
    assert top[0] == pytest.approx(1 - 8 / 9 * 0.3, abs=0.02)
    assert top[1:].tolist() == pytest.approx([0.3 / 9] * 8, abs=0.005)


def test_median_is_the_middle_value_or_the_mean_of_the_two():
    assert median(torch.tensor([9, 1, 2])) == 2 and median(torch.tensor([9, 1, 4, 2])) == 3
    assert math.isnan(median(torch.zeros(0)))


@pytest.mark.parametrize("norm", ["l2", "linf", "l0"])
def test_minimal_with_a_target_and_kappa_is_no_larger_than_carlini_wagner(norm):
    model, x, y = relu_network(n=20)
    options = {"target": (y + 1) % 4, "kappa": 0.5}
    ours = advlab.minimal(model, x, y, norm=norm, **options)
    theirs = carlini_wagner.BY_NORM[norm](model, x, y, **options)
    assert (advlab.margin(model(ours), options["target"]) > 0.5).all()
    found, paper = (advlab.evaluate(model, x, y, a, (y + 1) % 4).size(norm) for a in (ours, theirs))
    assert (found / paper).median() <= 1.01
