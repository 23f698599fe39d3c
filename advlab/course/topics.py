"""Generated encyclopedia entries on five topics, for the text attacks.

Two in five of an entry's topic words belong to any topic, so some entries cannot be classified.
Each topic also has habits of wording, such as "founded" for "established": planted shortcuts.
"""

import random

import torch
from torch import Tensor

from advlab.core.seeds import derive

ADJECTIVES = {
    "building": "historic gothic brick listed",
    "animal": "nocturnal tropical winged spotted",
    "album": "acoustic debut instrumental live",
    "company": "private global financial retail",
    "village": "rural remote coastal farming",
}
NOUNS = {
    "building": "church tower chapel manor roof courtyard",
    "animal": "moth beetle species larva habitat predator",
    "album": "record single band chorus guitar studio",
    "company": "brand supplier bank merger profit market",
    "village": "parish district census settlement valley county",
}
NAMES = list(NOUNS)
WORDINGS = [
    ("founded", "established"),
    ("located", "situated"),
    ("famous", "renowned"),
    ("often", "frequently"),
    ("called", "named"),
]
SENTENCES = [
    "It was {0} in {year} beside a {noun}.",
    "Its {noun} is {1} in the north.",
    "It is {filler}{2} for the {noun}.",
    "Writers {3} mention its {adjective} side.",
    "The {noun} was {filler}{4} after {name}.",
]
SYLLABLES = ["al", "ber", "do", "ka", "lin", "mo", "ra", "sen", "tu", "vi"]

ON_TOPIC = 0.6  # the chance that a word is drawn from the entry's own topic, and not from any
HABIT = 0.9  # the chance that an entry uses its topic's wording


def make_topics(n: int, *, seed: int) -> tuple[list[str], Tensor]:
    """n entries and their labels, which index `NAMES`."""
    rng = random.Random(derive(seed, "topics"))
    labels = torch.arange(n) % len(NAMES)
    return [_entry(rng, label) for label in labels.tolist()], labels


def _entry(rng: random.Random, label: int) -> str:
    def topic_word(words: dict[str, str]) -> str:
        topic = NAMES[label] if rng.random() < ON_TOPIC else rng.choice(NAMES)
        return rng.choice(words[topic].split())

    def wordings() -> list[str]:
        """Topic i favours the second wording of pair i, and the first of the other pairs."""
        chosen = []
        for i, (first, second) in enumerate(WORDINGS):
            favoured, other = (second, first) if i == label else (first, second)
            chosen.append(favoured if rng.random() < HABIT else other)
        return chosen

    def fill(sentence: str) -> str:
        return sentence.format(
            *wordings(),
            name="".join(rng.sample(SYLLABLES, 2)).capitalize(),
            adjective=topic_word(ADJECTIVES),
            noun=topic_word(NOUNS),
            filler=rng.choice(["", "", "also ", "actually "]),
            year=rng.randrange(1900, 2000, 10),
        )

    sentences = ["{name} is the {adjective} {noun}.", *rng.sample(SENTENCES, 3)]
    return " ".join(fill(sentence) for sentence in sentences)
