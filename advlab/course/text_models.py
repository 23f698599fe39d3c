"""Train the two text CNNs, repeatably and once."""

import math
from collections.abc import Callable
from typing import TypeVar, cast

from torch import Tensor

from advlab.core.seeds import global_generator
from advlab.course import sources
from advlab.course.training import train_once
from advlab.text.networks import CharCNN, WordCNN, alphabet_of, vocabulary_of

TextCNN = TypeVar("TextCNN", CharCNN, WordCNN)

BATCH = 64
LEARNING_RATE = 0.01
FEWEST_STEPS = 150  # a small corpus needs more epochs


def train_word_cnn(texts: list[str], y: Tensor, classes: int, *, seed: int = 0) -> WordCNN:
    vocabulary = vocabulary_of(texts)
    return _train("word CNN", lambda: WordCNN(classes, vocabulary), texts, y, seed, epochs=4)


def train_char_cnn(texts: list[str], y: Tensor, classes: int, *, seed: int = 0) -> CharCNN:
    alphabet = alphabet_of(texts)
    return _train("character CNN", lambda: CharCNN(classes, alphabet), texts, y, seed, epochs=6)


def _train(
    name: str, network: Callable[[], TextCNN], texts: list[str], y: Tensor, seed: int, epochs: int
) -> TextCNN:
    with global_generator(seed):  # this copy only encodes
        ids = network().encode(texts)
    steps_an_epoch = math.ceil(len(texts) / BATCH)
    epochs = max(epochs, math.ceil(FEWEST_STEPS / steps_an_epoch))
    settings = {"epochs": epochs, "batch": BATCH, "lr": LEARNING_RATE}
    fit = sources.load("models").fit
    return cast(TextCNN, train_once(name, network, fit, ids, y, seed, settings))
