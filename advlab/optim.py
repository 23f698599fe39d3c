"""torch's Adam, through its functional form."""

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Adam on a list of tensors, updated in place.

    Unlike `torch.optim.Adam` it can drop finished rows, and it does not import torch's compiler,
    which would add a second to every script.
    """

    def __init__(self, parameters: list[Tensor], betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.parameters = parameters
        self.betas = betas
        self._means = [torch.zeros_like(p) for p in parameters]
        self._squares = [torch.zeros_like(p) for p in parameters]
        self._steps = [torch.zeros((), device=p.device) for p in parameters]

    @torch.no_grad()
    def step(self, gradients: list[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        # The fused kernel walks memory in order, so each gradient needs its parameter's layout.
        gradients = [
            g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
            for g, p in zip(gradients, self.parameters, strict=True)
        ]
        adam(
            self.parameters, gradients, self._means, self._squares, [], self._steps,
            fused=True, amsgrad=False, maximize=False, beta1=self.betas[0], beta2=self.betas[1],
            lr=lr, weight_decay=weight_decay, eps=1e-8,
        )  # fmt: skip

    def keep(self, rows: Tensor) -> None:
        """Go on with only these rows of each parameter; read them from `parameters` again."""
        self.parameters = [p.detach()[rows].requires_grad_() for p in self.parameters]
        self._means = [mean[rows] for mean in self._means]
        self._squares = [square[rows] for square in self._squares]
