"""The JSON file that `--json` and `advlab report` write. docs/report.md describes it."""

import json
import math
import platform
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from advlab.core import files
from advlab.core.judge import Rate
from advlab.demos.page import Page

FORMAT_VERSION = 1
RESULT_FILE = files.Kind("result file")
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


def environment() -> dict[str, Any]:
    versions = {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "numpy": np.__version__,
    }
    return {"versions": versions, "platform": platform.platform()}


def summarise(pages: Sequence[Page]) -> dict[str, Any]:
    figures = {name: value for page in pages for name, value in page.figures.items()}
    return {
        "format_version": FORMAT_VERSION,
        "seed": pages[0].seed,
        **environment(),
        "settings": {page.id: dict(page.settings) for page in pages},
        "figures": figures,
        "sample_sizes": {name: v.n for name, v in figures.items() if isinstance(v, Rate)},
        "tables": [{"demo": page.id, **asdict(table)} for page in pages for table in page.tables],
    }


def as_text(summary: dict[str, Any]) -> str:
    """JSON has no NaN or infinity; they become null."""
    finite = json.loads(json.dumps(summary), parse_constant=lambda _: None)
    return json.dumps(finite, indent=1) + "\n"


def load(path: Path) -> dict[str, Any]:
    """Read a result file. A figure that had no value comes back as NaN."""
    try:
        summary = json.loads(path.read_bytes())
        version = int(summary["format_version"])
        figures = {k: math.nan if v is None else float(v) for k, v in summary["figures"].items()}
    except MALFORMED as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is not a result file of `--json` or `advlab report` ({cause})"
        ) from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}; update advlab to read it")
    return summary | {"figures": figures}
