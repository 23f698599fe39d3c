"""Read a course system's export: which files are whose, and what they were called."""

import ast
import base64
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from advlab.core.console import progress
from advlab.course.homework.grading import submissions, unpacking
from advlab.demos.terminal import printable

MOST_BYTES = 20 * submissions.MOST_BYTES  # of the class's zip file

# How each system names a file or folder. `who` is the same for all of one student's, and `file`
# is the student's own name for it. A receipt or a whole folder has no `file`.
NAMING = {
    "Blackboard": r"(?P<who>.+_(?P<id>.+))_attempt_(?P<time>\d{4}(-\d\d){5})(\.txt|_(?P<file>.+))",
    "Moodle": r"(?P<who>(?P<name>.*)_(?P<id>\d+))_assignsubmission_[a-z]+_?(?P<file>.*)",
    "Canvas": r"((?=(LATE_)?anon_)|(?P<name>\S*?)_)(?P<late>LATE_)?(?P<id>\d+|anon_\w{5})_"
    r"((?P<upload>\d+)_|(?=(text|link)\.html$))(?P<file>.+)",
}
# Canvas numbers an upload if the student has sent one of that name before, to any assignment.
CANVAS_NUMBER = re.compile(r"-(\d{1,2}|[0-9a-f-]{36})(?=\.\w+$)")
# Gradescope's folders are submission_N, and this file says whose they are.
GRADESCOPE_NAMES = "submission_metadata.yml"

PLAIN = "folder"  # no system: each file or folder is named after its student
NOBODYS = (".csv", ".xlsx", ".html", ".txt", ".json", ".yml")  # in a plain folder


@dataclass(frozen=True)
class Piece:
    """One file or folder of the export."""

    path: Path
    system: str
    who: str
    id: str
    name: str = ""
    file: str = ""
    late: bool = False
    time: datetime | None = None  # of its attempt
    upload: int = 0  # larger for later files


@dataclass
class Submission:
    """One student's latest attempt."""

    label: str  # names the row and the feedback file
    system: str
    id: str
    name: str
    late: bool
    time: datetime | None
    files: dict[Path, Path]  # where each belongs in the student's folder, and where it is now
    doubts: list[str] = field(default_factory=list)  # to be told if points are missing


def read(export: Path, scratch: Path, encoding: str | None) -> list[Submission]:
    """`export` is a folder or a zip file, which is unpacked in `scratch`."""
    folder = export
    if export.is_file() and export.suffix.lower() == ".zip":
        folder = scratch
        unpacking.unzip(export, folder, most_bytes=MOST_BYTES, encoding=encoding, names_matter=True)
    if not folder.is_dir():
        raise ValueError(f"{export} is not a folder or a zip file")

    students = defaultdict(list)
    for piece in _pieces(_below_outer_folders(folder, export.stem)):
        students[piece.system, piece.who].append(piece)
    if not students:
        raise ValueError(f"{export} holds no Python file, folder or zip file")
    return [_latest_attempt(pieces) for pieces in students.values()]


def _entries(folder: Path) -> list[Path]:
    entries = []
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        is_our_feedback = entry.is_dir() and entry.name.endswith("-feedback")
        if not unpacking.is_clutter(entry.name) and not is_our_feedback:
            entries.append(entry)
    return entries


def _below_outer_folders(folder: Path, export_name: str) -> Path:
    """Go down while there is just one folder, unless that is a single student's."""
    while not (folder / GRADESCOPE_NAMES).is_file():
        found = [entry for entry in _entries(folder) if _named(entry) or _is_work(entry)]
        if len(found) != 1 or not found[0].is_dir() or _named(found[0]):
            break
        if _is_one_students(found[0], export_name):
            break
        folder = found[0]
    return folder


def _is_one_students(folder: Path, export_name: str) -> bool:
    """ada/hw7.py is Ada's. So is late/ada.py in late.zip, since zipping adds that folder."""
    entries = _entries(folder)
    if any(entry.stem.lower() == "homework" and entry.is_file() for entry in entries):
        return True
    if folder.name == export_name or any(map(_named, entries)):
        return False
    work = list(filter(submissions.may_hold_code, entries))
    return len(work) == 1 and submissions.is_code(work[0])


def _is_work(entry: Path) -> bool:
    return entry.is_dir() or submissions.is_code(entry) or entry.suffix.lower() not in NOBODYS


def _is_an_export(entry: Path) -> bool:
    """Whether a course system has put several students in this folder, as for one section."""
    if not entry.is_dir():
        return False
    students = {piece.who for piece in map(_named, _entries(entry)) if piece}
    return len(students) > 1 or (entry / GRADESCOPE_NAMES).is_file()


def _pieces(folder: Path) -> Iterator[Piece]:
    submitters = _gradescope_submitters(folder)
    plain = []
    for entry in _entries(folder):
        piece = _named(entry)
        if entry.name in submitters:
            yield from submitters[entry.name]
        elif piece:
            yield piece
        elif _is_an_export(entry):
            yield from _pieces(entry)
        elif _is_work(entry):
            plain.append(entry)
        elif entry.name != GRADESCOPE_NAMES:
            progress(printable(f"left out {entry.name}, which does not look like a student's work"))
    yield from _plain_pieces(plain)


def _named(entry: Path) -> Piece | None:
    """What the name says, if a course system gave it."""
    composed = unicodedata.normalize("NFC", entry.name)  # macOS stores é as e and an accent
    for system, pattern in NAMING.items():
        match = re.fullmatch(pattern, composed)
        if match is None or (entry.is_dir() and match["file"]):
            continue
        parts = {key: value for key, value in match.groupdict().items() if value}
        name = parts.get("name", "")
        time = parts.get("time")
        return Piece(
            entry,
            system,
            who=parts.get("who", f"{name}_{parts['id']}"),
            id=parts["id"],
            name=name,
            file=parts.get("file", ""),
            late="late" in parts,
            time=datetime.strptime(time, "%Y-%m-%d-%H-%M-%S") if time else None,
            upload=int(parts.get("upload", 0)),
        )
    return None


def _plain_pieces(entries: list[Path]) -> Iterator[Piece]:
    """ada.pdf goes with ada.py. But ada.py and ada.zip may be two people's, and stay apart."""
    by_stem = defaultdict(list)
    for entry in entries:
        by_stem[entry.name if entry.is_dir() else entry.stem].append(entry)
    for stem, namesakes in by_stem.items():
        work = [entry for entry in namesakes if submissions.may_hold_code(entry)]
        for entry in namesakes if len(work) < 2 else work:
            who = stem if len(work) < 2 else entry.name
            yield Piece(entry, PLAIN, who, id=who, file="" if entry.is_dir() else entry.name)


def _latest_attempt(pieces: list[Piece]) -> Submission:
    def attempt(piece: Piece) -> tuple[float, bool]:
        return piece.time.timestamp() if piece.time else 0, piece.late

    attempts = sorted(set(map(attempt, pieces)))
    latest = [piece for piece in pieces if attempt(piece) == attempts[-1]]
    latest = _with_receipt(latest)
    first = latest[0]
    label = f"{first.name}_{first.id}" if first.name and first.id else first.id or first.who
    submission = Submission(
        label,
        system=first.system,
        id=first.id,
        name=first.name,
        late=first.late,
        time=first.time,
        files={},
    )

    for piece in sorted(latest, key=lambda piece: piece.upload):
        place = Path(CANVAS_NUMBER.sub("", piece.file) if piece.upload else piece.file)
        if piece.path.is_dir() and len(latest) > 1:
            place = Path(piece.path.name)
        if place in submission.files:
            submission.doubts.append(f"of two files named {place}, the later one was graded")
        submission.files[place] = piece.path
    return submission


def _with_receipt(pieces: list[Piece]) -> list[Piece]:
    """Blackboard's receipt has the student's name, and file names that it could not keep."""
    receipt = next((one for one in pieces if one.path.is_file() and not one.file), None)
    if receipt is None:
        return pieces
    text = receipt.path.read_text("utf-8-sig", errors="replace")
    pairs = re.findall(r"Original filename: ([^/\\\n]+)\n\s*Filename: (.+)", text)
    originals = {stored.strip(): original.strip() for original, stored in pairs}
    student = re.match(r"[^:：\n]+[:：]\s*(.*) \((.+)\)", text)

    named = []
    for piece in pieces:
        file = originals.get(piece.path.name, piece.file) or "receipt.txt"
        piece = replace(piece, file=unpacking.NOT_IN_A_FILE_NAME.sub("_", file))
        named.append(replace(piece, name=student[1], id=student[2]) if student else piece)
    return named


def _gradescope_submitters(folder: Path) -> dict[str, list[Piece]]:
    """For each submission's folder, a piece for each member of the group that sent it.

    The file is YAML, of which we need three keys. Their indentation sets them apart from the
    autograder's output, in which a student could have printed anything.
    """
    if not (folder / GRADESCOPE_NAMES).is_file():
        return {}
    text = (folder / GRADESCOPE_NAMES).read_text("utf-8-sig", errors="replace")
    _, *parts = re.split(r"(?m)^(submission_\d+):", text)
    submitters: dict[str, list[Piece]] = {}
    for name, entry in zip(parts[::2], parts[1::2], strict=True):
        created = re.search(r"(?m)^  :?created_at: (.*)", entry)
        time = _yaml_time(created[1]) if created else None
        group = re.search(r"(?m)^  :?submitters:\n((?:  [- ] .*\n?)*)", entry)
        for person in re.split(r"(?m)^ +- ", group[1] if group else "")[1:]:
            email = _yaml_text(person, "email")
            id = _yaml_text(person, "sid") or email
            full_name = _yaml_text(person, "name")
            who = email or id or f"{name} {full_name}"  # students may type in their own sid
            piece = Piece(folder / name, "Gradescope", who, id=id, name=full_name, time=time)
            submitters.setdefault(name, []).append(piece)
    return submitters


def _yaml_text(mapping: str, key: str) -> str:
    match = re.search(rf"(?m)^ *:?{key}: *(!binary \|-?\s+)?(.*)", mapping)
    if match is None:
        return ""
    value = match[2].strip()
    if match[1]:
        return base64.b64decode(value).decode(errors="replace")
    if re.fullmatch(r'"([^"\\]|\\.)*"', value):
        return ast.literal_eval(value)  # YAML's escapes for letters are Python's
    if re.fullmatch(r"'.*'", value):
        return value[1:-1].replace("''", "'")
    return "" if value in ("null", "~") else value


def _yaml_time(text: str) -> datetime | None:
    """Such as `2026-04-26 17:34:00.861687000 Z`."""
    match = re.search(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)[.\d]* ?([+-]\d\d:\d\d)?", text)
    if match is None:
        return None
    return datetime.fromisoformat(f"{match[1]}T{match[2]}{match[3] or '+00:00'}")
