import copy
import io
import json

import numpy as np
import pytest
import torch
from torch import nn

import adv_data
import advlab
import models
from advlab.core.seeds import Random
from advlab.demos.terminal import format_page
from advlab.mutation import OPERATORS, Detector
from advlab.mutation.operators import Neurons
from benchmarks.mutation import batched, one_at_a_time
from extras import mutation_detection as extra


class Residual(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return x.mul_(2) + self.inner(x)


def network(kind="sequential"):
    torch.manual_seed(0)
    shared = nn.Linear(24, 24)
    middle = {
        "sequential": [nn.Sequential(shared, nn.Tanh())],
        "in place": [Residual(shared), nn.ReLU(inplace=True)],
        "shared": [shared, nn.Tanh(), shared],
        "training": [shared, nn.BatchNorm1d(24), nn.Dropout()],
    }[kind]
    return nn.Sequential(nn.Conv2d(1, 6, 3), nn.Flatten(), *middle, nn.Linear(24, 3, bias=False))


def data(model, n=200, seed=0):
    x = Random(seed).uniform(n, 1, 4, 4)
    return x, copy.deepcopy(model).eval()(x.clone()).argmax(1)


@pytest.fixture(scope="module")
def detector():
    return Detector(network(), *data(network()), "gf", rate=0.02, mutants=60)


def joined(layers):
    return torch.cat([n.weight for n in layers]), torch.cat([n.bias for n in layers])


def mutated(operator, rate, seed=0):
    before = [Neurons(Random(n).normal(n, 9) * n + 3, Random(n).normal(n)) for n in (10, 30)]
    after = copy.deepcopy(before)
    OPERATORS[operator](after, rate, Random(seed))
    old, new = joined(before), joined(after)
    return old, new, (old[0] != new[0]).any(1)


@pytest.mark.parametrize("seed", range(5))
def test_what_each_operator_does(seed):
    (w, b), (w2, b2), rows = mutated("nai", 0.1, seed)
    assert rows.sum() == 4 and w2[rows].equal(-w[rows]) and b2.equal(b.where(~rows, -b))

    (w, b), (w2, b2), rows = mutated("ws", 0.1, seed)
    assert rows.sum() == 4 and w2.sort(1).values.equal(w.sort(1).values) and b2.equal(b)

    (w, b), (w2, b2), rows = mutated("ns", 0.1, seed)
    source = torch.cdist(w2, w).argmin(1)
    assert rows.sum() == 4 and w2.equal(w[source]) and b2.equal(b)
    assert source[source].tolist() == list(range(40)) and (source[:10] < 10).all()

    (w, b), (w2, b2), _ = mutated("gf", 0.1, seed)
    assert (w != w2).sum() + (b != b2).sum() == 40


def test_fuzzing_redraws_from_the_layers_distribution():
    old = 3 + 2 * Random(0).normal(100, 100)
    layer = Neurons(old.clone(), None)
    OPERATORS["gf"]([layer], 0.5, Random(1))
    pairs = torch.stack([old, layer.weight])[:, old != layer.weight]
    assert pairs[1].mean() == pytest.approx(3, abs=0.1)
    assert pairs[1].std() == pytest.approx(2, abs=0.1)
    assert pairs.corrcoef()[0, 1].abs() < 0.05


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", ["sequential", "in place", "shared", "training"])
def test_mutants_differ_stay_accurate_and_leave_the_model_alone(operator, kind):
    model = network(kind)
    x, y = data(model)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    detector = Detector(model, x, y, operator, rate=0.01, mutants=8)  # under 100 neurons
    flips = detector.label_changes(x)
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    assert model.training and all(p.requires_grad for p in model.parameters())
    assert torch.get_rng_state().equal(generator) and x.equal(data(model)[0])
    for i in range(8):
        logits = detector.mutant(i)(x.clone())
        assert not logits.equal(model.eval()(x.clone()))
        assert flips[:, i].equal(logits.argmax(1) != y)
        assert flips[:, i].sum() <= 20
    assert flips.equal(detector.pool.normal_flips)


def test_the_accuracy_filter_is_relative_to_the_original():
    x, y = data(network())
    y[::2] = (y[::2] + 1) % 3
    detector = Detector(network(), x, y, mutants=10)
    assert all((detector.mutant(i)(x).argmax(1) == y).sum() >= 90 for i in range(10))


def test_only_the_inputs_that_the_model_gets_right_set_the_threshold():
    x, y = data(network())
    y[:50] = (y[:50] + 1) % 3
    detector = Detector(network(), x, y, mutants=10)
    assert detector.pool.normal_flips.equal(detector.label_changes(x[50:]))
    with pytest.raises(ValueError, match="label in y_normal for 10 inputs"):
        Detector(network(), x[:60], y[:60])
    with pytest.raises(ValueError, match="for 0 inputs"):
        Detector(network(), x[:0], y[:0])


@pytest.mark.slow
def test_a_weak_models_mistakes_do_not_blunt_the_detector():
    model = models.train("cnn", models.cnn, *adv_data.make_digits(600, seed=5), 0)
    x_normal, y_normal = adv_data.make_digits(500, seed=1)
    detector = Detector(model, x_normal, y_normal, mutants=100)
    calibration = detector.calibration
    with_mistakes = calibration.fit(detector.label_changes(x_normal)).sequential(100)

    x, y = adv_data.test_set(first=400)
    correct = model(x).argmax(1) == y
    assert 0.75 < correct.double().mean() < 0.93
    x, y = x[correct], y[correct]
    changes = detector.label_changes(advlab.deepfool(model, x[:150], y[:150]))
    caught = detector.bounds.replay(changes).adversarial.sum()
    assert caught > with_mistakes.replay(changes).adversarial.sum() + 10
    assert detector.detect(x).adversarial.double().mean() < 0.1


def test_too_few_good_mutants_is_an_error():
    model = nn.Linear(1, 1, bias=False)  # one weight cannot be shuffled, and negated is all wrong
    x = Random(0).uniform(30, 1, low=0.1)
    for operator in "ws", "nai":
        with pytest.raises(ValueError, match="only 0 of 200 mutants"):
            Detector(model, x, model(x)[:, 0] > 0, operator)


def test_batches_give_the_verdicts_of_one_input_at_a_time(detector, monkeypatch):
    monkeypatch.setattr("advlab.core.rows.CHUNK_VALUES", 64)  # several traces and passes
    x, mutants = data(network(), 100, seed=1)[0], [detector.mutant(i) for i in range(60)]
    test = detector.calibrated(rho=6, delta=0.03)
    expected = one_at_a_time(network(), mutants, test.hypotheses, x)
    assert batched(test, x) == expected
    assert {verdict[:2] for verdict in expected} == {(True, True), (False, True), (False, False)}


def test_the_fixed_test_asks_every_mutant(detector):
    x, fixed = data(network(), 300, seed=1)[0], detector.calibrated(sequential=False)
    found, rates = fixed.detect(x), fixed.label_change_rate(x)
    assert (found.mutants_used == 60).all()
    assert rates[found.adversarial].min() > rates[~found.adversarial].max()


def test_probabilities_doubles_inference_mode_and_empty_batches(detector):
    x, y = data(network())
    with torch.inference_mode():
        model = nn.Sequential(network(), nn.Softmax(1))
        same = Detector(model, x, y, "gf", rate=0.02, mutants=60)
    assert same.label_changes(x).equal(detector.label_changes(x))
    double = Detector(network().double(), x.double(), y, mutants=5)
    assert double.label_change_rate(x.double()).dtype == torch.float64
    assert detector.detect(x[:0]).adversarial.shape == detector.label_change_rate(x[:0]).shape


class Wrapped(nn.Module):
    """It counts its calls in a buffer, and `wrap` makes its answer from the logits."""

    def __init__(self, wrap):
        super().__init__()
        self.inner, self.wrap = network(), wrap
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.wrap(self.inner(x))


@pytest.mark.parametrize("wrap", [lambda z: {"logits": z}, lambda z: (z, None), torch.squeeze])
def test_any_answer_that_attacks_can_read_gives_the_same_detector(wrap, detector, tmp_path):
    x, y = data(network())
    Detector(Wrapped(wrap), x, y, "gf", rate=0.02, mutants=60).save(tmp_path / "pool.npz")
    same = Detector.load(tmp_path / "pool.npz", Wrapped(wrap))
    assert same.label_changes(x).equal(detector.label_changes(x))
    assert batched(same, x[:1]) == batched(detector, x[:1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_of_any_precision(dtype, tmp_path):
    model, (x, y) = network().to(dtype), data(network())
    Detector(model, x, y, "gf", rate=0.02, mutants=5).save(tmp_path / "pool.npz")
    loaded = Detector.load(tmp_path / "pool.npz", model)
    changed = loaded.mutant(4)(x.to(dtype)).argmax(1) != model(x.to(dtype)).argmax(1)
    assert loaded.label_changes(x)[:, 4].equal(changed) and loaded.pool.normal_flips.any()


def test_a_seed_fixes_the_mutants(detector):
    def flips(seed):
        return Detector(network(), *data(network()), "gf", 0.02, 20, seed).pool.normal_flips

    assert flips(0).equal(detector.pool.normal_flips[:, :20]) and not flips(1).equal(flips(0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"operator": "NAI"}, "choose from"),
        ({"rate": 5}, "rate is 5"),
        ({"mutants": 0}, "mutants is 0"),
        ({"mutants": 10**9}, "limit"),
        ({"false_alarms": 5}, "false_alarms is 5"),
        ({"false_alarms": 0.001}, "at least 1000"),
        ({"alpha": float("nan")}, "alpha is nan"),
        ({"rho": 1000, "mutants": 5}, "lower rho"),
        ({"model": torch.relu}, "nn.Module"),
        ({"model": nn.Flatten()}, "no nn.Linear"),
        ({"x_normal": torch.full((200, 1, 4, 4), 255.0)}, "x_normal must lie"),
        ({"y_normal": [7] * 200}, "3 classes"),
    ],
)
def test_bad_input(change, message):
    x, y = data(network())
    with pytest.raises(ValueError, match=message):
        Detector(**{"model": network(), "x_normal": x, "y_normal": y} | change)


def test_inputs_of_another_shape_are_refused(detector):
    with pytest.raises(ValueError, match=r"shaped \(N, 1, 4, 4\)"):
        detector.detect(torch.zeros(1, 4, 4))


def test_save_and_load(detector, tmp_path):
    path, x = tmp_path / "pool.npz", data(network(), seed=1)[0]
    detector.save(path)
    saved = detector.calibrated(false_alarms=0.1, beta=0.2)
    saved.save(str(path))
    loaded = Detector.load(path, network().to(memory_format=torch.channels_last))
    assert loaded.hypotheses == saved.hypotheses and batched(loaded, x) == batched(saved, x)
    with pytest.raises(ValueError, match="other weights"):
        Detector.load(path, network("training"))


def test_other_files_are_neither_loaded_nor_replaced(detector, tmp_path):
    path = tmp_path / "pool.npz"
    detector.save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))

    def edited(**changes):
        np.savez(archive := io.BytesIO(), **arrays | changes)
        return archive.getvalue()

    for content, message in [
        (whole[:-100], "damaged"),
        (edited(indices=arrays["indices"] + 10**6), "damaged"),
        (edited(values=arrays["values"][1:]), "damaged"),
        (edited(values=np.array([print], dtype=object)), "not a pool"),
        (edited(header=json.dumps({"format_version": 2})), "update advlab"),
        (b"my notes", "not a pool"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            Detector.load(path, network())
    with pytest.raises(ValueError, match="left as it is"):
        detector.save(path)
    assert path.read_bytes() == b"my notes"


@pytest.mark.slow
def test_the_extra_on_a_small_scale(model_a, monkeypatch):
    monkeypatch.setattr("models.load", lambda *_: model_a)
    small = {"mutants": 30, "normal": 100, "images": 5}
    changes = [{"rates": (0.05,), "mutants": 5}, {}, {"images": 20, "own_mutants": 2}]
    pages = [extra.script.run(n, **small | change) for n, change in enumerate(changes, 1)]
    figures = {k.split(".", 2)[2]: v for page in pages for k, v in page.figures.items()}
    assert figures["auroc.nai.DeepFool"] > 0.9 and figures["false_alarms"] <= 0.1
    assert figures["escapes.deep"] > figures["escapes.nearest"]
    text = "".join(map(format_page, pages))
    assert text.isascii() and max(map(len, text.split("\n"))) <= 100


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused_by_name():
    with pytest.raises(ValueError, match="TorchScript"):
        Detector(torch.jit.script(nn.Linear(2, 2)), torch.rand(30, 2), torch.zeros(30))


def test_arrays_and_a_train_method_that_returns_nothing():
    class Wrapper(torch.nn.Sequential):
        def train(self, mode=True):
            super().train(mode)

    x, y = data(model := network())
    expected = Detector(model, x, y, mutants=5).label_change_rate(x)
    detector = Detector(Wrapper(model), x.numpy(), y.numpy(), mutants=5)
    assert torch.equal(detector.label_change_rate(x.numpy()), expected)
