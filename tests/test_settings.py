"""`--set`: any sensible value works, a wrong one gets the choices, and the text follows."""

import json
import re

import numpy as np
import pytest
import torch
from conftest import ROOT

from advlab.cli.run import main, run_script
from advlab.course import sources
from advlab.demos.script import Script
from advlab.demos.terminal import format_page
from advlab.report.figures import add_figures

SCRIPTS = {n: sources.load(module).script for n, module in sources.lecture_scripts().items()}
EXERCISES = (ROOT / "docs" / "exercises.md").read_text(encoding="utf-8")
# With these no attack can succeed. Script 05 would train new models, so it has its own test.
HOPELESS = {
    "images": 1,
    "eps": 0,
    "steps": 1,
    "rounds": 1,
    "restarts": 2,
    "c": 0,
    "kappa": 1000,
    "queries": 1,
    "side": 1,
    "max_pixels": 1,
    "views": 1,
    "training": 2,
    "test": 2,
    "step": 0,
}


def text_of(number, *arguments, capsys):
    run_script(SCRIPTS[number], list(map(str, arguments)))
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "demo"), [(n, demo) for n in SCRIPTS if n != "05" for demo in SCRIPTS[n].demos]
)
def test_every_demo_survives_one_image_and_a_failing_attack(script, demo):
    names = SCRIPTS[script].demos[demo].settings
    page = SCRIPTS[script].run(demo, **{k: v for k, v in HOPELESS.items() if k in names})
    add_figures(page)
    assert page.figures
    text = format_page(page)
    assert text.count("Notice:") == 1
    assert not re.search(r"\b(nan|inf)\b", text.split("Notice:")[1])


def test_the_text_follows_the_settings_and_the_result(capsys):
    settings = "eps=0.001", "image=7", "steps=5", "model=MLP", "target=3"
    text = text_of("01", "--demo", 1, "--set", *settings, capsys=capsys)
    assert "Settings: eps=0.001 image=7 steps=5 model=mlp target=3" in text
    assert "the 8 is read as 8" in text and "PGD failed" in text and ", targeted" in text
    assert "direction of a perturbation" in text_of("01", "--demo", 1, capsys=capsys)


def test_a_sweep_reaches_the_table_and_the_json_file(tmp_path, capsys):
    arguments = "--demo", 3, "--set", "eps=0.04,2/100", "images=20", "--json", tmp_path / "a.json"
    assert "eps=0.02,0.04" in text_of("01", *arguments, capsys=capsys)
    result = json.loads((tmp_path / "a.json").read_text())
    assert [row[0] for row in result["tables"][0]["rows"]] == ["0", "0.02", "0.04"]
    assert result["sample_sizes"]["01.3.acc.pgd.eps0.04"] == result["settings"]["01.3"]["images"]


@pytest.mark.parametrize(
    ("demo", "setting", "message"),
    [
        (1, "model=cnn", "one of a, a2, independent, other, mlp"),
        (1, "eps=8", "from 0 to 1"),
        (1, "eps=nan", "from 0 to 1"),
        (1, "eps=1/0", "from 0 to 1"),
        (1, "eps=0.1,0.2", "give a number"),
        (1, "image=2000", "whole number from 0 to 1999"),
        (1, "steps=2.5", "whole number"),
        (1, "target=10", "from 0 to 9, or none"),
        (1, "target=1", "already is the digit 1"),
        (3, "eps=,", "several with commas"),
        (3, "epsilon=0.1", "choose from eps, images"),
    ],
)
def test_a_wrong_value_gets_the_valid_choices(demo, setting, message, capsys):
    with pytest.raises(ValueError, match=message):
        text_of("01", "--demo", demo, "--set", setting, capsys=capsys)


def test_list_shows_the_settings_and_their_choices(capsys):
    assert "c=0.01,0.03,0.1,1,100 images=100" in text_of("02", "--list", capsys=capsys)
    assert "victim=a2: one of a," in text_of("02", "--list", "--demo", 5, capsys=capsys)


def test_a_script_and_a_demo_go_by_the_names_that_a_student_sees(capsys):
    for name in "1", "01_fgsm_pgd.py":
        main([name, "--list", "--demo", "01.4"])
        assert re.findall(r"(?m)^\w+", capsys.readouterr().out) == ["4a", "4b"]
    with pytest.raises(ValueError, match="in demo 1, .* leave this demo out with --demo"):
        main(["01", "--set", "eps=0.1,0.2"])


def test_a_students_own_demo_needs_no_annotations():
    script = Script("mine", "Mine")

    @script.demo("1", "1.1", "Mine")
    def mine(page, n=3, eps=0.5, sweep=(1, 2), loud=False, loss="ce", target=None):
        page.say(repr([n, eps, sweep, loud, loss, target]))

    page = script.run(1, n="4", eps=1 / 8, sweep=[3, 0.5], loud="True", loss="margin", target=2)
    assert page.blocks == ["[4, 0.125, (0.5, 3), True, 'margin', 2]"]


def test_a_sweep_may_be_a_linspace_or_a_fraction_and_is_printed_short():
    for eps in torch.linspace(0.01, 0.03, 3), np.linspace(0.01, 0.03, 3):
        assert SCRIPTS["01"].run(2, eps=eps, images=2).settings["eps"] == (0.01, 0.02, 0.03)
    assert "At eps 0.0313725," in SCRIPTS["01"].run(2, eps="8/255", images=2).blocks[-1]


def test_exercise_5_works_once_it_is_filled_in():
    answer = "torch.where(fooled, low, middle), torch.where(fooled, middle, high)"
    code = re.findall(r"```py\n(.*?)```", EXERCISES, re.DOTALL)[0].replace("...", answer)
    names = vars(sources.load("03_transfer_blackbox")) | {"script": Script("03", "")}
    exec(code, names)
    (table,) = names["script"].run(5, images=5).tables
    bisection, walk, white_box = table.column("median L2")
    assert table.column("success") == [1, 1, 1] and bisection > walk > 0.9 * white_box
