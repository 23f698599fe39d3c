"""Turn pages and verdicts into the report's files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from advlab.demos import plots, results
from advlab.demos.html import render_page
from advlab.demos.page import Page, Table
from advlab.demos.tables import FORMATS
from advlab.report import lecture, slider
from advlab.report.folder import SUMMARY
from advlab.report.verdicts import Verdicts, changed_verdicts

ERRATA = "Where the lecture is wrong or silent"


def report_files(
    pages: Sequence[Page],
    runs: Mapping[int, lecture.Figures],
    verdicts: Verdicts,
    moved: Table | None,
) -> dict[str, bytes]:
    """Every file of the report, by its path in the report's folder."""
    lists = verdicts.tables()
    if moved:
        lists["moved"] = moved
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
        turned=changed_verdicts(moved) if moved else None,
        files=files,
        frames=slider.frames(verdicts.seeds[0]),
        cause_of=lecture.cause_of,
        in_prose=lecture.in_prose,
        page_of=lecture.page_of,
        errata=Table(ERRATA, ["§", "The lecture", "What holds"], lecture.errata()),
        **results.environment(),
    ).encode()
    summary = results.summarise(pages) | {
        "figures": dict(runs[verdicts.seeds[0]]),
        "threat_models": {page.id: page.threat for page in pages},
        "figures_by_seed": {str(seed): dict(figures) for seed, figures in runs.items()},
        "within_tolerance": {figure.subject.id: figure.within for figure in verdicts.figures},
        "conclusions": {c.subject.id: c.by_seed for c in verdicts.conclusions},
    }
    return files | {SUMMARY: results.as_text(summary).encode()}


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


def _texts(page: Page) -> dict[str, list[str]]:
    """A demo's texts by their role, since the report puts its Notice before its tables."""
    texts = [block for block in page.blocks if isinstance(block, str)]
    notices = [text for text in texts if text.startswith("Notice:")]
    set_up = [text for text in texts if text.startswith("Threat model:")]
    question = [text for text in texts[:1] if text not in notices + set_up]
    return {
        "question": question,
        "notices": notices,
        "remarks": [text for text in texts if text not in question + notices + set_up],
        "set_up": set_up,
    }


def _section(page: Page, verdicts: Verdicts) -> dict[str, Any]:
    return {
        "page": page,
        "stem": _stem(page),
        **_texts(page),
        "figures": [f for f in verdicts.figures if lecture.page_of(f.subject.id) == page.id],
        "conclusions": [
            c for c in verdicts.conclusions if lecture.page_of(c.subject.id) == page.id
        ],
    }
