"""`advlab audit` and `advlab attack`."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from advlab.cli import attack, audit, images
from advlab.cli.loading.networks import Network
from advlab.cli.loading.photos import fit

# Class 1 exactly when the mean pixel is above 100.2/255.
SOURCE = """
import torch

def build():
    layer = torch.nn.Linear(16, 1)
    layer.weight.data[:], layer.bias.data[:] = 255 / 32, -100.2 / 2
    return torch.nn.Sequential(torch.nn.Flatten(), layer)
"""
OWN = ["net.py:build", "--data", "data.npz"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("net.py").write_text(SOURCE)
    levels = np.array([80, 95, 105, 120], np.uint8)
    np.savez("data.npz", x=np.tile(levels[:, None, None], (4, 4)), y=[0, 0, 1, 1])


def test_audit_writes_its_results_and_replaces_nothing(capsys):
    Path("audit.html").write_text("mine")
    Path("a&lt;b.py").write_text(SOURCE)
    audit.main(["a&lt;b.py:build", *OWN[1:], "--eps", "8/255"])
    shown = capsys.readouterr()
    assert "Robust accuracy: 50.0%" in shown.out and "4/4" in shown.err
    summary = json.loads(Path("audit-2.json").read_text())
    assert (summary["format_version"], summary["eps"], summary["findings"]) == (1, 8 / 255, [])
    assert summary["robust"] == [1, 0, 0, 1]
    assert [255 * d for d in summary["distances"]] == pytest.approx(
        [20.2, 5.2, 4.8, 19.8], rel=0.01
    )
    page = Path("audit-2.html").read_text()
    assert page.count("data:image/png") == 2 and "a&amp;lt;b.py" in page
    assert Path("audit.html").read_text() == "mine"


VERSION_1 = """format_version model data threat_model norm eps n seed clean_accuracy robust_accuracy
caveat attacks findings checks curve robust distances versions platform""".split()  # noqa: SIM905


def test_audit_saves_the_judged_images_with_their_names():
    for name, level in ("0/a.png", 80), ("0/b.png", 95), ("1/c.png", 105):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(Path("photos", name))
    assert audit.main([OWN[0], "--data", "photos", "--eps", "8/255", "--save", "adv.npz"]) == 0
    summary, saved = json.loads(Path("audit.json").read_text()), np.load("adv.npz")
    assert set(VERSION_1) <= set(summary) and summary["conclusive"]
    assert [(r["name"], r["label"], r["prediction"], r["attack"]) for r in summary["records"]] == [
        ("0/a.png", 0, 0, None),
        ("0/b.png", 0, 1, "FGSM"),
        ("1/c.png", 1, 0, "FGSM"),
    ]
    assert saved["name"].tolist() == ["0/a.png", "0/b.png", "1/c.png"]
    assert (255 * saved["x_adv"].mean((1, 2, 3)) > 100.2).tolist() == [0, 1, 0]
    assert abs(saved["x_adv"] - saved["x"]).max() == pytest.approx(8 / 255)


def test_min_accuracy_sets_the_exit_status(capsys, monkeypatch):
    monkeypatch.setattr("advlab.demos.plots.render", lambda picture: b"")
    assert audit.main([*OWN, "--eps", "8/255", "--min-accuracy", "50%"]) == 0
    assert audit.main([*OWN, "--eps", "8/255", "--min-accuracy", "0.51"]) == 1
    capsys.readouterr()
    Path("labels.py").write_text(
        "build = lambda: lambda x: (255 * x.mean((1, 2, 3)) > 100.2).long()"
    )
    options = ["--eps", "8/255", "--min-accuracy", "0.1", "--out", "sealed"]
    assert audit.main(["labels.py:build", *OWN[1:], *options]) == 1
    assert capsys.readouterr().out.startswith("Inconclusive")
    assert Path("sealed/audit.json").read_text().startswith('{\n "verdict": "Inconclusive')
    assert "<h1>Inconclusive" in Path("sealed/audit.html").read_text()


def test_resume_continues_after_an_interruption(monkeypatch):
    def broken(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("advlab.demos.plots.render", lambda picture: b"")
    command = [*OWN, "--eps", "8/255", "--out", "out"]
    audit.main(command)
    for step, options in ("examine", []), ("attack", ["--resume"]):
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(f"advlab.auditing.trials.Trials.{step}", broken)
            audit.main([*command, *options])
    assert Path("out/audit-2.json").read_text() == Path("out/audit.json").read_text()
    assert len(list(Path("out").iterdir())) == 4


def test_audit_without_a_model_takes_model_a(capsys):
    assert audit.main(["--images", "8"]) == 0
    shown = capsys.readouterr().out
    assert "Model: Model A" in shown and "No findings." in shown
    assert shown.isascii() and max(map(len, shown.splitlines())) <= 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (OWN, "--eps"),
        ([*OWN, "--eps", "8"], "8/255"),
        ([*OWN, "--eps", "0.1", "--out", "net.py"], "cannot write"),
        ([*OWN, "--eps", "0.1", "--save", "data.npz"], "left as it is"),
        (["--data", "data.npz"], r"fails on inputs shaped \(1, 4, 4\)"),
        (["--data", "net.py"], "cannot use net.py as data"),
    ],
)
def test_audit_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        audit.main(arguments)


@pytest.mark.parametrize("eps", ["-1", "1/0", "nan", "inf", "0,03", "8/255/2"])
def test_a_bad_budget_is_refused(eps, capsys):
    with pytest.raises(SystemExit):
        audit.main([f"--eps={eps}"])
    assert "such as 0.03 or 8/255" in capsys.readouterr().err


def attack_photo(level, *options):
    Image.new("RGBA", (9, 7), (level, level, level, 255)).save("photo.png")
    return attack.main(["photo.png", "--model", OWN[0], "--shape", "1", "4", "4", *options])


@pytest.mark.parametrize("options", [[], ["--target", "1"]])
def test_the_saved_png_is_adversarial_and_within_eps(options):
    assert attack_photo(100, "--eps", "1.9/255", *options) == 0
    saved = np.array(Image.open("photo-adversarial.png")).astype(int)
    assert saved.mean() > 100.2 and abs(saved - 100).max() == 1
    with Image.open("photo-panels.png") as panels:
        assert panels.width > 2 * panels.height


def test_a_png_that_the_models_resizing_would_undo_comes_with_one_that_survives(
    monkeypatch, capsys
):
    def crop(photo):
        return fit(photo.resize((11, 11), Image.BILINEAR).crop((2, 2, 10, 10)), None)

    def model(x):  # class 1 is a fine chequerboard, which resizing blurs
        signs = (-1) ** (torch.arange(8) + torch.arange(8)[:, None])
        return 255 * (x * signs).mean((1, 2, 3))[:, None] - 1.5

    monkeypatch.setattr(images, "load_network", lambda name: Network(name, model, (3, 8, 8), crop))
    Image.new("RGB", (20, 20), "grey").save("photo.png")
    assert attack.main(["photo.png"]) == 0
    assert "undoes the attack" in " ".join(capsys.readouterr().out.split())
    with Image.open("photo-adversarial.png") as small, Image.open("photo-uncropped.png") as large:
        assert model(crop(small)[None] / 255) < 0 < model(crop(large)[None] / 255)
        assert torch.equal(crop(large), fit(small, None))


def test_a_success_that_no_png_can_hold_is_a_failure(capsys):
    assert attack_photo(99, "--eps", "1.9/255") == 1
    assert "failed" in capsys.readouterr().out and not list(Path().glob("photo-*"))
    with pytest.raises(ValueError, match="below 1/255"):
        attack_photo(100, "--eps", "0.5/255")


@pytest.mark.parametrize(("target", "message"), [("0", "already sees"), ("2", "index below 2")])
def test_a_bad_target_is_refused(target, message):
    with pytest.raises(ValueError, match=message):
        attack_photo(100, "--target", target)


def test_a_model_without_a_gradient_is_sent_to_the_audit_which_attacks_the_photo(monkeypatch):
    monkeypatch.setattr("advlab.demos.plots.render", lambda picture: b"")
    Path("net.py").write_text(SOURCE + "sealed = lambda: torch.no_grad()(build().forward)")
    with pytest.raises(ValueError, match="no gradient.*advlab audit"):
        attack_photo(100, "--model", "net.py:sealed")
    options = "--data photo.png --shape 1 4 4 --eps 2/255 --save adv.npz"
    audit.main(["net.py:sealed", *options.split()])
    assert np.load("adv.npz")["prediction"].tolist() == [1]
