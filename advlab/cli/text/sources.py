"""The sources of edits that the command's options ask for."""

import argparse
from importlib.util import find_spec

from advlab.cli.text.run import Run
from advlab.text import edits, english, hot
from advlab.text.reading import read_table

WORDS = "word-level"
CHARACTERS = "character-level"
INSERTIONS = "insertions (may change the label)"
LEVELS = {
    WORDS: ("real-words", "synonyms", "removals"),
    CHARACTERS: ("misspellings", "look-alikes", "typos"),
    INSERTIONS: ("insertions",),
}
KINDS = [kind for kinds in LEVELS.values() for kind in kinds]


def word_swaps(args: argparse.Namespace) -> str:
    """Real words, if the `english` extra is installed and the user gave no table."""
    if not args.synonyms and find_spec("lemminflect"):
        return "real-words"
    return "synonyms"


def sources_by_level(run: Run) -> dict[str, list[edits.Source]]:
    """Insertions are combined with the character-level edits."""
    chosen = run.args.edits or [word_swaps(run.args), "removals", *LEVELS[CHARACTERS]]
    found = {
        level: [source(kind, run) for kind in LEVELS[level] if kind in chosen]
        for level in (WORDS, CHARACTERS)
    }
    if "insertions" in chosen:
        heat = "blanking" if run.args.black_box else "gradient"
        phrases = hot.training_phrases(run.model, run.texts, run.labels, heat=heat)
        found[INSERTIONS] = edits.all_insertions(phrases) + found[CHARACTERS]
    return {level: sources for level, sources in found.items() if sources}


def source(kind: str, run: Run) -> edits.Source:
    args = run.args
    if kind == "real-words":
        return english.RealWords(*args.english_models)
    if kind == "synonyms" and args.synonyms == "wordnet":
        return edits.synonyms(english.wordnet_synonyms(run.texts))
    if kind == "synonyms" and args.synonyms:
        return edits.synonyms(read_table(args.synonyms))
    if kind == "misspellings" and args.misspellings == "codespell":
        return edits.misspellings(english.codespell_misspellings())
    if kind == "misspellings" and args.misspellings:
        return edits.misspellings(read_table(args.misspellings))
    return getattr(edits, kind.replace("-", "_"))()  # with its built-in words
