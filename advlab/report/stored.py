"""`--from`: read an earlier run's figures and tables back from its JSON file."""

import math
from pathlib import Path
from typing import Any

from advlab.core.judge import Rate
from advlab.demos import results
from advlab.demos.page import Page
from advlab.report.lecture import Figures
from advlab.report.notes import Fillings, fillings


def read_run(path: Path) -> tuple[Fillings, Figures]:
    """All that the file can fill in, and its figures alone."""
    summary = results.load(path)
    try:
        figures = dict(summary["figures"])
        for name, n in summary.get("sample_sizes", {}).items():
            figures[name] = Rate(figures[name])  # which is written as 1.000, not as 1
            figures[name].n = n
        with_settings = set(summary.get("settings", {}))  # release 0.1 stored none
        demos = with_settings | {table["demo"] for table in summary.get("tables", [])}
        known = dict(fillings([_page(summary, demo) for demo in demos], figures))
    except results.MALFORMED as error:
        raise ValueError(f"{path} is damaged ({error!r}); write the report again") from None
    for demo in demos - with_settings:
        del known[f"{demo}.settings"]
    return known, figures


def _page(summary: dict[str, Any], demo: str) -> Page:
    """A demo's tables, with as much of its settings and threat model as the file holds."""
    script, _, number = demo.rpartition(".")
    page = Page(
        script=script,
        number=number,
        section="",
        title="",
        seed=summary["seed"],
        settings=summary.get("settings", {}).get(demo, {}),
        threat=summary.get("threat_models", {}).get(demo, ""),
    )
    for table in summary.get("tables", []):
        if table["demo"] == demo:
            rows = [[math.nan if cell is None else cell for cell in row] for row in table["rows"]]
            page.table(table["title"], table["columns"], rows)
    return page
