"""Choose the threshold from the label changes of normal inputs."""

import math
from dataclasses import dataclass

from torch import Tensor

from advlab.mutation.hypothesis import Bounds, Hypotheses, check_share

# The default delta is a quarter of the threshold. With its least value, and the least threshold
# of twice that, an input that never flips is normal after at most 147 mutants.
DELTA_SHARE = 0.25
LEAST_DELTA = 0.01
BISECTIONS = 12  # they find the threshold to 1/4096
Z_99 = 2.576  # a 99% interval reaches this many standard errors to each side


@dataclass(frozen=True)
class Calibration:
    """With `rho`, the paper's threshold; otherwise the one that gives `false_alarms`."""

    false_alarms: float = 0.05
    rho: float | None = None
    alpha: float = 0.05
    beta: float = 0.05
    delta: float | None = None
    sequential: bool = True

    def __post_init__(self) -> None:
        check_share(self.false_alarms, "false_alarms")
        check_share(self.alpha, "alpha", most=0.5)
        check_share(self.beta, "beta", most=0.5)
        if self.rho is not None:
            check_share(self.rho, "rho", most=math.inf)
        if self.delta is not None:
            check_share(self.delta, "delta", most=0.25)

    def allowed_alarms(self, n: int) -> int:
        """How many of n normal inputs may be flagged, so that new ones keep the rate on average."""
        allowed = math.floor(self.false_alarms * (n + 1) + 1e-9) - 1
        if n < 2 or (allowed < 0 and self.rho is None):
            raise ValueError(
                f"the model gives the label in y_normal for {n} inputs of x_normal, too few for "
                f"false_alarms={self.false_alarms}; pass at least "
                f"{math.ceil(1 / self.false_alarms)} such inputs, and better 1000"
            )
        return allowed

    def bounds(self, hypotheses: Hypotheses, mutants: int) -> Bounds:
        return hypotheses.sequential(mutants) if self.sequential else hypotheses.fixed(mutants)

    def fit(self, flips: Tensor) -> Hypotheses:
        return self._for_false_alarms(flips) if self.rho is None else self._papers(flips, self.rho)

    def _papers(self, flips: Tensor, rho: float) -> Hypotheses:
        """rho times the upper end of the 99% interval for the mean rate of normal inputs."""
        rates = flips.cpu().double().mean(1)
        standard_error = rates.std() / math.sqrt(len(rates))
        bound = (rates.mean() + Z_99 * standard_error).item()
        if bound == 0:
            raise ValueError("no normal input changed its label; raise rate, or leave rho out")
        if rho * bound >= 1:
            raise ValueError(f"rho={rho} puts the threshold at {rho * bound:.3g} >= 1; lower rho")
        return Hypotheses(rho * bound, self.delta or 0.1 * bound, self.alpha, self.beta)

    def _for_false_alarms(self, flips: Tensor) -> Hypotheses:
        """Bisect on the threshold, replaying the test itself on the normal inputs."""
        allowed = self.allowed_alarms(len(flips))
        mutants = flips.shape[1]
        flips = flips[flips.any(1)]  # the others can raise no alarm

        def at(threshold: float) -> Hypotheses:
            delta = self.delta or max(LEAST_DELTA, DELTA_SHARE * min(threshold, 1 - threshold))
            return Hypotheses(threshold, delta, self.alpha, self.beta)

        low = 2 * (self.delta or LEAST_DELTA)
        high = 1 - low
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            detection = self.bounds(at(middle), mutants).replay(flips)
            if detection.adversarial.sum() <= allowed:
                high = middle
            else:
                low = middle
        return at(high)
