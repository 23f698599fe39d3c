"""The edits on offer: insertion, modification and removal (Liang et al. 2018), and synonyms.

A source is any function `(text, words, toward) -> edits`. It gets the text's words, hottest
first, and the class to move toward. Among the edits of one word, the likelier ones come first.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from advlab.text import lexicon
from advlab.text.spans import Edit, Word, plain

Source = Callable[[str, Sequence[Word], int], Iterable[Edit]]
Table = Mapping[str, Sequence[str]]  # a word in lower case, and what may stand for it
Phrases = Mapping[int, Sequence[str]]  # a class, and the phrases that suggest it

SHORTEST_TYPO = 4  # a shorter word does not survive a typo
HOT_PLACES = 3  # insertions take turns at this many of the hottest words


def synonyms(table: Table = lexicon.SYNONYMS) -> Source:
    """film -> movie."""
    return _from_table(table, "synonym")


def misspellings(table: Table = lexicon.MISSPELLINGS) -> Source:
    """weird -> wierd."""
    return _from_table(table, "misspelling")


def typos() -> Source:
    """film -> flim, flm, fillm: one slip inside a word."""
    return _inside_words(slips, "typo")


def look_alikes(table: Mapping[str, str] = lexicon.LOOK_ALIKES) -> Source:
    """film -> fi1m: one letter inside a word becomes something of a similar shape."""

    def disguises(word: str) -> Iterator[str]:
        for i in range(1, len(word) - 1):
            if word[i] in table:
                yield word[:i] + table[word[i]] + word[i + 1 :]

    return _inside_words(disguises, "look-alike")


def removals(inessential: Collection[str] = lexicon.INESSENTIAL) -> Source:
    """a really good film -> a good film."""
    return lambda text, words, toward: [
        removal(word) for word in words if plain(word[0]) in inessential
    ]


def insertions(phrases: Phrases) -> Source:
    """a house -> a historic house: a hot phrase of the wanted class, before a hot word."""
    return _from_phrases(phrases, lambda word, new: Edit(word.start(), "", f"{new} ", "insertion"))


def parentheticals(phrases: Phrases) -> Source:
    """a house -> a house (historic)."""
    return _from_phrases(
        phrases, lambda word, new: Edit(word.end(), "", f" ({new})", "parenthetical")
    )


def facts(phrases: Phrases, form: str = 'See also "{}".') -> Source:
    """Add a short sentence at the end. With `form="{}"`, the phrases are whole sentences."""
    return _from_phrases(
        phrases,
        lambda word, new: Edit(len(word.string.rstrip()), "", f" {form.format(new)}", "fact"),
    )


def default_edits(phrases: Phrases | None = None) -> list[Source]:
    """Every modification and removal and, given each class's hot phrases, every insertion."""
    inserting = [insertions(phrases), parentheticals(phrases), facts(phrases)] if phrases else []
    return [*inserting, synonyms(), misspellings(), look_alikes(), typos(), removals()]


def slips(word: str) -> list[str]:
    """Swap, drop or double a letter, from the middle outwards. The first and last stay."""
    inner = sorted(range(1, len(word) - 1), key=lambda i: abs(i + 1 - len(word) / 2))
    swapped = [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in inner if i < len(word) - 2]
    dropped = [word[:i] + word[i + 1 :] for i in inner]
    doubled = [word[: i + 1] + word[i:] for i in inner]
    return [slip for slip in dict.fromkeys(swapped + dropped + doubled) if slip != word]


def removal(word: Word) -> Edit:
    """Remove a word together with one of the spaces beside it."""
    text, (start, end) = word.string, word.span()
    if text[end : end + 1] == " ":
        end += 1
    elif text[start - 1 : start] == " ":
        start -= 1
    return Edit(start, text[start:end], "", "removal")


def takes_typo(word: str) -> bool:
    return SHORTEST_TYPO <= len(word) <= 40 and word.isalpha()


def _from_table(table: Table, kind: str) -> Source:
    def source(text: str, words: Sequence[Word], toward: int) -> Iterator[Edit]:
        for word in words:
            for new in _strings(table.get(plain(word[0]), ())):
                if plain(new) != plain(word[0]):
                    yield Edit.of(word, new, kind)

    return source


def _inside_words(variants: Callable[[str], Iterable[str]], kind: str) -> Source:
    return lambda text, words, toward: [
        Edit(word.start(), word[0], new, kind)
        for word in words
        if takes_typo(word[0])
        for new in variants(word[0])
    ]


def _from_phrases(phrases: Phrases, place: Callable[[Word, str], Edit]) -> Source:
    def source(text: str, words: Sequence[Word], toward: int) -> Iterator[Edit]:
        if hottest := words[:HOT_PLACES]:
            for turn, phrase in enumerate(_strings(phrases.get(toward, ()))):
                yield place(hottest[turn % len(hottest)], phrase)

    return source


def _strings(entry: Sequence[str]) -> Sequence[str]:
    """A lone string is one entry, not a list of letters."""
    return [entry] if isinstance(entry, str) else entry
