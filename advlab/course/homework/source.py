"""Read a student's file as separate statements, so that one mistake spoils only its own."""

import __future__

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from types import CodeType

from advlab.course.homework import VERSION

MOST_BYTES = 1_000_000
STARTS_STATEMENT = re.compile(r"(?!(else|elif|except|finally)\b)[^\s#)\]}]")
STARTS_FUNCTION = re.compile(r"^def\s+(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Statement:
    line: int
    code: CodeType | SyntaxError
    function: str | None  # the name that it defines, if it is a `def`


def read(path: Path) -> str:
    if not path.is_file():
        raise ValueError(f"{path} is not a file; name your homework.py")
    if path.suffix.lower() == ".ipynb":
        raise ValueError(f"{path} is a notebook; export it as a Python file")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MOST_BYTES} bytes")
    try:
        text = decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError):
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    version = re.search(r"^HOMEWORK_VERSION *= *(\d+)", text, re.MULTILINE)
    if version and int(version[1]) > VERSION:
        raise ValueError(f"{path} is homework version {version[1]}; update advlab to check it")
    return text


def statements(text: str, filename: str) -> list[Statement]:
    found, flags = [], 0
    with warnings.catch_warnings(action="ignore"):
        for part in _parse(text):
            if isinstance(part, Statement):
                found.append(part)
                continue
            name = part.name if isinstance(part, ast.FunctionDef) else None
            try:
                code = compile(ast.Module([part], []), filename, "exec", flags)
            except SyntaxError as error:  # such as a `break` outside a loop
                found.append(Statement(part.lineno, error, name))
            else:
                flags |= code.co_flags & __future__.annotations.compiler_flag
                found.append(Statement(part.lineno, code, name))
    return found


def _parse(text: str) -> Iterator[ast.stmt | Statement]:
    """The whole file if it parses. If not, the shortest runs of unindented blocks that do."""
    lines = text.split("\n")

    def attempt(start: int, end: int) -> list[ast.stmt] | SyntaxError:
        try:
            return ast.parse("\n" * start + "\n".join(lines[start:end]) + "\n").body
        except SyntaxError as error:
            return error

    if isinstance(whole := attempt(0, len(lines)), list):
        yield from whole
        return
    start = 0
    while start < len(lines):
        ends = list(_possible_ends(lines, start))
        for end in ends:
            if isinstance(body := attempt(start, end), list):
                yield from body
                break
        else:
            end = ends[0]
            error, name = attempt(start, end), STARTS_FUNCTION.search("\n".join(lines[start:end]))
            assert isinstance(error, SyntaxError)
            yield Statement(start + 1, error, name[1] if name else None)
        start = end


def _possible_ends(lines: list[str], start: int) -> Iterator[int]:
    """An unindented line may be inside a string, but no statement runs past the next `def`."""
    for end in range(start + 1, len(lines)):
        if STARTS_STATEMENT.match(lines[end]) and not lines[end - 1].startswith("@"):
            yield end
            if lines[end].startswith(("def ", "@")):
                return
    yield len(lines)
