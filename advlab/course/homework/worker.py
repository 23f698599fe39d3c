"""The student's process. It runs statements and functions on request, and decides nothing.

Requests arrive pickled. Replies leave as JSON, because the checker must not trust them.
"""

import __future__

import ast
import io
import json
import os
import pickle
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from types import FrameType, ModuleType
from typing import Any, NoReturn

import numpy as np
import numpy.random  # now, while no file of the student's can stand in for what it imports
import torch
from torch import Tensor

from advlab.course.homework import source
from advlab.course.homework.advice import StudentsFile
from advlab.course.homework.checks.toys import Toy
from advlab.course.homework.checks.trial import in_order
from advlab.course.homework.faults import Late, Missing, Mistake, Obstacle, Printed
from advlab.course.homework.processes import Job

PATIENCE = 3  # a call may sit idle for this many times its processor time
TICK_SECONDS = 0.25
IDLE_SHARE = 0.02  # of a tick; a process that wants to run gets more, even on a very busy machine
GRACE_SECONDS = 3  # for the worker to say itself where it ran out of time

LIBRARIES = (
    "advlab.algorithms.",
    "advlab.attacks.",
    "advlab.core.",
    "advlab.search.",
    "foolbox.",
    "torchattacks.",
    "art.attacks.",
    "adv_lib.",
)


class Worker:
    """Each request names one of its methods: `execute` or `call`."""

    def __init__(self, pipe: Connection, job: Job) -> None:
        self.pipe = pipe
        self.lock = threading.RLock()  # of the pipe
        self.file = StudentsFile(str(job.path), job.text.split("\n"))
        self.statements = source.statements(job.text)
        self.flags = 0  # of `from __future__ import annotations`
        self.args: list[Any] = []  # of the last call
        self.asking = False  # whether the code waits for the checker
        self.printed: list[str] = []

        # Any other file may itself import the student's homework.py.
        module = ModuleType("homework" if job.path.name == "homework.py" else "__homework__")
        module.__file__ = self.file.name
        self.names = vars(module)
        sys.modules[module.__name__] = module
        sys.argv = [self.file.name]
        sys.stdin = io.StringIO()
        sys.dont_write_bytecode = True
        sys.path.insert(0, str(job.path.parent))  # as for a script: their models.py, and not ours
        os.chdir(job.folder)
        torch.set_num_threads(1)

    def serve(self) -> NoReturn:
        self.send({"value": [[one.line, one.function] for one in self.statements]})
        while True:
            method, seconds, args = pickle.loads(self.pipe.recv_bytes())
            finished = threading.Event()
            threading.Thread(target=self.watch_time, args=(seconds, finished)).start()
            if sys.platform != "win32":  # this ends even a loop that lets no other thread run
                signal.setitimer(signal.ITIMER_PROF, seconds + GRACE_SECONDS)
            reply = self.attempt(getattr(self, method), args)
            finished.set()
            self.send(reply)

    def attempt(self, method: Callable[..., dict], args: list[Any]) -> dict[str, Any] | Mistake:
        self.printed = []
        output = io.TextIOBase()
        output.write = self.note_printing  # type: ignore[method-assign]
        try:
            with redirect_stdout(output):  # type: ignore[type-var]
                reply = method(*args)
        except BaseException as error:
            return self.file.explain(error)
        return Printed(*self.printed) if self.printed else reply

    def send(self, message: dict[str, Any] | Mistake) -> None:
        if isinstance(message, Mistake):
            message = {"fault": type(message).__name__, "lines": message.args}
        with self.lock:
            self.pipe.send_bytes(json.dumps(message, default=_plain, skipkeys=True).encode())

    def execute(self, index: int) -> dict[str, Any]:
        tree = self.statements[index].tree
        if isinstance(tree, SyntaxError):
            raise tree
        code = compile(ast.Module([tree], []), self.file.name, "exec", self.flags)
        self.flags |= code.co_flags & __future__.annotations.compiler_flag
        exec(code, self.names)
        return {}

    def call(self, task: str, args: list, kept: list[int], broken: dict) -> dict[str, Any]:
        """`...` in `args` stands for the checker. The arguments in `kept` are the last call's."""
        self.names.update({name: _failing(lines) for name, lines in broken.items()})
        if task not in self.names:
            raise Missing(f"The file defines no function {task}.")
        toys = [arg for arg in args if isinstance(arg, Toy)]

        def ask(*args: Any, **options: Any) -> Any:
            with self.lock:
                self.send({"ask": in_order(args, options)})
                self.asking = True
                answer = pickle.loads(self.pipe.recv_bytes())
                self.asking = False
            if isinstance(answer, np.ndarray):
                return torch.tensor(answer)
            toys.append(answer)
            return answer

        args = [ask if arg is ... else arg for arg in args]
        for index in kept:
            args[index] = self.args[index]
        self.args = args
        random.seed(0)
        numpy.random.seed(0)
        torch.manual_seed(0)
        with torch.enable_grad():
            value = _without_libraries(self.names[task], args)
        after = [arg if isinstance(arg, Tensor) else None for arg in args]
        uses = [[toy.shown, toy.gradients] for toy in toys]
        return {"value": value, "after": after, "toys": uses}

    def note_printing(self, text: str) -> int:
        if text and not self.printed:
            where = self.file.place(traceback.extract_stack())
            self.printed = [f"Stray printing: {text[:60]!r}. Remove it.", *where]
        return len(text)

    def watch_time(self, seconds: float, finished: threading.Event) -> None:
        """Count the time in which the code works, and the time in which it sleeps.

        Waiting for a free core or for the checker is neither, so a busy machine fails nobody.
        """
        began = time.process_time()
        worked = 0.0
        slept = 0.0
        while worked <= seconds and slept <= PATIENCE * seconds:
            if finished.wait(TICK_SECONDS):
                return
            before = worked
            worked = time.process_time() - began
            if worked - before < IDLE_SHARE * TICK_SECONDS and not self.asking:
                slept += TICK_SECONDS

        frame = sys._current_frames()[threading.main_thread().ident or 0]
        where = self.file.place(traceback.extract_stack(frame))
        with self.lock:
            if not finished.is_set():
                with suppress(OSError):  # the checker may be gone
                    self.send(Late(*where))
                os._exit(1)


def _plain(value: object) -> object:
    """What JSON lacks: a tensor becomes its bytes, and any other object its type's name."""
    if isinstance(value, Tensor):
        with suppress(RuntimeError, TypeError):  # one left over from torch.vmap has no values
            data = value.detach().float().numpy().tobytes().hex()
            return {"tensor": data, "shape": value.shape, "gradient": value.requires_grad}
    if isinstance(value, np.generic):
        return value.item()
    return type(value).__name__


def _failing(lines: list[str]) -> Callable[..., NoReturn]:
    def stand_in(*args: Any, **options: Any) -> NoReturn:
        raise Obstacle(*lines)

    return stand_in


def _without_libraries(function: Callable[..., Any], args: list[Any]) -> Any:
    """Watch the calls that `function` makes, so that no alias or import style hides one."""
    used = []

    def note(frame: FrameType, *_: object) -> None:
        module = frame.f_globals.get("__name__") or ""
        if module.startswith(LIBRARIES):
            used.append(module.split(".")[0])

    sys.settrace(note)
    try:
        return function(*args)
    finally:
        sys.settrace(None)
        if used:
            raise Obstacle(f"It calls {used[0]}'s own code, which is not a solution.")
