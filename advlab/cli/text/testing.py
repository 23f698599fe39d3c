"""`advlab text test`: the ready-made invariance tests, then rules that flip predictions."""

from dataclasses import asdict

from advlab.cli.text.run import NO_RATE, Record, Run, show, show_findings, show_table
from advlab.cli.text.sources import source, word_swaps
from advlab.core.console import progress
from advlab.text import checklist, findings, sears, summary
from advlab.text.checklist import Failure, Verdict
from advlab.text.editor import likeliest

ALREADY_WRONG = "was already wrong"
MENDED = "was already wrong, and is mended"
FAILS = "fails"


def probe_sample(run: Run) -> list[Record]:
    """Print the results, and return a record for each probe and each rule."""
    swaps = source(word_swaps(run.args), run)
    verdicts = checklist.probe(run.model, run.texts)
    progress("[mining rules]")
    keep_negations = not run.args.edit_negations
    rules = sears.mine(run.model, run.texts, run.labels, table=swaps, keep_negations=keep_negations)
    changed = bool(rules) or any(verdict.details for verdict in verdicts.values())
    finding = run.finding or findings.in_reactions(run.answers, changed, run.model.class_names)

    rows = []
    for name, verdict in verdicts.items():
        wrong = sum(_outcome(case, run) != FAILS for case in verdict.details)
        rate = NO_RATE if finding else verdict.rate
        rows.append([name, verdict.cases, len(verdict.details), rate, wrong])
    show_table(
        "Invariance tests. A case is a text that a probe alters; it fails if the answer changes.",
        ["probe", "cases", "failures", "failure rate", "failures that were already wrong"],
        rows,
    )
    for name, verdict in verdicts.items():
        _show_failures(name, verdict, run)
    if rules:
        rows = [[str(rule), rule.cases, rule.flips] for rule in rules]
        show_table("Rules that flip correct predictions", ["rule", "cases", "flips"], rows)
    else:
        show("\nNo synonym rule flips a correct prediction.")
    show_findings([finding])

    records = [_record(name, verdict, run) for name, verdict in verdicts.items()]
    records += map(asdict, rules)
    return [record | {"finding": finding and finding.name} for record in records]


def _outcome(case: Failure, run: Run) -> str:
    """A test of invariance needs no labels, so it also counts a wrong answer that turns right."""
    label = run.labels[case.row]
    if run.answers[case.row] == label:
        return FAILS
    return MENDED if likeliest(case.after) == label else ALREADY_WRONG


def _show_failures(name: str, verdict: Verdict, run: Run) -> None:
    """The texts that the model got right come first, and the shortest of them."""
    names = run.model.class_names
    cases = sorted(verdict.details, key=lambda case: (_outcome(case, run) != FAILS, len(case.text)))
    for case in cases[: run.args.show]:
        outcome = _outcome(case, run)
        if outcome == ALREADY_WRONG:
            outcome += ", and changes"
        show(f"\nline {run.lines[case.row]} {outcome} after '{name}':")
        show(f"  {summary.leading_class(case.before, names)}: {case.original}")
        show(f"  {summary.leading_class(case.after, names)}: {case.text}")


def _record(name: str, verdict: Verdict, run: Run) -> Record:
    details = [
        {"line": run.lines[case.row], "outcome": _outcome(case, run), **asdict(case)}
        for case in verdict.details
    ]
    return {"probe": name, "cases": verdict.cases, "failures": verdict.failures, "details": details}
