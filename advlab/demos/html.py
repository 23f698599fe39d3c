"""HTML that works offline: whole pages from templates, and a demo's page in a notebook."""

import base64
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from advlab.core.console import require
from advlab.demos.page import Images, Page, Table
from advlab.demos.terminal import format_art, format_cell

NOTICE_STYLE = "border-left: 6px solid #e69f00; padding: .4em .8em"
PHONE_WIDTH = 40  # characters of a table that fit on a phone, with the gaps between its columns


def render_page(template: Path, **values: Any) -> str:
    """Fill a Jinja template, which may extend the `base.html` here. All values are escaped.

    It can use two filters: `png` turns PNG bytes into an image address, and `table` writes a Table.
    """
    jinja2 = require("jinja2", "report")
    markupsafe = require("markupsafe", "report")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["png"] = data_address
    environment.filters["table"] = lambda table: markupsafe.Markup(table_html(table))
    return environment.get_template(template.name).render(**values)


def data_address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def table_html(table: Table) -> str:
    """Each cell carries its column's name, so that a phone can show a wide table row by row."""
    sides = ["left" if is_text else "right" for is_text in table.text_columns]

    def line(tag: str, cells: list) -> str:
        parts = []
        for cell, column, side in zip(cells, table.columns, sides, strict=True):
            attributes = f'data-label="{escape(column)}" style="text-align: {side}"'
            parts.append(f"<{tag} {attributes}>{escape(format_cell(cell))}</{tag}>")
        return f"<tr>{''.join(parts)}</tr>\n"

    kind = "wide" if _least_width(table) > PHONE_WIDTH else "narrow"
    head = line("th", table.columns)
    body = "".join(line("td", row) for row in table.rows)
    return (
        f'<p class="table-title"><b>{escape(table.title)}</b></p>\n'
        f'<table class="{kind}"><thead>{head}</thead><tbody>{body}</tbody></table>'
    )


def _least_width(table: Table) -> int:
    """In characters, if the cells wrap at every space."""
    width = 0
    for column in zip(table.columns, *table.rows, strict=True):
        words = " ".join(map(format_cell, column)).split()
        width += max(map(len, words), default=0) + 1
    return width


def page_html(page: Page) -> str:
    """The page with its pictures or, without matplotlib, with the terminal's ASCII art."""
    can_draw = find_spec("matplotlib")
    parts = [f"<h4>{escape(page.heading)}</h4>"]
    for block in page.blocks:
        if isinstance(block, Table):
            parts.append(table_html(block))
        elif isinstance(block, str):
            style = NOTICE_STYLE if block.startswith("Notice:") else ""
            parts.append(f'<p style="white-space: pre-line; {style}">{escape(block)}</p>')
        elif isinstance(block, Images) and not can_draw:
            art = "\n".join([block.title, *map(format_art, block.rows)])
            parts.append(f"<pre>{escape(art)}</pre>")
    if can_draw:
        from advlab.demos.plots import render

        for picture in page.pictures:
            parts.append(
                f'<img src="{data_address(render(picture))}" alt="{escape(picture.title)}" '
                'style="max-width: min(100%, 44em)">'
            )
    return "\n".join(parts)
