"""A student may edit a demo. The figures stay right, or a message says which one is gone."""

import json

import pytest
from conftest import ROOT

from advlab.cli.run import run_script
from advlab.demos import Page, Table
from advlab.report import lecture, running
from advlab.report.comparison import compared_with_notes
from advlab.report.figures import Unreadable, add_figures

SOURCE = (ROOT / "01_fgsm_pgd.py").read_text(encoding="utf-8")
FEW = {1: {}, 3: {"images": 20, "eps": (0.05, 0.1), "steps": 3, "restarts": 2}}
RENAMED = '"read as"', '"answer"'


def edited(old="", new=""):
    assert old in SOURCE
    names = {"__name__": "edited"}
    exec(SOURCE.replace(old, new), names)
    return names["script"]


def figures_of(script, demo):
    page = script.run(demo, **FEW[demo])
    add_figures(page)
    return page.figures


@pytest.mark.parametrize(
    ("demo", "old", "new"),
    [
        (3, '"fgsm": advlab.fgsm,', '"wild": lambda net, x, y, eps: 1 - x, "fgsm": advlab.fgsm,'),
        (3, 'table = page.table("Acc', 'page.facts("Mine", {"n": 1}); table = page.table("Acc'),
        (1, 'of image #{image}"', 'of image #{image}, at eps {eps}"'),
        (1, '"clean": x,', '"inverted": 1 - x, "clean": x,'),
        (1, 'table[name, "Linf"]', 'table[name, "L1"] = delta.abs().sum(); table[name, "Linf"]'),
        (1, 'facts["parameters"]', 'facts["layers"] = len(net); facts["parameters"]'),
    ],
)
def test_more_rows_columns_tables_or_words_leave_the_figures_alone(demo, old, new):
    figures = figures_of(edited(), demo)
    assert len(figures) > 15
    assert figures_of(edited(old, new), demo) == figures


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (*RENAMED, "no cells in the row 'random' and the column 'read as'"),
        ("= probabilities.max()", "= f'{probabilities.max():.0%}'", "no number in the row 'pgd'"),
        ('facts["parameters"]', 'page.facts("Mine", {"accuracy": 0}); facts["parameters"]', "2 c"),
    ],
)
def test_a_figure_that_is_gone_or_doubtful_is_named(old, new, message):
    with pytest.raises(Unreadable, match=message):
        figures_of(edited(old, new), 1)


def test_the_script_still_runs_but_the_report_stops(tmp_path, capsys, monkeypatch):
    script = edited(*RENAMED)
    run_script(script, ["--demo", "1", "--json", str(tmp_path / "out.json")])
    printed = capsys.readouterr()
    assert "Notice:" in printed.out
    assert "Not compared with the notes" in printed.out
    assert "no figures" in printed.err
    summary = json.loads((tmp_path / "out.json").read_text())
    assert summary["tables"]
    assert summary["figures"] == {}

    monkeypatch.setattr(running, "demos", lambda: {"01.1": script})
    with pytest.raises(ValueError, match="demo 01.1 has no cells .* undo that edit"):
        running.run_demos(["01.1"], seed=0)


def test_a_table_refuses_what_would_misplace_a_number():
    table = Table("T", ["eps"], [])
    table[0.05, "pgd"] = 0.5
    table[0.1, "fgsm"] = 0.25
    assert table.columns == ["eps", "pgd", "fgsm"]
    assert table["0.1", "fgsm"] == 0.25
    with pytest.raises(ValueError, match="written twice"):
        table[0.05, "pgd"] = 0.4
    with pytest.raises(ValueError, match="2 columns after the first, but its row '0.2' has 3"):
        table.add(0.2, 1, 2, 3)
    with pytest.raises(ValueError, match="no row '0.3'"):
        table[0.3, "pgd"]


@pytest.mark.parametrize(
    ("arguments", "compared"),
    [([], True), (["--set", "eps=0.08"], True), (["--set", "eps=0.07"], False)],
)
def test_only_the_notes_own_settings_are_compared_with_them(arguments, compared, capsys):
    run_script(edited(), ["--demo", "1", *arguments])
    assert ("Compared with the notes" in capsys.readouterr().out) == compared


def test_the_comparison_gives_the_notes_value_and_promises_only_known_causes():
    page = Page("01", "1", "1.1", "One")
    assert compared_with_notes(page) == ""
    page.figures = {q.id: q.value for q in lecture.quoted_figures() if q.id.startswith("01.1")}
    assert "agrees" in compared_with_notes(page)

    page.figures["01.1.label.adv"] = 7
    assert "4 in the notes, 7 here" in compared_with_notes(page)
    assert "docs/results.md says why" in compared_with_notes(page)

    page.figures |= {"00.0.acc.clean": 0.5, "00.0.params.model_a": 10000}
    assert "The notes conclude: Model A is small and accurate" in compared_with_notes(page)
    assert "says why" not in compared_with_notes(page)


def test_the_results_page_shows_every_cause_and_erratum():
    text = (ROOT / "docs" / "results.md").read_text(encoding="utf-8").replace("`", "")
    for where, _ids, cause in lecture.causes():
        assert f"| {where} | {cause} |" in text
    for row in lecture.errata():
        assert f"| {' | '.join(row)} |" in text
