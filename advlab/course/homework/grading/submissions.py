"""Lay out one student's files as they had them, and find the homework among them."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from advlab.course.homework import source
from advlab.course.homework.grading import unpacking

MOST_BYTES = 200 << 20  # of one student's files
CODE = (".py", ".ipynb", ".py.txt")
COURSE_FOLDERS = ("advlab", "benchmarks", "extras", "instructor", "tests")
OTHER_ARCHIVES = (".rar", ".7z", ".tar", ".tgz", ".gz")


def is_code(path: Path) -> bool:
    return path.name.lower().endswith(CODE)


def may_hold_code(path: Path) -> bool:
    return path.is_dir() or is_code(path) or path.suffix.lower() in (".zip", *OTHER_ARCHIVES)


def without_folder(error: Exception, folder: Path) -> str:
    """The message, with the files named as the student knows them."""
    return str(error).replace(f"{folder}{os.sep}", "")


def copy(parts: Mapping[Path, Path], folder: Path, encoding: str | None) -> list[str]:
    """Copy each file or folder to its place in `folder`, and unpack the zip files.

    Return what could not be unpacked.
    """
    originals = {}
    size = 0
    for place, part in parts.items():
        for file in _files(part) if part.is_dir() else [part]:
            originals[folder / place / file.relative_to(part)] = file
            size += file.stat().st_size
            if size > MOST_BYTES:
                raise ValueError(f"the submission is larger than {MOST_BYTES >> 20} MB")

    zips = [target for target in originals if target.suffix.lower() == ".zip"]
    troubles = []
    folder.mkdir(parents=True, exist_ok=True)
    for target, file in originals.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        if target in zips:
            room = MOST_BYTES // len(zips)
            try:
                unpacking.unzip(
                    file, target, most_bytes=room, encoding=encoding, names_matter=False
                )
            except ValueError as error:
                troubles.append(str(error))
        else:
            shutil.copyfile(file, target)

    for file in _files(folder):
        if file.suffix.lower() in (".zip", *OTHER_ARCHIVES):
            troubles.append(f"{file.name} was not unpacked")
    return troubles


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not unpacking.is_clutter(name))
        for name in sorted(names):
            if not unpacking.is_clutter(name) and Path(parent, name).is_file():
                yield Path(parent, name)


@dataclass(frozen=True)
class Code:
    path: Path
    text: str
    definitions: list[tuple[str, str]]  # of tasks, as `source.definitions` gives them

    @property
    def written(self) -> set[str]:
        return {task for task, code in self.definitions if code}

    @property
    def is_homework(self) -> bool:
        """Whether its name or its content comes from the starter."""
        return self.path.name.lower().startswith("homework") or "HOMEWORK_VERSION" in self.text

    @property
    def is_blank(self) -> bool:
        return not self.written and "NotImplementedError" in self.text

    def imports(self, other: "Code") -> bool:
        name = re.escape(other.path.stem)
        pattern = rf"(?m)^\s*(from|import) [\w., ]*\b{name}\b"
        return other is not self and re.search(pattern, self.text) is not None


def _without_the_course(found: list[Path]) -> list[Path]:
    """A student who worked in the course's folder may hand in all of it, with our attacks."""
    homes = [path.parents[1] for path in found if path.match("advlab/__init__.py")]
    ours = {home / name for home in homes for name in COURSE_FOLDERS}
    return [path for path in found if ours.isdisjoint(path.parents)]


def read_code(folder: Path, troubles: list[str]) -> list[Code]:
    """The student's scripts and notebooks.

    Code that cannot be read is added to `troubles`. If there is no other, a ValueError says so.
    """
    found = _without_the_course(list(_files(folder)))
    code = []
    for path in filter(is_code, found):
        try:
            text = source.read(path)
            code.append(Code(path, text, source.definitions(text)))
        except (ValueError, RecursionError, MemoryError) as error:
            troubles.append(without_folder(error, folder) or f"{path.name} cannot be read")
    if not code:
        names = ", ".join(path.name for path in found[:5]) or "nothing"
        raise ValueError("; ".join(troubles) or f"no Python file or notebook; it holds {names}")
    return code


def homework_files(code: Sequence[Code]) -> list[Code]:
    """Each file that may be the one that the student meant, the likeliest first."""
    code = sorted(
        code, key=lambda one: (-len(one.written), not one.is_homework, len(one.path.parts))
    )
    chosen = [one for one in code if one.is_homework and not one.is_blank]
    for one in code:
        is_helper = any(other.imports(one) for other in code if other.written or other in chosen)
        adds_nothing = any(one.written < other.written for other in chosen)
        if one.written and one not in chosen and not is_helper and not adds_nothing:
            chosen.append(one)

    by_text: dict[str, Code] = {}  # since copies need not be checked twice
    for one in sorted(chosen, key=code.index) or code[:1]:
        by_text.setdefault(one.text, one)
    return list(by_text.values())


def passed_over(code: Sequence[Code], chosen: Sequence[Code]) -> dict[str, str]:
    """The tasks with a second solution that is not checked, and the name of its file.

    It is in a file that was not chosen, or a later function of the same name replaces it.
    """
    checked = {pair for one in chosen for pair in dict(one.definitions).items()}
    defined = {task for task, _ in checked}
    places = {}
    for one in code:
        for task, solution in one.definitions:
            if solution and task in defined and (task, solution) not in checked:
                places[task] = one.path.name
    return places
