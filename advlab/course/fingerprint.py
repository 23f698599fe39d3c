"""A hash of all that a training depends on, if it is made of code that we know.

We know torch by its version, advlab by its source files, and models.py function by function, so
that an edit there retrains only the models that it touches. Any other code, such as a notebook's
class or a hook, might depend on anything. It has no fingerprint, and is trained every time.
"""

import hashlib
import inspect
import opcode
import platform
import sys
from collections import OrderedDict
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

PLAIN = (type(None), type(...), bool, int, float, str, bytes, slice, torch.dtype, torch.device)
# A function that uses one of these names may read a file, or a variable that it does not name.
READERS = {"open", "load", "from_file", "hub", "input", "eval", "exec", "globals", "__import__"}


class Unknown(Exception):
    """We cannot tell all that this depends on."""


def _hash_of_advlab() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


_ADVLAB_AT_IMPORT = _hash_of_advlab()


def fingerprint(model: nn.Module, recipe: object) -> str | None:
    """The hash of the model, but for the values of its weights, and of the recipe."""
    weights = {id(tensor): name for name, tensor in model.state_dict(keep_vars=True).items()}
    machine = [sys.version, platform.machine(), torch.backends.cpu.get_cpu_capability()]
    library = [str(torch.__version__), torch.backends.mkldnn.enabled, _global_hooks()]
    described: list[object] = []

    def describe(item: Any) -> object:
        if type(item) in PLAIN:
            return item
        if isinstance(item, type | FunctionType):
            if item in described:  # code may refer to itself
                return "again", described.index(item)
            described.append(item)
        return [describe(part) for part in _parts(item, weights)]

    try:
        description = describe([machine, library, model, recipe])
    except Exception:  # Unknown, or an object that cannot even be looked at
        return None
    return hashlib.sha256(ascii(description).encode()).hexdigest()


def _parts(item: Any, weights: dict[int, str]) -> list[object]:
    if type(item) in (list, tuple):
        return [type(item).__name__, *item]
    if type(item) in (set, frozenset):
        return ["set", *sorted(item, key=repr)]
    if type(item) in (dict, OrderedDict):
        return ["dict", *item.items()]
    if type(item) in (Tensor, nn.Parameter):
        values = weights.get(id(item)) or _hash_of_values(item)
        layout = [item.dtype, item.device, tuple(item.shape), item.stride()]
        return [values, layout, item.requires_grad, item._backward_hooks]
    if isinstance(item, nn.Module):
        return [type(item), vars(item)]
    if isinstance(item, CodeType):
        return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
    if inspect.isfunction(item) and item.__globals__.get("__name__") == "models":
        return _function_parts(item)
    if inspect.isclass(item) and item.__module__ == "models":
        members = vars(item).items()
        own = {name: value for name, value in members if callable(value) or name[:2] != "__"}
        return [item.__bases__, own]
    return _library_parts(item)


def _function_parts(function: FunctionType) -> list[object]:
    """A function of models.py, with the settings, functions and modules that it names."""
    names = sorted(_names_in(function.__code__))
    named = {name: function.__globals__[name] for name in names if name in function.__globals__}
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, named]


def _names_in(code: CodeType) -> set[str]:
    names = set(code.co_names)
    if names & READERS or opcode.opmap["IMPORT_NAME"] in code.co_code[::2]:
        raise Unknown
    for inner in filter(inspect.iscode, code.co_consts):
        names |= _names_in(inner)
    return names


def _library_parts(item: Any) -> list[object]:
    """A module of torch, math or advlab, or a class or function that such a module holds."""
    module = item if inspect.ismodule(item) else sys.modules[item.__module__]
    if item is not module and item is not getattr(module, item.__name__):
        raise Unknown
    package = module.__name__.partition(".")[0]
    if package in ("torch", "math", "builtins"):
        return [module.__name__, item.__name__]
    # After an edit, there is no telling whether the old source runs or the new.
    if package == "advlab" and _hash_of_advlab() == _ADVLAB_AT_IMPORT:
        return [module.__name__, item.__name__, _ADVLAB_AT_IMPORT]
    raise Unknown


def _hash_of_values(tensor: Tensor) -> str:
    values = tensor.detach().cpu().contiguous().flatten()
    return hashlib.sha256(values.view(torch.uint8).numpy().data).hexdigest()


def _global_hooks() -> list[object]:
    """The hooks on every layer and every optimiser, but for our own, which only look."""
    registries = vars(nn.modules.module) | vars(sys.modules["torch.optim.optimizer"])
    hooks = []
    for name, registry in registries.items():
        if name.startswith("_global_") and name.endswith("_hooks"):
            hooks += list(registry.values())
    return [hook for hook in hooks if not _is_advlabs(hook)]


def _is_advlabs(hook: object) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("advlab.")
