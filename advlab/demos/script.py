"""A script is a list of demos, and runs them with their settings."""

import inspect
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from advlab.core.console import progress
from advlab.demos.own_code import OwnAttack
from advlab.demos.page import Page
from advlab.demos.settings import Setting, settings_of
from advlab.demos.threads import side_by_side

Function = TypeVar("Function", bound=Callable[..., None])


@dataclass(frozen=True)
class Demo:
    number: str
    section: str
    title: str
    function: Callable[..., None]  # (page, **settings)
    takes_attacks: bool = False  # it shows those of --attack beside its own

    @property
    def settings(self) -> dict[str, Setting]:
        return settings_of(self.function)

    @property
    def question(self) -> list[str]:
        """The paragraphs of the function's docstring, each as one line."""
        paragraphs = (inspect.getdoc(self.function) or "").split("\n\n")
        return [" ".join(paragraph.split()) for paragraph in paragraphs if paragraph]


class Script:
    """`paths` adds options that name a file or folder, {name: help}, for `page.options`.

    `takes_mnist` adds --mnist, for `page.mnist`. Its digits have three times as many pixels as
    ours, so each demo then takes half as many `images`, unless that setting is given.
    """

    def __init__(
        self,
        name: str,
        title: str,
        paths: Mapping[str, str] | None = None,
        takes_mnist: bool = False,
    ) -> None:
        self.name = name
        self.title = title
        self.paths = dict(paths or {})
        self.takes_mnist = takes_mnist
        if takes_mnist:
            self.paths["mnist"] = "use real digits, from the folder of MNIST's four IDX files"
        self.demos: dict[str, Demo] = {}

    def demo(
        self, number: str, section: str, title: str, takes_attacks: bool = False
    ) -> Callable[[Function], Function]:
        """Decorate `function(page, setting=default, ...)` to add it as a demo."""

        def add(function: Function) -> Function:
            self.demos[number] = Demo(number, section, title, function, takes_attacks)
            return function

        return add

    def run(self, number: str | int, seed: int = 0, **settings: Any) -> Page:
        """One demo's page, as in `script.run(3, eps=[0.01, 0.02])`. It also takes the paths."""
        demos = self.select([str(number)])
        if len(demos) > 1:
            parts = " or ".join(demo.number for demo in demos)
            raise ValueError(f"demo {number} has parts; choose {parts}")
        paths = {name: Path(settings.pop(name)) for name in self.paths if settings.get(name)}
        return next(self.pages(seed, [str(number)], settings, attacks=(), **paths))

    def pages(
        self,
        seed: int = 0,
        numbers: Sequence[str] = (),
        changes: Mapping[str, Any] | None = None,
        attacks: Sequence[str] = (),
        **paths: Any,
    ) -> Iterator[Page]:
        """The pages of the chosen demos, by default all. Each change applies wherever it can.

        Each of `attacks` is a student's FILE.py:FUNCTION.
        """
        options = dict.fromkeys(self.paths) | paths
        demos = self.select(numbers)
        values = self.values(demos, changes or {}, options)
        if attacks and not any(demo.takes_attacks for demo in demos):
            takers = [number for number, demo in self.demos.items() if demo.takes_attacks]
            raise ValueError(f"--attack is for demo {' or '.join(takers)}, which is not chosen")
        own_attacks = [OwnAttack.load(name, seed) for name in attacks]

        def run(demo: Demo) -> tuple[Page, float]:
            began = time.perf_counter()
            page = Page(
                script=self.name,
                number=demo.number,
                section=demo.section,
                title=demo.title,
                seed=seed,
                options=options,
                settings=values[demo],
                own_attacks=own_attacks,
            )
            if demo.question:
                page.say(*demo.question)
            demo.function(page, **page.settings)
            return page, time.perf_counter() - began

        for page, seconds in side_by_side(run, demos):
            progress(f"[demo {page.id}, seed {seed}: {seconds:.1f} s]")
            yield page

    def select(self, numbers: Sequence[str]) -> list[Demo]:
        """Demo 4 means 4a and 4b together, and so does 01.4, as the headings write it."""
        wanted = {number.removeprefix(f"{self.name}.") for number in numbers}
        names = {demo: {number, number.rstrip("ab")} for number, demo in self.demos.items()}
        unknown = wanted.difference(*names.values())
        if unknown:
            raise ValueError(
                f"there is no demo {min(unknown)}; choose from {', '.join(self.demos)}"
            )
        return [demo for demo in names if not wanted or names[demo] & wanted]

    def values(
        self, demos: Sequence[Demo], changes: Mapping[str, Any], paths: Mapping[str, Any]
    ) -> dict[Demo, dict[str, Any]]:
        """Each demo's settings after the changes."""
        known = dict.fromkeys(name for demo in demos for name in demo.settings)
        unknown = changes.keys() - known
        if unknown:
            where = f"demo {demos[0].number} has" if len(demos) == 1 else "these demos have"
            choices = f"choose from {', '.join(known)}" if known else "there is nothing to set"
            raise ValueError(f"{where} no setting {min(unknown)!r}; {choices}")
        values = {}
        for demo in demos:
            try:
                values[demo] = {
                    name: setting.read(changes[name]) if name in changes else setting.default
                    for name, setting in demo.settings.items()
                }
            except ValueError as error:
                advice = ", or leave this demo out with --demo" if len(demos) > 1 else ""
                raise ValueError(f"in demo {demo.number}, {error}{advice}") from None
            on_mnist = self.takes_mnist and paths.get("mnist")
            if on_mnist and "images" in values[demo] and "images" not in changes:
                values[demo]["images"] = math.ceil(values[demo]["images"] / 2)
        return values
