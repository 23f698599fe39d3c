"""From what a user calls a class, in an option, a label or a folder's name, to its index."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

NO_LABEL = "-1"  # many data sets mark an example without a label so
MOSTLY = 0.8  # a label goes with another class if this share of the inputs of each do,
AT_LEAST = 4  # and at least this many


class ClassNames:
    """The names of a model's classes, in the order of its outputs. A class may have several.

    With `indices`, a number that is no name counts as an index.
    """

    def __init__(self, classes: Sequence[str | Sequence[str]], indices: bool = True) -> None:
        self._count = len(classes)
        self._indices: dict[str, set[int]] = {}
        for index, names in enumerate(classes):
            for name in [names] if isinstance(names, str) else names:
                self._indices.setdefault(_plain(name), set()).add(index)
        # With classes named 1 to 5, "1" is a name, and to read it as an index would be off by one.
        self._takes_indices = indices and not any(name.isdecimal() for name in self._indices)

    def find(self, name: str) -> int | None:
        """The index of the class with this name, or with this number. None if there is none."""
        found = sorted(self._indices.get(_plain(name), ()))
        if len(found) > 1:
            raise ValueError(f"{name!r} could be class {found[0]} or {found[-1]}; use the index")
        if found:
            return found[0]
        if not (self._takes_indices and name.isdecimal()):
            return None
        if self._count and int(name) >= self._count:
            return None
        return int(name)


def minus_one_may_be_a_class(labels: Collection[str], classes: float) -> bool:
    """Some data sets number two classes -1 and 1, or three classes -1, 0 and 1."""
    if classes == 2:
        return set(labels) == {"-1", "1"}
    return classes == 3 and {"-1"} < set(labels) <= {"-1", "0", "1"}


def renamed_classes(labels: Sequence[int], answers: Sequence[int]) -> dict[int, int]:
    """The labels that a model nearly always reads as one other class, each with that class.

    A weak model spreads its errors. One with another order of classes renames whole classes.
    """
    labelled = Counter(labels)
    answered = Counter(answers)
    renamed = {}
    for (label, answer), count in sorted(Counter(zip(labels, answers, strict=True)).items()):
        enough = max(AT_LEAST, MOSTLY * labelled[label], MOSTLY * answered[answer])
        if label != answer and count >= enough:
            renamed[label] = answer
    return renamed


def _plain(name: str) -> str:
    """A name without what file systems and habits change: case, separators and leading zeros."""
    name = unicodedata.normalize("NFKC", name).replace("_", " ").strip().casefold()
    return str(int(name)) if name.isdecimal() else name
