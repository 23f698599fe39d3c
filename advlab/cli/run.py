"""The command line of the five scripts and the extras, also as `advlab run NAME [options]`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from advlab.core import files
from advlab.core.console import arguments, progress, require, run_and_exit
from advlab.course import sources

if TYPE_CHECKING:  # `advlab run --help` does not wait for torch
    from advlab.demos.page import Page
    from advlab.demos.script import Demo, Script


def main(argv: list[str]) -> None:
    modules = sources.lecture_scripts() | sources.extras()
    parser = argparse.ArgumentParser(prog="advlab run", description="Run a script or an extra.")
    parser.add_argument("name", type=_name, choices=modules, metavar="NAME", help="%(choices)s")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see `advlab run NAME --help`")
    args = parser.parse_args(argv or ["--help"])
    run_script(sources.load(modules[args.name]).script, args.options, f"advlab run {args.name}")


def command_line(script: "Script") -> None:
    """The last line of a script: run the demos that its command line asks for."""
    run_and_exit(lambda: run_script(script, arguments()))


def run_script(script: "Script", argv: list[str], prog: str | None = None) -> None:
    from advlab.demos import results
    from advlab.demos.terminal import format_page

    args = _parser(script, prog).parse_args(argv)
    demos = script.select(args.demo)
    changes = dict(args.set)
    paths = {name: getattr(args, name) for name in script.paths}
    values = script.values(demos, changes, paths)
    if args.list:
        _list(values, with_choices=bool(args.demo))
        return

    # Find out before the demos run whether their results can be saved.
    if args.json:
        files.check([args.json], results.RESULT_FILE)
    if args.plot:
        require("matplotlib", "report")
        from advlab.demos import plots

        plots.check_pictures([f"{script.name}.{demo.number}" for demo in demos], args.plot)

    pages = []
    for page in script.pages(args.seed, args.demo, changes, attacks=args.attack, **paths):
        print(format_page(page), flush=True)
        demo = script.demos[page.number]
        defaults = {name: setting.default for name, setting in demo.settings.items()}
        as_in_notes = page.settings == defaults and page.seed == 0 and not page.mnist
        _read_figures(page, compare=as_in_notes, for_file=bool(args.json))
        pages.append(page)

    if args.json:
        summary = results.summarise(pages)
        files.write({args.json: results.as_text(summary)}, results.RESULT_FILE)
    if args.plot:
        progress(f"[{len(plots.save_pictures(pages, args.plot))} pictures in {args.plot}]")


def _read_figures(page: "Page", compare: bool, for_file: bool) -> None:
    """Fill the page's figures, and say how they compare. An edited demo never stops the run."""
    from advlab.demos.terminal import wrap
    from advlab.report.comparison import compared_with_notes
    from advlab.report.figures import Unreadable, add_figures

    if not compare and not for_file:
        return
    try:
        add_figures(page)
    except Unreadable as error:
        if compare:
            print(wrap(f"Not compared with the notes, since after an edit {error}.") + "\n")
        if for_file:
            progress(f"[the JSON file gets this demo's tables but no figures, since {error}]")
        return
    comparison = compared_with_notes(page) if compare else ""
    if comparison:
        print(comparison + "\n", flush=True)


def _list(values: "dict[Demo, dict[str, Any]]", with_choices: bool) -> None:
    from advlab.demos.settings import listed, written

    for demo, settings in values.items():
        print(f"{demo.number:3} {demo.title} (lecture {demo.section})")
        if with_choices:
            for name, setting in demo.settings.items():
                print(f"    {name}={written(settings[name])}: {setting.choices}")
        elif settings:
            print(f"    {listed(settings)}")


def _parser(script: "Script", prog: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=prog, description=script.title)
    parser.set_defaults(demo=[], set=[], attack=[])
    add = parser.add_argument
    add("--demo", nargs="+", action="extend", metavar="N", help="only these demos")
    add(
        "--set",
        nargs="+",
        action="extend",
        type=_assignment,
        metavar="NAME=VALUE",
        help="change settings, as in --set eps=0.01,0.02 images=100",
    )
    takers = [number for number, demo in script.demos.items() if demo.takes_attacks]
    if takers:
        add(
            "--attack",
            nargs="+",
            action="extend",
            metavar="FILE.py:FUNCTION",
            help=f"show your own function(model, x, y, eps) in demo {' and '.join(takers)}",
        )
    add("--list", action="store_true", help="list the demos and their settings")
    add("--seed", type=seed_number, default=0, help="for data, training and attacks (0)")
    add("--json", type=Path, metavar="FILE", help="also write every table and figure here")
    add("--plot", type=Path, metavar="DIR", help="also save the pictures here")
    for name, description in script.paths.items():
        add(f"--{name.replace('_', '-')}", type=Path, metavar="PATH", help=description)
    return parser


def _name(text: str) -> str:
    """Script 01 is also 1 and 01_fgsm_pgd.py."""
    return text.partition("_")[0].zfill(2) if text[:1].isdigit() else text


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=VALUE; write it without spaces, as in eps=0.01,0.02"
        )
    return name.lower().replace("-", "_"), value


def seed_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 1}")
    return int(text)
