"""Turn whatever a student's code does (raise, exit, print or loop) into a verdict."""

import _thread
import io
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from types import FrameType
from typing import Any

from advlab.course.homework import TASKS
from advlab.course.homework.judge import Mistake, Solution
from advlab.course.homework.verdict import Verdict

LIBRARIES = ("advlab.attacks.", "foolbox.", "torchattacks.", "art.attacks.", "adv_lib.")

# A piece of torch's message, and what it usually means here.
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
}


class Guard(io.TextIOBase):
    """Runs steps of one file. Meanwhile it is standard output, and notes the first print."""

    def __init__(self, filename: str, text: str) -> None:
        self.filename = filename
        self.source = text.split("\n")
        self.printed: list[str] = []
        self.timed_out = False

    def write(self, text: str) -> int:
        if text and not self.printed:
            where = self._place(traceback.extract_stack())
            self.printed = [f"Stray printing: {text[:60]!r}. Remove it.", *where]
        return len(text)

    def run(self, name: str, step: Callable[[], object], seconds: float) -> Verdict:
        self.printed, self.timed_out = [], False
        try:
            with redirect_stdout(self), self._time_limit(seconds):
                step()
        except NotImplementedError as error:
            frames = traceback.extract_tb(error.__traceback__)
            if frames[-1].filename != self.filename:  # torch raises it too
                return Verdict(name, "FAIL", self.explain(error))
            other = frames[-1].name in TASKS and frames[-1].name != name
            return Verdict(name, "TODO", [f"It calls {frames[-1].name}; write that."] * other)
        except BaseException as error:
            return Verdict(name, "FAIL", self.explain(error))
        return Verdict(name, "FAIL" if self.printed else "PASS", self.printed)

    def explain(self, error: BaseException) -> list[str]:
        if isinstance(error, Mistake):
            return list(error.args)
        if isinstance(error, SyntaxError) and error.filename in (self.filename, "<unknown>"):
            return [f"Syntax error: {error.msg}", *self._quote(error.lineno)]
        where = self._place(traceback.extract_tb(error.__traceback__))
        if self.timed_out:
            return ["Stopped at the time limit. Is there an endless loop?", *where]
        if isinstance(error, SystemExit):
            return ["The code exits (sys.exit); return a result instead.", *where]
        message = str(error).strip().split("\n")[0]
        advice = [f"Likely mistake: {text}" for key, text in ADVICE.items() if key in message]
        notes = getattr(error, "__notes__", [])
        return [f"{type(error).__name__}: {message}", *where, *notes, *advice[:1]]

    def _place(self, frames: traceback.StackSummary) -> list[str]:
        own = [frame for frame in frames if frame.filename == self.filename]
        return self._quote(own[-1].lineno) if own else []

    def _quote(self, line: int | None) -> list[str]:
        return [f"line {line}: {text.strip()}" for text in self.source[(line or 1) - 1 :][:1]]

    @contextmanager
    def _time_limit(self, seconds: float) -> Iterator[None]:
        """Counts processor time, so that a busy machine fails nobody."""
        finished, deadline = threading.Event(), time.process_time() + seconds

        def watch() -> None:
            while not finished.wait(0.05):
                if time.process_time() > deadline:
                    self.timed_out = True
                    _thread.interrupt_main()
                    return

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


def without_library_attacks(function: Solution) -> Solution:
    """Watch the calls that `function` makes, so that no alias or import style hides one."""

    def watched(*args: Any) -> Any:
        used = []

        def note(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and (module := frame.f_globals.get("__name__") or "").startswith(
                LIBRARIES
            ):
                used.append(module.split(".")[0])
                sys.setprofile(None)

        before = sys.getprofile()
        sys.setprofile(note)
        try:
            result = function(*args)
        finally:
            sys.setprofile(before)
            if used:
                raise Mistake(f"It calls {used[0]}'s own attack code, which is not a solution.")
        return result

    return watched
