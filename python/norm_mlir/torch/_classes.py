"""Changes the class of a module in place, and back."""

import abc
import copy
import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic

from torch import nn
from torch.nn.modules import module as _module
from torch.nn.utils import parametrize

from ._steps import Mismatch

_HOOKS = (
    "_forward_hooks",
    "_forward_pre_hooks",
    "_backward_hooks",
    "_backward_pre_hooks",
)
_GLOBAL_HOOKS = [getattr(_module, f"_global{name}") for name in _HOOKS]
# accelerate keeps the `forward` that it has wrapped under the second name.
_FORWARDS = ("forward", "_old_forward")
_SPECIAL_METHODS = ("__prepare_scriptable__", "__reduce__", "__reduce_ex__")
# `torch.fx` makes one node of a module if this attribute names PyTorch's layers. In the
# ops of its `forward`, the present mode of training would be fixed for ever.
LEAF = {"__module__": nn.modules.__name__}


class Convertible(nn.Module):
    """A module of one of norm's classes.

    New attributes have their defaults in the class, so that `convert` need only change
    a module's class.
    """

    # The class that `convert` found, and the attributes that it has added.
    _original: Any = None
    _added: tuple[str, ...] = ()
    # Set by `freeze_running_stats`.
    _holds_stats = False

    def _find_option(self) -> str | None:
        """What the original class would not do, if the layer does any such thing."""
        return None

    def __prepare_scriptable__(self) -> nn.Module:
        original = get_original(self)
        if original is None or self._find_option() or is_extended(self):
            return self
        return copy_as(self, original)


class Derived(Convertible):
    """Comes before the original class, among the bases of one made at run time."""


def reduce(module: Derived, new: Callable[[type], Any]) -> tuple[Any, ...]:
    """For `__reduce_ex__`. `new` makes an empty module from the original class."""
    state = module.__getstate__()
    if isinstance(state, dict):
        state = {k: v for k, v in state.items() if k != "_holds_stats"}
    if is_extended(module):
        return object.__new__, (type(module),), state
    return new, (type(module)._original,), state


def check_derivable(module: nn.Module, mixin: type) -> None:
    """Raises `Mismatch` unless `mixin` can go before its class without harm."""
    kind = get_class(module)
    members = {
        name
        for each in kind.__mro__
        if each not in (nn.Module, Generic, object)
        for name in vars(each)
    }
    if "__init_subclass__" in members or type(kind) not in (type, abc.ABCMeta):
        raise Mismatch("its class runs code for each subclass")
    members.update(vars(module), module._parameters, module._buffers, module._modules)
    added = {n for n in dir(mixin) if not (n.startswith("__") or hasattr(nn.Module, n))}
    if clashes := members & {*added, *_SPECIAL_METHODS}:
        raise Mismatch(f"norm's class would hide its {min(clashes)}")


def derive_namesake(original: Any, mixin: type, forward: Callable[..., Any]) -> Any:
    """A subclass with the original's names, by which tools print and pick layers."""
    members = {
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__doc__": original.__doc__,
        "forward": functools.wraps(original.forward)(forward),
        "_original": original,
    }
    return type(original)(original.__name__, (mixin, original), members)


def get_class(module: nn.Module) -> Any:
    return parametrize.type_before_parametrizations(module)


def get_original(module: nn.Module) -> Any:
    """The class that it had, if `convert` has been at it."""
    if not isinstance(module, Convertible):
        return None
    return type(module)._original or module._original


def is_extended(module: Convertible) -> bool:
    """Whether a tool has given it a subclass since `convert`, as `fully_shard` does."""
    kind = get_class(module)
    is_ours = "_original" in vars(kind) or kind.__module__ == __package__
    return not (is_ours or kind is get_original(module))


def find_home(kind: Any) -> str | None:
    """The module with the code of its `forward`. A wrapper may copy `__module__`."""
    return getattr(kind.forward, "__globals__", {}).get("__name__")


def is_observed(module: nn.Module) -> bool:
    """Whether a call of it does more than run its class's `forward`."""
    state = vars(module)
    return (
        any(map(state.get, _HOOKS))
        or any(_GLOBAL_HOOKS)
        or "forward" in state
        or state.get("_compiled_call_impl") is not None
        or type(module).__call__ is not nn.Module.__call__
    )


def _is_own_forward(module: nn.Module, value: object) -> bool:
    kind: Any = type(module)
    return (
        isinstance(value, MethodType)
        and value.__self__ is module
        and value.__func__ is kind.forward
    )


def is_patched(module: nn.Module) -> bool:
    """Whether an attribute hides the class's `forward`, and would hide a new one's."""
    state = vars(module)
    return "forward" in state and not any(
        _is_own_forward(module, state.get(name)) for name in _FORWARDS
    )


def set_class(module: nn.Module, new: Any) -> None:
    state = vars(module)
    bound = [name for name in _FORWARDS if _is_own_forward(module, state.get(name))]
    if parametrize.is_parametrized(module):
        # That class holds the parametrized tensors, and copies of the layer share it.
        new = type(f"Parametrized{new.__name__}", (new,), dict(vars(type(module))))
    module.__class__ = new
    state.update({name: MethodType(new.forward, module) for name in bound})


def restore(module: Convertible, original: type) -> None:
    """Takes away what `convert` has added."""
    added = module._added
    set_class(module, original)
    for name in (*added, "_added", "_original", "_planner", "_holds_stats"):
        module.__dict__.pop(name, None)


def copy_as(module: Convertible, original: type) -> nn.Module:
    """A module of that class, with the same tensors."""
    twin = object.__new__(type(module))
    for name, value in vars(module).items():
        if isinstance(value, MethodType) and value.__self__ is module:
            value = MethodType(value.__func__, twin)
        twin.__dict__[name] = copy.copy(value) if isinstance(value, dict) else value
    restore(twin, original)
    return twin
