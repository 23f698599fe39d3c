"""Check a file in a subprocess, and start another if the student's code ends or blocks it.

This guards against accidents. It is no security sandbox.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import advlab
from advlab.course.homework.verdict import Verdict

STARTUP_SECONDS = 120  # importing torch from a cold disk
PATIENCE = 3  # the worker counts processor time; by the clock it gets this many times as long
MOST_RESTARTS = 30

# -P keeps a student's own random.py or copy.py from hiding the library's.
WORKER = [
    sys.executable, "-P", "-B", "-c",
    f"import sys; sys.path.insert(0, {str(Path(advlab.__file__).parents[1])!r}); import advlab; "
    "sys.path.pop(0); from advlab.course.homework.worker import main; main()",
]  # fmt: skip


def check(path: Path, tasks: Sequence[str], seconds: float) -> Iterator[Verdict]:
    """A verdict for each task, and one for each failed statement outside the tasks."""
    known: dict[str, Verdict] = {}
    for _ in range(MOST_RESTARTS):
        job = {"path": str(path.resolve()), "tasks": tasks, "seconds": seconds}
        for verdict in _one_worker(job | {"known": [asdict(v) for v in known.values()]}):
            known[verdict.name] = verdict
            yield verdict
        if set(tasks) <= set(known):
            return
    raise ValueError(f"{path} stopped Python {MOST_RESTARTS} times; run it yourself to see why")


def _one_worker(job: dict[str, object]) -> Iterator[Verdict]:
    """The worker logs [name, seconds] as it begins a step, and then that step's verdict."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        job_file, log_file = Path(folder, "job.json"), Path(folder, "log")
        job_file.write_text(json.dumps(job))
        log_file.touch()
        worker = subprocess.Popen(
            [*WORKER, job_file, log_file], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
        step, seen, deadline = None, 0, time.monotonic() + STARTUP_SECONDS
        try:
            while True:
                status = worker.poll()
                for line in log_file.read_text().split("\n")[seen:-1]:
                    seen, entry = seen + 1, json.loads(line)
                    if isinstance(entry, list):
                        step, deadline = entry[0], time.monotonic() + PATIENCE * entry[1]
                    else:
                        step = None
                        yield Verdict(**entry)
                if status is not None or time.monotonic() > deadline:
                    break
                time.sleep(0.05)
        finally:
            worker.kill()
            worker.wait()
    if seen == 0:
        raise ValueError("the checker's own Python process did not start")
    if step is not None and status is None:
        yield Verdict(
            step, "FAIL", ["Stopped at the time limit. Is there an endless loop or wait?"]
        )
    elif step is not None:
        yield Verdict(step, "FAIL", [f"Python itself exited or crashed, with status {status}."])
