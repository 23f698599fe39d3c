"""The extras on attacks and features, at small settings. Each gap checked is far above chance."""

import math

import pytest
import torch
from torch import nn

from advlab.course import sources
from advlab.course.distillation import distil
from advlab.demos.terminal import format_page

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error"),
    pytest.mark.xdist_group("extras"),
]


def run(name, demo, **settings):
    page = sources.load(f"extras.{name}").script.run(demo, **settings)
    text = format_page(page)
    assert text.isascii() and max(map(len, text.splitlines())) <= 100 and "Notice:" in text
    return {key.split(".", 2)[2]: value for key, value in page.figures.items()}


def test_blackbox():
    scores = run("blackbox", 1, images=20)
    assert scores["success.square"] >= 0.9 and scores["queries.square"] < scores["queries.nes"]
    starts = run("blackbox", 2, images=10)
    assert starts["queries.nes.warm"] < starts["queries.nes.cold"]
    labels = run("blackbox", 3, images=4, queries=[100, 1000])
    for name in "boundary", "hopskipjump":
        assert labels[f"l2.{name}.100"] > labels[f"l2.{name}.1000"] > labels["l2.white_box"]
    substitute = run("blackbox", 4, rounds=1, images=100)
    assert substitute["success.last"] > substitute["success.noise"]
    transfer = run("blackbox", 5, images=100)
    assert transfer["success.cnn.logistic"] > transfer["success.noise.logistic"]


def test_physical():
    patches = run("physical", 1, steps=30, images=200)
    for mask in "corner", "ring", "bars":
        assert patches[f"success.dodge.{mask}"] > patches[f"success.random.{mask}"]
    printed = run("physical", 2, steps=30, images=10)
    assert (
        printed["tv.smooth"] < printed["tv.none"] and printed["nps.printable"] < printed["nps.none"]
    )
    errors = run("physical", 3, images=20)
    assert errors["error.clean"] < errors["error.frozen"] < errors["error.eot16"]
    clips = run("physical", 4, images=40)
    assert clips["moved.plain"] == 0 and clips["moved.straight-through"] > 0.3


def test_robust_features():
    trained = run("robust_features", 1)
    assert trained["acc.robust.eps"] > trained["acc.standard.eps"] + 0.4
    gradients = run("robust_features", 2)
    assert gradients["l1.robust"] < gradients["l1.standard"]
    assert run("robust_features", 3, training=600, steps=15)["acc.D_R.clean"] > 0.25
    gaussian = run("robust_features", 4)
    for case in "strong.0.0", "strong.0.2", "all.0.0", "all.0.2":
        assert gaussian[f"sampled.{case}"] == pytest.approx(gaussian[f"exact.{case}"], abs=0.015)


def test_carlini_wagner():
    norms, targets = run("carlini_wagner", 1, images=2), run("carlini_wagner", 2, images=1)
    for norm in "l0", "l2", "linf":
        assert norms[f"success.any.{norm}"] == norms[f"success.random.{norm}"] == 1
        best, average, worst = (targets[f"mean.{norm}.{c}"] for c in ("best", "average", "worst"))
        assert best < average < worst
    assert run("carlini_wagner", 3, images=2, rounds=1)["success.f6.tanh"] == 1
    starts = run("carlini_wagner", 4, images=2, restarts=2)
    assert starts["success.warm"] == 1 and starts["l2.restarted"] <= starts["l2.once"]


def test_distillation():
    hot = run("distillation", 1, images=20, temperature=100)
    assert hot["accuracy.t100"] > 0.95 and max(hot["fgsm.t100"], hot["jsma-f.t100"]) <= 0.2
    divided = run("distillation", 2, images=20)
    assert min(divided["fgsm.divided"], divided["jsma-f.divided"]) >= 0.5
    broken = run("distillation", 3, images=2)
    assert all(broken[f"success.{norm}.distilled"] == 1 for norm in ("l0", "l2", "linf"))
    transfer = run("distillation", 4, images=10, kappa=[0, 30])
    assert transfer["on_target.kappa30"] > transfer["on_target.kappa0"] + 0.2


def test_the_student_learns_logits_that_are_t_times_the_log_odds():
    x, y = torch.ones(64, 1), (torch.arange(64) < 48).long()  # odds of 3 to 1
    for model in distil(lambda: nn.Linear(1, 2), x, y, temperature=5, seed=0, epochs=300, lr=0.05):
        assert model(x)[0].diff().item() == pytest.approx(5 * math.log(3), rel=0.02)
    with pytest.raises(ValueError, match="temperature"):
        distil(lambda: nn.Linear(1, 2), x, y, temperature=0, seed=0, epochs=1, lr=0.05)
