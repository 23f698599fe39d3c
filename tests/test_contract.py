"""Every attack against the one contract (docs/api.md), from one table."""

import contextlib
import copy
from dataclasses import dataclass, field

import pytest
import torch
from torch import nn
from toy import lin, linear, random_linear

import advlab
from advlab.core import rows as batching
from advlab.core.rows import size


@dataclass
class Row:
    name: str
    options: dict = field(default_factory=dict)
    reveals: str | None = None  # what the oracle of a black-box attack answers
    minimal: bool = False
    random: bool = False
    targets: bool = True
    needs_target: bool = False

    def __call__(self, model, x, y, **changes):
        options = self.options | changes
        if self.needs_target and "target" not in options:
            options["target"] = (torch.as_tensor(y).reshape(-1)[: len(x)] == 0).long()
        if self.name == "patch_attack":
            options.setdefault("mask", (torch.arange(x.shape[-1]) % 3 != 2))
        if self.name == "to_8bit":
            x_adv = advlab.pgd(model, x, y, random_start=False, **options)
            return advlab.to_8bit(model, x, y, x_adv, **options)
        if self.reveals:
            model = advlab.Oracle(model, budget=400, reveals=self.reveals)
        return getattr(advlab, self.name)(model, x, y, **options)

    @property
    def norm(self):
        return self.options.get("norm", "linf")


ATTACKS = [
    Row("fgsm", {"eps": 0.2}),
    Row("fgsm", {"eps": 0.7, "norm": "l2"}),
    Row("fgsm", {"eps": 1.5, "norm": "l1"}),
    Row("pgd", {"eps": 0.2, "random_start": False}),
    Row("pgd", {"eps": 0.2, "restarts": 2, "early_stop": True}, random=True),
    Row("pgd", {"eps": 0.7, "norm": "l2", "loss": "margin"}, random=True),
    Row("pgd", {"eps": 1.5, "norm": "l1", "steps": 8}, random=True),
    Row("eot_pgd", {"eps": 0.2, "transform": lambda x: 0.98 * x, "views": 2}, random=True),
    Row("patch_attack", {"steps": 10}, random=True),
    Row("smallest_eps", {"method": advlab.fgsm}, minimal=True, targets=False),
    Row("deepfool", minimal=True, targets=False),
    Row("greedy_l0", minimal=True),
    Row("jsma", {"max_pixels": 12}, minimal=True, needs_target=True),
    Row("cw_l2", {"rounds": 2, "steps": 40}, minimal=True),
    Row("cw_l0", {"rounds": 4, "steps": 20}, minimal=True),
    Row("cw_linf", {"rounds": 2, "steps": 20}, minimal=True),
    Row("nes", {"eps": 0.2, "pairs": 8}, "scores", random=True),
    Row("spsa", {"eps": 0.2, "pairs": 8}, "scores", random=True),
    Row("zoo", {"eps": 0.2}, "scores", random=True),
    Row("square", {"eps": 0.2}, "scores", random=True),
    Row("square", {"eps": 0.7, "norm": "l2"}, "scores", random=True),
    Row("boundary", {}, "label", minimal=True, random=True, targets=False),
    Row("hop_skip_jump", {}, "label", minimal=True, random=True, targets=False),
    Row("strongest", {"eps": 0.2}, random=True, targets=False),
    Row("strongest", {"eps": 0.7, "norm": "l2"}, random=True, targets=False),
    Row("transferable", {"eps": 0.2}, random=True),
    Row("to_8bit", {"eps": 0.2}),
    Row("to_8bit", {"eps": 0.7, "norm": "l2"}),
    Row("minimal", {"norm": "l2"}, minimal=True),
    Row("minimal", {"norm": "linf"}, minimal=True),
    Row("minimal", {"norm": "l0"}, minimal=True),
]
IMAGE = (1, 4, 4)


def over(rows):
    return pytest.mark.parametrize("attack", rows, ids=lambda row: f"{row.name}-{row.norm}")


every_attack = over(ATTACKS)


def check_output(attack, model, x, y, x_adv, target=None):
    assert (x_adv.shape, x_adv.dtype, x_adv.device) == (x.shape, x.dtype, x.device)
    assert not x_adv.requires_grad and x_adv.isfinite().all()
    assert ((x_adv >= 0) & (x_adv <= 1)).all()
    if "eps" in attack.options:
        assert (size(x_adv - x, attack.norm) <= attack.options["eps"] + 1e-6).all()
    if attack.needs_target and target is None:
        target = (y == 0).long()
    success = advlab.evaluate(model, x, y, x_adv, target).success
    if attack.minimal:
        assert torch.equal(x_adv[~success], x[~success])
    return success


def test_the_table_has_every_attack():
    guarded = {name for name in advlab.__all__ if hasattr(getattr(advlab, name), "__wrapped__")}
    not_adversarial_batches = {
        "audit",
        "evaluate",
        "batch_size",
        "loss_gradient",
        "random_signs",
        "universal_patch",
    }
    assert guarded - {row.name for row in ATTACKS} == not_adversarial_batches


@every_attack
def test_succeeds_within_bounds_alone_and_in_a_batch(attack):
    model, x, y = random_linear(12, IMAGE)
    x_adv = attack(model, x, y)
    success = check_output(attack, model, x, y, x_adv)
    assert success.float().mean() >= 0.75
    for row in success.nonzero()[:, 0]:
        assert model(x_adv[row, None]).argmax() != y[row]


@over([row for row in ATTACKS if row.targets])
def test_reaches_a_target(attack):
    model, x, y = random_linear(12, IMAGE)
    target = (y + 1) % 4
    x_adv = attack(model, x, y, target=target)
    assert check_output(attack, model, x, y, x_adv, target).float().mean() >= 0.5
    with pytest.raises(ValueError, match="target equals"):
        attack(model, x, y, target=y)


@every_attack
@pytest.mark.parametrize("shape", [(1, 2), (3, 3), (2, 1, 5), (2, 1, 3, 5), (0, 1, 3, 5)])
def test_any_shape_in_float64_on_the_bounds(attack, shape):
    model, x, _ = random_linear(shape[0], shape[1:], classes=3)
    model, x = model.double(), (10 * x - 4.5).clamp(0, 1).double()
    y = model(x).argmax(1)
    check_output(attack, model, x, y, attack(model, x, y))


def stateful_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(
            nn.Conv2d(1, 3, 3),
            nn.BatchNorm2d(3),
            nn.ReLU(),
            nn.Dropout(),
            nn.Flatten(),
            nn.Linear(12, 3),
        )
    model[2].eval()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    model[5].bias.requires_grad_(False)
    return model


def snapshot(model, *tensors):
    return (
        [t.tolist() for t in (*tensors, *model.state_dict().values(), torch.get_rng_state())],
        [None if p.grad is None else p.grad.tolist() for p in model.parameters()],
        [(t.requires_grad, t.stride()) for t in (*tensors, *model.parameters())],
        [module.training for module in model.modules()],
    )


@every_attack
def test_runs_in_eval_mode_without_side_effects(attack):
    model, x = stateful_network(), random_linear(3, IMAGE)[1]
    in_eval = copy.deepcopy(model).eval()
    y = in_eval(x).argmax(1)
    before = snapshot(model, x, y)
    assert torch.equal(attack(model, x, y), attack(in_eval, x, y))
    assert snapshot(model, x, y) == before

    model[5].register_forward_hook(lambda *_: torch.rand(1).item() / 0)
    with pytest.raises(ZeroDivisionError):
        attack(model, x, y)
    assert snapshot(model, x, y) == before


@every_attack
def test_same_result_without_grad_mode(attack):
    model, x, y = random_linear(2, IMAGE)
    expected = attack(model, x, y)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert torch.equal(attack(model, x.clone(), y.clone()), expected)


@over([row for row in ATTACKS if not row.random])
def test_a_row_does_not_depend_on_the_others(attack):
    model, x, y = random_linear(100, IMAGE)
    model, x = model.double(), x.double()
    assert torch.allclose(attack(model, x, y)[7:8], attack(model, x[7:8], y[7:8]), atol=1e-6)


@every_attack
def test_large_batches_reach_the_model_in_chunks(attack, monkeypatch):
    monkeypatch.setattr(batching, "CHUNK_VALUES", 16 * 8)
    model, x, y = random_linear(24, IMAGE)
    batches = []
    model.register_forward_hook(lambda _, inputs, out: batches.append(len(out)))
    attack(model, x[:8], y[:8])
    for_one_chunk = max(batches)
    x_adv = attack(model, x, y)
    assert max(batches) <= max(for_one_chunk, 16)
    assert check_output(attack, model, x, y, x_adv).float().mean() >= 0.7


@every_attack
@pytest.mark.parametrize("head", [nn.Softmax(1), nn.LogSoftmax(1)], ids=["softmax", "log"])
def test_softmax_outputs_do_not_weaken_it(attack, head):
    model, x, y = random_linear(12, IMAGE)
    x_adv = attack(nn.Sequential(model, head), x, y)
    assert check_output(attack, model, x, y, x_adv).float().mean() >= 0.75


@every_attack
def test_a_single_logit_is_two_classes(attack):
    model, x, y = lin(2)
    x_adv = attack(lambda batch: model(batch)[:, 1], x, y)
    assert check_output(attack, model, x, y, x_adv).all()


@every_attack
def test_a_constant_model_is_an_ordinary_failure(attack):
    model, x, y = linear([[0] * 4] * 2, [1, -1]), torch.full((2, 4), 0.5), torch.zeros(2).long()
    reported = pytest.warns(advlab.VanishedGradientWarning)
    with contextlib.nullcontext() if attack.reveals else reported:
        x_adv = attack(model, x, y)
    assert not check_output(attack, model, x, y, x_adv).any()


@over([row for row in ATTACKS if row.minimal and not row.needs_target])
def test_a_row_that_is_already_wrong_is_untouched(attack):
    model, x, y = lin(2)
    y[1] = 1
    x_adv = attack(model, x, y)
    assert torch.equal(x_adv[1], x[1]) and not torch.equal(x_adv[0], x[0])


@every_attack
def test_bad_input_names_its_cause(attack):
    model, x, y = lin(2)
    for bad_x, bad_y, message in [
        (torch.tensor([[-0.42, 2.8]] * 2), y, r"-0.42 to 2.8.*normalise inside the model"),
        (torch.full((2, 2), 255, dtype=torch.uint8), y, "255"),
        (x * torch.nan, y, "NaN"),
        (x, y[:1], "y has shape"),
        (x, y + 2, "2 classes"),
        (x, y - 1, "start at 0"),
        (x, y + 0.5, "whole class indices"),
    ]:
        with pytest.raises(ValueError, match=message):
            attack(model, bad_x, bad_y)
    for eps in [-0.1, torch.nan, "8/255"] if "eps" in attack.options else []:
        with pytest.raises(ValueError, match="eps"):
            attack(model, x, y, eps=eps)


@over([row for row in ATTACKS if not row.needs_target])
def test_unambiguous_input_is_converted(attack):
    model, _, y = lin(2)
    x = torch.tensor([[-3e-8, 0.9], [0.5, 0.5]])
    expected = attack(model, x.clamp(0, 1), y)
    for labels in y[:, None], torch.eye(2)[y]:
        assert torch.equal(attack(model, x, labels), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_attack
def test_on_a_gpu(attack):
    model, x, y = (item.cuda() for item in random_linear(12, IMAGE))
    assert check_output(attack, model, x, y, attack(model, x, y)).float().mean() >= 0.75
