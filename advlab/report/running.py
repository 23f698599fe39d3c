"""Run the five scripts' own demo functions."""

import re
from collections.abc import Iterable, Sequence

from advlab.course import sources
from advlab.demos.page import Page
from advlab.demos.script import Script
from advlab.demos.terminal import format_page
from advlab.demos.threads import side_by_side
from advlab.report import lecture
from advlab.report.figures import Unreadable, add_figures
from advlab.report.notes import Notes, fillings

# A full second run would double the report's time, so it repeats one quick demo of each script.
RERUN = "01.6", "02.6", "03.3", "04.4", "05.1"
LATER = re.compile(r".*\.(table[1-9]|settings)")  # ids that are hard to mistype


def demos() -> dict[str, Script]:
    """The script of each demo, by the demo's id."""
    scripts = [sources.load(module).script for module in sources.lecture_scripts().values()]
    return {f"{script.name}.{number}": script for script in scripts for number in script.demos}


def run_demos(ids: Iterable[str], seed: int) -> Sequence[Page]:
    scripts = demos()

    def run(demo: str) -> Page:
        page = scripts[demo].run(demo.split(".")[1], seed)
        try:
            add_figures(page)
        except Unreadable as error:
            raise ValueError(
                f"{error}, and the report reads one of the lecture's figures there; undo that "
                "edit, or keep it in a copy of the demo with a new number"
            ) from None
        return page

    return list(side_by_side(run, list(ids)))


def vet(notes: Notes, seed: int) -> Sequence[Page]:
    """Find mistyped ids early, by running only the demos of figures that the lecture lacks."""
    quoted = {figure.id: figure.value for figure in lecture.quoted_figures()}
    others = {name for name, _ in notes.placeholders()} - quoted.keys()
    later = {name for name in others if LATER.fullmatch(name) and lecture.demo_of(name) in demos()}
    asked = {lecture.demo_of(name) for name in others - later}
    pages = run_demos([demo for demo in demos() if {demo, demo.rstrip("ab")} & asked], seed)
    notes.check(fillings(pages, quoted | {"00.0.reruns.different": 0}), later)
    return pages


def run_lecture(seed: int, done: Sequence[Page] = ()) -> tuple[list[Page], dict[str, float]]:
    """All pages in the scripts' order, and all their figures. Pages in `done` are not run again."""
    rest = [demo for demo in demos() if all(page.id != demo for page in done)]
    new = run_demos([*rest, *RERUN], seed)
    first = {page.id: page for page in [*done, *new[: len(rest)]]}
    repeated = new[len(rest) :]
    different = sum(format_page(page) != format_page(first[page.id]) for page in repeated)
    pages = [first[demo] for demo in demos()]
    figures = {name: value for page in pages for name, value in page.figures.items()}
    return pages, figures | {"00.0.reruns.different": different}
