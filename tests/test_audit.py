"""The audit's number and findings, on linear models whose true robust accuracy is known."""

import copy
import math
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from toy import exact_distance, lin, linear, random_linear

import advlab
from advlab.auditing import masking
from advlab.course import sources

MODEL, X, Y = random_linear(60, (1, 4, 4))
EPS = {norm: exact_distance(MODEL, X, Y, norm).quantile(0.6).item() for norm in ("linf", "l2")}


@pytest.fixture(autouse=True)
def few_queries(monkeypatch):
    """Sixteen pixels need far fewer than real images."""
    monkeypatch.setattr("advlab.auditing.trials.QUERIES", 300)


def names(report):
    return {finding.name for finding in report.findings}


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_healthy_model_gets_the_true_number_and_curve_and_no_finding(norm):
    y = Y.clone()
    y[:6] = (y[:6] + 1) % 4
    truth = exact_distance(MODEL, X, Y, norm) * (y == Y)
    report = advlab.audit(MODEL, X, y, eps=EPS[norm], norm=norm, surrogate=MODEL)
    assert report.findings == [] and None not in [check.found for check in report.checks]
    assert report.clean_accuracy == 0.9 and report.conclusive and "white box" in str(report)
    assert torch.equal(report.robust.bool(), truth > EPS[norm])
    assert report.robust_accuracy == min(report.attacks.values())
    assert dict(report.curve)[EPS[norm]] == pytest.approx(report.robust_accuracy)
    for eps, accuracy in report.curve:
        assert -1e-9 <= accuracy - (truth > eps).double().mean() <= 0.04
    assert "upper bound" in str(report) and "95% interval" in str(report)
    assert len(report.examples) == 4
    for example in report.examples:
        assert MODEL(example.x[None]).argmax() == example.label
        assert MODEL(example.x_adv[None]).argmax() == example.prediction != example.label


def through_numpy(x):
    return MODEL(torch.from_numpy((65535 * x.numpy()).round().astype("int32")) / 65535)


def sawtooth(x):
    """Nearly the identity, but its slope is -1 almost everywhere."""
    return MODEL(2 * (x * 1e5).round().detach() / 1e5 - x)


def votes(*logits):
    return sum(F.one_hot(z.argmax(1), 4) for z in logits).float()


def rounded_inside(staircase):
    """MODEL with an identity layer in front, whose output climbs in steps of 1e-5."""
    first = linear(1e5 * torch.eye(16), torch.zeros(16))
    return lambda x: MODEL(staircase(first(x).relu()) / 1e5)


def sealed(model):
    """Torch calls in another thread are as invisible as a model in another library."""

    def answer(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(
                lambda a: model(torch.tensor(a)).detach().numpy(), x.numpy()
            ).result()

    return answer


FLAT, SQUASHED = {"vanished gradients"}, {"squashed outputs"}
MASKS = {
    "scaled": (lambda x: 1e4 * MODEL(x), FLAT),
    "softmax": (lambda x: MODEL(x).softmax(1), {"softmax outputs"}),
    "saturated": (lambda x: (1e4 * MODEL(x)).softmax(1), {"softmax outputs"} | FLAT),
    "sigmoid": (lambda x: (3 * MODEL(x)).sigmoid(), SQUASHED),
    "one-hot": (lambda x: votes(MODEL(x)), SQUASHED),
    "class index": (lambda x: MODEL(x).argmax(1), SQUASHED),
    "vote": (lambda x: votes(MODEL(x), MODEL(x + 1e-4), MODEL(x - 1e-4)), SQUASHED),
    "round": (
        lambda x: MODEL((1e5 * x).round() / 1e5),
        {"unbounded attack fails", "black box beats white box"} | FLAT,
    ),
    "round_": (rounded_inside(lambda h: h.clone().round_()), FLAT),
    "floor_ on a saved tensor": (rounded_inside(lambda h: h.floor_()), FLAT),
    "div": (rounded_inside(lambda h: 2 * h.div(2, rounding_mode="floor")), FLAT),
    "//": (rounded_inside(lambda h: 2 * (h // 2)), FLAT),
    "cast": (rounded_inside(lambda h: h.int().float()), FLAT),
    "numpy": (through_numpy, FLAT),
    "no_grad": (torch.no_grad()(MODEL.forward), FLAT),
    "inference_mode": (torch.inference_mode()(MODEL.forward), FLAT),
    "sawtooth": (sawtooth, {"unbounded attack fails", "black box beats white box"}),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.slow
def test_masking_is_named_and_does_not_change_the_number(mask):
    masked, expected = MASKS[mask]
    report = advlab.audit(masked, X, Y, eps=EPS["linf"])
    assert names(report) >= expected and report.conclusive
    assert ("softmax outputs" in names(report)) == ("softmax outputs" in expected)
    assert ("BPDA" in report.settings["strongest"]) == (mask != "scaled")
    assert report.robust_accuracy == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize(
    "copies", [lambda x: x.repeat(3, 1, 1, 1), lambda x: x.repeat_interleave(3, 0)]
)
@pytest.mark.slow
def test_a_vote_under_noise_is_attacked_through_its_logits(copies):
    def smoothed(x):
        owners = copies(torch.arange(len(x)).view(-1, 1, 1, 1)).flatten()
        each = votes(MODEL(copies(x) + 1e-3 * torch.randn_like(copies(x))))
        return torch.zeros(len(x), 4).index_add(0, owners, each) / 3

    report = advlab.audit(smoothed, X, Y, eps=EPS["linf"], sample=20)
    assert names(report) >= {"randomised model", "squashed outputs"} and report.conclusive
    assert report.robust_accuracy == pytest.approx(0.4, abs=0.05)


@pytest.mark.slow
def test_a_sealed_model_is_a_black_box_with_the_true_curve():
    x, y, truth = X[:20], Y[:20], exact_distance(MODEL, X, Y, "linf")[:20]
    report = advlab.audit(sealed(MODEL), x, y, eps=EPS["linf"])
    assert "black box" in report.threat_model and report.conclusive and "Square" in report.attacks
    for eps, accuracy in report.curve:
        assert -1e-9 <= accuracy - (truth > eps).double().mean() <= 0.16
    assert report.curve[-1][1] <= 0.05


@pytest.mark.parametrize(
    "model",
    [
        sealed(lambda x: MODEL(x).argmax(1)),
        lambda x: 2 * torch.tensor(sealed(MODEL)(x.detach())) - x.flatten(1) @ MODEL[1].weight.T,
    ],
    ids=["labels only", "a gradient that lies"],
)
def test_masking_that_is_not_overcome_gives_no_number(model):
    report = advlab.audit(model, X[:16], Y[:16], eps=EPS["linf"] / 2)
    assert not report.conclusive and report.findings
    assert str(report).startswith("Inconclusive") and "Robust accuracy:" not in str(report)
    assert repr(report).startswith("Audit(inconclusive")
    assert report._repr_markdown_().startswith("**Inconclusive")


@pytest.mark.parametrize(
    ("inputs", "wins", "losses", "found"),
    [
        (20, 6, 0, False),  # 30 points, but only 2.45 standard errors
        (20, 7, 0, True),
        (100, 20, 10, False),  # 10 points, at 1.8 standard errors
        (100, 25, 10, True),
        (1000, 40, 0, False),  # 6.3 standard errors, but only 4 points
    ],
)
def test_one_attack_beats_another_only_by_a_large_and_significant_gap(inputs, wins, losses, found):
    weak, strong = torch.ones(inputs), torch.ones(inputs)
    weak[:wins] = 0
    strong[wins : wins + losses] = 0
    assert masking.beats(weak, strong) == found


def test_a_masked_model_gets_the_fault_the_remedy_and_one_number_to_quote_first():
    report = advlab.audit(
        lambda x: MODEL((1e5 * x).round() / 1e5).softmax(1), X, Y, eps=EPS["linf"]
    )
    headline, wrong, did, quote, to_do = str(report).splitlines()[:5]
    assert "got past that" in headline and "right on 40.0%" in headline
    assert "gradient that is zero" in wrong and "probabilities" in wrong
    assert "It got past" in did and "BPDA" in did
    assert "Quote a robust accuracy of 40.0%" in quote and report.plain_accuracy > 0.9
    assert f"leaves {report.plain_accuracy:.1%}" in quote and to_do.startswith("What to do")
    assert "Do not quote" not in str(report)


@pytest.mark.slow
def test_transfer_beating_the_models_own_gradient_is_found():
    report = advlab.audit(sawtooth, X, Y, eps=EPS["linf"], surrogate=MODEL)
    assert "transfer beats white box" in names(report)


@pytest.mark.slow
def test_one_step_beating_many_is_found():
    def honest_only_at_x(x):
        at_x = torch.isin(x, X).flatten(1).all(1, keepdim=True)
        return MODEL(x).where(at_x, sawtooth(x))

    assert "one step beats many" in names(advlab.audit(honest_only_at_x, X, Y, eps=EPS["linf"]))


def test_a_randomised_model_gets_its_expected_accuracy_not_its_unluckiest_draw():
    model, x, y = lin(200)

    def noisy(batch):
        return model(batch + 0.05 * torch.randn_like(batch))

    state = torch.get_rng_state()
    report = advlab.audit(noisy, x, y, eps=0.05)
    assert torch.equal(state, torch.get_rng_state())
    assert names(report) == {"randomised model"} and report.distances is None
    for eps, accuracy in report.curve:  # the margin is 0.5 - 7 eps, with noise of deviation 0.25
        expected = (1 + math.erf((0.5 - 7 * eps) / 0.25 / math.sqrt(2))) / 2
        assert accuracy == pytest.approx(expected, abs=0.03)
    assert advlab.audit(noisy, x, y, eps=0.05).curve == report.curve


def test_labels_that_do_not_match_are_a_finding():
    report = advlab.audit(MODEL, X, (Y + 1) % 4, eps=0.01)
    assert "accuracy near chance" in names(report) and report.robust_accuracy == 0
    assert report.headline.startswith("Check the labels") and "Quote a" not in str(report)


def test_two_classes_that_trade_places_are_a_finding_and_two_that_merge_are_not():
    x, y = torch.eye(6).repeat(4, 1), torch.arange(6).repeat(4)
    for order, expected in ([1, 0, 2, 3, 4, 5], ["0 as 1, 1 as 0."]), ([0, 0, 2, 2, 4, 5], []):
        report = advlab.audit(lambda b: 5 * b - 1, x, torch.tensor(order)[y], eps=0.01, sample=2)
        assert [finding.evidence.partition("label ")[2] for finding in report.findings] == expected


def test_a_list_of_pairs_is_a_data_set():
    pairs = list(zip(X[:5], Y[:5].tolist(), strict=True))
    expected = advlab.audit(MODEL, X[:5], Y[:5], eps=0.01).records
    assert advlab.audit(MODEL, pairs, eps=0.01).records == expected


@pytest.mark.parametrize("coin", [lambda: float(torch.rand(())), random.Random(0).random])
@pytest.mark.slow
def test_a_network_that_is_drawn_once_a_batch_is_noticed(coin):
    (near, x, y), far = lin(10), linear([[0, 0], [3, 4]], [0, -5])
    for seed in range(3):  # a quarter of the batches meet the network that 0.1 can fool
        report = advlab.audit(
            lambda b: (near if coin() < 0.25 else far)(b), x, y, eps=0.1, seed=seed
        )
        assert "randomised model" in names(report) and 0.55 < report.robust_accuracy < 0.92
        assert report.robust_accuracy == min(report.attacks.values())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(4, 8, batch_first=True), nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.lstm(20 * x[:, 0] - 10)[0][:, -1])


def test_an_lstm_is_attacked_like_any_model():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = Recurrent()
    x, y = X[:8], model(X[:8]).argmax(1)
    report = advlab.audit(model, x, y, eps=0.4)
    assert report.clean_accuracy == 1 and report.robust_accuracy == 0 and not report.findings


@pytest.mark.parametrize(
    "model",
    [
        lambda x: (MODEL(x), x.mean()),
        lambda x: MODEL(x).detach().numpy(),
        lambda x: MODEL(x) / 100,
        lambda x: MODEL(x).half(),
        copy.deepcopy(MODEL).half(),
        lambda x: MODEL(x.view(len(x), 2, 16).mean(1)),
    ],
    ids=["tuple", "numpy", "small logits", "half output", "half weights", "view"],
)
def test_other_forms_of_model_get_the_same_number(model, request):
    x = X[:30]
    if "view" in request.node.name:
        x = x.repeat(1, 2, 1, 1).contiguous(memory_format=torch.channels_last)
    report = advlab.audit(model, x, Y[:30], eps=EPS["linf"])
    truth = (exact_distance(MODEL, X, Y, "linf")[:30] > EPS["linf"]).double().mean().item()
    assert report.robust_accuracy == pytest.approx(truth, abs=0.04) and report.conclusive
    assert bool(report.findings) == ("numpy" in request.node.name)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.slow
def test_a_checkpoint_gives_no_false_finding():
    with pytest.raises(ValueError, match="use_reentrant=False"):
        advlab.audit(lambda x: checkpoint(MODEL, x, use_reentrant=True), X, Y, eps=0.01)
    network = nn.Sequential(nn.ReLU(), MODEL)
    report = advlab.audit(
        lambda x: checkpoint(network, x, use_reentrant=False), X, Y, eps=EPS["linf"]
    )
    assert report.robust_accuracy == 0.4 and not report.findings


def test_it_runs_in_eval_mode_and_leaves_the_model_alone():
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(), *copy.deepcopy(MODEL)).train()
    with torch.inference_mode():
        report = advlab.audit(lambda x: model(x), X[:10].clone(), Y[:10].clone(), eps=0.01)
    assert report.findings == [] and report.clean_accuracy == 1
    assert all(module.training for module in model.modules()) and model[0].num_batches_tracked == 0
    assert all(parameter.grad is None for parameter in model.parameters())


def test_records_and_images_are_those_that_were_judged():
    y = Y.clone()
    y[0] = (y[0] + 1) % 4
    report = advlab.audit(MODEL, X, y, eps=EPS["linf"], sample=10, keep_images=True)
    clean, attacked = MODEL(X).argmax(1), MODEL(report.x_adv).argmax(1)
    assert (report.x_adv - X).abs().max() <= EPS["linf"] + 1e-6
    assert torch.equal(report.robust.bool(), attacked == y) and len(set(report.sample)) == 10
    for i, record in enumerate(report.records):
        assert (record.index, record.label) == (i, y[i])
        assert (record.clean_prediction, record.prediction) == (clean[i], attacked[i])
        assert (record.attack in report.attacks) == (clean[i] == y[i] != attacked[i])
    by_fgsm = sum(record.attack == "FGSM" for record in report.records)
    assert by_fgsm / 60 == pytest.approx(report.clean_accuracy - report.attacks["FGSM"])
    assert dict(report.curve)[EPS["linf"]] == pytest.approx(report.robust_accuracy)
    assert len(repr(report)) < 100 and max(report.sample) > 20


def test_a_loader_gives_the_same_result_and_is_not_held_in_memory():
    options, data = (
        {"eps": 3 * EPS["linf"], "sample": 2, "batch_size": 4},
        TensorDataset(X[:40], Y[:40]),
    )
    expected = advlab.audit(MODEL, X[:40], Y[:40], **options)
    for source in data, DataLoader(data, 7, shuffle=True):
        report = advlab.audit(MODEL, source, **options)
        assert (report.records, report.curve) == (expected.records, expected.curve)

    given, held = [], []

    def batches():
        for x, y in DataLoader(data, 4):
            given.append(weakref.ref(x.untyped_storage()))
            yield x, y

    def progress(done):
        held.append((done, len(given), sum(batch() is not None for batch in given)))

    advlab.audit(MODEL, batches(), **options, progress=progress)
    assert [entry[:2] for entry in held] == [(16, 4), (32, 8), (40, 10)]
    assert max(entry[2] for entry in held) <= 4


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.slow
def test_a_resumed_audit_ends_with_the_same_result(noise, tmp_path):
    rows = []

    def model(x):
        rows.append(len(x))
        return MODEL(x + noise * torch.randn_like(x) if noise else x)

    def interrupt(done):
        if done == 16:
            raise KeyboardInterrupt

    def run(model, **changes):
        rows.clear()
        options = {"eps": 4 * EPS["linf"], "sample": 2, "batch_size": 1, "keep_images": True}
        return advlab.audit(model, X[:18], Y[:18], **options | changes), sum(rows)

    whole, cost = run(model)
    with pytest.raises(KeyboardInterrupt):
        run(model, checkpoints=tmp_path, progress=interrupt)
    resumed, rest = run(model, checkpoints=tmp_path)
    assert (resumed.records, resumed.curve) == (whole.records, whole.curve) and rest < 0.85 * cost
    assert torch.equal(resumed.x_adv, whole.x_adv)
    if not noise:  # another model does not get this one's results
        assert run(lambda x: -MODEL(x), checkpoints=tmp_path)[0].clean_accuracy == 0


def test_an_undefended_model_costs_few_passes():
    model, x, y = random_linear(1000, classes=10)
    passes = []
    model.register_forward_hook(lambda _, x, z: passes.append(len(z) * (1 + z.requires_grad)))
    assert advlab.audit(model, x, y, eps=0.3).robust_accuracy == 0
    assert sum(passes) / len(x) < 30


def test_running_out_of_memory_halves_the_batch():
    def small_device(x):
        if len(x) > 20:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return MODEL(x)

    report = advlab.audit(small_device, X, Y, eps=EPS["linf"])
    assert report.robust_accuracy == 0.4 and not report.findings


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eps": "8/255"}, "eps"),
        ({"eps": torch.ones(60)}, "eps"),
        ({"eps": 8}, "8/255"),
        ({"y": None}, "y is missing"),
        ({"x": TensorDataset(X), "y": None}, "pairs"),
        ({"batch_size": 0}, "batch_size"),
        ({"norm": "l0"}, "norm"),
        ({"x": 255 * X}, "divide"),
        ({"x": X[:0], "y": Y[:0]}, "empty"),
        ({"y": Y + 1}, "4 classes"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        advlab.audit(MODEL, **{"x": X, "y": Y, "eps": 0.1} | changes)


@pytest.mark.slow
def test_broken_defences():
    page = sources.load("extras.broken_defences").script.run(1, images=12, epochs=1)
    assert repr(page).isascii() and max(map(len, repr(page).splitlines())) <= 100
    rows = page.tables[0].rows
    naive, audited, findings = ({row[0]: row[i] for row in rows} for i in (2, 3, 4))
    assert findings["none"] == findings["adversarial training"] == "none"
    assert findings["logits x 100"] == "vanished gradients" in findings["8-bit rounding"]
    assert (findings["softmax"], findings["added noise"]) == ("softmax outputs", "randomised model")
    for name in "logits x 100", "8-bit rounding", "softmax":
        assert audited[name] <= audited["none"] + 0.02
    assert min(naive["logits x 100"], naive["8-bit rounding"]) > naive["none"]
    assert audited["adversarial training"] > audited["none"]


def test_another_randomised_model_or_surrogate_does_not_get_these_checkpoints(tmp_path):
    (near, x, y), far = lin(4), linear([[0, 0], [3, 4]], [0, -6])

    def noisy(model):
        return lambda b: model(b + 1e-3 * torch.randn_like(b))

    for model, expected in (noisy(far), 1), (noisy(near), 0):
        assert advlab.audit(model, x, y, eps=0.1, checkpoints=tmp_path).robust_accuracy == expected
    backwards = linear([[0, 0], [-3, -4]], [0, 2])
    for surrogate, left in (near, "0.0%"), (backwards, "100.0%"):
        report = advlab.audit(near, x, y, eps=0.1, surrogate=surrogate, checkpoints=tmp_path)
        assert any(check.evidence.startswith(f"Transfer leaves {left}") for check in report.checks)
