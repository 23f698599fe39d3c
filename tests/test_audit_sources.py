"""The audit on awkward models, loaders and checkpoints, and two of its commands at once."""

import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from toy import exact_distance, random_linear

import advlab
from advlab.auditing.blocks import blocks, remembered
from advlab.cli import audit as command
from advlab.core import files

MODEL, X, Y = random_linear(20, (1, 4, 4))
DISTANCES = exact_distance(MODEL, X, Y, "linf")
EPS = DISTANCES.quantile(0.6).item()


def roughness(x):
    return (x[..., 1:] - x[..., :-1]).square().sum()


def doubt(x):
    logits = MODEL(x)
    return F.cross_entropy(logits, logits.argmax(1), reduction="sum")


def by_grad(x, energy):
    x = x.detach().requires_grad_()
    return x - 1e-6 * torch.autograd.grad(energy(x), x)[0]


def by_backward(x, energy):
    x = x.detach().requires_grad_()
    energy(x).backward(inputs=[x])
    return (x - 1e-6 * x.grad).detach()


def with_its_gradient(x, energy):
    x = x.clone().requires_grad_()
    return x - 1e-6 * torch.autograd.grad(energy(x), x, retain_graph=True)[0]


@pytest.mark.slow
@pytest.mark.parametrize("energy", [roughness, doubt])
@pytest.mark.parametrize("step", [by_grad, by_backward, with_its_gradient])
def test_a_purifier_that_runs_autograd_is_attacked_through(step, energy):
    def purified(x):
        with torch.enable_grad():
            x = step(step(x, energy), energy)
        return MODEL(x)

    report = advlab.audit(purified, X, Y, eps=EPS, sample=4)
    assert report.robust_accuracy == 0.4 and report.conclusive
    assert "strongest" in report.attacks  # so it has found a gradient


class Refilling(torch.utils.data.Dataset):
    image = torch.empty_like(X[0])

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return self.image.copy_(X[index]), Y[index]


def refilled_batches():
    x = torch.empty_like(X[:5])
    y = torch.empty_like(Y[:5])
    for rows in torch.arange(len(X)).split(5):
        yield x.copy_(X[rows]), y.copy_(Y[rows])


@pytest.mark.parametrize("source", [Refilling, refilled_batches])
@pytest.mark.parametrize("rows", [3, 8, 100])
def test_a_source_that_refills_one_tensor_gives_every_image(source, rows, monkeypatch):
    monkeypatch.setattr(sys.modules[blocks.__module__], "block_rows", lambda x: rows)
    xs, ys = zip(*blocks(source(), None, None), strict=True)
    assert torch.equal(torch.cat(xs), X) and torch.equal(torch.cat(ys), Y)
    assert [len(x) for x in xs] == [len(x) for x in X.split(rows)]


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:-10] + b"\0" + data[-9:],  # the zip's directory now seems shorter
    ],
)
def test_a_damaged_checkpoint_is_redone(damage, resume, tmp_path):
    runs = []

    def work():
        runs.append(None)
        return {"x": X, "y": Y}

    remembered(work, tmp_path, resume, "about", X)
    (path,) = tmp_path.glob("*.npz")
    path.write_bytes(damage(path.read_bytes()))
    for resumes in resume, True:
        results = remembered(work, tmp_path, resumes, "about", X)
        assert torch.equal(results["x"], X) and torch.equal(results["y"], Y)
        assert len(runs) == 2


def test_a_checkpoint_that_cannot_be_saved_loses_no_result(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="checkpoint was not saved"):
        report = advlab.audit(MODEL, X, Y, eps=EPS, sample=2, checkpoints=tmp_path / "file")
    assert report.robust_accuracy == 0.4


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    """For an audit in which 59 of 500 images are robust."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # the page is slow, and tested elsewhere
    Path("net.py").write_text("build = lambda: lambda x: 20 * x.flatten(1)[:, :2]")
    x = np.full((500, 1, 1, 2), 0.5, np.float32)
    x[:, 0, 0, 0] = [0.9] * 59 + [0.55] * 441
    np.savez("data.npz", x=x, y=np.zeros(500, int))
    return ["net.py:build", "--data", "data.npz", "--eps", "0.1", "--sample", "2"]


@pytest.mark.parametrize(
    ("least", "status"), [("11.8%", 0), ("0.118", 0), ("59/500", 0), ("11.81%", 1)]
)
def test_min_accuracy_is_met_by_that_very_share(least, status, arguments):
    assert command.main([*arguments, "--min-accuracy", least]) == status


def test_two_audits_that_end_together_keep_both_results(arguments, monkeypatch):
    together = threading.Barrier(2)
    summary = command._summary

    def summary_together(*given):
        together.wait(60)
        return summary(*given)

    monkeypatch.setattr(command, "_summary", summary_together)
    threads = [threading.Thread(target=command.main, args=[arguments]) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for name in "audit.json", "audit-2.json":
        assert json.loads(Path(name).read_text())["robust_accuracy"]["value"] == 0.118


def test_an_audit_outlives_the_removal_of_its_checkpoints(arguments, monkeypatch):
    """The same audit, if it ends first, clears the folder that they share."""
    write = files.write

    def write_and_lose(contents, *rest):
        write(contents, *rest)
        for folder in Path().glob(".advlab-audit-*"):
            shutil.rmtree(folder)

    monkeypatch.setattr(files, "write", write_and_lose)
    assert command.main([*arguments, "--resume", "--min-accuracy", "0.118"]) == 0


def test_progress_is_shown_without_tqdm_too(arguments, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    command.main(arguments)
    shown = capsys.readouterr().err
    assert "[attacks: 500/500 images]" in shown and "[checks: 2/2 images]" in shown


def test_a_closed_pipe_loses_no_result(arguments, monkeypatch):
    def closed(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr(command, "print", closed, raising=False)
    with pytest.raises(BrokenPipeError):
        command.main([*arguments, "--save", "adv.npz"])
    assert Path("audit.json").exists() and Path("adv.npz").exists()
