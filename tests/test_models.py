"""The table of models, and the training loop."""

import copy
import os
import sys
import types

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT

import adv_data
import advlab
import models
from advlab.demos.settings import settings_of

NEW_ENTRY = """
def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(256, 10))

def always_seven(model, x, y):
    return F.cross_entropy(model(x), torch.full_like(y, 7))

MODELS = {
    "linear": Recipe("my linear model", linear, loss=always_seven),
"""


def test_one_entry_adds_a_network_with_its_own_loss(monkeypatch):
    source = (ROOT / "models.py").read_text(encoding="utf-8")
    edited = types.ModuleType("models")
    monkeypatch.setitem(sys.modules, "models", edited)
    monkeypatch.setattr(adv_data, "TRAIN_SIZE", 200)
    exec(source.replace("\nMODELS = {\n", NEW_ENTRY), vars(edited))

    def demo(page, model: edited.Name = "a"):
        pass

    name = settings_of(demo)["model"].read("linear")
    model, x, _ = edited.with_images(name, 20)
    assert edited.FULL_NAMES[name] == "my linear model"
    assert len(model) == 2
    assert model(x).argmax(1).tolist() == [7] * 20
    assert str(edited.load("mlp")) == str(models.mlp())


def test_an_unknown_model_is_refused_with_the_choices():
    with pytest.raises(ValueError, match="no model 'A3'; choose from a, a2"):
        models.load("A3")


@pytest.mark.parametrize("network", [models.cnn, models.other_cnn, models.mlp])
def test_each_network_can_read_mnists_size(network):
    assert network(28)(torch.zeros(2, 1, 28, 28)).shape == (2, 10)


def test_the_first_step_moves_each_weight_downhill_by_a_fiftieth_of_the_rate(monkeypatch):
    monkeypatch.setenv("ADVLAB_CACHE", os.devnull)
    x, y = adv_data.make_digits(7, seed=0)
    start = models.mlp()
    (g,) = torch.autograd.grad(F.cross_entropy(start(x), y), start[3].bias)
    trained = models.train("one step", lambda: copy.deepcopy(start), x, y, 0, epochs=1, lr=0.5)
    assert torch.allclose(trained[3].bias, start[3].bias - 0.01 * g.sign(), atol=1e-4)
    assert not trained.training
    assert trained[3].bias.grad is None


@pytest.mark.slow
def test_the_robust_model_withstands_what_breaks_model_a(model_a):
    robust, x, y = models.with_images("robust", 200)

    def accuracy_under_attack(model):
        return advlab.evaluate(model, x, y, advlab.strongest(model, x, y, eps=0.08)).accuracy

    assert accuracy_under_attack(robust) > 0.7
    assert accuracy_under_attack(model_a) < 0.3
