"""Put the modules inside any callable in eval mode, and give them back their own mode."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.hooks import RemovableHandle

from advlab.core.buffers import Buffers

DEEPEST = 5  # wrappers that we look through, as in lambda -> partial -> list -> module
LONGEST = 100  # a longer list is data, not an ensemble
LIBRARIES = "torch", "numpy"  # their own code refers to nothing of the user's

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def modules_in(
    thing: object, names: Sequence[str] = (), depth: int = DEEPEST
) -> Iterator[nn.Module]:
    """The outermost modules that a function, method, partial or other callable refers to.

    `names` are the attributes that the code which led here makes use of.
    """
    if isinstance(thing, nn.Module):
        yield thing
    elif depth and not isinstance(thing, str | float | int | Tensor):
        function = thing.__func__ if inspect.ismethod(thing) else thing
        if inspect.isfunction(function):
            names = _names_in(function.__code__)
        for part in _parts(thing, names):
            yield from modules_in(part, names, depth - 1)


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
class _Loan:
    """How a module was when we met it, and which blocks are using it now."""

    training: bool
    buffers: Buffers
    follows_eval: bool = True  # not so if `train` is the name of someone's training loop
    borrowers: set["EvalMode"] = field(default_factory=set)


# Blocks may nest or run in threads. The first to use a module notes its mode, and the last gives
# it back.
_LOANS: WeakKeyDictionary[nn.Module, _Loan] = WeakKeyDictionary()
_OPEN: set["EvalMode"] = set()
_WITHOUT_CUDNN: set["EvalMode"] = set()  # the blocks that need it to be off
_LOCK = threading.RLock()


class EvalMode:
    """Inside `with EvalMode(model)`, every module that the model runs is in eval mode.

    A hook catches the modules that `modules_in` cannot see, just before each one runs.
    """

    def __init__(self, model: object) -> None:
        self._model = model
        self._thread = threading.get_ident()
        self._loans: WeakKeyDictionary[nn.Module, _Loan] = WeakKeyDictionary()
        self._hook: RemovableHandle | None = None

    @property
    def is_open(self) -> bool:
        return self in _OPEN

    @property
    def modules(self) -> list[nn.Module]:
        return list(self._loans)

    @property
    def buffers(self) -> list[Buffers]:
        return [loan.buffers for loan in self._loans.values()]

    def __enter__(self) -> "EvalMode":
        try:
            _OPEN.add(self)
            for root in modules_in(self._model):
                self._borrow(root)
            compiled = any("_orig_mod" in module._modules for module in self._loans)
            if not compiled:  # or torch would warn of the hook
                with _LOCK:
                    self._hook = register_module_forward_pre_hook(self._before_running)
        except BaseException:
            self._give_back()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._give_back()
        except BaseException:  # Ctrl-C came in the middle of it
            self._give_back()
            raise

    def _before_running(self, module: nn.Module, _inputs: object) -> None:
        if _is_compiling():  # torch.compile is tracing this very hook
            return
        if threading.get_ident() == self._thread and module not in self._loans:
            self._borrow(module)

    def stop_watching(self) -> None:
        """Remove the hook, which slows every module a little."""
        if self._hook is not None:
            self._hook.remove()

    def _borrow(self, root: nn.Module) -> None:
        with _LOCK:
            new = [module for module in root.modules() if module not in self._loans]
            for module in new:
                loan = _LOANS.get(module) or _Loan(_is_training(module), Buffers(module))
                self._loans[module] = loan
                loan.borrowers.add(self)
                _LOANS[module] = loan
                if isinstance(module, nn.RNNBase):
                    self._turn_off_cudnn()
            for module in filter(_is_training, new):
                self._loans[module].follows_eval = switch_to_eval(module)

    def _turn_off_cudnn(self) -> None:
        """It has no gradient for a recurrent layer in eval mode."""
        if torch.backends.cudnn.enabled or _WITHOUT_CUDNN:
            _WITHOUT_CUDNN.add(self)
            torch.backends.cudnn.enabled = False

    def _give_back(self) -> None:
        """Every step may be repeated, so a second call finishes an interrupted one."""
        with _LOCK:
            self.stop_watching()
            loans = list(self._loans.items())
            for module, loan in loans:
                loan.borrowers.discard(self)
                _set_mode(module, loan)
            for module, loan in loans:
                _set_mode(module, loan)  # a parent's own `train` may have changed it since
                if not loan.borrowers:
                    loan.buffers.give_back()
                    _LOANS.pop(module, None)
            if self in _WITHOUT_CUDNN and len(_WITHOUT_CUDNN) == 1:
                torch.backends.cudnn.enabled = True
            _WITHOUT_CUDNN.discard(self)
            self._loans.clear()
            _OPEN.discard(self)


def safe_from_ctrl_c(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Close the `EvalMode` blocks that `function` leaves open.

    `with` alone is not enough, since Ctrl-C can strike just before Python calls `__exit__`.
    """

    @functools.wraps(function)
    def safe(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        open_before = set(_OPEN)
        try:
            return function(*args, **kwargs)
        except BaseException:
            for block in _OPEN - open_before:
                if block._thread == threading.get_ident():
                    block._give_back()
            raise

    return safe


def switch_to_eval(module: nn.Module) -> bool:
    """Return whether its own `eval` did it, which an overridden `train` may prevent."""
    with contextlib.suppress(NotImplementedError, TypeError):
        module.eval()
    followed = not module.training
    module.training = False
    return followed


def _set_mode(module: nn.Module, loan: _Loan) -> None:
    training = loan.training and not loan.borrowers
    if _is_training(module) == training:
        return
    # torch's `train` would only set the flag, and those of children that are still in use too.
    has_its_own = getattr(module.train, "__func__", None) is not nn.Module.train
    if has_its_own and loan.follows_eval:
        with contextlib.suppress(NotImplementedError, TypeError):
            module.train(training)
    module.training = training


def _is_training(module: nn.Module) -> bool:
    return getattr(module, "training", False)  # frozen TorchScript has no such flag
