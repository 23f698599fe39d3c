"""Attacks and behavioural tests for text classifiers (lecture 12). See docs/text.md."""

from advlab.text import checklist, edits, english, hot, sears, summary
from advlab.text.bag_of_words import BagOfWords
from advlab.text.editor import Result
from advlab.text.flips import hotflip
from advlab.text.hub import HubClassifier
from advlab.text.networks import CharCNN, WordCNN
from advlab.text.querying import predict
from advlab.text.search import attack
from advlab.text.spans import Edit
from advlab.text.synonyms import synonym_attack

__all__ = [
    "BagOfWords",
    "CharCNN",
    "Edit",
    "HubClassifier",
    "Result",
    "WordCNN",
    "attack",
    "checklist",
    "edits",
    "english",
    "hot",
    "hotflip",
    "predict",
    "sears",
    "summary",
    "synonym_attack",
]
