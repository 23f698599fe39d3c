"""The lecture's sentiment model: logistic regression on word counts (lecture 12.3)."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from advlab.core import checks
from advlab.text.querying import Labels, checked_labels, checked_texts
from advlab.text.spans import tokens

MOST_WORDS = 2000  # rarer words are left out, because Newton's method is cubic in their number


@dataclass(frozen=True)
class BagOfWords:
    """P(class 1) = sigmoid(bias + the sum of the words' weights). An unknown word weighs 0."""

    weights: Mapping[str, float]
    bias: float = 0.0

    def __call__(self, texts: list[str]) -> Tensor:
        scores = [sum(self.weights.get(word, 0.0) for word in tokens(text)) for text in texts]
        z = self.bias + torch.tensor(scores)
        return torch.stack([-z / 2, z / 2], dim=1)  # two logits whose softmax is sigmoid(z)

    @classmethod
    def fit(cls, texts: Iterable[str], labels: Labels, *, l2: float = 1.0) -> "BagOfWords":
        """Minimise the summed cross-entropy + l2/2 * |w|^2 by Newton's method."""
        texts = checked_texts(texts)
        y = checked_labels(labels, len(texts)).double()
        checks.amount(l2, "l2")
        if l2 == 0 or set(y.tolist()) != {0, 1}:
            raise ValueError("BagOfWords needs l2 > 0, and labels with both 0 and 1 and no others")
        bags = [tokens(text) for text in texts]
        common = Counter(word for bag in bags for word in bag).most_common(MOST_WORDS)
        column = {word: i for i, (word, _) in enumerate(common)}
        x = torch.zeros(len(bags), len(column) + 1, dtype=torch.float64)  # (N, words + 1)
        cells = [(row, column[w]) for row, bag in enumerate(bags) for w in bag if w in column]
        rows, columns = torch.tensor(cells).long().reshape(-1, 2).T
        x.index_put_((rows, columns), x.new_ones(()), accumulate=True)  # count each occurrence
        x[:, -1] = 1  # the bias
        w = x.new_zeros(x.shape[1])
        for _ in range(50):
            p = torch.sigmoid(x @ w)
            gradient = x.T @ (p - y) + l2 * w
            hessian = (x.T * p * (1 - p)) @ x + l2 * torch.eye(len(w))
            w -= torch.linalg.solve(hessian, gradient)
            if gradient.abs().max() < 1e-4:
                break
        return cls(dict(zip(column, w[:-1].tolist(), strict=True)), w[-1].item())
