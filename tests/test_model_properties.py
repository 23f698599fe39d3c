"""Two promises, for many kinds of model that change between calls, in threads and interrupted.

- Afterwards the model answers as a twin does that advlab never saw.
- advlab's answer is the one that it gives for a fresh copy of the model.
"""

import copy
import inspect
import random
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from toy import relu_network

import advlab

NET, X, Y = relu_network(n=6, dtype=torch.float32)
pytestmark = pytest.mark.filterwarnings("ignore::advlab.VanishedGradientWarning")


class Base(nn.Module):
    """NET between `before` and `after`. `change` is an edit that a user might make."""

    def __init__(self):
        super().__init__()
        self.net = copy.deepcopy(NET).train()

    def before(self, x):
        return x

    def after(self, logits):
        return logits

    def forward(self, x):
        return self.after(self.net(self.before(x)))

    def change(self):
        self.net[-1].weight.data.mul_(-2)  # `.data` leaves no trace in the tensor's version


class Normalising(Base):
    def __init__(self):
        super().__init__()
        self.live = nn.BatchNorm1d(10)
        self.frozen = nn.BatchNorm1d(10).eval()
        self.dropout = nn.Dropout()

    def before(self, x):
        return self.dropout(self.frozen(self.live(x)))


class Unregistered(Base):
    def __init__(self):
        super().__init__()
        self.hidden = [nn.BatchNorm1d(10)]

    def before(self, x):
        return self.hidden[0](x)


class Merging(Base):
    """Like LoRA, it does work of its own when its mode changes."""

    sign = -1

    def train(self, mode=True):
        self.sign = -1 if mode else 1
        return super().train(mode)

    def after(self, logits):
        return self.sign * logits


class Noisy(Base):
    def before(self, x):
        return x + 0.01 * torch.randn_like(x)


class Recurrent(Base):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(10, 10)

    def before(self, x):
        return x + 0.1 * self.rnn(x[None])[0][0]


class ReplacesATable(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.zeros(10), persistent=False)
        self.ready = False

    def before(self, x):
        if not self.ready:
            self.table = torch.ones(10)
            self.ready = True
        return x * self.table


class FillsATable(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.zeros(10))
        self.notes = types.SimpleNamespace(done=set())

    def before(self, x):
        if "table" not in self.notes.done:
            self.table[0::2] = 1
            self.table[1::2] = 1
            self.notes.done.add("table")
        return x * self.table


class GrowsATable(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.ones(3, 10), persistent=False)
        self.longest = 3

    def before(self, x):
        if len(x) > self.longest:
            self.table = torch.ones_like(x)
            self.longest = len(x)
        return x * self.table[: len(x)]


class FillsATableForTraining(FillsATable):
    """No answer in eval mode shows whether its table is filled."""

    def before(self, x):
        scaled = super().before(x)
        return scaled if self.training else x


class KeepsAViewOfATable(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.zeros(20))
        self.register_buffer("unused", torch.tensor([torch.nan]).expand(3))
        self.half_of_it = None

    def before(self, x):
        if self.half_of_it is None:
            self.half_of_it = self.table.fill_(1)[:10]
        return x * self.half_of_it


class Counting(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def after(self, logits):
        self.calls += 1
        return logits


class Observing(Base):
    """It keeps the largest input that it has seen."""

    def __init__(self):
        super().__init__()
        self.register_buffer("largest", torch.zeros(()))

    def before(self, x):
        self.largest = self.largest.maximum(x.detach().max())
        return x


class SoftmaxByConfig(Base):
    def __init__(self):
        super().__init__()
        self.config = types.SimpleNamespace(head={"softmax": 1})

    def after(self, logits):
        return logits.softmax(1) if self.config.head["softmax"] else logits

    def change(self):
        self.config.head["softmax"] ^= 1


class SoftmaxByWeight(Base):
    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.ones(()))

    def after(self, logits):
        return self.gate * logits.softmax(1) + (1 - self.gate) * logits

    def change(self):
        with torch.no_grad():
            self.gate.copy_(1 - self.gate)


class Switched(Base):
    """`change` moves on to another method, as %autoreload does."""

    steps = [
        lambda x: x,
        lambda x: x + 0 * x.sqrt(),
        lambda x: x - x.mean(0) + 0.5,
        torch.relu,
        torch.Tensor.detach,
        lambda x: x.bfloat16().float(),
    ]

    def __init__(self):
        super().__init__()
        self.seen = []

    def before(self, x):
        return self.steps[len(self.seen) % len(self.steps)](x)

    def change(self):
        self.seen.append(None)


KINDS = [Base, *Base.__subclasses__(), FillsATableForTraining]
STATEFUL = Counting, Observing  # a user's own pass changes their buffers, but not their answers

CALLS = [
    lambda model: advlab.evaluate(model, X, Y, X.flip(0)).logits,
    lambda model: advlab.pgd(model, X, Y, eps=0.3, steps=2),
    lambda model: advlab.deepfool(model, X, Y, steps=2),
    lambda model: advlab.square(advlab.Oracle(model, 4), X, Y, eps=0.1),
]


def build(kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return kind()


def outcome(call, model):
    try:
        return call(model).tolist()
    except ValueError as refusal:
        return str(refusal)


def observed(model):
    """All that a user can see of a model. It runs on a copy, so as not to fill a table."""
    model = copy.deepcopy(model)
    modules = [*model.modules(), *getattr(model, "hidden", ())]
    flags = [module.training for module in modules]
    buffers = [b.tolist() for b in model.buffers()] if isinstance(model, STATEFUL) else None
    answers = []
    for _ in range(2):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            answers.append(model(X).tolist())
        for module in modules:
            module.eval()
    return flags, buffers, answers, torch.backends.cudnn.enabled


@contextmanager
def interrupted_at(count):
    """Ctrl-C as the `count`th function of advlab or its plumbing begins. Python checks there."""
    entered = []

    def trace(frame, event, arg):
        module = frame.f_globals.get("__name__", "")
        ours = module.startswith(("advlab", "contextlib", "torch.nn.modules.module"))
        code = frame.f_code
        in_a_finaliser = code.co_name == "__del__" or code.co_flags & inspect.CO_GENERATOR
        if ours and not in_a_finaliser:  # where Python would ignore it
            entered.append(code.co_name)
            if len(entered) == count:
                raise KeyboardInterrupt

    before = sys.gettrace()
    with torch.enable_grad():
        try:
            sys.settrace(trace)
            yield entered
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(before)


def in_threads(calls, model):
    """The outcomes of calls that start together, with a change of thread at every chance."""
    start = threading.Barrier(len(calls))

    def run(call):
        start.wait()
        return outcome(call, model)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(run, calls))
    finally:
        sys.setswitchinterval(interval)


def history(kind, seed):
    """Use and change a model at random, and change its twin alike. Yield after each use."""
    draw = random.Random(f"{kind.__name__} {seed}")
    model, twin = build(kind), build(kind)
    given = model if seed % 2 == 0 else lambda x: model(x)
    for _ in range(6):
        calls = draw.sample(CALLS, 2)
        if kind is Noisy:  # evaluate has no seed
            calls = draw.sample(CALLS[1:], 2)
        way = draw.choice(["in turn", "in threads", "interrupted"])
        if way == "interrupted" and kind not in STATEFUL:
            with interrupted_at(draw.randrange(1, 600)):
                outcome(calls[0], given)
        if way == "in threads" and kind is not GrowsATable:  # which is not safe in threads itself
            outcomes = in_threads(calls, given)
        else:
            outcomes = [outcome(call, given) for call in calls]
        yield model, twin, calls, outcomes

        training = draw.random() < 0.7
        for each in model, twin:
            each.change()
            if not training or not each.training:
                each.train(training)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_afterwards_the_model_answers_as_its_twin(kind, seed):
    for model, twin, _, _ in history(kind, seed):
        assert observed(model) == observed(twin)


@pytest.mark.parametrize("seed", [2, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_answer_is_that_for_a_fresh_copy(kind, seed):
    for _, twin, calls, outcomes in history(kind, seed):
        assert outcomes == [outcome(call, copy.deepcopy(twin)) for call in calls]


@pytest.mark.parametrize("kind", [Base, SoftmaxByConfig, SoftmaxByWeight, Switched])
def test_every_change_is_noticed_by_the_very_next_call(kind):
    model = build(kind).eval()
    for _ in range(6):
        for call in CALLS:
            assert outcome(call, model) == outcome(call, copy.deepcopy(model))
        model.change()


@pytest.mark.parametrize("kind", [ReplacesATable, FillsATable, GrowsATable])
@pytest.mark.parametrize("call", CALLS)
def test_a_table_that_is_filled_on_first_use_is_right_during_and_after(kind, call):
    model = build(kind)
    assert outcome(call, model) == outcome(call, NET)
    assert torch.equal(model(X), NET(X))


@pytest.mark.slow
@pytest.mark.parametrize("call", [CALLS[1], CALLS[3]], ids=["pgd", "square"])
def test_ctrl_c_at_any_moment_leaves_the_flags_as_they_were(call):
    model = build(Normalising)
    flags = [module.training for module in model.modules()]
    call(model)  # the first call fills caches, and so enters more functions
    with interrupted_at(0) as entered:
        call(model)
    assert len(entered) > 300
    for count in range(1, len(entered)):
        with interrupted_at(count):
            call(model)
        assert [module.training for module in model.modules()] == flags, entered[count - 1]
    assert model.live.num_batches_tracked == 0
    assert not nn.modules.module._global_forward_pre_hooks


def test_a_thread_that_ends_first_leaves_the_model_in_eval_mode_for_the_other():
    model = build(Normalising)
    expected = outcome(CALLS[1], copy.deepcopy(model))
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def pausing(arrived, go_on):
        def through(x):
            if len(x) == len(X):  # a pass of the attack itself
                arrived.set()
                assert go_on.wait(60)
            return model(x)

        return through

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(outcome, CALLS[1], pausing(first_is_in, second_is_in))
        assert first_is_in.wait(60)
        second = pool.submit(outcome, CALLS[1], pausing(second_is_in, first_is_out))
        assert first.result() == expected
        first_is_out.set()
        assert second.result() == expected
    assert observed(model) == observed(build(Normalising))


def test_a_frozen_layer_stays_frozen_if_it_is_met_before_its_parent():
    model = build(Merging)
    frozen = model.net[1].eval()
    CALLS[1](lambda x, first=frozen, second=model: second(x))
    assert model.training and model.sign == -1 and not frozen.training


def test_an_oracle_notices_a_change_between_two_queries():
    model = build(SoftmaxByConfig)
    oracle = advlab.Oracle(model)
    for _ in range(3):
        assert torch.allclose(oracle(X), NET(X).log_softmax(1), atol=1e-5)
        model.change()


@pytest.mark.parametrize("call", CALLS)
def test_weights_that_the_model_converts_on_first_use_are_converted_once(call):
    class Converting(Base):
        def before(self, x):
            if not self.converted:
                self.net[-1].weight.data.mul_(2)
                self.converted.fill_(True)
            return x

    model = Converting()
    model.register_buffer("converted", torch.tensor(False))
    twin = copy.deepcopy(model)
    twin(X)
    assert outcome(call, model) == outcome(call, twin)
    assert observed(model) == observed(twin)


@pytest.mark.parametrize("call", [CALLS[0], CALLS[3]])
def test_a_model_may_write_every_answer_into_one_tensor(call):
    answers = torch.zeros(100, NET(X).shape[1])

    def engine(x):
        return answers[: len(x)].copy_(NET(x))

    with advlab.batch_size(2):
        assert outcome(call, engine) == outcome(call, NET)


def test_an_attack_with_random_views_does_not_hold_up_other_threads():
    draws = []

    def transform(x):
        draws.append(torch.rand(()).item())
        return x

    def model(x):
        if len(draws) == 1:  # in the middle of the attack
            pool.submit(advlab.fgsm, NET, X, Y, eps=0.1).result(timeout=60)
        return NET(x)

    with ThreadPoolExecutor(1) as pool:
        advlab.eot_pgd(model, X, Y, eps=0.1, transform=transform, steps=2, views=2)
    assert len(set(draws)) == 4
