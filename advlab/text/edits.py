"""The edits on offer: insertion, modification and removal (Liang et al. 2018), and synonyms.

A source is any function `(text, words, toward) -> edits`. It gets a text, those of its words
that are next in turn, and the class to move toward. A check that is too slow for every edit goes
in a method `approves(text, edit)`, which the search calls before it keeps one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from numbers import Integral

from advlab.text import lexicon
from advlab.text.spans import LETTER, Edit, Word, plain, replacement_at, tokens

Source = Callable[[str, Sequence[Word], int], Iterable[Edit]]
WordTable = Mapping[str, Sequence[str]]  # a word or a phrase, and what may stand for it
Phrases = Mapping[int, Sequence[str]]  # a class, and the phrases that suggest it

TYPO_KINDS = {"typo", "misspelling", "look-alike", "flip"}
SHORTEST_TYPO = 3  # a shorter word does not survive a typo
SHORTEST_TO_CUT = 5  # and a shorter one does not survive the loss of a letter


def synonyms(table: WordTable = lexicon.SYNONYMS) -> Source:
    """film -> movie."""
    return _from_table(table, "synonym")


def misspellings(table: WordTable = lexicon.MISSPELLINGS) -> Source:
    """weird -> wierd."""
    return _from_table(table, "misspelling")


def typos() -> Source:
    """boring -> broing, borng, borring, bor ing: one slip inside a word."""
    return _inside_words(slips, "typo")


def look_alikes(table: Mapping[str, str] = lexicon.LOOK_ALIKES) -> Source:
    """film -> fi1m: one letter becomes something of a similar shape."""

    def disguises(word: str) -> list[str]:
        return [word[:i] + table[c] + word[i + 1 :] for i, c in enumerate(word) if c in table]

    return _inside_words(disguises, "look-alike")


def removals(inessential: Collection[str] = lexicon.INESSENTIAL) -> Source:
    """a really good film -> a good film."""
    known = set(map(plain, _entries(inessential)))
    return lambda text, words, toward: [removal(word) for word in words if plain(word[0]) in known]


def insertions(phrases: Phrases) -> Source:
    """a house -> a historic house: a hot phrase of the wanted class, before a hot word."""

    def before_the_word(word: Word, phrase: str) -> Edit:
        return Edit(word.start(), "", f"{phrase} ", "insertion")

    return _from_phrases(phrases, before_the_word)


def parentheticals(phrases: Phrases) -> Source:
    """a house -> a house (historic)."""

    def after_the_word(word: Word, phrase: str) -> Edit:
        return Edit(word.end(), "", f" ({phrase})", "parenthetical")

    return _from_phrases(phrases, after_the_word)


def facts(phrases: Phrases, form: str = 'See also "{}".') -> Source:
    """Add a short sentence at the end. With `form="{}"`, the phrases are whole sentences."""

    def after_the_text(word: Word, phrase: str) -> Edit:
        return Edit(len(word.string.rstrip()), "", f" {form.format(phrase)}", "fact")

    return _from_phrases(phrases, after_the_text)


def all_insertions(phrases: Phrases) -> list[Source]:
    return [insertions(phrases), parentheticals(phrases), facts(phrases)]


def default_edits(phrases: Phrases | None = None) -> list[Source]:
    """Every modification and removal and, given each class's hot phrases, every insertion."""
    inserting = all_insertions(phrases) if phrases else []
    return [*inserting, synonyms(), misspellings(), look_alikes(), typos(), removals()]


def approved(sources: Iterable[Source], text: str, edit: Edit) -> bool:
    return all(source.approves(text, edit) for source in sources if hasattr(source, "approves"))


def slips(word: str) -> list[str]:
    """Swap, drop or double a letter, or add a space, from the middle outwards. The ends stay."""
    letters = LETTER.findall(word)  # a letter moves with its accents
    length = len(letters)
    found = []
    for i in sorted(range(1, length - 1), key=lambda i: abs(i + 1 - length / 2)):
        before = letters[:i]
        letter = letters[i]
        after = letters[i + 1 :]
        if len(after) > 1:
            found.append([*before, after[0], letter, *after[1:]])
        if length >= SHORTEST_TO_CUT:
            found.append(before + after)
        found.append([*before, letter, letter, *after])
        if len(before) > 2 and len(after) > 1:
            found.append([*before, " ", letter, *after])
    return [slip for slip in dict.fromkeys(map("".join, found)) if slip != word]


def removal(word: Word) -> Edit:
    """Remove a word together with one of the spaces beside it."""
    text = word.string
    start, end = word.span()
    if text[end : end + 1] == " ":
        end += 1
    elif text[start - 1 : start] == " ":
        start -= 1
    return Edit(start, text[start:end], "", "removal")


def takes_typo(word: str) -> bool:
    letters = LETTER.findall(word)
    return SHORTEST_TYPO <= len(letters) <= 40 and all(letter[0].isalpha() for letter in letters)


def _from_table(table: WordTable, kind: str) -> Source:
    if not isinstance(table, Mapping):
        raise ValueError(f'table is {table!r:.40}; pass a dict such as {{"film": ["movie"]}}')
    starting_with: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for old, others in table.items():
        if tokens(old):
            swaps = [(old, new) for new in _entries(others) if plain(new) != plain(old)]
            starting_with[tokens(old)[0]] += swaps

    def source(text: str, words: Sequence[Word], toward: int) -> Iterator[Edit]:
        for word in words:
            for old, new in starting_with.get(plain(word[0]), ()):
                edit = replacement_at(word, old, new, kind)
                if edit:
                    yield edit

    return source


def _inside_words(variants: Callable[[str], Iterable[str]], kind: str) -> Source:
    return lambda text, words, toward: [
        Edit(word.start(), word[0], new, kind)
        for word in words
        if takes_typo(word[0]) and plain(word[0]) not in lexicon.STOP_WORDS
        for new in variants(word[0])
    ]


def _from_phrases(phrases: Phrases, place: Callable[[Word, str], Edit]) -> Source:
    if not isinstance(phrases, Mapping) or not all(isinstance(c, Integral) for c in phrases):
        raise ValueError(
            f'phrases is {phrases!r:.40}; pass a dict by class index, such as {{0: ["dull"]}}'
        )

    def source(text: str, words: Sequence[Word], toward: int) -> Iterator[Edit]:
        for word, phrase in product(words, _entries(phrases.get(toward, ()))):
            yield place(word, phrase)

    return source


def _entries(entry: Collection[str]) -> Collection[str]:
    """A lone string is one entry, not a list of letters."""
    return [entry] if isinstance(entry, str) else entry
