"""The checker's side of a student's process. Whatever goes wrong there becomes a Mistake here."""

import json
import pickle
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advlab.course.homework import TASKS, processes, source
from advlab.course.homework.marking import PATIENCE, Crash, Late, Mistake, Reply, Toy, Unwritten

STARTUP_SECONDS = 120  # for importing torch from a cold disk, and again for the file's statements
GRACE_SECONDS = 3  # for the worker to say itself where it ran out of time
MOST_REPLY_BYTES = 32 << 20
FAULTS = {kind.__name__: kind for kind in (Mistake, Crash, Late, Unwritten)}


class Student:
    """One file, loaded in its own process. If that ends, the next call starts another."""

    def __init__(self, path: Path, folder: Path, seconds: float, megabytes: int) -> None:
        self.job = megabytes, path.resolve(), source.read(path), folder.resolve()
        self.seconds = seconds
        self.process: Any = None
        self.faults: dict[int, tuple[str, ...]] = {}  # of statements, by their index
        self.stray: dict[int, tuple[str, ...]] = {}  # those outside the tasks, by their line
        self.broken: dict[str, tuple[str, ...]] = {}  # functions, and why

    def load(self) -> None:
        """Run the file's statements, but for those that have failed before."""
        deadline = time.monotonic() + STARTUP_SECONDS + PATIENCE * self.seconds
        while self.process is None:
            self.process, self.pipe = processes.start(*self.job)
            self.last: list[Any] = []
            try:
                statements = self._exchange(None, STARTUP_SECONDS)["value"]
            except Mistake:
                raise ValueError("Python could not read the file; run it to see why") from None
            for index, (line, function) in enumerate(statements):
                if time.monotonic() > deadline:
                    raise ValueError("the code outside the functions runs for minutes; remove it")
                if self.process and index not in self.faults:
                    self._execute(index, line, function)

    def _execute(self, index: int, line: int, function: str | None) -> None:
        try:
            self._exchange(("execute", self.seconds, [index]), self.seconds)
        except Mistake as mistake:
            self.faults[index] = mistake.args
            if function:
                self.broken[function] = mistake.args
            if function not in TASKS:
                self.stray[line] = mistake.args
        else:
            if any(self.broken.get(function or "") is lines for lines in self.faults.values()):
                del self.broken[function or ""]  # a later definition takes its place

    def call(self, task: str, *args: Any) -> Reply:
        """Call the function. A plain function among `args` runs here, on the student's request."""
        self.load()
        asks = [arg for arg in args if callable(arg) and not isinstance(arg, nn.Module)]
        toys = [arg for arg in args if isinstance(arg, Toy)]

        def answer(*args: Any) -> Any:
            result = asks[0](*args)
            if isinstance(result, Tensor):
                return result.numpy()  # which pickles ten times as fast
            toys.append(result)
            return result

        sent = [... if asks and arg is asks[0] else arg for arg in args]
        kept = [i for i, (new, old) in enumerate(zip(args, self.last, strict=False)) if new is old]
        self.last = [arg if isinstance(arg, Tensor) else None for arg in args]
        seconds = self.seconds * (2 if task == "cw_l2" else 1)
        request = "call", seconds, [task, sent, kept, self.broken]
        try:
            reply = self._exchange(request, seconds, answer)
        except Late:  # so that the tasks that call it need not wait as well
            self.broken[task] = (f"It calls {task}, which runs out of time.",)
            raise
        for toy, (shown, gradients) in zip(toys, reply["toys"], strict=True):
            toy.shown, toy.gradients = [s for s in shown if isinstance(s, Tensor)], gradients
        return Reply(reply["value"], reply["after"])

    def _exchange(self, request: object, seconds: float, answer: Any = None) -> dict[str, Any]:
        deadline = time.monotonic() + PATIENCE * seconds
        timer = threading.Timer(PATIENCE * seconds + GRACE_SECONDS, processes.end, [self.process])
        timer.start()
        try:
            while True:
                if request is not None:
                    self.pipe.send_bytes(pickle.dumps(request))
                reply = json.loads(self.pipe.recv_bytes(MOST_REPLY_BYTES), object_hook=_tensor)
                if "ask" not in reply:
                    break
                request = answer(*reply["ask"])
            fault = "fault" in reply and FAULTS[reply["fault"]](*map(str, reply["lines"]))
        except (EOFError, OSError):
            fault = Mistake(f"Python itself exited or crashed, with status {self.close()}.")
            fault = Late() if time.monotonic() >= deadline else fault
        except BaseException as error:
            self.close()  # it may wait for an answer
            raise (unusable(error) if isinstance(error, Exception) else error) from None
        finally:
            timer.cancel()
        if isinstance(fault, Late):
            self.close()
            raise Late("Stopped at the time limit. Is there an endless loop or wait?", *fault.args)
        if fault:
            raise fault
        return reply

    def close(self) -> int | None:
        """End the process and its children, and return its exit status."""
        process, self.process = self.process, None
        if process:
            processes.end(process)
            process.join()
            self.pipe.close()
        return process and process.exitcode


def unusable(error: Exception) -> Mistake:
    return Mistake(f"The checker cannot use what the code sent: {error!r}")


def _tensor(entry: dict[str, Any]) -> Any:
    if "tensor" not in entry:
        return entry
    values = torch.from_numpy(np.frombuffer(bytearray.fromhex(entry["tensor"]), np.float32))
    return values.view(entry["shape"]).requires_grad_(entry["gradient"])
