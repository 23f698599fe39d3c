"""Read a student's script or notebook as separate statements. One mistake spoils only its own."""

import ast
import copy
import json
import re
import textwrap
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from advlab.course.homework import TASKS, TASKS_OF_VERSION_1, VERSION

MOST_BYTES = 1_000_000  # of code
MOST_NOTEBOOK_BYTES = 100_000_000  # with its pictures
MOST_CUTS = 10  # around syntax errors between two functions; what follows is skipped in one piece
STARTS_STATEMENT = re.compile(r"(?!(else|elif|except|finally)\b)[^\s#)\]}]")
STARTS_FUNCTION = re.compile(r"^def\s+(\w+)", re.MULTILINE)
MAGIC_LINE = re.compile(r"^([ \t]*)(%+[a-z].*|![^=].*)$", re.MULTILINE)
MAGICS_AROUND_PYTHON = ("%%time", "%%capture", "%%prun", "%%writefile", "%%file")


class Statement(NamedTuple):
    line: int
    function: str | None  # the one that it defines
    tree: ast.stmt | SyntaxError


def read(path: Path) -> str:
    """The code in the file. A ValueError says why there is none."""
    if not path.is_file():
        raise ValueError(f"{path} is not a file; name your homework.py")
    text = _notebook(path) if path.suffix.lower() == ".ipynb" else _script(path)
    version = re.search(r"^HOMEWORK_VERSION *= *(\d+)", text, re.MULTILINE)
    if version and int(version[1]) > VERSION:
        raise ValueError(f"{path} is homework version {version[1]}; update advlab to check it")
    if not re.search(r"^def \w+ *\(", text, re.MULTILINE) and not _is_python(text):
        raise ValueError(f"{path} is not Python code, and defines no function")
    return text


def _script(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MOST_BYTES} bytes")
    not_text = ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    try:
        text = decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError):
        raise not_text from None
    if "\0" in text:
        raise not_text
    return text


def _notebook(path: Path) -> str:
    """The code cells, one after the other."""
    if path.stat().st_size > MOST_NOTEBOOK_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MOST_NOTEBOOK_BYTES} bytes")
    try:
        cells = json.loads(path.read_bytes())["cells"]
        code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ValueError(f"{path} cannot be read as a notebook; save it again") from None
    if sum(map(len, code)) > MOST_BYTES:
        raise ValueError(f"the code in {path} is larger than the limit of {MOST_BYTES} bytes")
    return "\n".join(_without_magics(cell.replace("\r\n", "\n")) for cell in code) + "\n"


def _without_magics(cell: str) -> str:
    """IPython's own commands, such as `!pip install` and `%matplotlib`, are not run."""
    if _is_python(cell):
        return cell
    cell = textwrap.dedent(cell).lstrip()  # as IPython does; it would join the function above
    if cell.startswith("%%") and not cell.startswith(MAGICS_AROUND_PYTHON):
        return ""
    return MAGIC_LINE.sub(r"\1pass  # \2", cell)


def _is_python(text: str) -> bool:
    try:
        compile(text, "<cell>", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def handed_out(text: str) -> list[str]:
    """The tasks that the file lists. Version 1 has no list."""
    listing = re.search(r"^HOMEWORK_TASKS\b.*= *\[([^]]*)", text, re.MULTILINE)
    names = set(re.findall(r"\w+", listing[1])) if listing else set()
    if names.isdisjoint(TASKS):
        names = {*TASKS_OF_VERSION_1, *STARTS_FUNCTION.findall(text)}
    return [task for task in TASKS if task in names]


def definitions(text: str) -> list[tuple[str, str]]:
    """Each task's function in the file's order: its name, and its code in a form to compare.

    The code is empty if it is no more than the starter's docstring and `raise`.
    """
    found = []
    for _, function, tree in statements(text):
        body = tree.body if isinstance(tree, ast.FunctionDef) else [tree]
        is_blank = all(isinstance(node, ast.Expr | ast.Raise | ast.Pass) for node in body)
        if function in TASKS:
            code = ast.dump(tree) if isinstance(tree, ast.stmt) else str(tree)
            found.append((function, "" if is_blank else code))
    return found


def statements(text: str) -> list[Statement]:
    lines = text.split("\n")
    return list(_statements_between(lines, 0, len(lines), cuts=0))


def _statements_between(lines: list[str], start: int, end: int, cuts: int) -> Iterator[Statement]:
    """If these lines have a syntax error, they are cut in two, until it stands alone."""
    code = "\n".join(lines[start:end]) + "\n"
    try:
        body = ast.parse("\n" * start + code).body
    except SyntaxError as error:
        starts = [i for i in range(start + 1, end) if STARTS_STATEMENT.match(lines[i])]
        starts = [i for i in starts if not lines[i - 1].startswith("@")]
        functions = [i for i in starts if lines[i].startswith(("def ", "@"))]
        if functions:  # an unindented line may be inside a string, but none runs past a `def`
            cut = functions[len(functions) // 2]
        elif starts and cuts < MOST_CUTS:  # just before the faulty statement, or else after it
            cut = max((i for i in starts if i < (error.lineno or 0)), default=starts[0])
            cuts += 1
        else:
            name = STARTS_FUNCTION.search(code)
            yield Statement(start + 1, name[1] if name else None, error)
            return
        yield from _statements_between(lines, start, cut, cuts)
        yield from _statements_between(lines, cut, end, cuts)
        return

    for node in body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:  # so that `import absent, torch` still imports torch
                single = copy.copy(node)
                single.names = [alias]
                yield Statement(node.lineno, None, single)
        else:
            function = node.name if isinstance(node, ast.FunctionDef) else None
            yield Statement(node.lineno, function, node)
