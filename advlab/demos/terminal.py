"""A page as plain text, at most 100 columns wide."""

import math
import re
import textwrap
from collections.abc import Sequence
from itertools import zip_longest
from unicodedata import east_asian_width

from advlab.demos.page import Cell, Images, Page, Panel, Table

WIDTH = 100
SHADES = " .:-=+*#%@"


def format_page(page: Page) -> str:
    parts = ["\n".join(["=" * WIDTH, wrap(page.heading), "=" * WIDTH])]
    for block in page.blocks:
        if isinstance(block, Table):
            parts.append(format_table(block))
        elif isinstance(block, Images):
            title = wrap(block.titled("+ brighter, - darker"))
            parts.append("\n".join([title, *map(format_art, block.rows)]))
        else:
            parts.append(wrap(block))
    return "\n\n".join(parts) + "\n"


def printable(text: str) -> str:
    """Escape control characters, which users' text could use to rewrite the screen."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _columns(text: str) -> int:
    """Chinese characters take two columns of a terminal."""
    return sum(1 + (east_asian_width(character) in ("W", "F")) for character in text)


def wrap(text: str) -> str:
    lines = map(printable, text.split("\n"))
    return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in lines)


def format_cell(value: Cell) -> str:
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "-"
    if 0 < abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.3f}"


def format_table(table: Table) -> str:
    """Align the columns: text to the left, numbers to the right. Cells wrap if they must."""
    headings = [printable(format_cell(heading)) for heading in table.columns]
    rows = [[printable(format_cell(cell)) for cell in row] for row in table.rows]
    widths = _widths(headings, rows)
    rule = ["-" * width for width in widths]
    to_the_left = table.text_columns

    lines = [wrap(table.title)]
    for row in [headings, rule, *rows]:
        folded = [_fold(cell, width) for cell, width in zip(row, widths, strict=True)]
        for pieces in zip_longest(*folded, fillvalue=""):
            line = ""
            for piece, width, left in zip(pieces, widths, to_the_left, strict=True):
                padding = " " * (width - _columns(piece))
                line += "  " + (piece + padding if left else padding + piece)
            lines.append(line.rstrip())
    return "\n".join(lines)


def _widths(headings: list[str], rows: list[list[str]]) -> list[int]:
    """Narrow the columns until they fit: first by wrapping headings, and then the widest cells."""
    widths = []
    least = []  # without wrapping a cell or breaking a word
    for heading, *cells in zip(headings, *rows, strict=True):
        widths.append(max(map(_columns, [" ", heading, *cells])))
        least.append(max(map(_columns, [" ", *heading.split(), *cells])))
    while sum(widths) + 2 * len(widths) > WIDTH and max(widths) > 1:
        spare = [width - needed for width, needed in zip(widths, least, strict=True)]
        if max(spare) > 0:
            widths[spare.index(max(spare))] -= 1
        else:
            widths[widths.index(max(widths))] -= 1
    return widths


def _fold(cell: str, width: int) -> list[str]:
    wide = _columns(cell) > max(width, len(cell))
    return textwrap.wrap(cell, max(1, width // 2) if wide else width)


def format_art(panels: Sequence[Panel]) -> str:
    """Framed images side by side, continued below when the line is full."""
    pixels = panels[0].image.shape[-1]
    stretch = 2 if pixels <= 16 and len(panels) <= 2 else 1  # characters are twice as tall as wide
    width = pixels * stretch + 2
    across = max(1, WIDTH // (width + 2))
    lines = []
    for first in range(0, len(panels), across):
        group = panels[first : first + across]
        frames = [_frame(panel, stretch) for panel in group]
        captions = [textwrap.wrap(printable(panel.caption), width) for panel in group]
        for pieces in [*zip(*frames, strict=True), *zip_longest(*captions, fillvalue="")]:
            lines.append("".join("  " + piece.ljust(width) for piece in pieces).rstrip())
    return "\n".join(lines)


def _frame(panel: Panel, stretch: int) -> list[str]:
    grey = panel.image.detach().mean(0)
    if panel.signed:  # + brighter, - darker, blank where the change is under a tenth of the largest
        symbols = "- +"
        visible = grey.abs() > 0.1 * grey.abs().max()
        levels = grey.sign() * visible + 1
    else:
        symbols = SHADES
        levels = (grey.clamp(0, 1) ** 1.3 * (len(SHADES) - 0.01)).floor()
    rows = ["".join(symbols[level] * stretch for level in row) for row in levels.long().tolist()]
    edge = "+" + "-" * len(rows[0]) + "+"
    return [edge, *(f"|{row}|" for row in rows), edge]
