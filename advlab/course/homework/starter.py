"""Homework: adversarial examples. Replace each `raise NotImplementedError` with your solution.

    advlab homework check homework.py --task NAME     is it right?
    python homework.py NAME                           what does it do to Model A?

Throughout, x is a batch of images (N, C, H, W) in [0, 1], of any size, and y holds their true
labels (N,). model(x) gives logits (N, classes), for any number of classes. Treat each of the N
examples on its own, leave the arguments unchanged, and print nothing. See HANDOUT.md.
"""

from collections.abc import Callable

import torch  # noqa: F401
import torch.nn.functional as F  # noqa: F401
from torch import Tensor, nn

HOMEWORK_VERSION = 2
HOMEWORK_TASKS: list[str] = []

Batched = Callable[[Tensor], Tensor]  # takes any number of images (M, C, H, W); a row out for each
Train = Callable[[str, Tensor, Tensor], nn.Module]  # train("cnn" or "mlp", images, labels)


def project_linf(point: Tensor, x: Tensor, eps: float) -> Tensor:
    """Bring `point` back to within eps of x in the Linf norm, then into [0, 1]. Lecture 5.1.

    delta = point - x;   return clip(x + clip(delta, -eps, eps), 0, 1)
    """
    raise NotImplementedError


def project_l2(point: Tensor, x: Tensor, eps: float) -> Tensor:
    """The same for the L2 norm, taken over all pixels of one example. Lecture 5.1.

        delta = point - x;   return clip(x + delta * min(1, eps / |delta|_2), 0, 1)

    delta may be zero.
    """
    raise NotImplementedError


def project_l1(point: Tensor, x: Tensor, eps: float) -> Tensor:
    """The same for the L1 norm. The nearest point of this ball is not a rescaled delta:

        return clip(x + sign(delta) * max(|delta| - t, 0), 0, 1)

    Each example has its own t: 0 if delta is inside the ball already, and otherwise the number
    for which sum(max(|delta| - t, 0)) = eps. That sum falls as t grows, so 30 rounds of
    bisection between 0 and max |delta| find it.
    """
    raise NotImplementedError


def fgsm(model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
    """The fast gradient sign method: untargeted, Linf. Lecture 4.1.

    g = gradient of cross_entropy(model(x), y) with respect to x
    return clip(x + eps * sign(g), 0, 1)
    """
    raise NotImplementedError


def pgd(model: nn.Module, x: Tensor, y: Tensor, eps: float, steps: int, step_size: float) -> Tensor:
    """Projected gradient descent: untargeted, Linf. Lecture 5.1.

    Start at x, or at a random point within eps of it. Then, `steps` times:

        g = gradient of cross_entropy(model(point), y) with respect to point
        point = project_linf(point + step_size * sign(g), x, eps)
    """
    raise NotImplementedError


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """The logit margin of each example, shape (N,). Lecture 6.3.

        Z_y - max over i != y of Z_i

    It is negative when the model is wrong. Keep it differentiable: cw_l2 needs its gradient.
    """
    raise NotImplementedError


def cw_l2(model: nn.Module, x: Tensor, y: Tensor, steps: int, rounds: int) -> Tensor:
    """Carlini and Wagner's L2 attack: untargeted, kappa = 0. Lecture 6.3 and 6.4.

        point = (tanh(w) + 1) / 2
        minimise over w:   |point - x|_2^2 + c * max(margin(model(point), y), 0)

    One round starts w where point is close to x, and takes `steps` steps of a new Adam (a rate
    of 0.05 works). Mind that x has pixels of exactly 0 and 1.

    Each example has its own c, at first 1, and bounds low = 0 and high = infinity. After a round,
    set high = c if any of its points was misclassified, and low = c if none was. The next c is
    (low + high) / 2, or 10 * c while high is infinite.

    Return for each example the closest misclassified point of all `rounds` rounds, or x if
    there was none.
    """
    raise NotImplementedError


def transfer_data(
    train: Train, x_train: Tensor, y_train: Tensor, x: Tensor, y: Tensor, eps: float
) -> tuple[Tensor, float]:
    """Do adversarial examples transfer between models trained on disjoint data? Lecture 9.1.

    Split the training set in halves, and get a surrogate from one and a victim from the other:
    train("cnn", images, labels) returns a trained model. Attack the surrogate alone, with your
    pgd (20 steps of eps / 4).

    Return the adversarial batch, and the share of it (0 to 1) that the victim gets wrong.
    """
    raise NotImplementedError


def transfer_architecture(
    train: Train, x_train: Tensor, y_train: Tensor, x: Tensor, y: Tensor, eps: float
) -> tuple[Tensor, float]:
    """The same for different architectures, each trained on the whole training set.

    The surrogate is an "mlp" and the victim a "cnn".
    """
    raise NotImplementedError


def nes(scores: Batched, x: Tensor, y: Tensor, eps: float, budget: int) -> Tensor:
    """PGD with the gradient estimated from queries: untargeted, Linf. Lecture 9.3.

    scores(images) gives log-probabilities (M, classes) and no gradient. Each image sent is one
    query, and you have `budget` queries for each example. Queries may stray outside [0, 1].

        loss(point) = -scores(point)[y]       one number for each example
        g = sum over 25 Gaussian u of (loss(point + sigma u) - loss(point - sigma u)) * u

    Use sigma = 0.001, and take as many PGD steps of eps / 4 as the budget pays for.
    """
    raise NotImplementedError


def label_only(labels: Batched, x: Tensor, y: Tensor, start: Tensor, budget: int) -> Tensor:
    """The simplest decision-based attack. Lecture 9.4.

    labels(images) gives only the predicted classes (M,). You have `budget` queries for each
    example. Each image in `start` is already misclassified: its predicted class is not y.

        point(t) = x + t * (start - x),   correct at t = 0 and misclassified at t = 1

    Bisect on t, and return the misclassified point closest to x.
    """
    raise NotImplementedError


def eot(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    eps: float,
    steps: int,
    step_size: float,
    transform: Batched,
    views: int,
) -> Tensor:
    """Expectation over transformation: PGD that survives a camera. Lecture 10.3.

    transform(images) is differentiable, and draws a new random view of each image on every call.
    Run PGD with the gradient, with respect to point, of

        mean over `views` draws of cross_entropy(model(transform(point)), y)
    """
    raise NotImplementedError


def transfer_hidden(models: list[nn.Module], x: Tensor, y: Tensor, eps: float) -> Tensor:
    """A contest: stay within eps of x (Linf), and fool three victims that you never see.

    x holds 300 digits. The victims were trained on other digits from the same source. Your three
    `models` have the victims' architectures, but know only the lecture's own digits.

    You earn a quarter of the task for each baseline that you reach: FGSM and PGD on models[0], PGD
    on the mean of the models' logits, and that with a larger eps than yours. More steps will not
    reach the last. It takes an idea: start from lecture 9.1 and 11.3, and from x itself.
    """
    raise NotImplementedError


if __name__ == "__main__":
    import sys

    sys.path += [".", ".."]  # if advlab is not installed, run this in its folder or just below
    from advlab.course.homework import try_out

    try_out(globals())
