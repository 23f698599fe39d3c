"""Adversarial attacks that read like the lecture. See docs/api.md.

Names load on first use, so that `advlab --help` does not wait for torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "attacks.ball": ["project"],
    "attacks.bisection": ["smallest_eps"],
    "attacks.carlini_wagner": ["cw_l0", "cw_l2", "cw_linf"],
    "attacks.decision": ["boundary", "hop_skip_jump"],
    "attacks.deepfool": ["deepfool"],
    "attacks.goal": ["least_likely", "margin"],
    "attacks.gradient": ["VanishedGradientWarning", "fgsm", "loss_gradient", "pgd", "random_signs"],
    "attacks.greedy": ["greedy_l0"],
    "attacks.jsma": ["jsma"],
    "attacks.minimal": ["minimal"],
    "attacks.oracle": ["Oracle"],
    "attacks.patch": ["apply_patch", "universal_patch"],
    "attacks.physical": ["eot_pgd", "patch_attack"],
    "attacks.score": ["nes", "spsa", "zoo"],
    "attacks.square": ["square"],
    "attacks.strongest": ["strongest"],
    "auditing": ["audit"],
    "evaluation": ["Outcome", "evaluate"],
    "substitute": ["train_substitute"],
    "targets": ["every_target", "random_targets"],
    "transforms": ["random_transform", "straight_through_clip"],
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in ("text", "mutation"):
        return import_module(f"advlab.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'advlab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"advlab.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "mutation", "text"]
