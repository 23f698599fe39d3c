"""Private random streams, so that nothing depends on torch's global generator."""

import hashlib
import itertools
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from advlab.core.rows import per_row, size

_ONE_THREAD_AT_A_TIME = threading.RLock()


def derive(seed: int, *purpose: object) -> int:
    """Return a seed for one purpose, unrelated to the seeds of all other purposes."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:7], "big")


def seed_for(x: torch.Tensor, seed: int | None) -> int:
    """The seed of one call: the same for the same batch and `seed`, and another for other data.

    With `seed=None` it is drawn from torch's global generator, so it follows `torch.manual_seed`.
    """
    if seed is None:
        return int(torch.randint(2**56, ()))
    return derive(seed, zlib.crc32(x.detach().cpu().contiguous().numpy().data))


@contextmanager
def global_generator(seed: int, device: torch.device | None = None) -> Iterator[Callable[[], bool]]:
    """Seed torch's global generator, which layers and users' code draw from, then restore it.

    The block gets a function that tells whether anything has been drawn.
    """
    generators = _global_generators(device)
    with _ONE_THREAD_AT_A_TIME:
        before = [generator.get_state() for generator in generators]
        try:
            seeded = [generator.manual_seed(seed).get_state() for generator in generators]

            def has_drawn() -> bool:
                now = [generator.get_state() for generator in generators]
                return not all(map(torch.equal, seeded, now))

            yield has_drawn
        finally:
            for generator, state in zip(generators, before, strict=True):
                generator.set_state(state)


def seeded_views(
    transform: Callable[[torch.Tensor], torch.Tensor] | None, seed: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    """A user's random transform, with a seed of its own for each call. None changes nothing.

    Other threads wait for torch's global generator only during such a call.
    """
    calls = itertools.count()

    def view(x: torch.Tensor) -> torch.Tensor:
        if transform is None:
            return x
        with global_generator(derive(seed, "view", next(calls)), x.device):
            return transform(x.clone())  # it may work in place

    return view


def _global_generators(device: torch.device | None) -> list[torch.Generator]:
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    if device is not None and device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    return generators


class Random:
    """Seeded draws with the dtype and device of the tensor `like`.

    The seed None draws from torch's global generator.
    """

    def __init__(self, seed: int | None, like: torch.Tensor | None = None) -> None:
        self.dtype = torch.float32 if like is None else like.dtype
        self.device = torch.device("cpu") if like is None else like.device
        self.generator = None if seed is None else torch.Generator(self.device).manual_seed(seed)

    def _empty(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> torch.Tensor:
        return self._empty(shape).uniform_(low, high, generator=self.generator)

    def normal(self, *shape: int) -> torch.Tensor:
        return self._empty(shape).normal_(generator=self.generator)

    def signs(self, *shape: int) -> torch.Tensor:
        return 2 * self.uniform(*shape).round() - 1

    def in_ball(self, x: torch.Tensor, eps: float | torch.Tensor, norm: str) -> torch.Tensor:
        """For each row, a point drawn uniformly from the ball around it, then clipped to [0, 1]."""
        if norm == "linf":
            return (x + per_row(eps, x) * self.uniform(*x.shape, low=-1)).clamp(0, 1)
        if norm == "l2":
            direction = self.normal(*x.shape)
        else:
            direction = self.signs(*x.shape) * torch.log1p(-self.uniform(*x.shape))
        radius = eps * self.uniform(len(x)) ** (1 / x[0].numel())  # most volume is near the surface
        scale = radius / size(direction, norm).clamp_min(1e-12)
        return (x + per_row(scale, x) * direction).clamp(0, 1)

    def integers(self, high: int, *shape: int) -> torch.Tensor:
        """Whole numbers from 0 to high - 1."""
        return torch.randint(high, shape, generator=self.generator, device=self.device)

    def permutation(self, n: int) -> torch.Tensor:
        return torch.randperm(n, generator=self.generator, device=self.device)
