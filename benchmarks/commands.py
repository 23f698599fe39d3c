"""python -m benchmarks.commands: time each script, extra and command as a whole process."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import torch.nn.functional as F
from torch import nn

from advlab.core.console import progress
from advlab.course import sources
from advlab.demos.page import Cell, Table
from advlab.demos.tables import markdown


def unit_seconds() -> float:
    """20,000 input gradients of a plain 10,000-parameter CNN, on one thread, 500 at a time."""
    torch.set_num_threads(1)
    network = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(512, 10),
    )
    x = torch.rand(500, 1, 16, 16, requires_grad=True)
    y = torch.randint(10, (500,))
    times = []
    for _ in range(5):
        began = time.perf_counter()
        for _ in range(40):
            torch.autograd.grad(F.cross_entropy(network(x), y), x)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def timed(command: str, folder: str) -> tuple[float, str]:
    """Seconds and peak megabytes of `advlab COMMAND`, with its cache in `folder`."""
    environment = os.environ | {"ADVLAB_CACHE": folder, "PYTHONPATH": str(sources.HOME)}
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "advlab", *command.split()],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != int("homework check" in command):  # all TODO gives 1
        raise RuntimeError(f"advlab {command} failed")
    seconds = time.perf_counter() - began
    progress(f"{command}: {seconds:.1f} s")
    inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # a child starts at our size
    return seconds, f"{usage.ru_maxrss / 1024:.0f}" if usage.ru_maxrss > inherited else "-"


def main() -> None:
    groups = {
        "scripts": [f"run {name}" for name in sources.lecture_scripts()],
        "extras": [f"run {name}" for name in sources.extras()],
        "commands": ["--help", "report --out report", "homework new hw{}"]
        + ["homework check hw{}/homework.py", "audit"],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    only = parser.parse_args().only
    unit = unit_seconds()
    rows: list[list[Cell]] = []
    with tempfile.TemporaryDirectory() as folder:
        for group in only:
            cold = [timed(command.format(1), folder) for command in groups[group]]
            warm = [timed(command.format(2), folder) for command in groups[group]]
            for command, (first, peak), (second, _) in zip(groups[group], cold, warm, strict=True):
                times = [f"{value:.2f}" for value in (first, second, second / unit)]
                rows.append([f"`advlab {command.format('')}`", *times, peak])
            if group == "scripts":
                total, again = (sum(seconds for seconds, _ in runs) for runs in (cold, warm))
                first_runs = f"{total:.1f} ({total / unit:.1f} units)"
                rows.append(["all five", first_runs, f"{again:.1f}", f"{again / unit:.1f}", ""])
    columns = ["command", "first run, s", "models cached, s", "in units", "peak MB"]
    print(markdown(Table(f"One unit is {unit:.2f} s.", columns, rows)))


if __name__ == "__main__":
    main()
