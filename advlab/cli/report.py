"""`advlab report --out DIR`: the lecture's numbers, verdicts and pictures."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from advlab.core.console import progress, require

if TYPE_CHECKING:  # `--help` does not wait for torch
    from advlab.demos.page import Table
    from advlab.report.lecture import Figures
    from advlab.report.notes import Notes
    from advlab.report.verdicts import Verdicts

MOST_SEEDS = 100
MOST_PRINTED = 30  # of the figures that moved; the page lists them all


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="advlab report", description="Run the five scripts and compare them with the lecture."
    )
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--seed", type=int, help="the seed whose numbers and pictures are shown (0)")
    add("--seeds", type=int, metavar="K", help="run K seeds, from --seed upwards (1)")
    add("--compare", type=Path, metavar="OLD.json", help="list what moved since that run")
    add("--fill", type=Path, metavar="NOTES", help="fill each {{ id }} of a .md, .tex or .txt file")
    add(
        "--from",
        dest="stored",
        type=Path,
        metavar="report.json",
        help="run nothing, and only fill the notes from this earlier run",
    )
    args = parser.parse_args(argv)

    if args.stored:
        if not args.fill:
            parser.error("--from only fills notes, so give them with --fill NOTES")
        if args.seed is not None or args.seeds is not None or args.compare:
            parser.error("--from runs nothing, so leave out --seed, --seeds and --compare")
        fill_notes(args.out, args.stored, args.fill)
        return
    first = args.seed or 0
    count = 1 if args.seeds is None else args.seeds
    if not 1 <= count <= MOST_SEEDS or first < 0:
        parser.error(f"--seeds must be from 1 to {MOST_SEEDS}, and --seed 0 or more")
    write_report(args.out, range(first, first + count), args.compare, args.fill)


def fill_notes(folder: Path, stored: Path, fill: Path) -> None:
    from advlab.core import files
    from advlab.report.folder import REPORT, SUMMARY, check_copy
    from advlab.report.notes import Notes
    from advlab.report.stored import read_run

    notes = Notes.read(fill)
    check_copy(folder, fill)
    stored = stored / SUMMARY if stored.is_dir() else stored
    known, figures = read_run(stored)
    try:
        copy = notes.filled(known)
    except ValueError as error:
        raise ValueError(
            f"{error}\nOnly the ids in {stored} can be filled from it. Without --from, the demos "
            "run again and give all of today's."
        ) from None
    files.write({folder / fill.name: copy}, REPORT)
    _print_filling(notes, folder, figures)


def write_report(folder: Path, seeds: range, compare: Path | None, fill: Path | None) -> None:
    for library in "matplotlib", "jinja2":
        require(library, "report")
    from advlab.demos import results
    from advlab.report import running, writing
    from advlab.report.folder import check_copy, check_folder, publish
    from advlab.report.notes import Notes, fillings
    from advlab.report.verdicts import Verdicts, moved

    shown = seeds[0]
    old = results.load(compare) if compare else None
    if old and old.get("seed", shown) != shown:
        progress(f"[{compare} is from another seed, so most figures will have moved]")
    notes = Notes.read(fill) if fill else None
    check_folder(folder, comparing=bool(compare))
    if fill:
        check_copy(folder, fill)

    done = running.vet(notes, shown) if notes else ()
    progress(f"[seed {shown}: 1 of {len(seeds)}]")
    pages, figures = running.run_lecture(shown, done)
    copy = {notes.path.name: notes.filled(fillings(pages, figures))} if notes else {}
    runs = {shown: figures}
    for number, seed in enumerate(seeds[1:], 2):
        progress(f"[seed {seed}: {number} of {len(seeds)}]")
        _, runs[seed] = running.run_lecture(seed, ())

    verdicts = Verdicts.of(runs)
    changes = moved(old["figures"], figures) if old else None
    progress("[drawing]")
    publish(folder, writing.report_files(pages, runs, verdicts, changes) | copy)

    _print_verdicts(verdicts)
    if changes:
        _print_changes(changes)
    if notes:
        _print_filling(notes, folder, figures)
    print(f"Open {folder / 'index.html'} for the causes")


def _print_verdicts(verdicts: Verdicts) -> None:
    from advlab.demos.terminal import wrap

    print(wrap("\n".join(verdicts.headlines())))
    for found in verdicts.differences():
        heading = f"{found.word.capitalize()} ({found.subject.section})"
        print(wrap(f"{heading}: {found.subject.label}. {found.numbers}"))


def _print_changes(changes: Table) -> None:
    from advlab.demos.page import Table
    from advlab.demos.terminal import format_table

    title = changes.title
    if len(changes.rows) > MOST_PRINTED:
        title += f" (the first {MOST_PRINTED})"
    rows = [row[:-1] for row in changes.rows[:MOST_PRINTED]]  # the meanings would not fit
    print(format_table(Table(title, changes.columns[:-1], rows)) if rows else title)


def _print_filling(notes: Notes, folder: Path, figures: Figures) -> None:
    from advlab.demos.terminal import wrap

    count = len(list(notes.placeholders()))
    print(f"Placeholders filled in {folder / notes.path.name}: {count}")
    others = notes.passed_over()
    if others:
        print(wrap(f"Left as they are, since they hold no id: {' '.join(others):.300}"))
    for conclusion, lines in notes.doubtful_lines(figures):
        where = f"line {lines[0]}" if len(lines) == 1 else f"lines {', '.join(map(str, lines))}"
        print(
            wrap(
                f"Check your words in {notes.path}, {where}. The figures there belong to a "
                f'conclusion that failed in this run: "{conclusion.label}". '
                f"{conclusion.in_words(figures)}"
            )
        )
