"""Turn pages and verdicts into the report's files, and put them in place."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from advlab.core.files import Kind, check, recorded, write
from advlab.demos import plots, results
from advlab.demos.html import render_page
from advlab.demos.page import Page, Table
from advlab.demos.tables import FORMATS
from advlab.report import lecture, slider
from advlab.report.verdicts import Verdicts

SUMMARY = "report.json"
ERRATA = "Where the lecture is wrong or silent"
REPORT = Kind("report")


def report_files(
    pages: Sequence[Page],
    runs: Mapping[int, lecture.Figures],
    verdicts: Verdicts,
    moved: Table | None,
) -> dict[str, bytes]:
    """Every file of the report, by its path in the report's folder."""
    lists = verdicts.tables() | ({"moved": moved} if moved else {})
    files = {
        f"tables/{name}.{suffix}": as_text(table).encode()
        for name, table in lists.items()
        for suffix, as_text in FORMATS.items()
    }
    for page in pages:
        files |= _exports(page)
    files["index.html"] = render_page(
        Path(__file__).with_name("report.html"),
        sections=[_section(page, verdicts) for page in sorted(pages, key=_lecture_order)],
        verdicts=verdicts,
        moved=moved,
        files=files,
        frames=slider.frames(verdicts.seeds[0]),
        cause_of=lecture.cause_of,
        in_prose=lecture.in_prose,
        page_of=_page_of,
        errata=Table(ERRATA, ["§", "The lecture", "What holds"], lecture.documented("Errata")),
        **results.environment(),
    ).encode()
    summary = results.summarise(pages) | {
        "figures": dict(runs[verdicts.seeds[0]]),
        "figures_by_seed": {str(seed): dict(figures) for seed, figures in runs.items()},
        "within_tolerance": {figure.subject.id: figure.within for figure in verdicts.figures},
        "conclusions": {c.subject.id: c.by_seed for c in verdicts.conclusions},
    }
    return files | {SUMMARY: results.as_text(summary).encode()}


def check_folder(folder: Path, comparing: bool = False, notes: Path | None = None) -> None:
    """Fail before the work if the report could not replace what is in the folder."""
    paths = {folder / "index.html", folder / SUMMARY, *_earlier_files(folder)}
    paths |= {folder / "tables" / f"figures.{suffix}" for suffix in FORMATS}
    check(sorted(path for path in paths if comparing or path.stem != "moved"), REPORT)
    if notes and (copy := folder / notes.name).exists():
        if copy.samefile(notes):
            raise ValueError(f"the filled copy would replace {notes}; choose another --out")
        check([copy], REPORT)


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the earlier report as a whole. Other files in the folder are left alone."""
    contents = {folder / name: content for name, content in files.items()}
    write(contents, REPORT, remove=_earlier_files(folder))


def _earlier_files(folder: Path) -> set[Path]:
    moved = {folder / "tables" / f"moved.{suffix}" for suffix in FORMATS}
    return moved.union(*(recorded(folder / part, REPORT) for part in ("tables", "plots")))


def _lecture_order(page: Page) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", page.section)]


def _stem(page: Page) -> str:
    """The start of a demo's file names, such as 4.2-accuracy-against-eps."""
    topic = re.split("[,:]", page.title.lower())[0]
    return "-".join([page.section, *re.findall("[a-z0-9]+", topic)])


def _exports(page: Page) -> dict[str, bytes]:
    files = {}
    for n, table in enumerate(page.tables, 1):
        for suffix, as_text in FORMATS.items():
            files[f"tables/{_stem(page)}-{n}.{suffix}"] = as_text(table, page.origin).encode()
    for n, picture in enumerate(page.pictures, 1):
        for suffix in "png", "pdf":
            files[f"plots/{_stem(page)}-{n}.{suffix}"] = plots.render(picture, page.origin, suffix)
    return files


def _page_of(identifier: str) -> str:
    """The demo that shows a figure or conclusion. Two groups of ids have no demo of their name."""
    demo = lecture.demo_of(identifier)
    if demo == "04.1":
        return "04.1b" if re.search("eot|pgd|straight", identifier) else "04.1a"
    return "01.1" if demo == "00.0" else demo


def _section(page: Page, verdicts: Verdicts) -> dict[str, Any]:
    return {
        "page": page,
        "stem": _stem(page),
        "figures": [f for f in verdicts.figures if _page_of(f.subject.id) == page.id],
        "conclusions": [c for c in verdicts.conclusions if _page_of(c.subject.id) == page.id],
    }
