"""`--fill`: put the report's figures and tables into a copy of the instructor's notes."""

import bisect
import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from advlab.demos import tables
from advlab.demos.page import Page, Table
from advlab.report import lecture
from advlab.report.lecture import Conclusion, Figures, in_prose

# What each id stands for: a figure, a demo's settings, or a table with its settings.
Fillings = Mapping[str, float | str | tuple[Table, str]]

LANGUAGES = {".md": "md", ".markdown": "md", ".tex": "tex", ".txt": "txt"}
TABLE_WRITERS = {"md": tables.markdown, "tex": tables.latex, "txt": tables.plain}
MOST_BYTES = 20_000_000
MOST_ERRORS = 20

BRACES = re.compile(r"\{\{(?P<id>[^{}:]{1,200})(?::(?P<style>[^{}]{0,20}))?\}\}")
# LaTeX has double braces of its own, such as {{0.5cm}} or {{ a.b }}. An id begins as 01.3.acc does.
# Three words with dots between them, set off by spaces, are taken for an attempt at one.
ID = re.compile(r"0[0-5]\.\d[ab]?\b|\d+\.\w+\.[a-z]")
DOTTED = re.compile(r"[a-z][\w-]*\.\w+\.\w")
STYLE = re.compile(r"\.\d(f|%|pct)")

# After a command, another argument, ^ or _, LaTeX may take only the first digit of a number.
AWAITS_ARGUMENT = re.compile(r"(\\[a-zA-Z]+\*?\s*\w?|[}\]^_])\s*\Z")
LOOK_BACK = 80  # characters that are searched for that
LATEX_COMMENT = re.compile(r"(?<!\\)(\\\\)*%")
MARKDOWN_FORMULA = re.compile(
    r"""
      \$\$ [^$]{1,5000} \$\$
    | (?<!\\) \$ [^$\n]{1,1000} \$ (?!\d)  # but not from $5 to $6
    | \\\( .{1,1000}? \\\)
    | \\\[ .{1,5000}? \\\]
    | ```math [^`]{1,5000} ```
    """,
    re.VERBOSE | re.DOTALL,
)
MARKDOWN_MARGIN = re.compile(r"([ \t>]|[-*+] |\d+[.)] )*")  # of a quotation or a list item


@dataclass(frozen=True)
class Notes:
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "Notes":
        if path.suffix.lower() not in LANGUAGES:
            raise ValueError(f"--fill takes a .md, .tex or .txt file, not {path}")
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"{path} is over {MOST_BYTES // 10**6} MB; fill it in parts")
        text = path.read_bytes().decode(errors="surrogateescape")  # every byte comes back as it was
        if "\0" in text:
            raise ValueError(f"{path} is not plain text, or is in UTF-16; save it as UTF-8")
        return cls(path, text)

    @property
    def language(self) -> str:
        return LANGUAGES[self.path.suffix.lower()]

    def placeholders(self) -> Iterator[tuple[str, re.Match[str]]]:
        """Editors wrap lines and escape underscores, and writers quote an id or tie it with ~."""
        for match in BRACES.finditer(self.text):
            name = match["id"].strip().strip("~`'\"").replace("\\_", "_").lower()
            if ID.match(name) or (match["id"][0].isspace() and DOTTED.match(name)):
                yield name, match

    def passed_over(self) -> list[str]:
        """Double braces that are spaced like a placeholder but hold no id, such as a template's."""
        filled = {match.start() for _, match in self.placeholders()}
        spaced = (match for match in BRACES.finditer(self.text) if match["id"][0].isspace())
        return [match[0] for match in spaced if match.start() not in filled]

    def check(self, known: Collection[str], later: Collection[str] = ()) -> None:
        """Name each placeholder that cannot be filled. Ids in `later` are not judged yet."""
        errors = []
        for name, match in self.placeholders():
            if name not in known and name not in later:
                problem = f"there is no {name}"
                for nearest in difflib.get_close_matches(name, known, n=1, cutoff=0):
                    problem += f"; the nearest id is {nearest}"
            elif match["style"] is not None and not STYLE.fullmatch(_style(match)):
                problem = f"{name} has an unknown format; write :.2f, :.1% or :.1pct"
            else:
                continue
            errors.append(f"{self.path}, line {self._line_of(match)}: {problem}")
            if len(errors) == MOST_ERRORS:
                break
        if errors:
            raise ValueError("\n".join(errors))

    def filled(self, known: Fillings) -> bytes:
        self.check(known)
        parts = []
        written = ""  # the end of the copy so far
        end = 0
        for name, match in self.placeholders():
            between = self.text[end : match.start()]
            written = (written + between)[-LOOK_BACK:]
            text = self._written_out(known[name], match)
            if self._in_latex(match) and AWAITS_ARGUMENT.search(written):
                text = "{" + text + "}"
            parts += [between, text]
            written += text
            end = match.end()
        parts.append(self.text[end:])
        return "".join(parts).encode(errors="surrogateescape")

    def doubtful_lines(self, figures: Figures) -> list[tuple[Conclusion, list[int]]]:
        """Each conclusion that fails on these figures, with the lines that quote one of its own."""
        lines: dict[str, set[int]] = {}
        for name, match in self.placeholders():
            lines.setdefault(name, set()).add(self._line_of(match))
        doubtful = []
        for conclusion in lecture.conclusions():
            try:
                deciding = {} if conclusion.holds(figures) else conclusion.numbers(figures)
            except KeyError:  # the figures are from fewer demos
                continue
            quoting = {line for name in deciding for line in lines.get(name, ())}
            if quoting:
                doubtful.append((conclusion, sorted(quoting)))
        return doubtful

    def _written_out(self, value: float | str | tuple[Table, str], match: re.Match[str]) -> str:
        if isinstance(value, tuple):
            lines = TABLE_WRITERS[self.language](*value).splitlines()
            return (self._newline + self._margin(match)).join(lines)
        text = value if isinstance(value, str) else _number(value, _style(match))
        if self._in_latex(match):
            return tables.latex_text(text)
        return tables.markdown_text(text) if self.language == "md" else text

    def _margin(self, match: re.Match[str]) -> str:
        """What keeps a table's lines in the list item, quotation or comment of its placeholder."""
        before = self.text[self._line_starts[self._line_of(match) - 1] : match.start()]
        before = before.removeprefix("\ufeff")
        if self.language != "tex":
            margin = MARKDOWN_MARGIN.match(before)
            return re.sub(r"[^\t>]", " ", margin[0] if margin else "")
        indent = before.removesuffix(before.lstrip(" \t"))
        if LATEX_COMMENT.search(BRACES.sub("", before)):  # the % of a format starts no comment
            return indent + "% "
        return indent

    def _in_latex(self, match: re.Match[str]) -> bool:
        if self.language == "md":
            return bisect.bisect(self._formula_edges, match.start()) % 2 == 1
        return self.language == "tex"

    def _line_of(self, match: re.Match[str]) -> int:
        return bisect.bisect(self._line_starts, match.start())

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(end.end() for end in re.finditer(r"\r\n?|\n", self.text))]

    @cached_property
    def _newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    @cached_property
    def _formula_edges(self) -> list[int]:
        return [edge for found in MARKDOWN_FORMULA.finditer(self.text) for edge in found.span()]


def fillings(pages: Sequence[Page], figures: Figures) -> Fillings:
    known: dict[str, float | str | tuple[Table, str]] = dict(figures)
    for page in pages:
        known.update(page.figures)
        known[f"{page.id}.settings"] = page.origin
        for number, table in enumerate(page.tables, 1):
            known[f"{page.id}.table{number}"] = table, page.origin
    return known


def _style(match: re.Match[str]) -> str:
    return (match["style"] or "").strip().replace("\\", "")  # LaTeX's editors want \%


def _number(value: float, style: str) -> str:
    if not style or not math.isfinite(value):
        return in_prose(value)
    if style.endswith("pct"):
        return format(value, style.replace("pct", "%")).removesuffix("%")
    return format(value, style)
