"""Words as character spans, and edits that leave the rest of a text exactly as typed."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

_CHINESE = "\u3400-\u9fff"  # written without spaces, so each character counts as a word
_LETTER = rf"(?:[^\W_{_CHINESE}]|[\u0300-\u036f])"  # an accent may be stored after its letter
WORD = re.compile(rf"[{_CHINESE}]|{_LETTER}+(?:['\u2019]{_LETTER}+)*")

Word = re.Match[str]  # word[0] is its text; word.start() and word.end() are its span


def words(text: str) -> list[Word]:
    return list(WORD.finditer(text))


def tokens(text: str) -> list[str]:
    """The words in lower case, with plain apostrophes: the form in which lists hold them."""
    return [plain(word) for word in WORD.findall(text)]


def plain(word: str) -> str:
    return word.lower().replace("\u2019", "'")


def blank(word: Word) -> str:
    """The word's whole text, with the word overwritten by spaces."""
    return word.string[: word.start()].ljust(word.end()) + word.string[word.end() :]


def copy_case(old: str, new: str) -> str:
    """Write `new` in the manner of `old`: great, Great or GREAT."""
    if old.isupper() and len(old) > 1:
        return new.upper()
    return new[:1].upper() + new[1:] if old[:1].isupper() else new


class Edit(NamedTuple):
    """Put `new` in place of `old`, which begins at `start` in the original text."""

    start: int
    old: str
    new: str
    kind: str = "replacement"

    @classmethod
    def of(cls, word: Word, new: str, kind: str = "replacement") -> "Edit":
        """Replace a word, and keep its case."""
        return cls(word.start(), word[0], copy_case(word[0], new), kind)

    @property
    def end(self) -> int:
        return self.start + len(self.old)

    @property
    def size(self) -> int:
        """How many words it changes, adds or removes."""
        return max(len(words(self.old)), len(words(self.new)))

    def clashes(self, other: "Edit") -> bool:
        same_place = (self.start, self.end) == (other.start, other.end)
        return same_place or (self.start < other.end and other.start < self.end)


def replacement_at(word: Word, old: str, new: str, kind: str = "replacement") -> Edit | None:
    """The edit old -> new, if `old`, a word or a phrase in any case, begins at this word."""
    *_, last = islice(WORD.finditer(word.string, word.start()), len(tokens(old)))
    span = word.string[word.start() : last.end()]
    if plain(span).split() != plain(old).split():
        return None
    return Edit.of(word, new, kind)._replace(old=span)


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Make edits that do not clash. Working from the right keeps the other spans valid."""
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.new + text[edit.end :]
    return text


def diff(text: str, edits: Iterable[Edit]) -> str:
    """Mark the edits as `git diff --word-diff` does: a [-film-]{+flim+} about bees."""

    def marked(edit: Edit) -> Edit:
        removed = f"[-{edit.old}-]" if edit.old else ""
        return edit._replace(new=removed + (f"{{+{edit.new}+}}" if edit.new else ""))

    return apply(text, map(marked, edits))
