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
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from advlab.course.homework import TASKS, source
from advlab.course.homework.marking import PATIENCE, Crash, Late, Mistake, Toy, Unwritten, in_order

LIBRARIES = (
    "advlab.attacks.", "advlab.core.", "advlab.search.",
    "foolbox.", "torchattacks.", "art.attacks.", "adv_lib.",
)  # fmt: skip

# A piece of an error's message, and what it usually means here.
ADVICE = {
    "does not require grad": "take the gradient of a point made by .detach().requires_grad_(), "
    "outside torch.no_grad(), with no .detach() between the point and the loss.",
    "used in the graph": "the loss must be computed from the tensor whose gradient you ask for.",
    "a second time": "the last step's graph is still attached; detach the point at each step.",
    "leaf": "make a new leaf at each step, point.detach().requires_grad_(), and do not change "
    "it in place.",
    "'NoneType' object": "only a leaf has a .grad, after backward(); torch.autograd.grad(loss, "
    "point) always returns the gradient.",
    "scalar outputs": "sum the loss over the examples before you take its gradient.",
    "must match the size": "shape a number for each example as .view(-1, 1, 1, 1).",
    "positional argument": "keep the arguments of the starter file, in their order.",
    "SystemExit": "the code calls sys.exit; return a result instead.",
    "allocate": "the code needs more memory than the limit allows.",
    "MemoryError": "the code needs more memory than the limit allows.",
}


class Worker:
    """Each request names one of its methods: `execute` or `call`."""

    def __init__(self, pipe: Connection, path: Path, text: str, folder: Path) -> None:
        self.pipe, self.lock = pipe, threading.RLock()
        self.filename, self.lines = str(path), text.split("\n")
        self.statements = list(source.statements(self.lines, 0, len(self.lines)))
        self.flags = 0
        self.args: list[Any] = []
        module = sys.modules["homework"] = ModuleType("homework")
        module.__file__, self.names = self.filename, vars(module)
        sys.argv, sys.stdin, sys.dont_write_bytecode = [self.filename], io.StringIO(), True
        sys.path.append(str(path.parent))  # the student's own modules
        os.chdir(folder)
        torch.set_num_threads(1)

    def serve(self) -> NoReturn:
        self.send({"value": [statement[:2] for statement in self.statements]})
        while True:
            method, seconds, args = pickle.loads(self.pipe.recv_bytes())
            self.printed: list[str] = []
            finished, output = threading.Event(), io.TextIOBase()
            output.write = self.note_printing  # type: ignore[method-assign]
            threading.Thread(target=self.watch_time, args=(seconds, finished)).start()
            try:
                with redirect_stdout(output):  # type: ignore[type-var]
                    reply = getattr(self, method)(*args)
                reply = Mistake(*self.printed) if self.printed else reply
            except BaseException as error:
                reply = self.explain(error)
            finished.set()
            self.send(reply)

    def send(self, message: dict[str, Any] | Mistake) -> None:
        if isinstance(message, Mistake):
            message = {"fault": type(message).__name__, "lines": message.args}
        with self.lock:
            self.pipe.send_bytes(json.dumps(message, default=_plain, skipkeys=True).encode())

    def execute(self, index: int) -> dict[str, Any]:
        tree = self.statements[index][2]
        if isinstance(tree, SyntaxError):
            raise tree
        code = compile(ast.Module([tree], []), self.filename, "exec", self.flags)
        self.flags |= code.co_flags & __future__.annotations.compiler_flag
        exec(code, self.names)
        return {}

    def call(self, task: str, args: list, kept: list[int], broken: dict) -> dict[str, Any]:
        """`...` in `args` stands for the checker. The arguments in `kept` are the last call's."""
        self.names.update({name: _failing(lines) for name, lines in broken.items()})
        if task not in self.names:
            raise Unwritten(f"The file defines no function {task}.")
        toys = [arg for arg in args if isinstance(arg, Toy)]

        def ask(*args: Any, **options: Any) -> Any:
            with self.lock:
                self.send({"ask": in_order(args, options)})
                answer = pickle.loads(self.pipe.recv_bytes())
            if isinstance(answer, np.ndarray):
                return torch.tensor(answer)
            toys.append(answer)
            return answer

        args = [ask if arg is ... else arg for arg in args]
        self.args = args = [self.args[i] if i in kept else arg for i, arg in enumerate(args)]
        for seed in random.seed, np.random.seed, torch.manual_seed:
            seed(0)
        with torch.enable_grad():
            value = _without_libraries(self.names[task], args)
        after = [arg if isinstance(arg, Tensor) else None for arg in args]
        return {"value": value, "after": after, "toys": [[t.shown, t.gradients] for t in toys]}

    def note_printing(self, text: str) -> int:
        if text and not self.printed:
            where = self.place(traceback.extract_stack())
            self.printed = [f"Stray printing: {text[:60]!r}. Remove it.", *where]
        return len(text)

    def watch_time(self, seconds: float, finished: threading.Event) -> None:
        """Counts processor time, so that a machine with other work fails nobody."""
        worked, waited = time.process_time() + seconds, time.monotonic() + PATIENCE * seconds
        while not finished.wait(0.05):
            if time.process_time() > worked or time.monotonic() > waited:
                frame = sys._current_frames()[threading.main_thread().ident or 0]
                self.send(Late(*self.place(traceback.extract_stack(frame))))
                os._exit(1)

    def explain(self, error: BaseException) -> Mistake:
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, Mistake):
            return error
        # torch raises NotImplementedError too.
        if isinstance(error, NotImplementedError) and frames[-1].filename == self.filename:
            _, *called = [frame.name for frame in frames if frame.name in TASKS] or [""]
            return Unwritten(*[f"It calls {name}; write that." for name in called[-1:]])
        if isinstance(error, SyntaxError) and error.filename in (self.filename, "<unknown>"):
            return Mistake(f"Syntax error: {error.msg}", *self.quote(error.lineno))
        message = f"{type(error).__name__}: {str(error).strip()}".split("\n")[0]
        hints = [f"Likely mistake: {text}" for key, text in ADVICE.items() if key in message]
        return Crash(message, *self.place(frames), *hints[:1])

    def place(self, frames: traceback.StackSummary) -> list[str]:
        own = [frame for frame in frames if frame.filename == self.filename]
        return self.quote(own[-1].lineno) if own else []

    def quote(self, line: int | None) -> list[str]:
        return [f"line {line}: {text.strip()}" for text in self.lines[(line or 1) - 1 :][:1]]


def _plain(value: object) -> object:
    """What JSON lacks: a tensor becomes its bytes, and any other object its type's name."""
    if isinstance(value, Tensor):
        with suppress(RuntimeError, TypeError):  # one left over from torch.vmap has no values
            data = value.detach().float().numpy().tobytes().hex()
            return {"tensor": data, "shape": value.shape, "gradient": value.requires_grad}
    return value.item() if isinstance(value, np.generic) else type(value).__name__


def _failing(lines: list[str]) -> Callable[..., NoReturn]:
    def stand_in(*args: Any, **options: Any) -> NoReturn:
        raise Mistake(*lines)

    return stand_in


def _without_libraries(function: Callable[..., Any], args: list[Any]) -> Any:
    """Watch the calls that `function` makes, so that no alias or import style hides one."""
    used = []

    def note(frame: FrameType, *_: object) -> None:
        if (module := frame.f_globals.get("__name__") or "").startswith(LIBRARIES):
            used.append(module.split(".")[0])

    sys.settrace(note)
    try:
        return function(*args)
    finally:
        sys.settrace(None)
        if used:
            raise Mistake(f"It calls {used[0]}'s own code, which is not a solution.")
