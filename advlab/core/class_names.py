"""Find a class by what a user calls it: in an option, a label or the name of a folder."""

import unicodedata
from collections.abc import Sequence


class ClassNames:
    """The names of a model's classes, in the order of its outputs. A class may have several."""

    def __init__(self, classes: Sequence[str | Sequence[str]]) -> None:
        self._count = len(classes)
        self._indices: dict[str, set[int]] = {}
        for index, names in enumerate(classes):
            for name in [names] if isinstance(names, str) else names:
                self._indices.setdefault(_plain(name), set()).add(index)
        # With classes named 1 to 5, "1" is a name, and to read it as an index would be off by one.
        self.takes_indices = not any(name.isdecimal() for name in self._indices)

    def find(self, name: str) -> int | None:
        """The index of the class with this name, or with this number. None if there is none."""
        found = sorted(self._indices.get(_plain(name), ()))
        if len(found) > 1:
            raise ValueError(f"{name!r} could be class {found[0]} or {found[-1]}; use the index")
        if found:
            return found[0]
        if not (self.takes_indices and name.isdecimal()):
            return None
        if self._count and int(name) >= self._count:
            return None
        return int(name)


def _plain(name: str) -> str:
    """A name without what file systems and habits change: case, separators and leading zeros."""
    name = unicodedata.normalize("NFC", name).replace("_", " ").strip().casefold()
    return str(int(name)) if name.isdecimal() else name
