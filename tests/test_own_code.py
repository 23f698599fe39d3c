"""A student's own attack, model and data in the five scripts."""

import struct
import sys

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT

import adv_data
import models
from advlab.cli.run import run_script
from advlab.core.numbers import read_number
from advlab.course import sources
from advlab.demos import OwnAttack
from advlab.report.figures import add_figures

SCRIPTS = {n: sources.load(module).script for n, module in sources.lecture_scripts().items()}
FEW = {"images": 10, "eps": 0.1, "steps": 2}

CARELESS = """
import random
import numpy as np
import torch

def my_attack(model, x, y, eps):
    model.train()
    x.requires_grad_()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    with torch.no_grad():
        share = torch.rand_like(x) * random.random() * np.random.rand()
        x += eps * share * x.grad.sign()
        x.clamp_(0, 1)
        y += 1
        for weights in model.parameters():
            weights.zero_()
    return x
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Write mine.py into the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda code: (tmp_path / "mine.py").write_text(code, encoding="utf-8")


def page_of(demo, attacks=(), **settings):
    script, number = demo.split(".")
    (page,) = SCRIPTS[script].pages(0, [number], FEW | settings, attacks)
    add_figures(page)
    return page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("demo", "name"),
    [("01.3", "my_attack"), ("03.1", "my_attack 0.1"), ("04.1b", "my_attack, eps 0.1")],
)
def test_a_careless_attack_stands_beside_ours_and_disturbs_nothing(demo, name, mine):
    mine(CARELESS)
    state = torch.get_rng_state()
    page = page_of(demo, ["mine.py:my_attack"])
    assert name in page.tables[0].columns + page.tables[0].labels
    assert torch.equal(torch.get_rng_state(), state)
    assert page.figures == page_of(demo).figures

    torch.rand(1)
    assert str(page_of(demo, ["mine.py:my_attack"])) == str(page)


def test_a_copy_of_pgd_with_momentum_gets_a_column_of_its_own(mine):
    code = (ROOT / "advlab" / "algorithms" / "pgd.py").read_text(encoding="utf-8")
    code = code.replace("    for _ in range(steps):", "    v = 0\n    for _ in range(steps):")
    code = code.replace("alpha * step(g)  #", "alpha * step(v := 0.9 * v + g)  #")
    assert "0.9 * v" in code
    mine(code)
    table = page_of("01.3", ["mine.py:pgd"], steps=20).tables[0]
    assert table.columns[-3:] == ["pgd", "restarts", "mine.py:pgd"]
    assert table[0.1, "mine.py:pgd"] <= 0.2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return (x + 2 * eps).clamp(0, 1)", r"attack f in mine.py is refused: image #\d+ breaks"),
        ("return x - eps", r"attack f in mine.py is refused: .* leaves that range"),
        ("return x * float('nan')", "attack f in mine.py is refused"),
        ("return x[:1]", "attack f in mine.py is refused: x_adv has shape"),
        ("x + eps", "returned a NoneType"),
        ("return x.grad.sign()", r"mine.py, line 2: AttributeError: .*\n    return x.grad.sign"),
        ("return model(x[0, 0])", r"mine.py, line 2: RuntimeError"),
        ("return x +", r"mine.py, line 2: SyntaxError"),
        ("raise SystemExit", "it exits"),
    ],
)
def test_a_faulty_attack_is_refused_by_name_or_by_line(body, message, mine, model_a, digits):
    mine(f"def f(model, x, y, eps):\n    {body}\n")
    x, y = digits
    with pytest.raises(ValueError, match=message):
        OwnAttack.load("mine.py:f")(model_a, x[:4], y[:4], 0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--attack mine.py", "name the function too"),
        ("--attack mine", "is not FILE.py:FUNCTION"),
        ("--attack theirs.py:f", "no Python file"),
        ("--attack mine.py:g", "no function 'g'"),
        ("--attack mine.py:f", r"must take \(model, x, y, eps\)"),
        ("--demo 1 --attack mine.py:f", "is for demo 3"),
        ("--demo 1 --mnist nowhere", "is not a folder"),
        ("--demo 1 --mnist .", "has no train-images"),
    ],
)
def test_a_wrong_option_is_named_before_any_demo_is_printed(arguments, message, mine, capsys):
    mine("def f(x): return x")
    with pytest.raises(ValueError, match=message):
        run_script(SCRIPTS["01"], arguments.split())
    assert capsys.readouterr().out == ""


NETWORKS = """
from torch import nn
import models

def Dropped():
    return nn.Sequential(models.load("mlp"), nn.Dropout()).train()

def soft():
    return nn.Sequential(models.load("mlp"), nn.Softmax(1))

def large():
    return models.mlp(28)

def three():
    return nn.Sequential(nn.Flatten(), nn.Linear(256, 3))

def weights():
    return models.mlp().state_dict()
"""


@pytest.mark.parametrize("demo", ["01.3", "03.3", "04.1b"])
def test_a_ready_model_gives_the_numbers_of_the_same_network_by_name(demo, mine):
    mine(NETWORKS)
    assert page_of(demo, model="mine.py:Dropped").figures == page_of(demo, model="mlp").figures


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("soft", "leave out its last softmax"),
        ("large", r"fails on images shaped \(8, 1, 16, 16\)"),
        ("three", r"\(N, 10\)"),
        ("weights", "return a torch.nn.Module"),
    ],
)
def test_a_model_that_would_give_wrong_numbers_is_refused(function, message, mine):
    mine(NETWORKS)
    with pytest.raises(ValueError, match=message):
        models.load(f"mine.py:{function}")


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(header + array.to(torch.uint8).numpy().tobytes())


@pytest.fixture
def mnist(tmp_path, monkeypatch):
    """A small stand-in for MNIST's folder, with images of its size."""
    monkeypatch.setattr(adv_data, "TRAIN_SIZE", 100)
    monkeypatch.setattr(models, "EPOCHS", 1)
    for prefix, n in {"train": 200, "t10k": adv_data.TEST_SIZE}.items():
        x, y = adv_data.make_digits(n, seed=n)
        write_idx(tmp_path / f"{prefix}-images-idx3-ubyte", 255 * F.pad(x[:, 0], (6, 6, 6, 6)))
        write_idx(tmp_path / f"{prefix}-labels-idx1-ubyte", y)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_on_mnist_each_demo_runs_or_says_that_it_needs_our_generator(script, mnist, monkeypatch):
    if script == "05":
        monkeypatch.setattr("advlab.pgd", lambda model, x, y, **options: x)  # only to save time
    monkeypatch.setattr(adv_data, "random_style", None)  # no demo may draw a digit of ours
    few = {"images": 3, "steps": 2, "rounds": 1, "restarts": 2, "queries": 60}
    for number, demo in SCRIPTS[script].demos.items():
        settings = {name: value for name, value in few.items() if name in demo.settings}
        page = SCRIPTS[script].run(number, mnist=mnist, **settings)
        add_figures(page)
        assert page.skipped == (page.id in ("04.3", "04.4", "05.1", "05.3"))
        assert page.skipped or "(with --mnist)" in str(page)
        assert page.blocks[-1].startswith("Skipped:" if page.skipped else "Notice:")


def test_on_mnist_the_two_training_sets_are_apart_and_demos_take_half_the_images(mnist, capsys):
    x, _ = adv_data.train_set(0, mnist)
    other, _ = adv_data.train_set(0, mnist, independent=True)
    assert x.shape == other.shape == (100, 1, 28, 28)
    assert not torch.equal(x, other)
    run_script(SCRIPTS["01"], ["--list", "--demo", "2", "--mnist", str(mnist)])
    assert "images=250" in capsys.readouterr().out


def test_a_number_may_be_a_fraction():
    assert read_number("8/255") == 8 / 255
    assert read_number(" 1e-2") == 0.01
    for text in "8/", "1/0", "1/2/3", "eight":
        with pytest.raises(ValueError, match="not a number"):
            read_number(text)
