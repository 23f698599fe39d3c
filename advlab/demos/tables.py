"""A table as Markdown, LaTeX, plain text and CSV, each with the settings behind it."""

import csv
import io
import re

from advlab.demos.page import Cell, Table
from advlab.demos.terminal import format_cell, format_table, wrap

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
}


def markdown_text(text: str) -> str:
    return re.sub(r"([|*<\\])", r"\\\1", text)


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def markdown(table: Table, settings: str = "") -> str:
    def line(cells: list) -> str:
        return "| " + " | ".join(markdown_text(format_cell(cell)) for cell in cells) + " |"

    rule = ["---" if text else "---:" for text in table.text_columns]
    lines = [line(table.columns), "|" + "|".join(rule) + "|", *map(line, table.rows)]
    footer = ["", markdown_text(settings)] if settings else []
    return "\n".join([table.title, "", *lines, *footer]) + "\n"


def latex(table: Table, settings: str = "") -> str:
    def line(cells: list) -> str:
        return " & ".join(latex_text(format_cell(cell)) for cell in cells) + r" \\"

    alignment = "".join("l" if text else "r" for text in table.text_columns)
    comments = [f"% {text}" for text in (table.title, settings) if text]
    lines = [
        *comments,
        r"\begin{tabular}{" + alignment + "}",
        r"\hline",
        line(table.columns),
        r"\hline",
        *map(line, table.rows),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def plain(table: Table, settings: str = "") -> str:
    footer = ["", wrap(settings)] if settings else []
    return "\n".join([format_table(table), *footer]) + "\n"


def comma_separated(table: Table, settings: str = "") -> str:
    """Numbers keep every digit. A quote stops spreadsheets from reading text as a formula."""
    rows = [table.columns, *table.rows]
    if settings:  # as a column, since a comment line would break programs that read the file
        rows = [[*table.columns, "settings"], *([*row, settings] for row in table.rows)]
    out = io.StringIO()
    csv.writer(out).writerows(map(_no_formula, row) for row in rows)
    return out.getvalue()


def _no_formula(cell: Cell) -> Cell:
    if isinstance(cell, str) and re.match(r"[=+@-].", cell):
        return f"'{cell}"
    return cell


FORMATS = {"md": markdown, "tex": latex, "csv": comma_separated}
