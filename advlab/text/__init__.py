"""Attacks and behavioural tests for text classifiers (lecture 12). See docs/text.md."""

from advlab.text import checklist, edits
from advlab.text.bag_of_words import BagOfWords
from advlab.text.editor import Result
from advlab.text.querying import predict
from advlab.text.search import attack
from advlab.text.spans import Edit

__all__ = ["BagOfWords", "Edit", "Result", "attack", "checklist", "edits", "predict"]
