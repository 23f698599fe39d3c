"""A demo's settings are its keyword defaults. Their types say which values `--set` may give."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from advlab.core.numbers import read_number
from advlab.core.options import Between, Count, Share
from advlab.core.user_code import names_a_file

MOST_VALUES = 50  # in one sweep
LARGEST = 100_000  # of a number whose type sets no limit, against a slip of the finger


@dataclass(frozen=True, eq=False)
class NameOrFile:
    """For `Annotated[str, ...]`: one of these names, or a user's FILE.py:FUNCTION."""

    names: Collection[str]


Digit = Annotated[int, Between(0, 9)]
Eps = Share  # a budget under Linf, where 1 is the whole range of a pixel
Counts = tuple[Count, ...]
Epsilons = tuple[Eps, ...]
Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Setting:
    name: str
    default: Any
    kind: Any  # of one value: int, float, bool, str, a Literal, or one of these with a rule
    sweep: bool  # it takes several values, with commas between them
    optional: bool

    def read(self, given: Any) -> Any:
        """The value for text such as "8/255" or "0.01,0.02", or for a Python value."""
        text = written(given).strip()
        if self.optional and text.lower() == "none":
            return None
        if self._takes_files and not self.sweep and names_a_file(text):
            return text  # a path may hold commas and brackets
        parts = [part.strip() for part in text.replace("，", ",").strip("()[]").split(",")]
        try:
            values = sorted({self._read_one(part) for part in parts if part})
        except (ValueError, KeyError):
            values = []
        if not 1 <= len(values) <= (MOST_VALUES if self.sweep else 1):
            raise ValueError(f"{self.name}={written(given):.60} is not valid; give {self.choices}")
        return tuple(values) if self.sweep else values[0]

    @property
    def choices(self) -> str:
        """The valid values, in words."""
        if self._words:
            text = f"one of {', '.join(self._words)}"
        elif self.kind is str:
            text = "a word"
        else:
            number, limits = self._type_and_rule
            noun = "a whole number" if number is int else "a number"
            text = f"{noun} from {limits.low:g} to {min(limits.high, LARGEST):g}"
        if self._takes_files:
            text += ", or FILE.py:FUNCTION"
        if self.sweep:
            text += ", or several with commas"
        if self.optional:
            text += ", or none"
        return text

    def _read_one(self, text: str) -> Any:
        if self._takes_files and names_a_file(text):
            return text
        if self._words:
            return self._words[text.lower()]
        if self.kind is str:
            return text.lower()
        number, limits = self._type_and_rule
        value = float(f"{read_number(text):.6g}")  # headings show it, so 8/255 is kept short
        if not limits.low <= value <= min(limits.high, LARGEST) or (number is int and value % 1):
            raise ValueError(text)
        return int(value) if value % 1 == 0 else value

    @property
    def _type_and_rule(self) -> tuple[Any, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Annotated else (self.kind, Between())

    @property
    def _takes_files(self) -> bool:
        return isinstance(self._type_and_rule[1], NameOrFile)

    @property
    def _words(self) -> dict[str, Any]:
        """The choices by their spelling in lower case; none if the setting is not a choice."""
        choices: Collection[Any] = ()
        if self.kind is bool:
            choices = (True, False)
        elif get_origin(self.kind) is Literal:
            choices = get_args(self.kind)
        elif self._takes_files:
            choices = self._type_and_rule[1].names
        return {str(choice).lower(): choice for choice in choices}


def settings_of(demo: Callable[..., None]) -> dict[str, Setting]:
    """Where a setting has no annotation, its default shows the type."""
    hints = get_type_hints(demo, include_extras=True)
    guesses = {tuple: Numbers, list: Numbers, type(None): float | None}
    _page, *parameters = inspect.signature(demo).parameters.values()
    settings = {}
    for parameter in parameters:
        name = parameter.name
        default = parameter.default
        kind = hints.get(name) or guesses.get(type(default), type(default))
        optional = type(None) in get_args(kind)
        if optional:
            kind = get_args(kind)[0]
        sweep = get_origin(kind) is tuple
        if sweep:
            kind = get_args(kind)[0]
        settings[name] = Setting(name, default, kind, sweep=sweep, optional=optional)
    return settings


def written(value: Any) -> str:
    """A value as `--set` takes it."""
    value = value.tolist() if hasattr(value, "tolist") else value  # such as a linspace
    if isinstance(value, tuple | list | range):
        return ",".join(map(written, value))
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else str(value).lower()


def listed(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={written(value)}" for name, value in values.items())
