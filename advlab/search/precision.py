"""Half precision, for gradients whose results something else will judge."""

import torch
from torch import Tensor

from advlab.core.adapter import Adapter, Model

LEAST_VALUES = 3 * 96 * 96  # in one input; on smaller ones, converting costs more than it saves


def quickened(model: Adapter, x: Tensor) -> Model:
    """The model in bfloat16, if that is faster for inputs like x. Its weights are not changed.

    Its logits are then off by about 1%, so it may guide a search but never judge one. The choice
    rests on the hardware and not on a timing, so that a run repeats.
    """
    is_large = x.shape[1:].numel() >= LEAST_VALUES
    if not (is_large and model.traits.form.dtype == torch.float32 and has_bfloat16(x.device)):
        return model
    works = True

    def quick(points: Tensor) -> Tensor:
        nonlocal works
        if works:
            try:
                with torch.autocast(x.device.type, torch.bfloat16):
                    return model(points)
            except (RuntimeError, TypeError):  # one of its layers has no bfloat16
                works = False
        return model(points)

    return quick


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Elsewhere torch emulates it, slowly."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # an old torch cannot tell
    return device.type == "cpu" and native is not None and native()
