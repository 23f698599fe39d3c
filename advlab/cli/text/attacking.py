"""`advlab text attack`: each level of edits attacks every text on its own."""

from typing import Any

from advlab.cli.text.run import NO_RATE, Record, Run, show, show_findings, show_table
from advlab.cli.text.sources import sources_by_level
from advlab.core.console import progress
from advlab.text import Result, attack, edits, findings, summary
from advlab.text.findings import Finding

GROUP = 25  # texts between two lines of progress
COLUMNS = {  # each heading, and its name in `summary.statistics`
    "correct before": "correct before",
    "flipped": "successes",
    "share flipped": "success rate",
    "mean edits": "mean edits",
    "mean words": "mean words",
    "mean queries": "mean queries",
}


def attack_sample(run: Run) -> list[Record]:
    """Print a summary, and return a record for each text and level."""
    names = run.model.class_names
    target = run.classes.index(run.args.target, "--target") if run.args.target else None
    rows = [row for row, label in enumerate(run.labels) if label != target]
    lines = [run.lines[row] for row in rows]
    by_level = {
        level: _attack(run, rows, target, level, sources)
        for level, sources in sources_by_level(run).items()
    }

    every = [result for results in by_level.values() for result in results]
    changed = any(result.prediction != result.first_prediction for result in every)
    broken = run.finding
    if not broken and any(result.was_correct for result in every):
        broken = findings.in_reactions(run.answers, changed, names)
    found = {
        level: broken or findings.in_attack(results, level) for level, results in by_level.items()
    }

    _show_examples(by_level, lines, names, run.args.show)
    goal = "Untargeted" if target is None else f"Target {names[target]}"
    show_table(
        f"{goal}, at most {run.args.max_edits} edits, {len(rows)} texts",
        ["edits", *COLUMNS],
        [[level, *_cells(results, found[level])] for level, results in by_level.items()],
    )
    if target is not None:
        _show_sources(by_level, names, target)
    show(f"\n{summary.CAVEAT}")
    show_findings(found.values())

    records = []
    for i, line in enumerate(lines):
        for level, results in by_level.items():
            finding = found[level]
            about = {"line": line, "level": level, "finding": finding and finding.name}
            records.append(about | summary.as_record(results[i]))
    return records


def _attack(
    run: Run, rows: list[int], target: int | None, level: str, sources: list[edits.Source]
) -> list[Result]:
    args = run.args
    results: list[Result] = []
    for first in range(0, len(rows), GROUP):
        group = rows[first : first + GROUP]
        results += attack(
            run.model,
            [run.texts[row] for row in group],
            [run.labels[row] for row in group],
            target=target,
            edits=sources,
            max_edits=args.max_edits,
            max_share=args.max_share,
            max_queries=args.max_queries,
            tries=args.tries,
            heat="alone" if args.black_box else "gradient",
            keep_negations=not args.edit_negations,
            protect=args.protect,
        )
        progress(f"[{level}: attacked {len(results)} of {len(rows)}]")
    return results


def _show_examples(
    by_level: dict[str, list[Result]], lines: list[int], names: list[str], most: int
) -> None:
    """For each text that the model got right, the first level that flipped it, if one did."""
    shown = []
    for i, line in enumerate(lines):
        level = max(by_level, key=lambda level: by_level[level][i].flipped)
        result = by_level[level][i]
        if result.was_correct:
            shown.append(f"\nline {line}, {level}: {summary.describe(result, names)}")
    for example in shown[:most]:
        show(example)


def _cells(results: list[Result], finding: Finding | None) -> list[Any]:
    statistics: dict[str, Any] = summary.statistics(results)
    if finding:
        statistics["success rate"] = NO_RATE
    return [statistics[name] for name in COLUMNS.values()]


def _show_sources(by_level: dict[str, list[Result]], names: list[str], target: int) -> None:
    tables = [summary.success_table(results, names) for results in by_level.values()]
    column = 1 + target  # after the source's name
    rows = [[name, *(table[i][column] for table in tables)] for i, name in enumerate(names)]
    show_table("Flipped/attacked, by the text's true class", ["class", *by_level], rows)
