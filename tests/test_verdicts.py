"""The conclusions' words, near ties, sampling error and `--compare`, on made-up numbers."""

import inspect
import math
import re

import pytest
import torch

from advlab.core.judge import Rate
from advlab.demos import results
from advlab.report import lecture
from advlab.report.verdicts import ConclusionVerdict, FigureVerdict, Verdicts, moved

CONCLUSIONS = {conclusion.id: conclusion for conclusion in lecture.conclusions()}
QUOTED = {figure.id: figure for figure in lecture.quoted_figures()}


def rate(hits, n=500):
    return Rate.of(torch.arange(n) < hits)


def test_the_words_give_each_argument_and_margin_of_their_inequality():
    assert len(CONCLUSIONS) == 103 and list(CONCLUSIONS) == list(lecture.HOLDS)
    for c in CONCLUSIONS.values():
        arguments = [name for name, _ in lecture.ARGUMENT.findall(c.words)]
        assert arguments == list(inspect.signature(c.inequality).parameters), c.id
        said = re.findall(r"\d+(?:\.\d+|e-\d)?", lecture.ARGUMENT.sub("", c.words))
        margins = {abs(n) for n in c.inequality.__code__.co_consts if isinstance(n, int | float)}
        assert margins - {0, 1} <= set(map(float, said)), c.id


@pytest.mark.parametrize(
    ("fgsm", "word", "chance"),
    [
        (150, "holds", "beyond"),
        (104, "holds narrowly", "within"),
        (99, "near tie", "within"),
        (90, "fails", "within"),
        (60, "fails", "beyond"),
    ],
)
def test_a_near_tie_reads_as_one(fgsm, word, chance):
    conclusion = CONCLUSIONS["03.1.fgsm_better_from_mlp"]
    figures = {"03.1.error.fgsm.mlp.eps0.1": rate(fgsm), "03.1.error.pgd.mlp.eps0.1": rate(103)}
    verdict = ConclusionVerdict(conclusion, [conclusion.holds(figures)], figures)
    assert verdict.word == word and chance in verdict.chance
    assert f"on {fgsm / 500:.3f} of the images, and PGD on 0.206" in verdict.numbers


@pytest.mark.parametrize(
    ("name", "ours", "word", "chance"),
    [
        ("02.3.success.probability.best.lo", rate(45, 60), "within", "within"),
        ("02.3.success.probability.best.lo", rate(31, 60), "differs", "within"),
        ("02.3.success.probability.best.lo", rate(272), "just outside", "beyond"),
        ("01.2.loss.clean", math.nan, "differs", ""),
        ("01.1.label.adv", 7, "anecdote differs", ""),
        ("01.1.label.adv", 4, "anecdote agrees", ""),
        ("04.3.weight.not", -0.39, "anecdote differs", ""),
        ("04.3.weight.not", 0.4, "anecdote agrees", ""),
    ],
)
def test_a_figure_is_judged(name, ours, word, chance):
    verdict = FigureVerdict(QUOTED[name], [ours])
    assert verdict.word == word and verdict.chance[11:17] == chance


def test_compare_lists_exactly_what_moved_and_verdicts_first():
    old = {"other": 1.0, "00.0.acc.clean": 0.5, "00.0.params.model_a": 9930, "none": math.nan}
    assert moved(old, old).rows == []
    rows = moved(old, old | {"00.0.acc.clean": 0.998, "other": 2.0, "new": 3.0}).rows
    assert [(row[0], row[3]) for row in rows] == [
        ("00.0.clean_model", "verdict"),
        ("00.0.acc.clean", "now within"),
        ("other", ""),
    ]


def test_a_version_1_result_file_opens(tmp_path):
    path = tmp_path / "old.json"
    path.write_text('{"format_version": 1, "figures": {"a": 1, "b": null}}', encoding="utf-8-sig")
    figures = results.load(path)["figures"]
    assert figures["a"] == 1 and math.isnan(figures["b"])


def test_a_demo_that_was_edited_is_named():
    with pytest.raises(ValueError, match="no demo gives the lecture's figure '00.0.acc.clean'"):
        Verdicts.of({0: {}})
