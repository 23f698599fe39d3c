"""Detect adversarial examples by mutating the model (Wang et al. 2019). See docs/mutation.md.

This is a subject of study and no defence: an attacker who aims deep enough escapes it.
"""

from advlab.mutation.detector import Detector
from advlab.mutation.hypothesis import Detection, Hypotheses
from advlab.mutation.operators import OPERATORS
from advlab.mutation.scores import auroc, rate_ratio, roc

__all__ = ["OPERATORS", "Detection", "Detector", "Hypotheses", "auroc", "rate_ratio", "roc"]
