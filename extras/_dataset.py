"""The generated digits or, with `--mnist DIR`, MNIST."""

from dataclasses import dataclass

from torch import Tensor, nn

import adv_data
import models
from advlab.course.idx import load_mnist
from advlab.demos import Page

MNIST_OPTION = {"mnist": "folder of MNIST's IDX files, in place of the generated digits"}
MNIST_TRAIN_SIZE = 10_000
USUAL_EPS = {"digits": 0.1, "MNIST": 0.2}  # under Linf


@dataclass(frozen=True)
class Dataset:
    name: str
    train: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]
    seed: int

    @classmethod
    def of(cls, page: Page) -> "Dataset":
        if page.mnist is None:
            train = adv_data.train_set(page.seed)
            test = adv_data.test_set(page.seed)
            return cls("digits", train, test, page.seed)
        train = load_mnist(page.mnist, "train", MNIST_TRAIN_SIZE)
        test = load_mnist(page.mnist, "test", adv_data.TEST_SIZE)
        return cls("MNIST", train, test, page.seed)

    def first(self, n: int) -> tuple[Tensor, Tensor]:
        """The first n test images and their labels."""
        x, y = self.test
        return x[:n], y[:n]

    def last(self, n: int) -> tuple[Tensor, Tensor]:
        """The last n test images and their labels, for an attacker to own."""
        x, y = self.test
        return x[-n:], y[-n:]

    def budget(self, eps: float | None = None) -> float:
        """`eps` if it is set, or else the usual Linf budget for these images."""
        return USUAL_EPS[self.name] if eps is None else eps

    def network(self) -> nn.Module:
        """Model A's architecture, untrained."""
        x, _ = self.test
        return models.cnn(side=x.shape[-1])

    def model(self) -> nn.Module:
        """Model A, or its like for MNIST."""
        if self.name == "digits":
            return models.load_model_a(self.seed)
        x, y = self.train
        return models.train("MNIST CNN", self.network, x, y, self.seed, epochs=4)
