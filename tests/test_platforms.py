"""What differs between systems and versions, as far as one machine can show it."""

import ast
import errno
import importlib.metadata
import os
import sys

import pytest
from conftest import ROOT
from packaging.requirements import Requirement

from advlab.core import console, pretrained

SCRIPTS = sorted(path.name for path in ROOT.glob("0[1-5]_*.py"))


@pytest.mark.parametrize("name", [*SCRIPTS, "adv_data.py", "models.py", "advlab/__init__.py"])
def test_python_3_9_can_parse_what_it_reads_before_the_version_is_checked(name):
    assert ast.parse((ROOT / name).read_text("utf-8"), feature_version=(3, 9)).body


@pytest.mark.slow
def test_an_old_python_gets_one_line_from_a_script(python):
    pretend = "import runpy, sys, torch; sys.version_info = (3, 9, 6); runpy.run_path(sys.argv[1])"
    done = python("-c", pretend, SCRIPTS[0])
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "needs Python 3.10 or later" in line


@pytest.mark.parametrize(
    "system, version, torch, admitted",
    [
        ("linux", "3.10", "2.13.0", True),
        ("linux", "3.14", "2.16.0", False),  # the recorded numbers come from 2.13.0
        ("linux", "3.15", "2.16.0", True),  # there is no 2.13.0 for this Python
        ("win32", "3.13", "2.16.0", True),
        ("darwin", "3.10", "2.2.2", True),
    ],
)
def test_the_requirements_admit_a_torch_that_exists(system, version, torch, admitted):
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    machine = {"sys_platform": system, "python_version": version}
    wanted = [Requirement(line) for line in lines if line.startswith("torch")]
    wanted = [each for each in wanted if each.marker is None or each.marker.evaluate(machine)]
    assert wanted and all(torch in each.specifier for each in wanted) == admitted


def test_no_extra_for_users_brings_torchvision_which_would_replace_torch():
    extras = (ROOT / "pyproject.toml").read_text().partition("optional-dependencies]")[2]
    naming_it = [line for line in extras.splitlines() if '"timm' in line or '"torch' in line]
    assert [line.split()[0] for line in naming_it] == ["bench"]


@pytest.mark.parametrize(
    "version, advice",
    [
        ("2.13.0", "run: pip install timm torch==2.13.0$"),
        ("2.13.0+cpu", r"torchvision torch==2.13.0\+cpu --index-url \S+/cpu; pip install timm$"),
    ],
)
def test_the_advice_for_a_missing_timm_keeps_this_torch(monkeypatch, version, advice):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version)
    with pytest.raises(ValueError, match=advice), pretrained.loading("timm/any", "timm"):
        pass


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_torchvision_for_another_torch_is_named(tmp_path, monkeypatch, library):
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('no operator nms')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchvision", raising=False)
    advice = r"built for another torch \(no operator nms\); run: pip uninstall torchvision"
    with pytest.raises(ValueError, match=advice), pretrained.loading("some/model", library):
        pass


@pytest.mark.parametrize(
    "system, error, status",
    [
        ("linux", BrokenPipeError(errno.EPIPE, "Broken pipe"), 0),
        ("win32", OSError(errno.EINVAL, "Invalid argument"), 0),
        ("win32", OSError(errno.EINVAL, "Invalid argument", "what?.json"), 2),
        ("linux", OSError(errno.EINVAL, "Invalid argument"), 2),
    ],
)
def test_a_closed_pipe_is_no_error_on_any_system(monkeypatch, capsys, system, error, status):
    def command():
        raise error

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as ending:
        patch.setattr(sys, "platform", system)
        patch.setattr(os, "_exit", sys.exit)
        console.run_and_exit(command)
    assert ending.value.code == status
    assert ("error:" in capsys.readouterr().err) == bool(status)
