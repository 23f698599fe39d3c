"""Load a function that a user names as FILE.py:FUNCTION, and show their line when it fails."""

import itertools
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

_LOADS = itertools.count()


def names_a_file(name: str) -> bool:
    """Whether `name` is FILE.py:FUNCTION, or a FILE.py that lacks its function."""
    return name.lower().endswith(".py") or name.rpartition(":")[0].lower().endswith(".py")


def load_function(name: str) -> tuple[Path, Callable[..., Any]]:
    """Run the file in FILE.py:FUNCTION afresh, and return its path and that function."""
    file, _, function_name = name.rpartition(":")
    if name.lower().endswith(".py"):
        raise ValueError(f"name the function too: {name}:FUNCTION")
    if not file.lower().endswith(".py"):
        raise ValueError(f"{name!r} is not FILE.py:FUNCTION, as in mine.py:my_function")
    path = Path(file).expanduser()
    if not path.is_file():
        raise ValueError(f"there is no Python file {path}")
    with users_errors(path):
        module = _run(path)
    function = getattr(module, function_name, None)
    if not callable(function):
        raise ValueError(f"{path} has no function {function_name!r}")
    return path, function


@contextmanager
def users_errors(path: Path) -> Iterator[None]:
    """Turn whatever the block raises into a ValueError that quotes the last line run in `path`."""
    try:
        yield
    except SystemExit:
        raise ValueError(
            f'{path}: it exits; put its own program under if __name__ == "__main__":'
        ) from None
    except Exception as error:  # a user's code may raise anything
        raise ValueError(_located(error, path)) from None


def _located(error: Exception, path: Path) -> str:
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename == str(path):
        code = (error.text or "").strip()
        return f"{path}, line {error.lineno}: {kind}: {error.msg}\n    {code}"
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.filename == str(path)]
    if not theirs:
        return f"{path}: {kind}: {error}"
    return f"{path}, line {theirs[-1].lineno}: {kind}: {error}\n    {theirs[-1].line}"


def _run(path: Path) -> ModuleType:
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)  # as `python FILE` does, for the file's own imports

    module = ModuleType(f"user_code_{next(_LOADS)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where dataclasses look for it

    # No .pyc file is used: it can miss an edit that was made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module
