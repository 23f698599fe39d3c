"""A cached model is always the model that training would give."""

import functools
import os
import re
import shutil
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import ROOT

import adv_data
import models
from advlab.course import fingerprint


@pytest.fixture
def trains(tmp_path, monkeypatch, capfd):
    """Train a tiny model in an empty cache; return its weights and whether training ran."""
    monkeypatch.setenv("ADVLAB_CACHE", str(tmp_path / "cache"))

    def train(data_seed=0, seed=0, epochs=1):
        x, y = adv_data.make_digits(100, seed=data_seed)
        model = models.train("tiny", models.mlp, x, y, seed, epochs=epochs)
        return model[1].weight.tolist(), "training" in capfd.readouterr().err

    return train


def test_a_second_call_reads_the_same_weights_and_any_change_retrains(trains):
    state = torch.get_rng_state()
    weights, trained = trains()
    assert trained and trains() == (weights, False)
    assert torch.equal(state, torch.get_rng_state())
    for change in {"data_seed": 1}, {"seed": 1}, {"epochs": 2}:
        other, trained = trains(**change)
        assert trained and other != weights


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-200], lambda b: b[:5000] + b"\0\1\2\3" + b[5004:]]
)
def test_a_damaged_file_is_replaced(trains, tmp_path, damage):
    weights, _ = trains()
    (path,) = (tmp_path / "cache").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert trains() == (weights, True) and trains() == (weights, False)


def test_a_cache_that_cannot_be_written_only_costs_time(trains, tmp_path):
    (tmp_path / "cache").write_text("a file, not a folder")
    weights, _ = trains()
    assert trains() == (weights, True)


def test_threads_that_ask_for_one_model_train_it_once(trains, capfd):
    x, y = adv_data.make_digits(100, seed=0)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: models.train("tiny", models.mlp, x, y, 0), range(4)))
    assert all(torch.equal(model[1].weight, results[0][1].weight) for model in results)
    assert capfd.readouterr().err.count("training") == 1


CELL = """
import dataclasses, functools, os, torch, settings
from torch import nn
import torch.nn.functional as F

class Net(nn.Linear):
    def __init__(self, act=None):
        super().__init__(4, 2)
        self.act = act
    def forward(self, x):
        return super().forward(self.act(x))

def hooked(register):
    register(model := nn.Linear(4, 2))
    return model

options = {}
"""
# Each is a cell that sets `network`. With K = 2 or 3 it trains to other weights.
# Written into models.py, these are cached.
IN_SIGHT = {
    "attribute": "network = lambda: Net([torch.relu, torch.sigmoid][K - 2])",
    "layer": "network = lambda: Net(nn.LeakyReLU(K))",
    "constant": "network = lambda: Net(lambda x: K * x)",
    "closure": "network = lambda k=K: Net(lambda x: k * x)",
    "default": "network = lambda: Net(lambda x, *, k=K: k * x)",
    "global": "k = {'a': [K]}\nf = lambda x: [k['a'][0] * x for _ in 'a'][0]\nact = lambda x: f(x)",
    "frozen": "network = lambda: hooked(lambda m: m.bias.requires_grad_(K == 2))",
    "noise": "act = lambda x: F.dropout(x, 1 / K)",
    "loss": "k = K\nact = abs\noptions['loss'] = lambda m, x, y: F.cross_entropy(k * m(x), y)",
    "long tensor": "t = torch.ones(9999)\nt[5000] = K\nt = [t]\nact = lambda x: t[0][5000] * x",
}
# These may be trained every time.
OUT_OF_SIGHT = {
    "tensor method": "network = lambda: Net([torch.Tensor.sin, torch.Tensor.cos][K - 2])",
    "partial": "network = lambda: Net(functools.partial(F.leaky_relu, negative_slope=K))",
    "other module": "settings.k = K\nact = lambda x: settings.k * x",
    "decorated": "act = torch.no_grad()(lambda x: K * x)",
    "class attribute": "Net.act = property(lambda _: lambda x: K * x, lambda *_: 0)\nact = 0",
    "bound method": "network = lambda: Net(torch.tensor(K).mul)",
    "dataclass": "@dataclasses.dataclass\nclass C: k: int\nc = C(K)\nact = lambda x: c.k * x",
    "hook": "network = lambda: hooked(lambda m: m.register_forward_hook(lambda *a: K * a[2]))",
    "gradient hook": "network = lambda: hooked(lambda m: m.weight.register_hook(lambda g: g**K))",
    "environment": "os.environ['ADVLAB_K'] = 'K'\nact = lambda x: int(os.getenv('ADVLAB_K')) * x",
    "file": "torch.save(torch.tensor(K), 'k.pt')\nact = lambda x: torch.load('k.pt') * x",
    "eval": "k = K\nact = lambda x: eval('k') * x",
    "import": "settings.k = K\ndef act(x):\n    from settings import k\n    return k * x",
    "memo": "k = K\nf = functools.cache(lambda: k)\nact = lambda x: f() * x",
    "state": "seen = []\nact = lambda x: seen.append(1) or K * x",
}
# Only a loss hides these from the untrained model's answers.
LOSS = "\nact = abs\noptions['loss'] = lambda m, x, y: F.cross_entropy(k() * m(x), y)"
OUT_OF_SIGHT |= {
    "file in a loss": "torch.save(torch.tensor(K), 'k.pt')\nk = lambda: torch.load('k.pt')" + LOSS,
    "import in a loss": "settings.k = K\ndef k():\n from settings import k\n return k" + LOSS,
    "module in a loss": "settings.k = K\nk = lambda: settings.k" + LOSS,
}


@pytest.fixture
def run_cell(trains, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ADVLAB_K", "0")
    monkeypatch.setitem(sys.modules, "settings", types.ModuleType("settings"))
    x = torch.randn(20, 4, generator=torch.Generator().manual_seed(0))

    def run(module, source, k):
        cell = {"__name__": module}
        exec(CELL + re.sub(r"\bK\b", str(k), source), cell)
        network = cell.get("network", lambda: cell["Net"](cell["act"]))
        model = models.train("net", network, x, (x[:, 0] > 0).long(), 0, **cell["options"])
        return [p.tolist() for p in model.parameters()], "training" in capfd.readouterr().err

    return run


@pytest.mark.parametrize("module", ["__main__", "models"])
@pytest.mark.parametrize("kind", IN_SIGHT | OUT_OF_SIGHT)
def test_whatever_changes_training_gives_the_weights_of_an_empty_cache(
    kind, module, run_cell, tmp_path
):
    run = functools.partial(run_cell, module, (IN_SIGHT | OUT_OF_SIGHT)[kind])
    (first, _), (second, _) = run(2), run(3)
    again, trained = run(3)
    assert first != second == again
    if module == "models" and kind in IN_SIGHT:
        assert not trained
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert run(3) == (second, True)


def test_autocast_and_global_hooks_count(trains):
    weights, _ = trains()
    with torch.autocast("cpu"):
        assert trains()[0] != weights
    with torch.nn.modules.module.register_module_forward_hook(lambda *call: 2 * call[2]):
        assert trains()[0] != weights


def test_hooks_that_only_change_the_steps_count(trains):
    def halve(optimiser, *_):
        optimiser.param_groups[0]["lr"] /= 2

    trains()
    with sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(halve):
        _, trained = trains()  # torch 2.2 may ignore the hook, so the weights need not differ
    assert trained


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="new in torch 2.9")
def test_the_precision_that_transformers_sets_is_no_obstacle(trains, monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    weights, trained = trains()
    assert trained and trains() == (weights, False)


def test_a_changed_setting_or_helper_of_the_loop_retrains(trains, monkeypatch):
    weights, _ = trains()
    for name, value in {"BATCH": 32, "LEARNING_RATE": 0.1, "schedule": lambda _: 1}.items():
        with monkeypatch.context() as patch:
            patch.setattr(models, name, value)
            assert trains()[0] != weights


def test_a_loss_that_runs_advlab_depends_on_its_source(trains, monkeypatch, capfd):
    def trained():
        x, y = adv_data.make_digits(10, seed=0)
        models.train("tiny", models.mlp, x, y, 0, epochs=1, loss=models.robust_loss)
        return "training" in capfd.readouterr().err

    assert [trained(), trained()] == [True, False]
    monkeypatch.setattr(models, "ROBUST_EPS", 0.01)
    assert [trained(), trained()] == [True, False]
    monkeypatch.setattr(fingerprint, "_hash_of_advlab", lambda: "edited while it runs")
    assert [trained(), trained()] == [True, True]
    monkeypatch.setattr(fingerprint, "_ADVLAB_AT_IMPORT", "edited while it runs")
    assert [trained(), trained()] == [True, False]


def test_models_with_dropout_train_the_same_in_threads(monkeypatch):
    monkeypatch.setenv("ADVLAB_CACHE", os.devnull)
    x, y = adv_data.make_digits(200, seed=0)

    def weights(seed):
        def network():
            return torch.nn.Sequential(torch.nn.Dropout(), models.mlp())

        return models.train("noisy", network, x, y, seed)[1][1].weight.tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(weights, range(3))) == list(map(weights, range(3)))


@pytest.mark.slow
def test_another_process_retrains_only_what_an_edit_to_models_py_touches(python, tmp_path):
    source = (ROOT / "models.py").read_text(encoding="utf-8")
    program = (
        "import adv_data, models\n"
        "adv_data.TRAIN_SIZE = 20\n"
        "models.load('a')\n"
        "models.load('robust')\n"
    )
    messages = []
    for hash_seed, text in enumerate([source, source.replace("model(x_adv)", "2 * model(x_adv)")]):
        (tmp_path / "models.py").write_text(text, encoding="utf-8")
        environment = {"ADVLAB_CACHE": str(tmp_path), "PYTHONHASHSEED": str(hash_seed)}
        messages.append(python("-c", program, cwd=tmp_path, **environment).stderr)
    assert messages[0] == "[training Model A]\n[training robust model]\n"
    assert messages[1] == "[training robust model]\n"
