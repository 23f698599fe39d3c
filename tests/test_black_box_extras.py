"""One run of each extra on black-box attacks, physical attacks and robust features."""

import pytest
from conftest import run_extra


def test_blackbox_extra(python, tmp_path):
    figures = run_extra(python, "blackbox", tmp_path)
    assert figures["1.success.square"] >= 0.9 and figures["1.queries.square"] < 250
    assert min(figures["1.success.spsa"], figures["1.success.zoo"]) > figures["1.success.nes"] > 0
    assert figures["2.queries.square.warm"] < figures["2.queries.square.cold"]
    for name in "boundary", "hopskipjump":
        early, middle, late = (figures[f"3.l2.{name}.{budget}"] for budget in (100, 1000, 3000))
        assert early > middle > late and late < 1.5 * figures["3.l2.white_box"]
    assert figures["4.success.last"] > figures["4.success.first"] > figures["4.success.noise"]
    assert figures["5.success.cnn.logistic"] > figures["5.success.noise.logistic"]


def test_physical_extra(python, tmp_path):
    figures = run_extra(python, "physical", tmp_path)
    for mask in "corner", "ring", "bars":
        assert figures[f"1.success.dodge.{mask}"] > figures[f"1.success.random.{mask}"]
    assert figures["2.tv.smooth"] < figures["2.tv.none"]
    assert figures["2.nps.printable"] < figures["2.nps.none"] / 2
    assert figures["3.error.clean"] < figures["3.error.frozen"] < figures["3.error.eot16"]
    assert figures["4.moved.plain"] == 0 and figures["4.moved.straight-through"] > 0.3
    assert figures["4.success.plain"] < figures["4.success.straight-through"]


def test_robust_features_extra(python, tmp_path):
    figures = run_extra(python, "robust_features", tmp_path)
    assert figures["1.acc.robust.eps"] > figures["1.acc.standard.eps"] + 0.4
    assert figures["2.l1.robust"] < figures["2.l1.standard"]
    assert min(figures["3.acc.D_R.clean"], figures["3.acc.D_NR.clean"]) > 0.7
    assert figures["3.acc.D_R.half_eps"] > figures["3.acc.D_NR.half_eps"]
    for case in "strong.0.0", "strong.0.2", "all.0.0", "all.0.2":
        assert figures[f"4.sampled.{case}"] == pytest.approx(figures[f"4.exact.{case}"], abs=0.015)
