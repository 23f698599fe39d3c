"""The exercises quote lines of the scripts, so they must follow the scripts."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGE = (ROOT / "docs" / "exercises.md").read_text(encoding="utf-8")
EXERCISES = re.findall(r"```diff\n--- (\S+)\n-(.*)\n((?:\+.*\n)+)```", PAGE)


def test_every_exercise_has_a_change_and_number_5_is_decision_based():
    assert len(EXERCISES) == PAGE.count("\n## ") >= 8
    assert "\n## 5. The simplest decision-based attack" in PAGE


@pytest.mark.parametrize(("file", "old", "new"), EXERCISES, ids=[old for _, old, _ in EXERCISES])
def test_the_change_applies(file, old, new):
    text = (ROOT / file).read_text(encoding="utf-8")
    assert text.count(f"\n{old}\n") == 1
    compile(text.replace(f"\n{old}\n", "\n" + re.sub(r"(?m)^\+", "", new)), file, "exec")
