"""Put an exception from a student's code into words."""

import re
from dataclasses import dataclass
from traceback import FrameSummary, StackSummary, extract_tb

from advlab.course.homework import TASKS
from advlab.course.homework.faults import Crash, Mistake, Obstacle, Unwritten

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

# The same code may well have run on the student's machine, which has other files and packages,
# another version of torch, a GPU, more memory, or names left over in a notebook.
OF_THIS_MACHINE = (ImportError, OSError, MemoryError, EOFError, UnicodeError, SyntaxError)
SOUNDS_OF_THIS_MACHINE = re.compile(
    r"(?i)cuda|nvidia|\b(mps|xpu)\b|allocate|start new thread|is not defined"
    r"|module '.*' has no attribute|unexpected keyword|is not callable"
)


@dataclass(frozen=True)
class StudentsFile:
    name: str
    lines: list[str]

    def explain(self, error: BaseException) -> Mistake:
        if isinstance(error, Mistake):
            return error
        frames = extract_tb(error.__traceback__)
        if isinstance(error, SyntaxError) and error.filename in (self.name, "<unknown>"):
            return Obstacle(f"Syntax error: {error.msg}", *self.quote(error.lineno))

        # torch raises NotImplementedError too, as for a device that this machine lacks.
        if isinstance(error, NotImplementedError) and self.is_raise(frames[-1]):
            tasks = [frame.name for frame in frames if frame.name in TASKS]
            if len(tasks) > 1:
                return Unwritten(f"It calls {tasks[-1]}; write that.")
            return Unwritten()

        message = f"{type(error).__name__}: {str(error).strip()}".split("\n")[0]
        hints = [f"Likely mistake: {text}" for key, text in ADVICE.items() if key in message]
        lines = [message, *self.place(frames), *hints[:1]]
        if isinstance(error, OF_THIS_MACHINE) or SOUNDS_OF_THIS_MACHINE.search(message):
            return Obstacle(*lines)
        return Crash(*lines)

    def is_raise(self, frame: FrameSummary) -> bool:
        """Whether the frame is at a `raise` of the student's own."""
        return frame.filename == self.name and "raise " in "".join(self.quote(frame.lineno))

    def place(self, frames: StackSummary) -> list[str]:
        """The innermost of the student's own lines, if there is one."""
        own = [frame for frame in frames if frame.filename == self.name]
        return self.quote(own[-1].lineno) if own else []

    def quote(self, line: int | None) -> list[str]:
        if line is None or not 1 <= line <= len(self.lines):
            return []
        return [f"line {line}: {self.lines[line - 1].strip()}"]
