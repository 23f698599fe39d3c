"""What users stored with a release still opens. Each release wrote its own folder in stored/."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from advlab.core import files
from advlab.demos import results
from advlab.mutation import Detector
from advlab.text import summary

STORED = Path(__file__).parent / "stored"
every_release = pytest.mark.parametrize("folder", [STORED / "0.1", STORED / "0.2"], ids=["1", "2"])


@every_release
def test_a_result_file_opens_whole(folder):
    loaded = results.load(folder / "result.json")
    assert loaded == json.loads((folder / "result.json").read_bytes())
    assert loaded["figures"]["00.0.params.model_a"] == 9930


@every_release
def test_text_results_open_with_the_meaning_that_they_have_in_python(folder):
    records = [json.loads(line) for line in (folder / "text.jsonl").read_bytes().splitlines()]
    opened = summary.read_results(folder / "text.jsonl")
    assert [result.diff for result in opened] == [record["diff"] for record in records]
    flipped, _, already_wrong = opened
    assert (flipped.outcome, flipped.success) == ("flipped", True)
    assert (already_wrong.outcome, already_wrong.success) == ("already wrong", True)


def test_text_results_that_cannot_be_read_name_the_cause(tmp_path):
    line = (STORED / "0.2" / "text.jsonl").read_text().splitlines()[0]
    path = tmp_path / "text.jsonl"
    for content, level, cause in [
        (f"{line}\n{line[:50]}", None, "line 2: not a result"),
        (line.replace('"format_version": 2', '"format_version": 99'), None, "update advlab"),
        (line, "words", "no level 'words', but only .*character-level"),
    ]:
        path.write_text(content)
        with pytest.raises(ValueError, match=cause):
            summary.read_results(path, level)


@every_release
def test_a_pool_opens(folder):
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
    for weights in model.parameters():
        weights.data = ((torch.arange(weights.numel()) * 7 % 11 - 5) / 4).view_as(weights)
    x = (torch.arange(160) * 37 % 101).view(40, 4) / 101
    detector = Detector.load(folder / "pool.npz", model)
    assert detector.pool.normal_flips.any()
    assert detector.label_changes(x).equal(detector.pool.normal_flips)


def test_a_rerun_replaces_a_stored_result_only_if_its_release_recorded_it(tmp_path):
    for release in "0.1", "0.2":
        shutil.copytree(STORED / release, tmp_path / release)
    (tmp_path / "0.2" / "record.txt").rename(tmp_path / "0.2" / files.RECORD)
    files.write({tmp_path / "0.2" / "result.json": "new"}, results.RESULT_FILE)
    assert (tmp_path / "0.2" / "result.json").read_text() == "new"
    with pytest.raises(ValueError, match="left as it is"):
        files.write({tmp_path / "0.1" / "result.json": "new"}, results.RESULT_FILE)
