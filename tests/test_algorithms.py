"""The plain algorithms: each works when copied out alone, and the public functions run them."""

import ast
import inspect
import re
import runpy
import shutil
import sys

import pytest
import torch
from conftest import ROOT
from toy import exact_distance, random_linear, relu_network

import advlab
from advlab.algorithms import carlini_wagner as plain_cw
from advlab.algorithms import nes as plain_nes
from advlab.attacks import gradient

FOLDER = ROOT / "advlab" / "algorithms"
FILES = sorted(FOLDER.glob("[a-z]*.py"))


def copied(name, folder):
    """The names that a file defines, once it is copied alone into an empty folder."""
    return runpy.run_path(str(shutil.copy(FOLDER / f"{name}.py", folder)))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_it_imports_only_torch_and_the_standard_library(path):
    imported = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add("." * node.level + (node.module or "").partition(".")[0])
    assert imported - sys.stdlib_module_names == {"torch"}


def noisy(images):
    return images + 0.01 * torch.randn_like(images)


@pytest.mark.parametrize(
    ("file", "function", "arguments"),
    [
        ("fgsm", "fgsm", [0.3]),
        ("pgd", "pgd", [0.3]),
        ("carlini_wagner", "cw_l2", []),
        ("deepfool", "deepfool", []),
        ("greedy_l0", "greedy_l0", []),
        ("nes", "nes", [0.3]),
        ("eot", "eot", [0.3, noisy]),
        ("sticker", "sticker", [torch.tensor([[1, 1, 1, 0], [1, 1, 1, 0], [1, 1, 0, 0]])]),
    ],
)
def test_copied_alone_it_fools_a_network_and_changes_nothing_else(
    file, function, arguments, tmp_path
):
    model, x, y = relu_network(n=20, d=12, dtype=torch.float32)
    x = x.view(20, 1, 3, 4)
    before = x.clone()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        x_adv = copied(file, tmp_path)[function](model, x, y, *arguments)

    eps = arguments[0] if arguments and file != "sticker" else None
    assert advlab.evaluate(model, x, y, x_adv, eps=eps).success_rate >= 0.8
    assert torch.equal(x, before)
    assert not x.requires_grad and not x_adv.requires_grad
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(("file", "function"), [("carlini_wagner", "cw_l2"), ("deepfool",) * 2])
def test_it_finds_the_distance_of_a_linear_model(file, function, tmp_path):
    model, x, y = random_linear(classes=2)
    x_adv = copied(file, tmp_path)[function](model, x, y)
    ratio = advlab.evaluate(model, x, y, x_adv).size("l2") / exact_distance(model, x, y, "l2")
    assert ratio.min() >= 0.999 and ratio.median() <= 1.03


def test_the_two_variations_that_pgds_file_shows(tmp_path):
    file = copied("pgd", tmp_path)
    model, x, y = relu_network()
    t = (y + 1) % 4
    targeted = file["pgd"](model, x, t, 0.1, start=x, loss=file["towards_target"])
    assert torch.equal(targeted, advlab.pgd(model, x, y, eps=0.1, start=x, target=t))
    l2 = file["pgd"](model, x, y, 0.3, start=x, step=file["step_l2"], project=file["project_l2"])
    assert torch.equal(l2, advlab.pgd(model, x, y, eps=0.3, start=x, norm="l2"))


def test_the_synonym_attack_takes_the_swap_that_helps_most_until_the_label_flips(tmp_path):
    weights = {"great": 2.0, "good": 1.5, "fine": 1.0, "superb": -0.5, "nice": 1.0, "okay": 0.2}

    def model(texts):
        leads = [sum(weights.get(word, 0) for word in text.split()) for text in texts]
        return torch.tensor([[0.0, lead] for lead in leads])

    attack = copied("synonyms", tmp_path)["synonym_attack"]
    synonyms = {"great": ["good", "superb"], "nice": ["fine", "okay"]}
    assert attack(model, "a great nice film", 1, synonyms) == "a superb okay film"
    assert attack(model, "great film", 1, synonyms) == "superb film"
    assert attack(model, "nice and good", 1, synonyms) == "okay and good"
    public = advlab.text.synonym_attack(model, ["a great nice film"], [1], synonyms)
    assert public[0].text == "a superb okay film"


@pytest.mark.parametrize("options", [{}, {"early_stop": True}, {"restarts": 2}, {"norm": "l2"}])
def test_momentum_takes_two_lines_and_breaks_no_option(options, monkeypatch):
    source = (FOLDER / "pgd.py").read_text(encoding="utf-8")
    loop = "    for _ in range(steps):\n"
    step = "        x_adv = x_adv.detach() + alpha * step(g)"
    source = source.replace(loop, "    m = torch.zeros_like(x)\n" + loop)
    source = source.replace(step, "        g = m = 0.9 * m + g\n" + step)
    edited = {}
    exec(source, edited)

    model, x, y = relu_network(n=40)
    without = advlab.pgd(model, x, y, eps=0.1, **options)
    monkeypatch.setattr(gradient, "plain_pgd", edited["pgd"])
    x_adv = advlab.pgd(model, x, y, eps=0.1, **options)
    norm = options.get("norm", "linf")
    assert not torch.equal(x_adv, without)
    assert advlab.evaluate(model, x, y, x_adv, eps=0.1, norm=norm).success.any()


def options_of(name):
    function = getattr(advlab, name)
    if not inspect.isfunction(function):
        return []
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.kind is p.KEYWORD_ONLY]


TAKE_OTHER_DOCS = {"audit", "show", "every_target"}  # each has its page in the manual


@pytest.mark.parametrize("name", sorted(set(filter(options_of, advlab.__all__)) - TAKE_OTHER_DOCS))
def test_help_explains_every_option_and_gives_its_default(name):
    text = inspect.getdoc(getattr(advlab, name)).partition("Args:")[2]
    entries = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", text, re.MULTILINE))
    for option in options_of(name):
        entry = entries[option.name]
        if option.default is not option.empty:
            assert "default" in entry.lower(), option.name
        if isinstance(option.default, int | float | str):
            assert re.sub(r"\.0$", "", str(option.default)) in entry, option.name


def test_nes_probes_large_images_along_few_directions_at_a_time():
    sizes = []

    def scores(batch):
        sizes.append(len(batch))
        return batch[:, :2]

    x = torch.full((1, 1_300_000), 0.5)
    plain_nes.estimate_gradient(scores, x, torch.tensor([0]), x.expand(2, -1), sigma=0.01)
    assert sizes == [1, 1, 1, 1]


def test_plain_cw_takes_images_that_require_a_gradient():
    x = torch.tensor([[0.6, 0.4]], requires_grad=True)
    x_adv = plain_cw.cw_l2(lambda batch: 10 * batch, x, torch.tensor([0]), rounds=2, steps=20)
    assert x_adv.argmax() == 1 and not x_adv.requires_grad
