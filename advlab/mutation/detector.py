"""The detector: a pool of mutants and a calibrated test."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from advlab.core import checks
from advlab.mutation import storage
from advlab.mutation.calibration import Calibration
from advlab.mutation.hypothesis import Detection, check_share
from advlab.mutation.network import MutableCopy
from advlab.mutation.operators import OPERATORS
from advlab.mutation.pool import Pool, make_pool

MOST_MUTANTS = 100_000


class Detector:
    """Flags inputs whose label changes under many mutants of the model. Wang et al. 2019.

        label change rate of x = share of mutants f_i with f_i(x) != f(x)

    `x_normal` and `y_normal` select the mutants and set the threshold, so keep them apart from the
    inputs that you test. Only those that the model gets right set the threshold: as in the paper,
    a misread input is one to flag. `calibration` takes the fields of `Calibration`: false_alarms,
    rho, alpha, beta, delta and sequential. The detector works on its own copy of the model.
    """

    def __init__(
        self,
        model: nn.Module,
        x_normal: Tensor,
        y_normal: Tensor,
        operator: str = "nai",
        rate: float = 0.05,
        mutants: int = 500,
        seed: int = 0,
        **calibration: Any,
    ) -> None:
        x_normal = checks.images(x_normal, "x_normal")
        y_normal = checks.labels(y_normal, x_normal, "y_normal")
        checks.choice(operator, "operator", OPERATORS)
        check_share(rate, "rate")
        checks.count(mutants, "mutants", 1)
        checks.count(seed, "seed")
        if mutants > MOST_MUTANTS:
            raise ValueError(f"mutants is {mutants}; the limit is {MOST_MUTANTS}")
        settings = Calibration(**calibration)
        network = MutableCopy(model)
        correct = network.labels(x_normal, y_normal) == y_normal
        settings.allowed_alarms(int(correct.sum()))  # refuse too few before the long work
        pool = make_pool(
            network, x_normal, y_normal, operator=operator, rate=rate, size=mutants, seed=int(seed)
        )
        self._set_up(pool, settings)

    def _set_up(self, pool: Pool, calibration: Calibration) -> "Detector":
        self.pool = pool
        self.calibration = calibration
        self.hypotheses = calibration.fit(pool.normal_flips)
        self.bounds = calibration.bounds(self.hypotheses, len(pool.mutants))
        return self

    def calibrated(self, **calibration: Any) -> "Detector":
        """A detector with the same mutants and another test. It runs no model."""
        return object.__new__(Detector)._set_up(self.pool, Calibration(**calibration))

    def label_changes(self, x: Tensor) -> Tensor:
        """(N, mutants): whether each mutant changes the label of each input."""
        return self.pool.flips(self._checked(x))

    def label_change_rate(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        return self.pool.flips(x).to(x.dtype).mean(1)

    def detect(self, x: Tensor) -> Detection:
        return self.pool.decide(self._checked(x), self.bounds)

    def mutant(self, index: int) -> nn.Module:
        """One mutant as a model of its own, for example to attack it."""
        with torch.inference_mode(False):
            return self.pool.network.module(self.pool.mutants[index])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the mutants and the calibration, but not the model, as an .npz archive."""
        storage.save(Path(path), self.pool, self.calibration)

    @classmethod
    def load(cls, path: str | PathLike[str], model: nn.Module) -> "Detector":
        """The detector that `save` wrote for this model."""
        pool, calibration = storage.load(Path(path), MutableCopy(model))
        return object.__new__(cls)._set_up(pool, calibration)

    def _checked(self, x: Tensor) -> Tensor:
        x = checks.images(x)
        if x.shape[1:] != self.pool.shape:
            batch = ", ".join(map(str, ("N", *self.pool.shape)))
            raise ValueError(f"x has shape {tuple(x.shape)}; pass a batch shaped ({batch})")
        return x
