"""Signs that a set-up is broken, so that a low rate of flips would say nothing about the model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from advlab.core.class_names import AT_LEAST, renamed_classes
from advlab.text.editor import Result

REORDER = "If the file numbers the classes in another order than the model, pass --labels."
BEYOND_CHANCE = 0.1  # a model that covers less of the way from guessing to no errors is not working


@dataclass(frozen=True)
class Finding:
    name: str
    explanation: str  # what was seen, and what to do

    def __str__(self) -> str:
        return f"Finding: {self.name}, so no rate is given. {self.explanation}"


def in_answers(
    answers: list[int], labels: list[int], names: Sequence[str], spellings: Mapping[int, str]
) -> Finding | None:
    """What is wrong with the model's answers for the texts as they are, if anything is.

    `spellings` says what the user's file calls each class.
    """
    correct = sum(answer == label for answer, label in zip(answers, labels, strict=True))
    if len(labels) - correct < AT_LEAST:  # a good model makes a few errors too
        return None
    if len(set(answers)) == 1 and len(set(labels)) > 1:
        return Finding(
            "the model gives one answer",
            f"It says {names[answers[0]]} for all {len(answers)} texts, whatever their labels. "
            "Check that it was trained for this task and language, and that --text-column is the "
            "column of texts.",
        )
    renamed = renamed_classes(labels, answers)
    if len(renamed) > 1:
        return _other_order(renamed, names, spellings)
    by_chance = _correct_by_chance(answers, labels, len(names))
    if correct - by_chance < BEYOND_CHANCE * (len(labels) - by_chance):
        return Finding(
            "the model does hardly better than guessing",
            f"It gets {correct} of {len(labels)} texts right, and guessing would get about "
            f"{by_chance:.0f}. {REORDER}",
        )
    return None


def in_reactions(answers: list[int], changed: bool, names: Sequence[str]) -> Finding | None:
    """`changed` says whether any edit changed an answer. If not, the model may have only one."""
    if changed or len(set(answers)) > 1:
        return None
    return Finding(
        "the model gave only one answer",
        f"It said {names[answers[0]]} for every text, edited or not, and so would a model that "
        "does not read them. Add texts of its other classes.",
    )


def in_attack(results: Sequence[Result], level: str) -> Finding | None:
    """An attack keeps each edit that helps even a little. If it kept none, it tested nothing."""
    attacked = [result for result in results if result.was_correct]
    if not attacked:
        return Finding(
            "there was nothing to attack",
            "The attack needs texts that the model gets right and, with --target, that are of "
            f"another class. {REORDER}",
        )
    if not any(result.edits for result in attacked):
        return Finding(
            f"no {level} edit had any effect",
            "None fits these texts, or the limits allow none. The built-in words are English: "
            "give your own with --synonyms, and check --protect and the --max options.",
        )
    return None


def _other_order(
    renamed: dict[int, int], names: Sequence[str], spellings: Mapping[int, str]
) -> Finding:
    readings = [f"{spellings[label]!r} as {names[answer]}" for label, answer in renamed.items()]
    advice = "List the file's labels in the order of the model's classes with --labels."
    if set(renamed) == set(renamed.values()):  # they only trade places, so the order is known
        label_for = {answer: label for label, answer in renamed.items()}
        order = [spellings.get(label_for.get(i, i), name) for i, name in enumerate(names)]
        quoted = [label if label.isalnum() else f'"{label}"' for label in order]
        advice = f"If that is what the labels mean, pass --labels {' '.join(quoted)}"
    return Finding(
        "the labels seem to be in another order",
        f"The model nearly always reads the label {', and '.join(readings[:3])}. {advice}",
    )


def _correct_by_chance(answers: list[int], labels: list[int], classes: int) -> float:
    """How many would be right if the same answers were dealt out at random."""
    labelled = Counter(labels)
    if len(labelled) == 1:  # then no other way of dealing them differs
        return len(labels) / classes
    answered = Counter(answers)
    return sum(labelled[label] * answered[label] for label in labelled) / len(labels)
