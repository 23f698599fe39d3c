"""The one way to write files: replace or delete only what we wrote, and write all or nothing.

Call `check` before the work, and `write` with every file of the result after it:

    GRADES = files.Kind("gradebook")
    files.check([table], GRADES)
    files.write({table: text, folder / "ada.txt": feedback}, GRADES)

Without a kind, nothing is ever replaced. With one, a file is replaced if it is empty, or if we
wrote it as that kind and nobody has changed it since. The only proof of that is a hidden record of
checksums in the file's folder. A result that must never replace another uses `write_numbered`.

These functions raise ValueError with advice, and work in any thread.
"""

import functools
import hashlib
import itertools
import os
import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NewType

# A sort of result that a rerun may replace. Its name is stored, so it must never change.
Kind = NewType("Kind", str)

# Lines of checksum, kind and name. They are only ever added, and before the files themselves, so
# that neither a killed run nor two runs at once can leave a file of ours unrecorded.
RECORD = ".advlab-written"
_RECORDING = threading.Lock()  # on Windows, two appends at once may land on the same bytes


class InTheWay(ValueError):
    """A file that is not ours to replace has the name that we want."""


def check(paths: Iterable[Path], kind: Kind | None = None) -> None:
    """Fail now if `write` would. Where names are not known yet, `recorded` gives the last run's."""
    for path in paths:
        with _explained(path):
            if os.path.lexists(path):
                _check_replaceable(path, kind)
            _try_writing_in(path.parent)


def check_folder(folder: Path) -> None:
    """Fail now if no new file could be written in the folder."""
    with _explained(folder):
        _try_writing_in(folder)


def write(
    contents: Mapping[Path, bytes | str], kind: Kind | None = None, remove: Iterable[Path] = ()
) -> None:
    """Write all the files (text as UTF-8, in folders made as needed), or else change nothing.

    Those paths in `remove` that are ours and not in `contents` are deleted in the same step.
    """
    check(contents, kind)
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            with _explained(path):
                path = _followed(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                drafts[path] = _temporary_in(path.parent)
                drafts[path].write_bytes(content.encode() if isinstance(content, str) else content)
        if kind:
            _add_to_records(drafts, kind)
        stale = [path for path in remove if path not in contents and not _objection(path, kind)]
        _put_in_place(drafts, stale, kind)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_numbered(
    folder: Path, stem: str, by_ending: Mapping[str, bytes | str | None]
) -> list[Path]:
    """Write new files named stem + ending, and return their paths. Nothing is ever replaced.

    If one of the names is taken, even by a run that ends at the same moment, all get the next
    number. An ending whose content is None is not written, but its name has to be free too.
    """
    while True:
        paths = unused(folder, stem, *by_ending)
        pairs = zip(paths, by_ending.values(), strict=True)
        contents = {path: content for path, content in pairs if content is not None}
        with suppress(InTheWay):
            write(contents)
            return list(contents)


def recorded(folder: Path, kind: Kind) -> list[Path]:
    """The files directly in `folder` that we wrote as this kind, whether changed since or not."""
    paths = []
    for name, versions in _record(folder).items():
        path = folder / name
        kinds = {its_kind for _, its_kind in versions}
        if kind in kinds and path.parent == folder and path.exists():
            paths.append(path)
    return sorted(paths)


def unused(folder: Path, stem: str, *endings: str) -> list[Path]:
    """A path for each ending, with a number after the stem if need be, so that all are free now."""
    for number in itertools.count(1):
        name = stem if number == 1 else f"{stem}-{number}"
        paths = [folder / f"{name}{ending}" for ending in endings]
        if not any(map(os.path.lexists, paths)):
            break
    return paths


def _check_replaceable(path: Path, kind: Kind | None) -> None:
    reason = _objection(path, kind)
    if reason:
        raise InTheWay(f"{path} {reason}, and is left as it is; move it away or write elsewhere")
    path.open("r+b").close()  # fails if it is read-only, or open in Excel


def _objection(path: Path, kind: Kind | None) -> str | None:
    """Why the file is not ours to replace, if it is not."""
    if not path.is_file():
        return "is not an ordinary file"
    if kind is None:
        return "exists"
    if path.stat().st_size == 0:
        return None
    path = _followed(path)
    versions = _record(path.parent).get(path.name, set())
    our_checksums = {checksum for checksum, its_kind in versions if its_kind == kind}
    if not our_checksums:
        return f"is not from an earlier {kind} that advlab has a record of"
    if _checksum(path) not in our_checksums:
        return "has changed since advlab wrote it"
    return None


def _try_writing_in(folder: Path) -> None:
    """Write in the folder, or in its nearest parent that exists, and leave nothing there."""
    folder = folder.absolute()
    existing = next((place for place in [folder, *folder.parents] if place.exists()), folder)
    # Not tempfile, which on Windows tries billions of names where it may not write (CPython 66305).
    trial = _temporary_in(existing)
    trial.touch(exist_ok=False)
    trial.unlink()


def _put_in_place(drafts: Mapping[Path, Path], stale: list[Path], kind: Kind | None) -> None:
    """Give the drafts their names. After a locked file or Ctrl-C, put back what was there."""
    backups: dict[Path, Path] = {}
    try:
        for path in [*drafts, *stale]:
            with _explained(path):
                if path in drafts and _move_if_free(drafts[path], path):
                    continue
                _check_replaceable(path, kind)  # again, since writing the drafts took time
                backups[path] = _temporary_in(path.parent)
                shutil.copy2(path, backups[path])
        for path in backups:
            with _explained(path):
                if path in drafts:
                    shutil.copymode(path, drafts[path])
                    drafts[path].replace(path)
                else:
                    path.unlink()
    except BaseException:
        moved = [path for path, draft in drafts.items() if not draft.exists()]
        removed = [path for path in stale if path in backups and not path.exists()]
        for path in moved + removed:
            if path in backups:
                backups[path].replace(path)
            else:
                path.unlink()
        raise
    finally:
        for backup in backups.values():
            backup.unlink(missing_ok=True)


def _move_if_free(draft: Path, path: Path) -> bool:
    """Whether the name was free. Of two runs that try for it at once, only one gets it."""
    claimed = False
    try:
        if os.name != "nt":  # Windows refuses to rename onto a file, but the others replace it
            path.touch(exist_ok=False)
            claimed = True
        draft.rename(path)
    except FileExistsError:
        return False
    finally:
        if claimed and draft.exists():
            path.unlink()
    return True


def _record(folder: Path) -> dict[str, set[tuple[str, str]]]:
    """For each name, the checksum and kind of every version that we wrote."""
    try:
        status = (folder / RECORD).stat()
        return _parsed(folder.absolute() / RECORD, (status.st_size, status.st_mtime_ns))
    except OSError:
        return {}


@functools.lru_cache(maxsize=8)
def _parsed(record: Path, _version: object) -> dict[str, set[tuple[str, str]]]:
    entries: dict[str, set[tuple[str, str]]] = {}
    for line in os.fsdecode(record.read_bytes()).splitlines():
        with suppress(ValueError):  # a line that a full disk cut short
            checksum, kind, name = line.split("\t")
            entries.setdefault(name, set()).add((checksum, kind))
    return entries


def _add_to_records(drafts: Mapping[Path, Path], kind: Kind) -> None:
    new_lines: dict[Path, list[str]] = {}
    for path, draft in drafts.items():
        checksum = _checksum(draft)
        if (checksum, kind) not in _record(path.parent).get(path.name, ()):
            line = f"\n{checksum}\t{kind}\t{path.name}"
            new_lines.setdefault(path.parent / RECORD, []).append(line)
    for record, lines in new_lines.items():
        # In a shared folder the record may be another user's, which is no reason to fail.
        with _RECORDING, _explained(record), suppress(PermissionError), record.open("ab") as file:
            file.write(os.fsencode("".join(lines)))


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _followed(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def _temporary_in(folder: Path) -> Path:
    return folder / f".advlab-{uuid.uuid4().hex}.tmp"


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "write elsewhere"
        if isinstance(error, PermissionError) and os.path.isfile(path):  # noqa: PTH113
            advice = "close it if a program has it open, or write elsewhere"
        raise ValueError(f"cannot write {path}: {error.strerror or error}; {advice}") from None
