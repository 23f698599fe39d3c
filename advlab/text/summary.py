"""Results in words, in tables and in files."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from advlab.core.judge import Rate
from advlab.text.editor import Result, likeliest
from advlab.text.spans import Edit

FORMAT_VERSION = 3  # of the file that `advlab text --out` writes
CAVEAT = "Flipped means that the answer changed. The meaning may have changed too: read the texts."


def success_rate(results: Sequence[Result]) -> Rate:
    """Over the texts that were classified correctly before the attack."""
    return Rate.of(torch.tensor([result.success for result in results if result.was_correct]))


def statistics(results: Sequence[Result]) -> dict[str, float]:
    """Queries are averaged over the correct texts; edits and words over the flipped ones."""
    attacked = [result for result in results if result.was_correct]
    flipped = [result for result in results if result.flipped]
    return {
        "correct before": len(attacked),
        "successes": len(flipped),
        "success rate": success_rate(results),
        "mean edits": _mean([len(result.edits) for result in flipped]),
        "mean words": _mean([sum(edit.size for edit in result.edits) for result in flipped]),
        "mean queries": _mean([result.queries for result in attacked]),
    }


def leading_class(probabilities: Sequence[float], names: Sequence[str]) -> str:
    return f"{names[likeliest(probabilities)]} {max(probabilities):.3f}"


def describe(result: Result, names: Sequence[str]) -> str:
    """The prediction and its confidence before and after, then the diff."""
    before = leading_class(result.before, names)
    after = leading_class(result.after, names)
    cost = f"edits {len(result.edits)}, queries {result.queries}"
    return f"{before} -> {after} ({result.outcome}; {cost})\n{result.diff}"


def success_table(results: Sequence[Result], names: Sequence[str]) -> list[list[str]]:
    """A row for each source class: its name, then "flipped/attacked" for each target class."""
    attacked = Counter((result.label, result.target) for result in results if result.was_correct)
    flipped = Counter((result.label, result.target) for result in results if result.flipped)

    def cell(source: int, target: int) -> str:
        if not attacked[source, target]:
            return "-"
        return f"{flipped[source, target]}/{attacked[source, target]}"

    classes = range(len(names))
    return [[names[source], *(cell(source, target) for target in classes)] for source in classes]


def as_record(result: Result) -> dict[str, Any]:
    """The result for a line of JSON. Each key means what the attribute of that name does."""
    derived = {"flipped": result.flipped, "outcome": result.outcome, "diff": result.diff}
    return asdict(result) | derived


def read_results(path: str | Path, level: str | None = None) -> list[Result]:
    """The results that `advlab text attack --out` wrote: all of them, or those of one `level`."""
    results = []
    levels = set()
    for number, line in enumerate(Path(path).read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            is_newer = record["format_version"] > FORMAT_VERSION
            result = None if is_newer else _from_record(record)
            levels.add(record.get("level"))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ValueError(f"{path}, line {number}: not a result of advlab text attack") from None
        if result is None:
            version = record["format_version"]
            raise ValueError(f"{path} has format version {version}; update advlab to read it")
        if level in (None, record.get("level")):
            results.append(result)
    if level is not None and level not in levels:
        raise ValueError(f"{path} has no level {level!r}, but only {sorted(filter(None, levels))}")
    return results


def _from_record(record: dict[str, Any]) -> Result:
    values = {field.name: record[field.name] for field in fields(Result)}
    values["edits"] = tuple(Edit(*edit) for edit in record["edits"])
    values["before"] = tuple(record["before"])
    values["after"] = tuple(record["after"])
    result = Result(**values)
    if record["format_version"] == 2 and not result.was_correct:
        # That version stored False for every such text, even where the goal was met.
        return replace(result, success=result.target in (None, result.prediction))
    return result


def _mean(values: list[int]) -> float:
    return fmean(values) if values else math.nan
