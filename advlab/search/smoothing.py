"""Let the gradient see the ReLUs that are off, but nearly on.

A robust network is often flat around x because its ReLUs are just off. The true gradient knows
nothing of them, which is why random search can beat PGD there.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

RELUS = {"relu", "relu_", "relu.default", "relu_.default"}  # the last two after torch.export


class SmoothRelus(TorchFunctionMode):
    """Inside the block, relu(z) keeps its value, but its slope is sigmoid(z / (width * mean |z|)).

    The mean is over one input's values in that layer. A width of 0 changes nothing.
    """

    def __init__(self, width: float) -> None:
        super().__init__()
        self.width = width

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_relu = self.width and args and getattr(func, "__name__", "") in RELUS
        if not (is_relu and args[0].requires_grad and args[0].ndim > 1):
            return func(*args, **kwargs)

        z: Tensor = args[0].detach()
        scale = z.abs().mean(tuple(range(1, z.ndim)), keepdim=True)
        slope = z.div(self.width * scale + 1e-7).sigmoid_()
        out = func(*args, **kwargs)
        if out.grad_fn is not None and out.grad_fn.name().startswith("Relu"):
            out.grad_fn.register_hook(lambda _, g: None if g[0] is None else (g[0] * slope,))
        return out


def smooth_relus(width: float) -> AbstractContextManager[Any]:
    """`SmoothRelus(width)`, without the cost of watching every call if the width is 0."""
    return SmoothRelus(width) if width else nullcontext()
