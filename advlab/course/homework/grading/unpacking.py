"""Unpack zip files as students' machines and course systems write them."""

import re
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

from advlab.core import files

NAME_IS_UTF8 = 0x800  # a flag of a zip file's member
CLUTTER = ("__MACOSX", "__pycache__", "site-packages", "node_modules", "desktop.ini", "Thumbs.db")
NOT_IN_A_FILE_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]')  # on Windows


def is_clutter(name: str) -> bool:
    """Whether a file or folder is the work of a tool, such as a virtual environment's packages."""
    return name.startswith(".") or name in CLUTTER


def unzip(
    path: Path, folder: Path, *, most_bytes: int, encoding: str | None, names_matter: bool
) -> None:
    """Unpack all but the clutter. Of two members with one name, the second gets a number.

    A zip file need not say how its names are encoded. If `names_matter`, as those of students do,
    names that cannot be read are an error.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            try:
                names = _names(members, (encoding if names_matter else None) or "utf-8")
            except UnicodeError:
                if names_matter:
                    raise ValueError(
                        f"its names are not in {encoding or 'UTF-8'}; add --encoding gbk if it was "
                        "made on a Chinese Windows, or name another, such as big5 or cp932"
                    ) from None
                names = _names(members, encoding or "cp437", errors="replace")
            _extract(archive, zip(members, names, strict=True), folder, most_bytes)
    except Exception as error:  # each kind of damage, and a password, has its own type
        raise ValueError(f"cannot unpack {path.name}: {error}") from None


def _names(members: list[zipfile.ZipInfo], encoding: str, errors: str = "strict") -> list[str]:
    names = []
    for member in members:
        name = member.orig_filename
        if not member.flag_bits & NAME_IS_UTF8:  # then zipfile has read the bytes as cp437
            name = name.encode("cp437").decode(encoding, errors)
        names.append(name.replace("\\", "/"))
    return names


def _extract(
    archive: zipfile.ZipFile,
    members: Iterable[tuple[zipfile.ZipInfo, str]],
    folder: Path,
    room: int,
) -> None:
    most_megabytes = room >> 20
    folder.mkdir(parents=True, exist_ok=True)
    for member, name in members:
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        if not parts or any(map(is_clutter, parts)):
            continue
        target = folder.joinpath(*(NOT_IN_A_FILE_NAME.sub("_", part) for part in parts))
        if name.endswith("/"):
            target.mkdir(parents=True, exist_ok=True)
            continue
        room -= member.file_size
        if room < 0:
            raise ValueError(f"it holds more than {most_megabytes} MB")
        target.parent.mkdir(parents=True, exist_ok=True)
        (target,) = files.unused(target.parent, target.stem, target.suffix)
        with archive.open(member) as packed, target.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
