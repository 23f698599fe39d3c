"""Models as people have them: each gives the result of the plain model, or a refusal that helps."""

import copy
import functools
import types
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from toy import lin, linear, relu_network

import advlab
from advlab.core import answers, seeds
from advlab.core.adapter import adapted
from advlab.features import adversarial_loss, match_features

NET, X, Y = relu_network(n=30, dtype=torch.float32)
EXPECTED = advlab.pgd(NET, X, Y, eps=0.1)


def accuracy(model, x, y, x_adv):
    return advlab.evaluate(model, x, y, x_adv).accuracy


@pytest.fixture
def a(model_a, digits):
    return model_a, digits[0][:40], digits[1][:40]


def state(model):
    return [m.training for m in model.modules()], [t.tolist() for t in model.state_dict().values()]


class Trainable(nn.Module):
    """NET in eval mode. In train mode it is something else, and its statistics move."""

    def __init__(self):
        super().__init__()
        self.norm, self.net = nn.BatchNorm1d(10, eps=1e-12), copy.deepcopy(NET).train()

    def forward(self, x):
        return self.net(self.norm(nn.functional.dropout(x, training=self.training)))

    def predict(self, x):
        return self.forward(x)


class Holder:
    def __init__(self, model):
        self.parts = {"net": model}

    def __call__(self, x):
        return self.parts["net"](x)


class Unregistered(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.hidden = [model]

    def forward(self, x):
        return self.hidden[0](x)


def through(model, x):
    return model(x)


def far_away(model):
    space = types.SimpleNamespace(inner=types.SimpleNamespace(model=model))
    return lambda x: space.inner.model(x)


def by_keyword(model):
    return lambda x, *, net=model: net.predict(x)


def by_method_in_a_comprehension(model):
    space = types.SimpleNamespace(model=model)
    return lambda x: torch.cat([space.model.predict(part) for part in [x]])


def out_of_sight(model):
    weak = weakref.ref(model)
    return lambda x: weak()(x)


@pytest.mark.parametrize(
    "hide",
    [
        lambda m: lambda x: m(x),
        lambda m: lambda x: m.predict(x),
        lambda m: m.forward,
        lambda m: functools.partial(through, m),
        lambda m: advlab.normalized(m, 0, 1),
        Holder,
        Unregistered,
        far_away,
        by_keyword,
        by_method_in_a_comprehension,
        out_of_sight,
    ],
)
def test_a_hidden_module_runs_in_eval_mode_and_stays_as_it_was(hide):
    model = Trainable()
    hidden, before = hide(model), state(model)
    for _ in range(2):  # the first call must leave nothing that misleads the second
        assert torch.allclose(advlab.pgd(hidden, X, Y, eps=0.1), EXPECTED)
        assert accuracy(hidden, X, Y, X) == 1
        assert torch.equal(advlab.Oracle(hidden, reveals="label")(X), Y)
        assert state(model) == before


@pytest.mark.slow
@pytest.mark.parametrize("whole", [True, False])
def test_a_compiled_model(whole):
    model = Trainable()
    compiled = torch.compile(model if whole else lambda x: model(x), backend="eager")
    assert torch.allclose(advlab.pgd(compiled, X, Y, eps=0.1), EXPECTED) and model.training


def test_an_overridden_train_method_is_followed_and_a_training_loop_is_not_run():
    class Switching(nn.Module):
        sign = -1

        def train(self, mode=True):
            self.sign = -1 if mode else 1
            return super().train(mode)

        def forward(self, x):
            return self.sign * NET(x)

    class Looping(Switching):
        sign, epochs = 1, 0

        def train(self, epochs):
            self.epochs += epochs

    switching, looping = Switching(), Looping()
    assert accuracy(switching, X, Y, X) == accuracy(looping, X, Y, X) == 1
    assert (switching.sign, switching.training) == (-1, True)
    assert (looping.epochs, looping.training) == (0, True)


def test_buffers_that_change_in_eval_mode_are_restored():
    class Counting(nn.Identity):
        def forward(self, x):
            self.calls += 1
            return x

    counter = Counting()
    counter.register_buffer("calls", torch.zeros(()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = nn.Sequential(counter, torch.ao.quantization.FakeQuantize(), NET).eval()
    before = state(model)
    x_adv = advlab.pgd(model, X, Y, eps=0.1)
    assert accuracy(model, X, Y, x_adv) <= accuracy(NET, X, Y, EXPECTED) + 0.07
    assert accuracy(model, X, Y, X) >= 0.9 and state(model) == before


def test_a_changed_model_is_looked_at_again():
    class Optional(nn.Module):
        softmax = None

        def forward(self, x):
            return NET(x).softmax(1) if self.softmax else NET(x)

    model = Optional()
    for model.softmax in False, True, False:
        assert torch.allclose(advlab.evaluate(model, X, Y, X).logits.softmax(1), NET(X).softmax(1))


def test_a_switch_in_a_config_object_or_a_replaced_hook_is_noticed():
    class Configured(nn.Module):
        def forward(self, x):
            return NET(x).softmax(1) if self.config.options["output"] == "softmax" else NET(x)

    class Config(dict):
        __getattr__ = dict.__getitem__  # so an unknown attribute is a KeyError

    def probabilities(model):
        return advlab.evaluate(model, X, Y, X).logits.softmax(1)

    model = Configured().eval()
    model.config = Config(options={})
    for model.config.options["output"] in "logits", "softmax", "logits":
        assert torch.allclose(probabilities(model), NET(X).softmax(1))
    for last in nn.Identity(), nn.Softmax(1):
        with model.register_forward_hook(lambda _m, _x, out, last=last.forward: last(out)):
            assert torch.allclose(probabilities(model), NET(X).softmax(1))


class Unusual(nn.Module):
    """Its first weight is float64, and it holds a sparse buffer and a lazy layer."""

    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones((), dtype=torch.float64))
        self.net, self.spare = copy.deepcopy(NET), nn.LazyLinear(3)
        self.register_buffer("graph", torch.eye(3).to_sparse())

    def forward(self, x):
        return self.net(x) / self.temperature


def frozen(model):
    if not hasattr(torch.jit, "script"):  # torch 2.16 has dropped it
        return model
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.freeze(torch.jit.script(model))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: (NET(x),),
        lambda x: (None, NET(x), x[:, None, :].expand(-1, 2, -1), x.sum()),
        lambda x: {"logits": NET(x), "features": x},
        lambda x: {"out": NET(x), "name": "net"},
        lambda x: types.SimpleNamespace(logits=NET(x)),
        lambda x: list(NET(x)),
        lambda x: 100 * NET(x).softmax(1),
        lambda x: NET(x).squeeze(),
        lambda x: NET(x)[:, :, None, None],
        lambda x: NET(x.sub_(1) + 1),
        copy.deepcopy(NET).double(),
        frozen(NET),
        Unusual(),
        lambda x: (NET(x).argmax(1), NET(x)),
        lambda x: nn.functional.pad(NET(x), (0, 2), value=-1e9),
        lambda x: nn.functional.pad(NET(x), (0, 2), value=torch.finfo().min),
    ],
)
def test_other_forms_of_output_give_the_same_result(model):
    assert torch.allclose(advlab.pgd(model, X, Y, eps=0.1), EXPECTED)
    assert accuracy(model, X, Y, advlab.deepfool(model, X, Y)) == 0  # ends with one row left
    assert accuracy(model, X[:1], Y[:1], X[:1]) == 1


def test_the_helpers_take_arrays_columns_and_half_precision():
    x, y = X[:3].numpy(), Y[:3].numpy()
    assert torch.equal(advlab.random_targets(y[:, None], 4), advlab.random_targets(Y[:3], 4))
    assert advlab.every_target(advlab.minimal, NET, x, y, norm="l2").sizes.shape == (3, 3)
    assert torch.equal(advlab.Oracle(NET, reveals="label")(x), Y[:3])
    rebuilt = match_features(copy.deepcopy(NET).bfloat16(), X, X.flip(0), steps=20)
    assert (NET(rebuilt) - NET(X)).norm() < (NET(X.flip(0)) - NET(X)).norm() / 2


def needs_an_array(x):
    return NET(torch.from_numpy(x.astype(np.float32))).detach().numpy()


def test_numpy_in_and_out():
    assert torch.equal(advlab.pgd(NET, X.numpy(), Y.numpy(), eps=0.1), EXPECTED)
    expected = advlab.square(advlab.Oracle(NET, 100), X, Y, eps=0.1)
    for model in needs_an_array, lambda x: NET(x).detach().numpy(), lambda x: NET(x).tolist():
        assert accuracy(model, X, Y, X) == 1
        assert torch.allclose(advlab.square(advlab.Oracle(model, 100), X, Y, eps=0.1), expected)
        with pytest.raises(ValueError, match="advlab.Oracle"):
            advlab.fgsm(model, X, Y, eps=0.1)


@pytest.mark.parametrize(
    "convert", [lambda labels: labels, torch.Tensor.numpy, torch.Tensor.tolist]
)
def test_a_model_that_answers_with_classes(convert):
    def model(x):
        return convert(NET(x).argmax(1))

    x_adv = advlab.boundary(advlab.Oracle(model, 100, "label"), X, Y)
    assert torch.equal(x_adv, advlab.boundary(advlab.Oracle(NET, 100, "label"), X, Y))
    assert accuracy(model, X, Y, X) == 1 and accuracy(model, X, Y, x_adv) == 0
    with pytest.raises(ValueError, match="reveals='label'"):
        advlab.nes(advlab.Oracle(model), X, Y, eps=0.1)


def test_a_single_output_that_may_be_a_probability_is_refused_and_the_advice_works():
    model, x, y = lin()

    def p(batch):
        return (model(batch)[:, 1].sigmoid() + (2 * model(batch)[:, 1]).sigmoid()) / 2

    for unclear in p, lambda batch: (10 * batch[:, 0]).round():
        with pytest.raises(ValueError, match="two columns"):
            advlab.pgd(unclear, x, y, eps=0.1)
    x_adv = advlab.pgd(lambda b: torch.stack([1 - p(b), p(b)], 1), x, y, eps=0.1)
    assert p(x_adv) > 0.5


def remembering():
    last = torch.zeros(4)

    def model(x):
        logits = NET(x) + 0.5 * last
        last.copy_(logits[0].detach())
        return logits

    return model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda x: (NET(x), x), r"model\(x\)\[0\]"),
        (lambda x: NET(x) + torch.zeros(30, 4), "second input"),
        (lambda x, lengths: NET(x), "second input"),
        (lambda x: NET(x.view(30, -1)), "fixed batch size"),
        (lambda x: NET(x)[:1], "fixed batch size"),
        (lambda x: NET(x - x.mean(0) + 0.5), "depends on the other inputs"),
        (lambda x: NET(x / x.max()), "depends on the other inputs"),
        (nn.Sequential(nn.BatchNorm1d(10, track_running_stats=False), NET), "batch statistics"),
        (lambda x: NET(x).max(1), r"model\(x\)\[1\]"),
        (lambda x: NET(nn.functional.dropout(x - x.mean(0))), r"eval\(\) before you trace"),
        (remembering(), "keeps state"),
        (lambda x: checkpoint(NET, x, use_reentrant=True), "use_reentrant=False"),
        (lambda x: NET(x) * torch.nan, "finite"),
        (lambda x: "cat", "return logits"),
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_what_cannot_be_read_safely_is_refused(model, cause):
    with pytest.raises(ValueError, match=cause):
        advlab.pgd(model, X, Y, eps=0.1)


def test_the_advice_for_those_works():
    def by_batch(x):
        return NET(x + x.mean(0) - x[:1])

    for model in (
        lambda x: checkpoint(NET, x, use_reentrant=False),
        lambda x: torch.cat([by_batch(row[None]) for row in x]),
    ):
        assert torch.allclose(advlab.pgd(model, X, Y, eps=0.1), EXPECTED)


def test_a_model_with_a_generator_of_its_own_is_randomised_not_refused():
    noise = np.random.default_rng(0)

    def model(x):
        return NET(x + 0.02 * torch.from_numpy(noise.normal(size=x.shape)).float())

    x_adv = advlab.eot_pgd(model, X, Y, eps=0.1, transform=None, steps=10, views=2)
    assert accuracy(NET, X, Y, x_adv) <= accuracy(NET, X, Y, EXPECTED) + 0.1


def test_slips_in_the_call_get_the_fix(a):
    model, x, y = a
    with pytest.raises(ValueError, match="eps=0.1"):
        advlab.fgsm(model, x, y, 0.1)
    for image in x[0], x[0, 0]:
        with pytest.raises(ValueError, match=r"x\[None\]"):
            advlab.fgsm(model, image, y[0], eps=0.1)


@pytest.mark.parametrize(
    "before",
    [
        lambda b: b + 0 * b.sqrt(),
        lambda b: b + 0 * (1 - b).sqrt() + 0 * b.flatten(1).sqrt().sum(1).view(-1, 1, 1, 1),
        lambda b: b.clamp(0, 1),
        lambda b: nn.functional.hardtanh(b, 0, 1),
        torch.relu,
    ],
)
def test_a_useless_gradient_at_0_or_1_does_not_weaken_an_attack(before, a):
    model, x, y = a
    for attack in advlab.fgsm, advlab.pgd:
        plain, found = (attack(m, x, y, eps=0.08) for m in (model, lambda b: model(before(b))))
        assert accuracy(model, x, y, found) <= accuracy(model, x, y, plain) + 0.03


@pytest.mark.parametrize("attack", [advlab.deepfool, advlab.cw_l2, advlab.minimal])
@pytest.mark.parametrize("weight", [3, -3])
def test_a_model_that_is_linear_in_the_root(attack, weight):
    inner, y = linear([[0, 0], [weight, 4]], [0, -3.5]), torch.tensor([0])
    x_adv = attack(lambda b: inner(b.sqrt()), torch.tensor([[0, 0.5]]), y)
    assert inner(x_adv.sqrt()).argmax() == 1


@pytest.mark.slow
@pytest.mark.parametrize("attack", [advlab.cw_l2, advlab.deepfool, advlab.minimal])
def test_successes_under_autocast_hold_alone_and_in_float32(attack, a):
    model, x, y = a[0], a[1][:20], a[2][:20]
    with torch.autocast("cpu", torch.bfloat16):
        x_adv = attack(model, x, y)
        assert all(model(row[None]).argmax() != label for row, label in zip(x_adv, y, strict=True))
    ratio = advlab.evaluate(model, x, y, x_adv).size() / (attack(model, x, y) - x).flatten(1).norm(
        dim=1
    )
    assert ratio.isfinite().all() and ratio.median() < 1.1


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1), lambda z: z / 1.7])
def test_autocast_inside_a_model_is_seen_behind_any_last_step(last, a):
    def mixed(x):
        with torch.autocast("cpu", torch.bfloat16):
            logits = a[0](x)
        return last(logits.float())

    model, x, y = a[0], a[1][:12], a[2][:12]
    assert accuracy(model, x, y, advlab.minimal(mixed, x, y)) == 0


def test_successes_hold_when_logits_move_with_the_batch_size():
    def model(x):
        return NET(x) * (1 + 2e-3 * torch.cos(len(x) * torch.arange(4.0)))

    x_adv = advlab.minimal(model, X, Y)
    assert all(model(row[None]).argmax() != label for row, label in zip(x_adv, Y, strict=True))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_and_inputs(dtype):
    half = copy.deepcopy(NET).to(dtype)
    y = advlab.evaluate(half, X, Y, X).prediction
    for x in X, X.to(dtype):
        x_adv = advlab.pgd(half, x, y, eps=0.1)
        assert x_adv.dtype == x.dtype and (x_adv.float() - x.float()).abs().max() <= 0.1 + 1e-6
        assert accuracy(half, x, y, x_adv) <= accuracy(NET, X, Y, EXPECTED) + 0.07
        assert accuracy(half, x, y, advlab.minimal(half, x, y)) == 0


def test_a_gradient_too_small_for_float16_still_points_the_way():
    model, x, y = linear([[0, 0], [120, 160]], [0, -160]).half(), *lin()[1:]  # the margin is 20
    assert advlab.fgsm(model, x, y, eps=0.1)[0].tolist() == pytest.approx([0.6, 0.6])


def test_an_offset_on_every_logit_costs_little():
    model, x, y = lin()
    assert 0.1 <= (advlab.minimal(lambda b: model(b) + 10_000, x, y) - x).norm() <= 0.105


def test_channels_last_inputs_reach_a_model_that_uses_view():
    def model(x):
        return NET(x.view(len(x), -1))

    x = X.view(30, 2, 1, 5).contiguous(memory_format=torch.channels_last)
    assert accuracy(model, x, Y, x) == advlab.audit(model, x, Y, eps=0.01).clean_accuracy == 1
    assert torch.allclose(advlab.pgd(model, x, Y, eps=0.1).flatten(1), EXPECTED)


def test_a_recurrent_network_runs_without_cudnn_which_has_no_gradient_in_eval_mode():
    lstm, seen = nn.LSTM(5, 4, batch_first=True), set()
    lstm.register_forward_hook(lambda *_: seen.add(torch.backends.cudnn.enabled))
    advlab.fgsm(lambda x: lstm(x.view(-1, 2, 5))[0][:, -1], X, Y, eps=0.1)
    assert seen == {False} and torch.backends.cudnn.enabled


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_recurrent_network_on_a_gpu():
    lstm, x = nn.LSTM(5, 4, batch_first=True).cuda(), X.cuda()
    x_adv = advlab.fgsm(lambda b: lstm(b.view(-1, 2, 5))[0][:, -1], x, Y.cuda(), eps=0.1)
    assert (x_adv != x).any(1).all()


def test_adversarial_loss_reads_the_model_and_the_labels_as_attacks_do():
    expected = adversarial_loss(NET, X, Y, eps=0.1, steps=3).item()
    for model, y in (nn.Sequential(NET, nn.Softmax(1)), Y), (NET, Y[:, None]):
        loss = adversarial_loss(model, X, y, eps=0.1, steps=3)
        assert loss.requires_grad and loss.item() == pytest.approx(expected, rel=1e-4)


def test_normalized_applies_each_channels_mean_and_std():
    x = X.view(30, 2, 1, 5)
    model = advlab.normalized(lambda b: (NET(b),), [0.1, 0.3], torch.tensor([0.5, 2]))
    by_hand = torch.stack([(x[:, 0] - 0.1) / 0.5, (x[:, 1] - 0.3) / 2], 1)
    assert torch.allclose(model(x), NET(by_hand))
    for mean, std in ([0, 0, 0], [1, 1]), (0, 0), ([0, 0, 0], 1), (123.7, 58.4):
        with pytest.raises(ValueError, match="mean"):
            advlab.evaluate(advlab.normalized(NET, mean, std), x, Y, x)


@pytest.mark.parametrize(("gradients", "expected"), [(False, [2, 1]), (True, [2, 1, 1])])
def test_a_sound_model_is_examined_on_very_few_inputs(gradients, expected):
    network, x, _ = relu_network(d=2000, dtype=torch.float32)
    rows = []

    def model(batch):
        rows.append(len(batch))
        return network(batch)

    with adapted(model, x, gradients=gradients):
        assert rows == expected


@pytest.mark.parametrize(
    "hide",
    [
        lambda model: torch.no_grad()(model.forward),
        lambda model: lambda b: model(b).detach(),
        lambda model: lambda b: model(b.detach()),
    ],
)
def test_a_gradient_that_misses_most_of_the_model_gets_a_warning(hide, a):
    model, x, y = a
    branch = linear(torch.randn(10, 256, generator=torch.Generator().manual_seed(0)) / 4, [0] * 10)

    def masked(batch):
        return hide(model)(batch) + 0.1 * branch(batch)

    for attack in advlab.fgsm, advlab.pgd:
        with pytest.warns(advlab.VanishedGradientWarning, match="explains less than half"):
            attack(masked, x, y, eps=0.08)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model, b: model(b + ((255 * b).round() / 255 - b).detach()),
        lambda model, b: model(b) - 50 * model(b).amax(1, keepdim=True).detach(),
        lambda model, b: model(b).bfloat16(),
        lambda model, b: model(b).softmax(1),
        lambda model, b: model(b + 0.1 * torch.randn_like(b)),
        lambda model, b: model(b.relu().sqrt() ** 2),
        lambda model, b: model(b) + 0.1 * model(b.flip(3)).detach(),
    ],
)
def test_a_gradient_that_is_good_enough_gets_none(wrap, a):
    model, x, y = a
    advlab.fgsm(lambda batch: wrap(model, batch), x, y, eps=0.08, loss="margin")


class NoWayBack(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, g):
        return None


@pytest.mark.parametrize("kind", ["tf32", "float16"])
def test_a_layer_whose_backward_returns_none(kind, monkeypatch):
    """A GPU's TF32 has the precision of float16, but not its narrow range."""
    network = copy.deepcopy(NET).half() if kind == "float16" else NET
    if kind == "tf32":
        monkeypatch.setattr(answers, "precision_of", lambda *_: answers.TF32_EPS)
    with adapted(network, X) as adapter:
        assert adapter.traits.precision == torch.finfo(torch.float16).eps
        assert (torch.float16 in adapter.traits.dtypes) == (kind == "float16")
    with pytest.warns(advlab.VanishedGradientWarning):
        x_adv = advlab.fgsm(lambda x: network(NoWayBack.apply(x)), X, Y, eps=0.1)
    assert torch.equal(x_adv, X)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_attacks_and_the_audit_work_where_tf32_is_allowed(monkeypatch):
    lstm = nn.LSTM(5, 4, batch_first=True)
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")  # as transformers sets it
    robust = accuracy(NET, X, Y, advlab.pgd(NET, X, Y, eps=0.1))
    assert robust == pytest.approx(accuracy(NET, X, Y, EXPECTED), abs=0.07)
    assert advlab.audit(NET, X, Y, eps=0.1, sample=4).robust_accuracy <= robust
    assert accuracy(NET, X, Y, advlab.minimal(NET, X, Y)) == 0
    advlab.fgsm(lambda x: lstm(x.view(-1, 2, 5))[0][:, -1], X, Y, eps=0.1)


def test_a_seed_reaches_the_generator_of_an_apple_gpu(monkeypatch):
    generator = torch.Generator().manual_seed(5)  # a stand-in, so that this runs anywhere
    monkeypatch.setattr(torch.mps, "_get_default_mps_generator", lambda: generator)
    before = generator.get_state()
    with seeds.global_generator(1, torch.device("mps")) as has_drawn:
        assert not has_drawn()
        drawn = torch.rand(3, generator=generator)
        assert has_drawn()
    assert torch.equal(drawn, torch.rand(3, generator=torch.Generator().manual_seed(1)))
    assert torch.equal(generator.get_state(), before)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[0.123456, 0.876544]], True),
        ([[12.3456, 87.6544]], True),
        ([[0.33, 0.33, 0.33]], True),
        ([[0.07] * 15], True),  # fifteen roundings to two decimals add up
        ([[0.123456, 0.88]] * 4, True),
        ([[0.123456, 0.88]], False),  # one row of logits may come so near by chance
        ([[-0.5, 1.5]], False),
        ([[0.5, 0.5], [0.5, 0.75]], False),
    ],
)
def test_probabilities_are_told_from_logits(rows, expected):
    assert answers.like_probabilities(torch.tensor(rows)) == expected
