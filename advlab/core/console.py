"""What every command shares: progress, optional libraries, and errors without a traceback."""

import errno
import importlib
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType


def progress(message: str) -> None:
    """Progress and timings go to standard error, so that standard output stays repeatable."""
    sys.stderr.write(message + "\n")
    sys.stderr.flush()


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(
            f'this needs {error.name}; in the advlab folder run: pip install ".[{extra}]"'
        ) from None


def first_line(error: BaseException) -> str:
    """Of an error from a library, which may fill pages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def in_notebook() -> bool:
    """Whether this is a running kernel. Many libraries import IPython without starting one."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def interactive() -> bool:
    """Whether the process outlives the command: a notebook, IPython or Python's own prompt."""
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def arguments() -> list[str]:
    """The program's arguments. Code in a notebook's cell has none: those are the kernel's."""
    in_cell = in_notebook() and ("-f" in sys.argv or "kernel" in Path(sys.argv[0]).name)
    return [] if in_cell else sys.argv[1:]


def run_and_exit(command: Callable[[], int | None]) -> None:
    """Run a command as the whole program. Bad input ends it with one line and status 2.

    In a notebook or at a prompt it returns instead, since the session has to live on.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    at_once = False
    try:
        status = command() or 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        if interactive():
            raise  # so that the rest of the cell, and the cells after it, stop too
        progress("interrupted")
        status = 130
        at_once = True
    except (ValueError, OSError) as error:
        if _is_closed_pipe(error):  # the reader, such as `head`, has seen enough
            at_once = True
        else:
            progress(f"error: {error}")
            status = 2
    if interactive():
        return
    if at_once:
        os._exit(status)  # which does not wait for threads
    sys.exit(status)


def _is_closed_pipe(error: Exception) -> bool:
    """Windows reports it as an invalid argument. A bad file name does too, but carries the name."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)
