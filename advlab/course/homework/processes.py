"""Start and end the process that runs a student's code. It contains accidents, and is no sandbox.

On Linux it is forked from a server that has imported torch, which saves a second or two. Elsewhere
it is a new Python. Neither is a copy of the checker, so neither holds the secret seed.
"""

import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import connection, forkserver
from pathlib import Path
from typing import Any

from advlab.course.homework import confinement

METHOD = "forkserver" if sys.platform == "linux" else "spawn"


@dataclass(frozen=True)
class Job:
    """What a student's process is started with."""

    path: Path
    text: str  # the code in that file
    folder: Path  # the working directory
    megabytes: int
    as_nobody: bool  # whether it gives up root's rights


def warm_up(*modules: str) -> None:
    """Let the server import torch and `modules` while the checker does its own imports."""
    if METHOD == "forkserver":
        forkserver.set_forkserver_preload(["advlab.course.homework.worker", *modules])
        here = Path.cwd()
        os.chdir(Path(__file__).parents[3])  # to find advlab there, and no student's random.py
        try:
            forkserver.ensure_running()
        finally:
            os.chdir(here)


def start(job: Job) -> tuple[Any, connection.Connection]:
    """A process that runs a Worker, and the checker's end of the pipe to it."""
    context: Any = multiprocessing.get_context(METHOD)
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(theirs, job))
    with theirs:
        process.start()
    return process, ours


def end(process: Any) -> None:
    """End it and all that it has started."""
    process.terminate()
    connection.wait([process.sentinel], timeout=5)
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _main(pipe: connection.Connection, job: Job) -> None:
    from advlab.course.homework.worker import Worker

    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Adam would wake a GPU, beyond the memory limit
    os.environ["MPLBACKEND"] = "Agg"  # so that plt.show() waits for no window
    confinement.silence()
    confinement.end_with_the_checker(pipe)
    confinement.limit_memory(job.megabytes)
    if job.as_nobody:
        confinement.become_nobody(job.folder)
    try:
        Worker(pipe, job).serve()
    finally:
        os._exit(1)  # without waiting for any thread that the student started
