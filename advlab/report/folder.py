"""The report's folder, in which only our own unchanged files are ever replaced."""

from collections.abc import Mapping
from pathlib import Path

from advlab.core import files
from advlab.demos.tables import FORMATS

SUMMARY = "report.json"
REPORT = files.Kind("report")


def check_folder(folder: Path, comparing: bool = False) -> None:
    """Fail before the work if the report could not replace what is in the folder."""
    paths = {folder / "index.html", folder / SUMMARY, *_earlier_files(folder)}
    paths.update(folder / "tables" / f"figures.{suffix}" for suffix in FORMATS)
    files.check(sorted(path for path in paths if comparing or path.stem != "moved"), REPORT)


def check_copy(folder: Path, notes: Path) -> None:
    """Likewise for the filled copy of the notes."""
    copy = folder / notes.name
    if copy.exists() and copy.samefile(notes):
        raise ValueError(f"the filled copy would replace {notes}; choose another --out")
    files.check([copy], REPORT)


def publish(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Replace the earlier report as a whole. Other files in the folder are left alone."""
    by_path = {folder / name: content for name, content in contents.items()}
    files.write(by_path, REPORT, remove=_earlier_files(folder))


def _earlier_files(folder: Path) -> set[Path]:
    return {
        *(folder / "tables" / f"moved.{suffix}" for suffix in FORMATS),
        *files.recorded(folder / "tables", REPORT),
        *files.recorded(folder / "plots", REPORT),
    }
