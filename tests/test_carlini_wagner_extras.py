"""Distillation, and the two extras on the Carlini-Wagner paper."""

import math

import pytest
import torch
from conftest import run_extra
from torch import nn

from advlab.course.distillation import distil


def test_the_student_learns_logits_that_are_t_times_the_log_odds():
    x, y = torch.ones(64, 1), (torch.arange(64) < 48).long()  # odds of 3 to 1
    for model in distil(lambda: nn.Linear(1, 2), x, y, temperature=5, seed=0, epochs=300, lr=0.05):
        assert model(x)[0].diff().item() == pytest.approx(5 * math.log(3), rel=0.02)
    with pytest.raises(ValueError, match="temperature"):
        distil(lambda: nn.Linear(1, 2), x, y, temperature=0, seed=0)


def test_carlini_wagner_extra(python, tmp_path):
    figures = run_extra(python, "carlini_wagner", tmp_path)
    for norm in "l0", "l2", "linf":
        assert figures[f"1.success.any.{norm}"] == figures[f"1.success.random.{norm}"] == 1
        best, average, worst = (figures[f"2.mean.{norm}.{c}"] for c in ("best", "average", "worst"))
        assert best < average < worst
    assert figures["3.success.f6.tanh"] == 1 and figures["3.l2.f6.tanh"] < figures["3.l2.f2.tanh"]
    assert figures["4.success.warm"] == 1 and figures["4.l2.restarted"] <= figures["4.l2.once"]


def test_distillation_extra(python, tmp_path):
    figures = run_extra(python, "distillation", tmp_path)
    assert min(figures[f"1.accuracy.t{t}"] for t in (1, 10, 100)) > 0.95
    for attack in "fgsm", "jsma-f":
        assert figures[f"1.{attack}.t100"] < 0.1 and figures[f"1.{attack}.t1"] > 0.5
        assert figures[f"2.{attack}.divided"] > 0.5
    assert all(figures[f"3.success.{norm}.distilled"] == 1 for norm in ("l0", "l2", "linf"))
    assert figures["4.on_target.kappa40"] > figures["4.on_target.kappa0"] + 0.3
