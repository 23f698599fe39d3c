"""Words as character spans, and edits that leave the rest of a text exactly as typed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

# Words follow Unicode's annex 29: accents, vowel signs and joiners belong to the letter before
# them, and a run of katakana is a word. In the scripts that are written without spaces (Thai, Lao,
# Myanmar, Khmer, hiragana and Chinese) each letter is a word, and a table's entry is a phrase.
_MARK = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c)[0] == "M")
_MARK = f"[{_MARK}\u00ad\u200c\u200d]"
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u309f\u3400-\u9fff\U00020000-\U0003ffff"
_KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff\uff66-\uff9f"
_RUN = rf"(?:[^\W_{_UNSPACED}{_KATAKANA}]+{_MARK}*)+"
WORD = re.compile(rf"{_RUN}(?:['\u2019]{_RUN})*|(?:[{_KATAKANA}]{_MARK}*)+|[^\W_]{_MARK}*")
LETTER = re.compile(rf".{_MARK}*")

_URL_REST = r"[^\s<>\"\u3000-\u9fff\uff00-\uffef]*"
_NO_PROSE = re.compile(
    rf"""(?<![a-z0-9@._%+-])(?:
        (?:[a-z]+://|www\.){_URL_REST}                                # a web address
        | [a-z0-9._%+-]*@[a-z0-9_-]+(?:\.[a-z0-9-]+)*                 # an e-mail address, @name
        | (?:[a-z0-9-]+\.)+(?:[a-z]{{2,}}/{_URL_REST}|(?:com|org|net|edu|gov|io|co\.[a-z]+)\b)
    ) | (?-i:\[[A-Z_]+\d*\]) | <[/|]?\w+(?:\ ?/|\|)?>                 # [SEP], </s>, <|endoftext|>
    | <\w+\ [\w-]+=[^<>]{{0,500}}> | &\#?\w{{1,8}};                   # <a href="...">, &quot;
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)

Word = re.Match[str]  # word[0] is its text; word.start() and word.end() are its span


def words(text: str) -> list[Word]:
    return list(WORD.finditer(text))


def protected(text: str, patterns: Sequence[re.Pattern[str]] = ()) -> set[int]:
    """The positions of addresses, of special tokens and of what `patterns` match."""
    matches = (match for pattern in (_NO_PROSE, *patterns) for match in pattern.finditer(text))
    return {position for match in matches for position in range(*match.span())}


def tokens(text: str) -> list[str]:
    """The words in lower case, with plain apostrophes: the form in which lists hold them."""
    return [plain(word) for word in WORD.findall(text)]


def plain(word: str) -> str:
    return unicodedata.normalize("NFC", word).lower().replace("\u2019", "'")


def blank(text: str, chosen: Iterable[Word]) -> str:
    """Overwrite words with spaces, so that the rest stays where it was."""
    return apply(text, (Edit(word.start(), word[0], " " * len(word[0])) for word in chosen))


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

    def touches(self, positions: set[int]) -> bool:
        """Whether it changes one of these characters, or inserts between two of them."""
        if not self.old:
            return {self.start - 1, self.start} <= positions
        return not positions.isdisjoint(range(self.start, self.end))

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
    """Make edits that do not clash."""
    pieces: list[str] = []
    done = 0
    for edit in sorted(edits):
        pieces += text[done : edit.start], edit.new
        done = edit.end
    return "".join([*pieces, text[done:]])


def diff(text: str, edits: Iterable[Edit]) -> str:
    """Mark the edits as `git diff --word-diff` does: a [-film-]{+flim+} about bees."""

    def marked(edit: Edit) -> Edit:
        removed = f"[-{edit.old}-]" if edit.old else ""
        added = f"{{+{edit.new}+}}" if edit.new else ""
        return edit._replace(new=removed + added)

    return apply(text, map(marked, edits))
