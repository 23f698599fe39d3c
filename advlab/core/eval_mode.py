"""Put the modules inside any callable in eval mode, and leave them as they were found."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

DEEPEST = 5  # wrappers that we look through, as in lambda -> partial -> list -> module
LONGEST = 100  # a longer list is data, not an ensemble
LIBRARIES = "torch", "numpy"  # their own code refers to nothing of the user's

_ENDS = str, float, int, nn.Module, Tensor
_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def modules_in(thing: object) -> Iterator[nn.Module]:
    """The outermost modules that a function, method, partial or other callable refers to."""
    return (part for part in referred_to(thing) if isinstance(part, nn.Module))


def referred_to(thing: object, names: Sequence[str] = (), depth: int = DEEPEST) -> Iterator[object]:
    """`thing` and what it leads to, as far as the first modules. `names` are attributes in use."""
    yield thing
    if depth and not isinstance(thing, _ENDS):
        if inspect.isfunction(function := thing.__func__ if inspect.ismethod(thing) else thing):
            names = _names_in(function.__code__)
        for part in _parts(thing, names):
            yield from referred_to(part, names, depth - 1)


def _parts(thing: object, names: Sequence[str]) -> Iterable[object]:
    if inspect.isfunction(thing):
        named = [thing.__globals__[name] for name in names if name in thing.__globals__]
        for cell in thing.__closure__ or ():
            with contextlib.suppress(ValueError):  # a variable that is not yet assigned
                named.append(cell.cell_contents)
        return [*named, *(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
    if inspect.ismethod(thing):
        owner = thing.__self__
        if isinstance(owner, nn.Module):
            return [owner, thing.__func__, *_parts(owner, names)]
        return [thing.__func__, *getattr(owner, "__dict__", {}).values()]
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, list | tuple | dict) and len(thing) <= LONGEST:
        return thing.values() if isinstance(thing, dict) else thing
    if inspect.ismodule(thing) and thing.__name__.partition(".")[0] in LIBRARIES:
        return ()
    attributes = getattr(thing, "__dict__", {})
    if callable(thing) and not isinstance(thing, type | nn.Module):
        return [type(thing).__call__, *attributes.values()]
    return [attributes[name] for name in names if name in attributes]


@functools.lru_cache
def _names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it uses, also inside comprehensions and lambdas."""
    inner = [part for part in code.co_consts if isinstance(part, CodeType)]
    return [*code.co_names, *(name for part in inner for name in _names_in(part))]


@dataclass
class _Found:
    """How a module was when we met it."""

    training: bool
    buffers: dict[str, Tensor]
    follows_eval: bool = True  # not so if `train` is the name of someone's training loop


class EvalMode:
    """Inside `with EvalMode(model)`, the model runs in eval mode, on copies of its buffers.

    `watch` also catches the modules that `modules_in` cannot see, just before each one runs.
    """

    def __init__(self, model: object, *, watch: bool = True) -> None:
        self._roots, self._watch = list(modules_in(model)), watch
        self._found: WeakKeyDictionary[nn.Module, _Found] = WeakKeyDictionary()
        self._undo = contextlib.ExitStack()

    @property
    def modules(self) -> list[nn.Module]:
        return list(self._found)

    @property
    def changed_nothing(self) -> bool:
        recurrent = any(isinstance(module, nn.RNNBase) for module in self._found)
        return not recurrent and not any(f.training or f.buffers for f in self._found.values())

    def __enter__(self) -> "EvalMode":
        self._thread = threading.get_ident()
        self._undo.callback(self._restore)
        for root in self._roots:
            self._take(root)
        compiled = any("_orig_mod" in module._modules for module in self._found)  # it would warn
        if self._watch and not compiled:
            hook = nn.modules.module.register_module_forward_pre_hook(self._before_running)
            self._undo.callback(hook.remove)
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def _before_running(self, module: nn.Module, _inputs: object) -> None:
        if _is_compiling():  # torch.compile is tracing this very hook
            return
        if module not in self._found and threading.get_ident() == self._thread:
            self._take(module)

    def _take(self, root: nn.Module) -> None:
        new = [module for module in root.modules() if module not in self._found]
        for module in new:
            self._found[module] = _Found(_is_training(module), _swap_buffers(module))
            if isinstance(module, nn.RNNBase):  # cuDNN has no gradient for these in eval mode
                cudnn = torch.backends.cudnn
                self._undo.callback(setattr, cudnn, "enabled", cudnn.enabled)
                cudnn.enabled = False
        for module in filter(_is_training, new):
            self._found[module].follows_eval = switch_to_eval(module)

    def _restore(self) -> None:
        found = list(self._found.items())
        for module, before in found:  # parents first, since `train` also sets their children
            if before.follows_eval and _is_training(module) != before.training:
                module.train(before.training)
        for module, before in found:
            if _is_training(module) != before.training:
                module.training = before.training
            for name, buffer in before.buffers.items():
                module._buffers[name] = buffer


def switch_to_eval(module: nn.Module) -> bool:
    """Return whether its own `eval` did it, which an overridden `train` may prevent."""
    with contextlib.suppress(NotImplementedError, TypeError):
        module.eval()
    followed, module.training = not module.training, False
    return followed


def _is_training(module: nn.Module) -> bool:
    return getattr(module, "training", False)  # frozen TorchScript has no such flag


def _swap_buffers(module: nn.Module) -> dict[str, Tensor]:
    """Give the module copies of its buffers, and return the originals."""
    if type(module).__module__ == nn.BatchNorm2d.__module__:  # in eval mode these only read
        return {}
    originals = {name: buffer for name, buffer in module._buffers.items() if buffer is not None}
    for name, buffer in originals.items():
        with torch.inference_mode(False):
            module._buffers[name] = buffer.clone()
    return originals
