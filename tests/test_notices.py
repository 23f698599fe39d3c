"""A Notice draws only the lesson that its own table shows."""

import pytest
import torch

import adv_data
import models
from advlab.course import sources
from advlab.demos import Page

SCRIPTS = {n: sources.load(module).script for n, module in sources.lecture_scripts().items()}


def run(demo, **settings):
    script, number = demo.split(".")
    return SCRIPTS[script].run(number, **settings)


@pytest.mark.parametrize(
    ("demo", "settings", "not_claimed"),
    [
        ("01.1", {"eps": 0.001}, "direction"),
        ("01.2", {"eps": 0.001}, "underestimates"),
        ("01.3", {"eps": 0.001, "restarts": 1}, "more robust than it is"),
        ("01.4a", {"step": (0.25, 0.3), "steps": 10}, "never reach"),
        ("01.4b", {"steps": 1}, "restarts add little"),
        ("01.4b", {"eps": 0, "restarts": 2, "steps": 1}, "start matters"),
        ("01.5", {"eps": 0.001, "steps": 1}, "nearest way out"),
        ("01.6", {"eps": 0.5}, "holds only for the norm"),
        ("02.1", {"c": 100, "steps": 5}, "Too "),
        ("02.4", {"scale": 1, "rounds": 1}, "gradient masking"),
        ("02.5", {"victim": "a", "kappa": (0, 5), "rounds": 1}, "crosses both"),
        ("03.1", {"eps": 0.01, "steps": 2}, "no defence"),
        ("03.2", {"members": "mlp"}, "what they share"),
        ("03.2", {"members": ("a", "mlp")}, "what they share"),
        ("03.3", {"source": "a", "eps": 0.05}, "right direction"),
        ("03.4", {"queries": 60}, "raises the price"),
        ("04.1a", {"kappa": 0, "rounds": 1}, "deeper"),
        ("04.1b", {"eps": 0.3, "views": 1}, "less success on the digital image"),
        ("04.2", {"side": 16, "steps": 2}, "off the digit"),
    ],
)
def test_a_lesson_that_the_settings_cannot_show_is_not_claimed(demo, settings, not_claimed):
    few = {} if demo == "01.1" else {"images": 20}
    notice = run(demo, **few, **settings).blocks[-1]
    source = (sources.HOME / f"{sources.lecture_scripts()[demo[:2]]}.py").read_text("utf-8")
    assert not_claimed in source
    assert notice.startswith("Notice:")
    assert not_claimed not in notice


def test_masking_is_named_even_where_the_budget_is_too_small_to_show_its_effect():
    page = run("02.4", scale=100000, eps=0.02, images=10, rounds=1)
    assert "gradient masking" in page.blocks[-1]


def test_one_start_is_not_compared_with_itself():
    assert run("01.4b", restarts=1).blocks[-1].startswith("Skipped:")


def test_a_sentence_without_its_number_is_left_out():
    page = Page("01", "9", "1.1", "Mine")
    page.notice("PGD fools 0.50.")
    page.notice(f"Noise needs {torch.inf:.1f} times as much.")
    page.notice("The end.")
    assert page.blocks == ["Notice: PGD fools 0.50. The end."]


@pytest.mark.slow
def test_the_cameras_picture_is_typical_and_marks_the_views_that_fool(model_a):
    page = run("04.1b", eps=0.08, images=100, steps=5, views=2)
    (table,) = page.tables
    (picture,) = page.pictures
    digit = int(picture.title[-1])
    assert len(picture.rows) == 4
    for name, top, bottom in zip(table.labels, picture.rows[::2], picture.rows[1::2], strict=True):
        views = [*top[1:], *bottom[1:]]
        fooled = model_a(torch.stack([view.image for view in views])).argmax(1) != digit
        assert [view.marked for view in views] == fooled.tolist()
        assert abs(fooled.float().mean() - table[name, "under the camera"]) < 0.15


@pytest.mark.slow
def test_the_linear_prediction_comes_near_the_notes_for_a_model_as_unsure_as_theirs(monkeypatch):
    """The cause that docs/results.md gives for the ratio of lecture 3.1."""
    usual = run("01.2", eps=0.1).tables
    brief = models.train("Model A", models.cnn, *adv_data.train_set(), 0, epochs=3)
    monkeypatch.setattr(models, "load", lambda *_: brief)
    clean, rises = run("01.2", eps=0.1).tables
    assert clean["mean CE"] > usual[0]["mean CE"]
    assert rises[0.1, "actual / predicted"] < 0.7 * usual[1][0.1, "actual / predicted"]
