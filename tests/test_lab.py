"""The lab and the exercises can be done as written, in English and in Chinese."""

import importlib.util
import json
import re
import runpy
import shlex
import shutil
import sys
import textwrap

import pytest
import torch
from conftest import ROOT

import adv_data
from advlab.cli import play
from advlab.cli.run import run_script

KEY = ROOT / "instructor" / "answers.md"
needs_the_key = pytest.mark.skipif(not KEY.exists(), reason="a student's copy has no key")


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(text, language=r"\w+"):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(name):
    return "".join(blocks(page(name), "sh")).splitlines()


@pytest.mark.parametrize("name", ["lab", "exercises"])
def test_the_chinese_page_has_the_same_commands_code_and_numbers(name):
    english = page(name)
    chinese = page(f"{name}-zh")
    assert blocks(english) and blocks(chinese) == blocks(english)
    for pattern in r"(?m)^## (\d+)\.", r"\*\*(\d+)\.\*\*", r"`(--[^`]+)`", r"§[\d.]+\d", r"\d\.\d+":
        assert set(re.findall(pattern, chinese)) == set(re.findall(pattern, english))


@pytest.mark.parametrize("name", ["lab", "lab-zh"])
def test_the_parts_of_the_lab_add_up_to_90_minutes(name):
    in_headings = re.findall(r"(?m)^## .*[(（](\d+) ", page(name))
    assert in_headings == re.findall(r"(?m)^\| \d\..*\| (\d+) \|$", page(name))
    assert sum(map(int, in_headings)) == 90


def test_no_page_links_to_the_key():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        assert not re.search(r"\]\([./]*instructor/", path.read_text(encoding="utf-8")), path


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1, f"the page's instructions do not fit {path.name} at {old!r}"
    path.write_text(text.replace(old, new), encoding="utf-8")


def filled_in(skeleton):
    """A page's code, with the key's lines in place of the line that has the `...`."""
    if "..." not in skeleton:
        return skeleton
    (gap,) = re.findall(r"(?m)^.*\.\.\.$", skeleton)
    heading = skeleton.splitlines(keepends=True)[0]
    (answer,) = [b for b in blocks(KEY.read_text(encoding="utf-8")) if b.startswith(heading)]
    indent = re.match(" *", gap).group()
    return skeleton.replace(gap, textwrap.indent(answer.removeprefix(heading), indent))


def do_the_coding(name, folder):
    """Put each piece of a page's code where the page says."""
    for code in blocks(page(name), "py"):
        if "Recipe(" in code:
            edit(folder / "models.py", "\nMODELS = {\n", f"\nMODELS = {{\n{code}")
        elif code.startswith("# "):
            path = folder / code.split()[1]
            if path.exists():
                place = "\nMODELS = {" if path.name == "models.py" else "\nif __name__"
                edit(path, place, f"\n{filled_in(code)}\n{place}")
            else:
                path.write_text(filled_in(code), encoding="utf-8")


def add_momentum(path):
    """Apply the key's diff, whose lines start with -, + or a space."""
    (diff,) = blocks(KEY.read_text(encoding="utf-8"), "diff")
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if line[0] != "+")
        new = "".join(line[1:] for line in lines if line[0] != "-")
        edit(path, old, new)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The files that a student edits, with mine.py copied and its function renamed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(adv_data, "TRAIN_SIZE", 200)  # so that every model trains in a moment
    for path in [ROOT / "models.py", *ROOT.glob("0[1-5]_*.py")]:
        shutil.copy(path, tmp_path)
    (copying,) = [command for command in commands("lab") if command.startswith("cp ")]
    _, source, target = copying.split()
    shutil.copy(ROOT / source, tmp_path / target)
    edit(tmp_path / target, "def pgd(", "def momentum_pgd(")
    return tmp_path


@pytest.fixture
def run(folder, monkeypatch):
    """Run a script's command on the student's files and a few images. Return the first table."""

    def run(command):
        spec = importlib.util.spec_from_file_location("models", folder / "models.py")
        models = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "models", models)
        spec.loader.exec_module(models)

        _, path, *arguments = shlex.split(command)
        script = runpy.run_path(path)["script"]
        (demo,) = script.select([arguments[arguments.index("--demo") + 1]])
        if "images" in demo.settings:
            arguments += ["--set", "images=30"]
        run_script(script, [*arguments, "--json", "out.json"])
        table = json.loads((folder / "out.json").read_text(encoding="utf-8"))["tables"][0]
        return dict(zip(table["columns"], zip(*table["rows"], strict=True), strict=True))

    return run


@needs_the_key
@pytest.mark.slow
@pytest.mark.parametrize("command", sorted({c for c in commands("lab") if ".py --demo" in c}))
def test_each_command_of_the_lab_runs(command, folder, run):
    do_the_coding("lab", folder)
    add_momentum(folder / "mine.py")
    table = run(command)
    assert any("momentum_pgd" in column for column in table) == ("--attack" in command)


@needs_the_key
def test_the_keys_momentum_is_the_pages_formula(folder):
    """Under a loss whose gradient turns round, momentum goes on for one more step."""
    add_momentum(folder / "mine.py")
    attack = runpy.run_path("mine.py")["momentum_pgd"]
    slopes = iter([1000.0, 1.0, -0.01, -0.01])  # v is 1, 1.9, 0.71 and -0.361
    x = torch.full((1, 1, 2, 2), 0.5)

    def loss(logits, y):
        return next(slopes) * logits.sum(1)

    x_adv = attack(torch.nn.Flatten(), x, None, 0.1, steps=4, alpha=0.01, start=x, loss=loss)
    assert torch.allclose(x_adv, x + 0.02)


@pytest.mark.slow
def test_without_the_projection_the_attack_is_refused_by_name(folder, run):
    edit(folder / "mine.py", "x_adv = project(x_adv, x, eps)", "# x_adv = project(x_adv, x, eps)")
    command = next(command for command in commands("lab") if "--attack" in command)
    with pytest.raises(ValueError, match=r"momentum_pgd in mine\.py is refused.*breaks the budget"):
        run(command)


@pytest.mark.slow
def test_the_labs_playground_starts(folder, monkeypatch, capsys):
    monkeypatch.setattr("socketserver.BaseServer.serve_forever", lambda *_: None)
    (command,) = [command for command in commands("lab") if " play " in command]
    play.main([*command.removeprefix("python -m advlab play").split(), "--no-browser"])
    assert "http://" in capsys.readouterr().out


def exercise(folder, words):
    """The command of the exercise that has these words, once its code is written."""
    do_the_coding("exercises", folder)
    (command,) = [command for command in commands("exercises") if words in command]
    return command


@needs_the_key
@pytest.mark.slow
def test_exercise_5_finds_an_error_further_away_than_the_white_box_attack(folder, run):
    table = run(exercise(folder, "--demo 5"))
    bisection = table["attack"].index("bisection")
    assert table["success"][bisection] > 0.7
    assert table["median L2"][bisection] == max(table["median L2"])


@needs_the_key
@pytest.mark.slow
def test_exercise_10_stands_beside_pgd_under_the_camera(folder, run):
    assert "smooth_pgd, eps 0.08" in run(exercise(folder, "smooth.py"))["attack"]


@needs_the_key
@pytest.mark.slow
def test_exercise_11_is_never_beaten(folder, run):
    table = run(exercise(folder, "exact.py"))
    assert table["exact"][-1] < table["exact"][0]
    for ours in "fgsm", "bim", "pgd", "restarts":
        assert all(exact <= other for exact, other in zip(table["exact"], table[ours], strict=True))


@needs_the_key
@pytest.mark.slow
def test_exercise_12_lies_between_noise_and_pgd(folder, run):
    table = run(exercise(folder, "universal.py"))
    assert sum(table["pgd"]) < sum(table["universal"]) < sum(table["random"])
