"""The checker's side of a student's process. Whatever goes wrong there becomes a Mistake here."""

import json
import math
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advlab.course.homework import TASKS, faults, processes
from advlab.course.homework.checks.toys import Toy
from advlab.course.homework.checks.trial import Reply
from advlab.course.homework.faults import Late, Mistake, Obstacle, Printed, Stopped
from advlab.course.homework.worker import GRACE_SECONDS

STARTUP_SECONDS = 300  # for importing torch from a cold disk
LOADING_SECONDS = 120  # for all the statements of a file
# The worker keeps its own time. In case it cannot, the clock ends a call after this many limits.
LAST_RESORT = 20
MOST_REPLY_BYTES = 32 << 20
TIME_LIMIT = "Stopped at the time limit. Is there an endless loop or wait?"


class Student:
    """One file, loaded in its own process. If that ends, the next call starts another."""

    def __init__(self, job: processes.Job, seconds: float) -> None:
        self.job = job
        self.seconds = seconds  # of processor time, for a call
        self.deadline = math.inf  # nothing runs once time.monotonic() has passed it
        self.process: Any = None
        self.last_args: list[Any] = []
        self.failed: set[int] = set()  # statements, by their index
        self.furthest = -1  # the index of the last statement that any process has reached
        self.stray: dict[int, Mistake] = {}  # faults outside the tasks, by their line
        self.broken: dict[str, tuple[str, ...]] = {}  # functions that cannot be called, and why

    def load(self) -> None:
        """Run the file's statements, but for those that have failed before."""
        deadline = min(self.deadline, time.monotonic() + LOADING_SECONDS + self.seconds)
        while self.process is None:
            began = time.monotonic()
            statements = self._start()
            deadline = min(self.deadline, deadline + time.monotonic() - began)
            for index, (line, function) in enumerate(statements):
                if time.monotonic() > deadline:
                    self.close()
                    raise Late("The code outside the functions runs for minutes; remove it.")
                if self.process and index not in self.failed:
                    self._execute(index, line, function)

    def _start(self) -> list[tuple[int, str | None]]:
        if time.monotonic() > self.deadline:
            raise Late("The earlier tasks used up the time for the whole check.")
        self.process, self.pipe = processes.start(self.job)
        self.last_args = []
        return self._exchange(None, STARTUP_SECONDS)["value"]

    def _execute(self, index: int, line: int, function: str | None) -> None:
        try:
            self._request("execute", self.seconds, [index])
        except Printed as printed:  # it did run, so a new process must run it again
            self.stray.setdefault(line, printed)
        except Mistake as mistake:
            self.failed.add(index)
            if function:
                self.broken[function] = mistake.args
            if function not in TASKS:
                self.stray[line] = mistake
        else:
            if function and index > self.furthest:
                self.broken.pop(function, None)  # a later definition takes a faulty one's place
        self.furthest = max(self.furthest, index)

    def call(self, task: str, *args: Any) -> Reply:
        """Call the function. A plain function among `args` runs here, on the student's request."""
        self.load()
        toys = [arg for arg in args if isinstance(arg, Toy)]

        def answer(*question: Any) -> Any:
            oracle = next(filter(_is_plain_function, args))
            result = oracle(*question)
            if isinstance(result, Tensor):
                return result.numpy()  # which pickles ten times as fast
            toys.append(result)
            return result

        sent = [... if _is_plain_function(arg) else arg for arg in args]
        pairs = zip(args, self.last_args, strict=False)
        kept = [index for index, (new, old) in enumerate(pairs) if new is old]
        self.last_args = [arg if isinstance(arg, Tensor) else None for arg in args]
        seconds = 2 * self.seconds if task == "cw_l2" else self.seconds
        try:
            reply = self._request("call", seconds, [task, sent, kept, self.broken], answer)
        except Late:  # so that the tasks that call it need not wait as well
            self.broken[task] = (f"It calls {task}, which runs out of time.",)
            raise

        for toy, (shown, gradients) in zip(toys, reply["toys"], strict=True):
            toy.shown = [points for points in shown if isinstance(points, Tensor)]
            toy.gradients = gradients
        return Reply(reply["value"], reply["after"])

    def _request(
        self, method: str, seconds: float, args: list[Any], answer: Callable[..., Any] | None = None
    ) -> dict[str, Any]:
        by_the_clock = LAST_RESORT * seconds + GRACE_SECONDS
        return self._exchange((method, seconds, args), by_the_clock, answer)

    def _exchange(self, request: object, seconds: float, answer: Any = None) -> dict[str, Any]:
        """Send the request, answer the worker's questions, and return its reply."""
        deadline = min(self.deadline, time.monotonic() + seconds)
        timer = threading.Timer(deadline - time.monotonic(), processes.end, [self.process])
        timer.start()
        try:
            reply = self._send(request)
            while "ask" in reply:
                reply = self._send(answer(*reply["ask"]))
            if "fault" not in reply:
                return reply
            fault = faults.BY_NAME[reply["fault"]](*map(str, reply["lines"]))
        except (EOFError, OSError):
            status = self.close()
            if time.monotonic() >= deadline or _ran_out_of_processor_time(status):
                raise Late(TIME_LIMIT) from None
            raise Stopped(f"Python itself exited or crashed, with status {status}.") from None
        except Exception as error:
            self.close()
            raise unusable(error) from None
        except BaseException:
            self.close()  # it may wait for an answer
            raise
        finally:
            timer.cancel()

        if isinstance(fault, Late):
            self.close()
            raise Late(TIME_LIMIT, *fault.args)
        raise fault

    def _send(self, message: object) -> dict[str, Any]:
        if message is not None:
            self.pipe.send_bytes(pickle.dumps(message))
        return json.loads(self.pipe.recv_bytes(MOST_REPLY_BYTES), object_hook=_tensor)

    def close(self) -> int | None:
        """End the process and its children, and return its exit status."""
        process = self.process
        if process is None:
            return None
        self.process = None
        processes.end(process)
        process.join()
        self.pipe.close()
        return process.exitcode


def unusable(error: Exception) -> Mistake:
    return Obstacle(f"The checker cannot use what the code sent: {error!r}")


def _is_plain_function(arg: object) -> bool:
    return callable(arg) and not isinstance(arg, nn.Module)


def _ran_out_of_processor_time(status: int | None) -> bool:
    return sys.platform != "win32" and abs(status or 0) == signal.SIGPROF


def _tensor(entry: dict[str, Any]) -> Any:
    if "tensor" not in entry:
        return entry
    values = torch.from_numpy(np.frombuffer(bytearray.fromhex(entry["tensor"]), np.float32))
    return values.view(entry["shape"]).requires_grad_(entry["gradient"])
