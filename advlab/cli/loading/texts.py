"""A sample of a user's texts, with each label as one of the model's classes."""

from collections.abc import Sequence
from dataclasses import dataclass

from advlab.core.class_names import NO_LABEL, ClassNames, minus_one_may_be_a_class
from advlab.core.seeds import Random
from advlab.text.reading import TextFile, plain_label


@dataclass(frozen=True)
class Classes:
    """The model's classes, and with `--labels` what the file calls each of them."""

    names: Sequence[str]
    spellings: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.spellings and len(self.spellings) != len(self.names):
            raise ValueError(
                f"--labels has {len(self.spellings)} names; give one for each of {self.names}"
            )

    def find(self, label: str) -> int | None:
        """A label is one of the spellings, a class's name or, without spellings, an index."""
        if not self.spellings:
            return ClassNames(self.names).find(label)
        spellings = [plain_label(spelling) for spelling in self.spellings]
        index = ClassNames(spellings, indices=False).find(label)
        if index is None:
            index = ClassNames(self.names, indices=False).find(label)
        return index

    def index(self, label: str, place: str) -> int:
        """Like `find`, but an unknown label is an error that begins with `place`."""
        index = self.find(label)
        if index is None:
            raise ValueError(
                f"{place} {label!r:.40} is none of the model's classes "
                f"({', '.join(self.names):.200}); list your labels in that order with --labels"
            )
        return index


@dataclass(frozen=True)
class Sample:
    texts: list[str]
    labels: list[int] | None  # None if the file has none
    lines: list[int]  # where each text begins in the file
    classes: dict[str, int]  # of each label, as the file spells it
    drawn_from: int  # the number of texts that could have been chosen
    unlabelled: int  # the number of rows that were skipped for their label -1


def draw_sample(data: TextFile, classes: Classes, most: int, seed: int) -> Sample:
    """At most `most` texts. They are drawn at random, since files are often sorted by label."""
    labels = data.labels or []
    index_of = _classes_of_labels(labels, data.lines, classes)
    usable = list(range(len(data.texts)))
    if index_of:  # a file in which every label is -1 has no labels
        usable = [row for row in usable if labels[row] in index_of]
    chosen = sorted(Random(seed).permutation(len(usable))[:most].tolist())
    rows = [usable[i] for i in chosen]
    return Sample(
        texts=[data.texts[row] for row in rows],
        labels=[index_of[labels[row]] for row in rows] if index_of else None,
        lines=[data.lines[row] for row in rows],
        classes=index_of,
        drawn_from=len(usable),
        unlabelled=len(data.texts) - len(usable),
    )


def _classes_of_labels(labels: list[str], lines: list[int], classes: Classes) -> dict[str, int]:
    """The class of each label but -1, unless that is a class too."""
    first_lines: dict[str, int] = {}
    for label, line in zip(labels, lines, strict=False):
        first_lines.setdefault(label, line)
    if NO_LABEL in first_lines and classes.find(NO_LABEL) is None:
        count = len(classes.names)
        if not classes.spellings and minus_one_may_be_a_class(first_lines, count):
            as_a_class = "-1 1" if count == 2 else "-1 0 1"
            as_no_label = "0 1" if count == 2 else "0 1 2"
            raise ValueError(
                f"line {first_lines[NO_LABEL]}: if the label -1 is the model's first class, pass "
                f"--labels {as_a_class}; if it means that there is no label, --labels {as_no_label}"
            )
        del first_lines[NO_LABEL]
    places = {label: f"line {line}: the label" for label, line in first_lines.items()}
    return {label: classes.index(label, place) for label, place in places.items()}
