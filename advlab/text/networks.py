"""A character-level and a word-level CNN, small enough to train in seconds.

Both are embedding, convolution, maximum over positions, dropout and a linear layer (Kim 2014).
Call one on a list of texts, or on the token ids that `encode` gives.
"""

import string
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advlab.text.spans import tokens, words

# The 69 symbols of Zhang et al. 2015. With letters alone, l -> 1 could not be encoded.
ALPHABET = string.ascii_lowercase + string.digits + string.punctuation + "\n"


class _TextCNN(nn.Module):
    """Id 0 stands for padding, spaces and unknown tokens, and is embedded as zeros."""

    longest: int  # tokens read; the rest of a text is ignored

    def __init__(self, vocabulary: Sequence[str], classes: int, features: int, width: int) -> None:
        super().__init__()
        self.ids = {token: i for i, token in enumerate(vocabulary, 1)}
        self.width = width
        self.embedding = nn.Embedding(len(self.ids) + 1, features, padding_idx=0)
        self.embedding.weight.data *= 0.1  # a rare token should not start with a strong opinion
        self.filters = nn.Conv1d(features, 128, width, padding=width - 1)
        self.head = nn.Sequential(nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, classes))

    def split(self, text: str) -> Sequence[str]:
        raise NotImplementedError

    def encode(self, texts: Iterable[str]) -> Tensor:
        """Token ids, (N, positions). Every row ends in a blank, so padding changes no logit."""
        rows = [[self.ids.get(t, 0) for t in self.split(text)[: self.longest]] for text in texts]
        ids = np.zeros((len(rows), max(map(len, rows), default=0) + 1), dtype=np.int64)
        for padded, row in zip(ids, rows, strict=True):
            padded[: len(row)] = row
        return torch.from_numpy(ids).to(self.embedding.weight.device)

    def forward(self, texts: list[str] | Tensor) -> Tensor:
        ids = texts if isinstance(texts, Tensor) else self.encode(texts)
        return self.read(self.embedding(ids))

    def read(self, embedded: Tensor) -> Tensor:  # (N, positions, features) -> (N, classes)
        return self.head(self.filters(embedded.transpose(1, 2)).max(2).values)


class CharCNN(_TextCNN):
    longest = 256

    def __init__(self, classes: int, alphabet: Sequence[str] = ALPHABET) -> None:
        super().__init__(alphabet, classes, features=24, width=6)

    def split(self, text: str) -> Sequence[str]:
        # Letter by letter, because lower() lengthens a few, which would shift the positions.
        return [character.lower() for character in text[: self.longest]]

    def differentiable(
        self, texts: list[str]
    ) -> tuple[Tensor, Tensor, list[list[tuple[int, int]]]]:
        """The inputs are one-hot: (N, positions, 1 + symbols)."""
        one_hot = F.one_hot(self.encode(texts), len(self.ids) + 1).float().requires_grad_()
        spans = [[(i, i + 1) for i in range(min(len(text), self.longest))] for text in texts]
        return one_hot, self.read(one_hot @ self.embedding.weight), spans


class WordCNN(_TextCNN):
    longest = 100

    def __init__(self, classes: int, vocabulary: Sequence[str]) -> None:
        super().__init__(vocabulary, classes, features=48, width=3)

    def split(self, text: str) -> Sequence[str]:
        return tokens(text)

    def differentiable(
        self, texts: list[str]
    ) -> tuple[Tensor, Tensor, list[list[tuple[int, int]]]]:
        """The inputs are the words' embeddings."""
        embedded = self.embedding(self.encode(texts)).detach().requires_grad_()
        spans = [[word.span() for word in words(text)[: self.longest]] for text in texts]
        return embedded, self.read(embedded), spans


def vocabulary_of(texts: Iterable[str], most: int = 20_000) -> list[str]:
    """The commonest words that occur at least twice."""
    counts = Counter(token for text in texts for token in tokens(text))
    return [token for token, count in counts.most_common(most) if count > 1]


def alphabet_of(texts: Iterable[str], most: int = 3000) -> list[str]:
    """`ALPHABET`, then the commonest other characters, such as accented letters and Chinese."""
    counts = Counter("".join(texts).lower())
    others = [c for c, count in counts.most_common(most) if count > 4 and c not in ALPHABET + " "]
    return [*ALPHABET, *others]
