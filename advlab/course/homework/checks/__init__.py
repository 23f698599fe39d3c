"""The check of each task but the contest. A check raises a Mistake if the solution is wrong.

No verdict rests on advlab/algorithms/, which students are invited to edit.
"""

from collections.abc import Callable
from functools import partial

from advlab.core.seeds import Random
from advlab.course.homework.checks.carlini_wagner import check_cw_l2, check_margin
from advlab.course.homework.checks.eot import check_eot
from advlab.course.homework.checks.gradient import check_fgsm, check_pgd
from advlab.course.homework.checks.projections import check_projection
from advlab.course.homework.checks.queries import check_label_only, check_nes
from advlab.course.homework.checks.transfer import check_transfer
from advlab.course.homework.checks.trial import Solution

CHECKS: dict[str, Callable[[Solution, Random], None]] = {
    "project_linf": partial(check_projection, "linf"),
    "project_l2": partial(check_projection, "l2"),
    "project_l1": partial(check_projection, "l1"),
    "fgsm": check_fgsm,
    "pgd": check_pgd,
    "margin": check_margin,
    "cw_l2": check_cw_l2,
    "transfer_data": partial(check_transfer, disjoint=True),
    "transfer_architecture": partial(check_transfer, disjoint=False),
    "nes": check_nes,
    "label_only": check_label_only,
    "eot": check_eot,
}
