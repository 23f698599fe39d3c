"""The lines that end a demo: whether its numbers agree with the notes'."""

from advlab.demos import Page
from advlab.demos.terminal import wrap
from advlab.report import lecture
from advlab.report.lecture import in_prose
from advlab.report.verdicts import ConclusionVerdict, FigureVerdict, Verdicts

MOST_LINES = 4  # of differences
OPENING = "Compared with the notes:"


def compared_with_notes(page: Page) -> str:
    """For a page whose figures have been read. It is "" if the notes say nothing about it."""
    verdicts = _verdicts(page)
    if not verdicts.figures and not verdicts.conclusions:
        return ""
    differences = verdicts.differences()
    if not differences:
        return f"{OPENING} this agrees with them, though not to the last digit."

    lines = []
    for difference in differences[:MOST_LINES]:
        label = difference.subject.label
        if isinstance(difference, FigureVerdict):
            theirs = difference.subject.value
            lines.append(f"- {label}: {theirs:g} in the notes, {in_prose(difference.ours)} here.")
        else:
            lines.append(f"- The notes conclude: {label}. This run does not show that.")
    if len(differences) > MOST_LINES:
        lines.append(f"- And {len(differences) - MOST_LINES} more.")

    if all(lecture.cause_of(difference.subject.id) for difference in differences):
        why = "docs/results.md says why"
    else:
        why = "docs/results.md has the causes that we know"
    return wrap("\n".join([f"{OPENING} they differ as follows, and {why}.", *lines]))


def _verdicts(page: Page) -> Verdicts:
    figures = [
        FigureVerdict(quoted, [page.figures[quoted.id]])
        for quoted in lecture.quoted_figures()
        if quoted.id in page.figures
    ]
    conclusions = []
    for conclusion in lecture.conclusions():
        try:
            numbers = conclusion.numbers(page.figures)
        except KeyError:  # it rests on another demo, or on several
            continue
        conclusions.append(ConclusionVerdict(conclusion, [conclusion.holds(numbers)], numbers))
    return Verdicts([page.seed], figures, conclusions)
