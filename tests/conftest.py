import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[1]
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests' models out of the user's cache, but share them between workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("ADVLAB_CACHE", str(shared / "models"))


@pytest.fixture(scope="session")
def model_a(private_cache):
    import models

    return models.load_model_a()


@pytest.fixture(scope="session")
def digits():
    import adv_data

    return adv_data.test_set()


@pytest.fixture(scope="session")
def python(private_cache):
    """Run `python ARGS` as a user would, by default in the repository's root."""

    def run(*args, cwd=ROOT, **env):
        return subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "utf-8"} | env,
            capture_output=True,
            text=True,
            encoding="utf-8",
            timeout=600,
        )

    return run


def run_extra(python, name, folder):
    done = python("-m", f"extras.{name}", "--json", folder / "out.json")
    assert done.returncode == 0, done.stderr
    assert done.stdout.isascii() and max(map(len, done.stdout.splitlines())) <= 100
    assert "Warning" not in done.stderr
    figures = json.loads((folder / "out.json").read_text())["figures"]
    return {key.removeprefix(f"{name}."): value for key, value in figures.items()}
