"""The oracle and the attacks that see only it, against mathematics and an independent counter."""

import pytest
import torch
from torch import nn
from toy import exact_distance, lin, linear, random_linear

import advlab
from advlab.algorithms.nes import estimate_gradient
from advlab.attacks.substitute import train_substitute
from advlab.attacks.tiles import tilings
from advlab.core import rows as batching
from advlab.core.goal import Goal
from advlab.core.rows import size
from advlab.core.seeds import Random

SCORE_ATTACKS = ["nes", "spsa", "zoo", "square"]
LABEL_ATTACKS = ["boundary", "hop_skip_jump"]


def run(name, model, x, y, budget, eps=0.05, **options):
    oracle = advlab.Oracle(model, budget, "scores" if name in SCORE_ATTACKS else "label")
    options |= {"eps": eps} if name in SCORE_ATTACKS else {}
    return getattr(advlab, name)(oracle, x, y, **options), oracle.queries


class Counter:
    """Keeps every input that reaches the model."""

    def __init__(self, model):
        self.model, self.seen = model, []

    def __call__(self, x):
        self.seen += x.clone()
        return self.model(x)


@pytest.mark.parametrize("name", SCORE_ATTACKS + LABEL_ATTACKS)
@pytest.mark.parametrize("budget", [0, 1, 2, 7, 52, 150])
def test_the_oracle_counts_what_the_model_sees(name, budget, monkeypatch):
    monkeypatch.setattr(batching, "CHUNK_VALUES", 64)  # several chunks share the oracle
    model, x, y = random_linear(9, (1, 4, 4))
    counter = Counter(model)
    x_adv, queries = run(name, counter, x, y, budget, eps=0.02)
    assert queries.sum() == len(counter.seen) and queries.max() <= budget
    assert queries.min() >= min(budget, 1)
    assert all(point.min() >= 0 and point.max() <= 1 for point in counter.seen)
    assert budget > 1 or torch.equal(x_adv, x)


@pytest.mark.parametrize("name", SCORE_ATTACKS)
def test_each_query_is_charged_to_its_own_example(name):
    x = torch.tensor([0.0, 0.5, 1.0])[:, None].repeat(1, 6)
    counter = Counter(linear([[0] * 6, [1] * 6], [0, -3.02]))
    _, queries = run(name, counter, x, torch.tensor([0, 0, 1]), 200)
    nearest = torch.cdist(torch.stack(counter.seen), x).argmin(1)
    assert torch.equal(nearest.bincount(), queries) and queries[1] < queries[0]


@pytest.mark.parametrize("name", SCORE_ATTACKS + LABEL_ATTACKS)
def test_a_second_attack_gets_only_what_is_left(name):
    model, x, y = random_linear(4)
    counter = Counter(model)
    oracle = advlab.Oracle(counter, 120)
    oracle.open(x)
    spent = torch.tensor([120, 119, 70, 0])
    oracle(x.repeat_interleave(spent, 0), torch.arange(4).repeat_interleave(spent))
    options = {"eps": 0.3} if name in SCORE_ATTACKS else {}
    x_adv = getattr(advlab, name)(oracle, x, y, **options)
    assert oracle.queries.max() == 120 and oracle.queries.sum() == len(counter.seen)
    assert torch.equal(x_adv[:2], x[:2]) and not torch.equal(x_adv[3], x[3])


def test_the_oracle_refuses_rather_than_overspends():
    model, x, _ = lin(2)
    oracle = advlab.Oracle(model, 1)
    assert torch.allclose(oracle(x).exp(), model(x).softmax(1))
    with pytest.raises(ValueError, match="budget of 1"):
        oracle(x)
    assert oracle.queries.tolist() == [1, 1]
    assert advlab.Oracle(model, 1, "label")(x).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nes", {"sigma": 0}, "sigma"),
        ("spsa", {"momentum": 1.5}, "momentum"),
        ("spsa", {"momentum": float("nan")}, "momentum"),
        ("zoo", {"tile": 0}, "tile"),
        ("zoo", {"tile": 2}, "images only"),
        ("square", {"norm": "l1"}, "norm"),
        ("hop_skip_jump", {"norm": "l0"}, "norm"),
        ("boundary", {"tile": -1}, "tile"),
    ],
)
def test_bad_options_are_named_before_any_query(name, options, message):
    model, x, y = lin()
    counter = Counter(model)
    with pytest.raises(ValueError, match=message):
        run(name, counter, x, y, 100, **options)
    assert not counter.seen


@pytest.mark.parametrize("name", SCORE_ATTACKS)
def test_score_attacks_refuse_a_label_oracle(name):
    model, x, y = lin()
    with pytest.raises(ValueError, match="hop_skip_jump"):
        getattr(advlab, name)(advlab.Oracle(model, reveals="label"), x, y, eps=0.1)


def test_the_estimate_is_the_gradient():
    model, x, y = lin()
    for u, tolerance in (2**0.5 * torch.eye(2), 1e-3), (Random(0).normal(20_000, 2), 0.15):
        g = estimate_gradient(model, x, y, u, 0.01)
        assert g[0].tolist() == pytest.approx([3, 4], abs=tolerance)


def test_a_nes_success_costs_51_queries_a_round_and_one_more():
    model, x, y = random_linear()
    x_adv, queries = run("nes", model, x, y, 2000, eps=0.2)
    assert advlab.evaluate(model, x, y, x_adv).success.all()
    assert (queries % 51 == 1).all() and len(queries.unique()) > 1


def test_one_full_sweep_of_zoo_finds_the_sign_of_every_weight():
    weight = Random(0).normal(13)
    model, x = linear(torch.stack([0 * weight, weight]), [20, 0]), torch.full((1, 13), 0.5)
    x_adv, _ = run("zoo", model, x, [0], 34, eps=0.1, step_size=0.1)
    assert torch.allclose(x_adv, x + 0.1 * weight.sign())


@pytest.mark.parametrize("shape", [(30,), (5, 7), (1, 6, 6), (3, 5, 4), (2, 1, 3, 5)])
@pytest.mark.parametrize(("norm", "slack"), [("linf", 1.02), ("l2", 1.15)])
def test_square_succeeds_just_beyond_the_exact_distance(shape, norm, slack):
    model, x, y = random_linear(10, shape, classes=2)
    exact = exact_distance(model, x, y, norm)
    for factor in slack, 0.98:
        x_adv, _ = run(
            "square", model, x, y, 1500 if factor > 1 else 200, factor * exact, norm=norm
        )
        assert (advlab.evaluate(model, x, y, x_adv).success == (factor > 1)).all()
        assert (size(x_adv - x, norm) <= factor * exact + 1e-6).all()


@pytest.mark.parametrize("name", SCORE_ATTACKS)
def test_a_start_that_already_fools_costs_one_query(name):
    model, x, y = lin()
    x_adv, queries = run(name, model, x, y, 100, eps=0.1, start=torch.ones(1, 2))
    assert torch.allclose(x_adv, x + 0.1) and queries.item() == 1


@pytest.mark.parametrize("name", SCORE_ATTACKS)
def test_saturated_and_gradient_free_models_still_fall(name):
    model, x, y = lin()
    x_adv, _ = run(name, lambda x: 1000 * model(x).detach(), x, y, 1000, eps=0.1)
    assert advlab.evaluate(model, x, y, x_adv).success.all()


def test_square_on_model_a(model_a, digits):
    x, y = (part[:200] for part in digits)
    x_adv, queries = run("square", model_a, x, y, 1000, eps=0.1)
    success = advlab.evaluate(model_a, x, y, x_adv).success
    assert success.float().mean() >= 0.9 and queries[success].median() < 250


def test_tiles_halve_down_to_pixels_and_keep_channels_apart():
    x = torch.zeros(1, 2, 28, 30)
    levels = [level for level, _ in zip(tilings(x, 4), range(4), strict=False)]
    assert [count for _, count in levels] == [2 * 7 * 8, 2 * 14 * 15, 2 * 28 * 30, 2 * 28 * 30]
    assert next(tilings(x, None))[1] == x.numel()
    tile = levels[0][0].view(2, 28, 30)
    assert (tile == tile[1, 5, 6]).nonzero().tolist() == [
        [1, row, column] for row in range(4, 8) for column in range(4, 8)
    ]


@pytest.mark.parametrize("name", SCORE_ATTACKS)
def test_smooth_gradients_on_a_large_image_take_few_queries(name):
    blocks = Random(0).signs(3, 7, 7).repeat_interleave(8, 1).repeat_interleave(8, 2).flatten()
    model = linear(torch.stack([0 * blocks, blocks / 100]), [0.5 + blocks.sum() / 200, 0])
    x = torch.full((1, 3, 56, 56), 0.5)  # 9408 unknowns; the exact distance is 0.0053
    x_adv, _ = run(
        name, model, x, [0], 1500, eps=0.016, **({} if name == "square" else {"tile": 8})
    )
    assert advlab.evaluate(model, x, [0], x_adv).success.all()


@pytest.mark.parametrize(
    ("name", "norm"), [("boundary", "l2"), ("hop_skip_jump", "l2"), ("hop_skip_jump", "linf")]
)
def test_label_attacks_come_within_10_percent_of_the_exact_distance(name, norm):
    options = {} if norm == "l2" else {"norm": norm}
    for model, x, y in lin(), random_linear(20, (12,), 2), random_linear(10, (1, 8, 8), 2):
        x_adv, _ = run(name, model, x, y, 3000 if norm == "l2" else 10_000, **options)
        ratio = advlab.evaluate(model, x, y, x_adv).size(norm) / exact_distance(model, x, y, norm)
        assert ratio.min() >= 1 and ratio.max() <= 1.1


@pytest.mark.parametrize("name", LABEL_ATTACKS)
def test_among_ten_classes_most_walks_find_the_nearest(name):
    model, x, y = random_linear(40, (12,), classes=10)
    x_adv, _ = run(name, model, x, y, 3000)
    ratio = advlab.evaluate(model, x, y, x_adv).size() / exact_distance(model, x, y, "l2")
    assert ratio.min() >= 1 and ratio.mean() < 1.1 and ratio.median() < 1.05


@pytest.mark.parametrize("name", LABEL_ATTACKS)
def test_label_attacks_end_clear_of_rounding(name, model_a, digits):
    x, y = (part[:12] for part in digits)
    x_adv, _ = run(name, model_a, x, y, 300)
    with torch.no_grad():
        alone = torch.cat([model_a(image) for image in x_adv.split(1)])
    assert Goal(y).reached(alone).all() and Goal(y).reached(model_a(x_adv)).all()


@pytest.mark.parametrize("name", LABEL_ATTACKS)
def test_a_targeted_walk_from_an_image_of_the_target(name, model_a, digits):
    x, y = (part[:8] for part in digits)
    start, target = x.roll(1, 0), model_a(x).argmax(1).roll(1)
    x_adv, _ = run(name, model_a, x, y, 800, target=target, start=start)
    ratio = advlab.evaluate(model_a, x, y, x_adv, target).size() / size(start - x, "l2")
    assert ratio.max() < 1 and ratio.median() < 0.5


@pytest.mark.parametrize("name", LABEL_ATTACKS)
def test_label_attacks_on_wrong_hopeless_and_random_answers(name):
    model, x, _ = lin(2)
    x_adv, queries = run(name, model, x, [1, 0], 200)
    assert torch.equal(x_adv[0], x[0]) and queries[0] == 1 and model(x_adv)[1].argmax() == 1

    x_adv, queries = run(name, linear([[0, 0], [0, 0]], [1, 0]), x, [0, 0], 200)
    assert torch.equal(x_adv, x) and (queries == 200).all()

    _, x, y = random_linear()
    x_adv, _ = run(name, lambda x: torch.randn(len(x), 4), x, y, 1000)
    assert x_adv.isfinite().all()


def fit_linear(x, y):
    """Least squares on the labels."""
    ones = torch.ones(len(x), 1)
    w = torch.linalg.lstsq(torch.cat([x, ones], 1), nn.functional.one_hot(y, 2).float()).solution
    return linear(w[:-1].T, w[-1])


@pytest.mark.parametrize(("budget", "each"), [(1, 1), (7, 7), (100, 16)])
def test_a_substitute_doubles_its_data_within_the_budget(budget, each):
    model, x, _ = random_linear(30, classes=2)
    counter, sizes = Counter(model), []
    oracle = advlab.Oracle(counter, budget, "label")

    def fit(points, labels):
        assert torch.equal(labels, model(points).argmax(1))
        sizes.append(len(points))
        return fit_linear(points, labels)

    train_substitute(oracle, x, fit, rounds=4)
    assert (oracle.queries == each).all() and sizes[-1] == len(counter.seen) == 30 * each


def test_augmentation_steps_toward_the_substitutes_boundary():
    model, x, _ = lin()
    counter = Counter(model)
    train_substitute(advlab.Oracle(counter), x, lambda *_: model, rounds=1, step_size=0.05)
    assert torch.allclose(counter.seen[1], x[0] + 0.05)
    with pytest.raises(ValueError, match="budget of 0"):
        train_substitute(advlab.Oracle(model, 0), x, fit_linear)
    with pytest.raises(ValueError, match="Oracle"):
        train_substitute(model, x, fit_linear)


@pytest.mark.parametrize("name", SCORE_ATTACKS + LABEL_ATTACKS)
def test_the_memory_layout_of_the_start_does_not_matter(name):
    model, x, y = random_linear(3, (3, 4, 5))
    start = Random(0).uniform(*x.shape)
    layouts = start, start.transpose(2, 3).contiguous().transpose(2, 3)
    assert torch.equal(*(run(name, model, x, y, 60, start=layout)[0] for layout in layouts))


def test_square_reaches_the_best_corner_from_a_start_inside_the_ball():
    model, x, y = lin()
    x_adv = advlab.square(advlab.Oracle(model, 50), x, y, eps=0.08, start=x + 0.02)
    assert advlab.evaluate(model, x, y, x_adv).success.all()
