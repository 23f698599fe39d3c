"""What every attack promises, written once so that an attack's body is only its mathematics.

A body decorated with `@attack` may assume that:
- `x` is a non-empty chunk in [0, 1], and `y` is (N,) class indices;
- `model` is an `Adapter` in eval mode (or an `Oracle` for this chunk), and gradients are on;
- each option has passed the rule of its type (options.py), and tensors are cut to the chunk;
- `seed` is private to the chunk.
It may work on `x.flatten(1)`: the model accepts that, and the result is reshaped.
"""

import functools
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar, cast, get_args, get_type_hints

import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.adapter import adapted
from advlab.core.eval_mode import safe_from_ctrl_c
from advlab.core.goal import BatchLoss
from advlab.core.options import Between, OptionRule
from advlab.core.oracle import Oracle
from advlab.core.rows import for_each_chunk
from advlab.core.seeds import derive, seed_for

Body = TypeVar("Body", bound=Callable[..., Tensor])


def attack(body: Body) -> Body:
    """Give `body(model or oracle, x, y, **options)` the contract of docs/api.md."""
    signature = inspect.signature(body)
    black_box = "oracle" in signature.parameters
    named = [p for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
    defaults = {p.name: p.default for p in named if p.default is not p.empty}
    types = get_type_hints(body, include_extras=True)

    @functools.wraps(body)
    @safe_from_ctrl_c
    def guarded(*args: Any, **options: Any) -> Tensor:
        if len(args) > 3:
            example = f"{body.__name__}(..., x, y, {named[0].name}={args[3]!r:.20})"
            raise ValueError(f"options are passed by name, as in {example}")
        if len(args) < 3:
            bound = signature.bind(*args, **options)
            args = bound.args
            options = bound.kwargs
        model, given, y = args
        if isinstance(model, Oracle) != black_box:
            fix = "wrap it: advlab.Oracle(model)" if black_box else "pass the model itself"
            raise ValueError(f"{body.__name__} cannot use a {type(model).__name__}; {fix}")
        with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
            x = checks.images(given).clamp(0, 1).contiguous()
            y = checks.labels(y, x)
            checked = {
                name: _checked(value, name, types.get(name), x, y)
                for name, value in options.items()
            }
            options = defaults | checked
            if "seed" in options:
                options["seed"] = seed_for(x, options["seed"])
            seed = options.get("seed", 0)
            target = options.get("target")
            if black_box:
                stack.enter_context(model.attacked(x, seed, y=y, target=target))
            elif len(x):
                model = stack.enter_context(adapted(model, x, seed=seed, y=y, target=target))
            x_adv = _in_chunks(body, model, x, y, options)
            return _as_given(x_adv, x, given, has_budget="eps" in options)

    return cast(Body, guarded)


def _checked(value: Any, name: str, hint: Any, x: Tensor, y: Tensor) -> Any:
    """The value after the rule in its type, such as `Count` or `Target | None`."""
    parts = get_args(hint)
    if type(None) in parts:
        return None if value is None else _checked(value, name, parts[0], x, y)
    rule = parts[-1] if parts else None
    if isinstance(rule, Between):
        return rule.checked(value, name, parts[0])
    if isinstance(rule, OptionRule):
        return rule.apply(value, name, x, y)
    return value


def _in_chunks(
    body: Callable[..., Tensor], model: Any, x: Tensor, y: Tensor, options: dict[str, Any]
) -> Tensor:
    x_adv = torch.empty_like(x)

    def attack_chunk(rows: slice) -> None:
        own = options_for(rows, options)
        if "seed" in own:
            own["seed"] = derive(own["seed"], rows.start)
        view = model[rows] if isinstance(model, Oracle) else model
        x_adv[rows] = body(view, x[rows], y[rows], **own).detach().reshape(-1, *x.shape[1:])

    for_each_chunk(x, attack_chunk, getattr(body, "passes", 1))
    return x_adv


def splits_its_own_passes(body: Body) -> Body:
    """Give `body` many chunks at once, so that the few rows that last long fill its batches."""
    vars(body)["passes"] = 32
    return body


def options_for(rows: Tensor | slice, options: dict[str, Any]) -> dict[str, Any]:
    """The options for some of the rows."""
    return {
        name: value[rows] if isinstance(value, Tensor | BatchLoss) else value
        for name, value in options.items()
    }


def _as_given(x_adv: Tensor, x: Tensor, given: Any, has_budget: bool) -> Tensor:
    """Half-precision inputs are attacked in float32. Rounding back must not exceed the budget."""
    if not isinstance(given, Tensor) or given.dtype == x.dtype:
        return x_adv
    rounded = x_adv.to(given.dtype)
    too_far = has_budget & ((rounded - x).abs() > (x_adv - x).abs())
    return rounded.nextafter(given.detach()).where(too_far, rounded)
