"""The public names. docs/api.md describes them."""

from advlab.attacks.bisection import smallest_eps
from advlab.attacks.camera import random_transform, straight_through_clip
from advlab.attacks.carlini_wagner import cw_l0, cw_l2, cw_linf
from advlab.attacks.decision import boundary, hop_skip_jump
from advlab.attacks.deepfool import deepfool
from advlab.attacks.gradient import fgsm, loss_gradient, pgd, random_signs
from advlab.attacks.greedy import greedy_l0
from advlab.attacks.jsma import jsma
from advlab.attacks.patch import apply_patch, universal_patch
from advlab.attacks.physical import eot_pgd, patch_attack
from advlab.attacks.projection import project
from advlab.attacks.score import nes, spsa, zoo
from advlab.attacks.square import square
from advlab.attacks.substitute import train_substitute
from advlab.auditing import audit
from advlab.cli.run import command_line
from advlab.core.adapter import normalized
from advlab.core.goal import VanishedGradientWarning, margin
from advlab.core.judge import Outcome, evaluate, least_likely
from advlab.core.oracle import Oracle
from advlab.core.rows import batch_size
from advlab.demos.show import show
from advlab.search.eight_bit import to_8bit
from advlab.search.minimal import minimal
from advlab.search.strongest import strongest
from advlab.search.transferable import transferable
from advlab.targets import every_target, random_targets

__all__ = [
    "Oracle",
    "Outcome",
    "VanishedGradientWarning",
    "apply_patch",
    "audit",
    "batch_size",
    "boundary",
    "command_line",
    "cw_l0",
    "cw_l2",
    "cw_linf",
    "deepfool",
    "eot_pgd",
    "evaluate",
    "every_target",
    "fgsm",
    "greedy_l0",
    "hop_skip_jump",
    "jsma",
    "least_likely",
    "loss_gradient",
    "margin",
    "minimal",
    "nes",
    "normalized",
    "patch_attack",
    "pgd",
    "project",
    "random_signs",
    "random_targets",
    "random_transform",
    "show",
    "smallest_eps",
    "spsa",
    "square",
    "straight_through_clip",
    "strongest",
    "to_8bit",
    "train_substitute",
    "transferable",
    "universal_patch",
    "zoo",
]
