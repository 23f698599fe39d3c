"""Real English from maintained packages and hub models. Needs the `english` extra."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from advlab.core.class_names import ClassNames
from advlab.core.console import require
from advlab.text.hub import HubClassifier, load_with_tokenizer
from advlab.text.lexicon import FUNCTION_WORDS, STOP_WORDS
from advlab.text.spans import Edit, Word, tokens

MASKED_MODEL = "distilbert/distilroberta-base"
JUDGE = "cross-encoder/nli-deberta-v3-xsmall"
TAGS = {"NOUN": "NN NNS", "VERB": "VB VBZ VBG VBD VBN", "ADJ": "JJ JJR JJS", "ADV": "RB"}
CONTEXT = 100  # characters that the models see on each side of a word
CANDIDATES = 16  # for one word, from each of the masked model and WordNet
VOTERS = 30  # this many of the likeliest words for a place tell its part of speech

# Set by reading the swaps that they let through in film reviews. Stricter values flip fewer texts.
LEAST_SIMILARITY = 0.25  # the cosine between two words' embeddings, unless WordNet links them
LEAST_FIT = -10  # a swap's log probability in its place
SURPRISE = 4  # and how far below that of the old word it may lie
SET_PHRASE = -2.5  # a word this likely is part of a phrase, where a rare synonym sounds wrong
RARE_SENSES = {"JJ": 3, "RB": 1}  # WordNet's rare nouns and verbs seldom fit, so they get none
LEAST_ENTAILMENT = 0.9  # the judge's probability that each text follows from the other


class RealWords:
    """A source of edits that swaps a word for one that fits its place: plight -> predicament.

    A candidate is related to the word, has its part of speech and inflection, and is ranked in
    context by a masked language model. Antonyms pass those tests too, so an edit is kept only if
    `judge`, a model of entailment, finds that each text follows from the other.
    """

    least_tries = 8  # the judge often rejects the swaps that help most

    def __init__(self, masked_model: str | Path = MASKED_MODEL, judge: str | Path = JUDGE) -> None:
        require("lemminflect", "english")
        self._masked_name = masked_model  # both are loaded for the first English word
        self._judge_name = judge
        self._swaps = cache(self._find_swaps)

    def __call__(self, text: str, words: Sequence[Word], toward: int) -> Iterator[Edit]:
        for word in words:
            before, after = _context(text, *word.span())
            if _may_be_swapped(before, word[0], after):
                for new in self._swaps(before, word[0].lower(), after):
                    yield Edit.of(word, new, "real word")

    def approves(self, text: str, edit: Edit) -> bool:
        if edit.kind != "real word":
            return True
        before, after = _context(text, edit.start, edit.end)
        old = before + edit.old + after
        new = before + edit.new + after
        judge, entailment = self._judge
        pairs = (old, new), (new, old)
        return all(judge([pair]).softmax(1)[0, entailment] >= LEAST_ENTAILMENT for pair in pairs)

    @cached_property
    def _judge(self) -> tuple[HubClassifier, int]:
        judge = HubClassifier(self._judge_name)
        entailment = ClassNames(judge.class_names).find("entailment")
        if entailment is None:
            raise ValueError(f"{self._judge_name} has no class 'entailment'; use one like {JUDGE}")
        return judge, entailment

    @cached_property
    def _masked(self) -> tuple[Any, Any, Tensor]:
        _wordnet()  # if it is missing, say so before the long download
        network, tokenizer = load_with_tokenizer(self._masked_name, "AutoModelForMaskedLM")
        embeddings = network.get_input_embeddings().weight
        return network, tokenizer, F.normalize(embeddings - embeddings.mean(0), dim=1)

    def _fit(self, before: str, after: str) -> Tensor:
        """The log probability of each of the model's tokens between these two texts."""
        network, tokenizer, _ = self._masked
        before = before.replace(tokenizer.mask_token, "")
        batch = tokenizer(before + tokenizer.mask_token + after, return_tensors="pt")
        at = batch["input_ids"][0].tolist().index(tokenizer.mask_token_id)
        head = network.get_output_embeddings()  # half of the work, of which one row is needed
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, at : at + 1]):
            return network(**batch).logits[0, 0].log_softmax(0)

    def _find_swaps(self, before: str, old: str, after: str) -> list[str]:
        _, tokenizer, embeddings = self._masked

        # The words that the masked model would put in this place, likeliest first.
        fit = self._fit(before, after)
        pieces = tokenizer.encode(f" {old}", add_special_tokens=False)
        own_fit = fit[pieces[0]].item() if len(pieces) == 1 else -math.inf
        fitting = int((fit >= max(LEAST_FIT, own_fit - SURPRISE)).sum())
        likeliest = torch.argsort(-fit)[: max(fitting, VOTERS)].tolist()
        fillers = [(token, tokenizer.decode(token).strip()) for token in likeliest]

        # The old word has, here, the part of speech that most of them can have.
        voters = [_forms(new) for _, new in fillers[:VOTERS]]
        tag = max(_forms(old), key=lambda tag: sum(tag in forms for forms in voters))
        lemma = _forms(old)[tag]

        # Keep those whose meaning is near, by their embeddings or by WordNet.
        similar = embeddings @ F.normalize(embeddings[pieces].mean(0), dim=0) >= LEAST_SIMILARITY
        related = _thesaurus(lemma, tag)
        common = [new for token, new in fillers[:fitting] if similar[token] or new in related]

        # The masked model cannot name a word of several pieces, so WordNet supplies those.
        senses = RARE_SENSES.get(tag, 0) if own_fit < SET_PHRASE else 0
        synonyms = _thesaurus(lemma, tag, senses)
        rare = [new for new in synonyms if len(tokenizer.tokenize(f" {new}")) > 1]

        common = _agreeing(common, tag, before, old, after)
        rare = _agreeing(rare, tag, before, old, after)
        return common[:CANDIDATES] + rare[:CANDIDATES]


def _agreeing(candidates: list[str], tag: str, before: str, old: str, after: str) -> list[str]:
    """Those that have the form `tag`, repeat no word nearby, and suit a preceding "a" or "an"."""
    nearby = tokens(f"{before} {old} {after}")
    taken = {lemma for word in nearby for lemma in _forms(word).values()}
    agreeing = [new for new in candidates if tag in _forms(new) and _forms(new)[tag] not in taken]
    if tokens(before)[-1:] in (["a"], ["an"]):
        return [new for new in agreeing if (new[0] in "aeiou") == (old[0] in "aeiou")]
    return agreeing


def _context(text: str, start: int, end: int) -> tuple[str, str]:
    """What stands before and after a span, without the word that the window may cut in two."""
    before = text[max(0, start - CONTEXT) : start]
    after = text[end : end + CONTEXT]
    if start > CONTEXT:
        before = before.partition(" ")[2]
    if end + CONTEXT < len(text):
        after = after.rpartition(" ")[0]
    return before, after


def _may_be_swapped(before: str, word: str, after: str) -> bool:
    """Whether it is a content word that is neither a name nor half of a hyphenated one."""
    starts_sentence = before.rstrip(' "')[-1:] in ("", ".", "!", "?", "\n")
    is_name = word.istitle() and (not starts_sentence or after.lstrip(" ")[:1].isupper())
    is_hyphenated = before.endswith("-") or after.startswith("-")
    return bool(_forms(word.lower())) and not is_name and not is_hyphenated


@cache
def _forms(word: str) -> dict[str, str]:
    """What a content word can be, as Penn Treebank tags with their lemmas: {"NNS": "film", ...}."""
    lemminflect = require("lemminflect", "english")
    if not word.islower() or word in FUNCTION_WORDS:
        return {}
    forms = {}
    for kind, tags in TAGS.items():
        for lemma in lemminflect.getAllLemmas(word, kind).get(kind, ()):
            for tag in tags.split():
                inflections = lemminflect.getInflection(lemma, tag, inflect_oov=False)
                is_mass_noun = tag == "NNS" and word == lemma  # it lists one as its own plural
                if word in inflections and not is_mass_noun:
                    forms[tag] = lemma
    return forms


def _thesaurus(lemma: str, tag: str, senses: int | None = None) -> list[str]:
    """WordNet's synonyms and similar words in the commonest senses, inflected as `tag` says."""
    inflect = require("lemminflect", "english").getInflection
    part_of_speech = {"N": "n", "V": "v", "J": "a", "R": "r"}[tag[0]]
    synsets = _wordnet().synsets(lemma, part_of_speech)[:senses]
    groups = synsets + [similar for synset in synsets for similar in synset.similar_tos()]
    names = dict.fromkeys(name for group in groups for name in group.lemma_names())
    return [form for name in names for form in inflect(name, tag, inflect_oov=False)[:1]]


@cache
def _wordnet() -> Any:
    wordnet = require("nltk.corpus", "english").wordnet
    try:
        wordnet.ensure_loaded()
    except LookupError:
        raise ValueError(
            "WordNet's data is missing; run: python -m nltk.downloader wordnet"
        ) from None
    return wordnet


def codespell_misspellings() -> dict[str, list[str]]:
    """codespell's list of real misspellings, turned round: word -> its misspellings."""
    dictionary = files(require("codespell_lib", "english")) / "data" / "dictionary.txt"
    table = defaultdict(list)
    for line in dictionary.read_text(encoding="utf-8").splitlines():
        wrong, _, right = line.partition("->")
        if wrong.isalpha() and right.isalpha():  # a comma marks one that could be several words
            table[right.lower()].append(wrong.lower())
    return dict(table)


def wordnet_synonyms(texts: Iterable[str]) -> dict[str, list[str]]:
    """Synonyms of these texts' words, in each word's commonest sense only.

    Inflected forms are left alone, because WordNet would give their synonyms uninflected.
    """
    wordnet = _wordnet()
    table = {}
    for word in sorted({token for text in texts for token in tokens(text)} - STOP_WORDS):
        senses = wordnet.lemmas(word)
        if senses and len(word) > 2 and wordnet.morphy(word, "v") in (word, None):
            names = max(senses, key=lambda sense: sense.count()).synset().lemma_names()
            table[word] = [n for n in names if n.isalpha() and n.islower() and n != word]
    return {word: others for word, others in table.items() if others}
