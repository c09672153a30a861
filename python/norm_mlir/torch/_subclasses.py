"""Synchronizes a batch norm whose class has a `forward` of its own.

That `forward` still runs, with all that it adds. Only its calls of PyTorch's function
go to norm's.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import _classes
from ._calls import match_batch_norm
from ._classes import Derived
from ._modes import needs_pytorchs_ops
from ._modules import SyncBatchNorm
from ._synchronized import Synchronized


class _Redirection(TorchFunctionMode):
    def __init__(self, layer: "Redirected") -> None:
        super().__init__()
        self.layer, self.was_used = layer, False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        given = match_batch_norm(function, args, kwargs or {})
        if given is None:
            return function(*args, **(kwargs or {}))
        self.was_used = True
        if self.layer._holds_stats and given.training:
            given = given._replace(running_mean=None, running_var=None)
        return Synchronized._call_batch_norm(self.layer, *given)


class Redirected(Derived, Synchronized):
    """The first base of the classes that `derive_synchronized` makes."""

    # Whether a training call that uses no batch norm of PyTorch's is an error.
    _must_call = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "activation" and isinstance(value, str) and not hasattr(self, name):
            raise AttributeError(
                f"a {type(self).__name__} keeps its own forward, which would ignore an "
                "activation; put that after the layer"
            )
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _classes.reduce(self, new_synchronized)


def _run(layer: Any, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if not (layer._holds_stats or layer._may_talk()) and needs_pytorchs_ops(
        layer, *args[:1]
    ):
        return forward(layer, *args, **kwargs)
    counter = getattr(layer, "num_batches_tracked", None) if layer.training else None
    before = counter.clone() if isinstance(counter, Tensor) else None
    redirection, counts = _Redirection(layer), False
    try:
        with redirection:
            result = forward(layer, *args, **kwargs)
        if layer.training and not redirection.was_used and layer._must_call:
            raise RuntimeError(
                f"{layer.name or 'the model'}, a {type(layer).__name__}, has trained "
                "without calling torch.nn.functional.batch_norm, so its statistics are "
                "not synchronized; make its forward call that function"
            )
        counts = not layer._holds_stats
    finally:
        if before is not None and not counts:
            layer.num_batches_tracked.copy_(before)
    return result


class _AnyRank(nn.BatchNorm2d):
    """Stands in for `nn.SyncBatchNorm` among the bases of a subclass of that one."""

    _check_input_dim = nn.SyncBatchNorm._check_input_dim
    _check_non_zero_input_channels = nn.SyncBatchNorm._check_non_zero_input_channels


def _without_pytorchs_sync(metaclass: Any) -> Any:
    """DistributedDataParallel refuses any instance of that class on a CPU."""

    class Without(metaclass):
        def mro(cls) -> list[type]:
            return [each for each in super().mro() if each is not nn.SyncBatchNorm]

    return Without


def derive(original: Any, name: str, *mixins: type) -> Any:
    """A subclass in which PyTorch's `SyncBatchNorm` acts as an ordinary batch norm."""
    bases, metaclass = (*mixins, original), type(original)
    if issubclass(original, nn.SyncBatchNorm):
        bases, metaclass = (*bases, _AnyRank), _without_pytorchs_sync(metaclass)
    return metaclass(name, bases, {"__module__": __package__})


@functools.cache
def derive_synchronized(original: Any) -> Any:
    name = f"Sync{original.__name__.removeprefix('Sync')}"
    derived = derive(original, name, Redirected)
    inherited = derived.forward

    # `super()` would fail in a lazy layer, which changes its class on the way here.
    @functools.wraps(inherited, ("__name__", "__doc__"), ())
    def forward(self: Redirected, *args: Any, **kwargs: Any) -> Any:
        return _run(self, inherited, args, kwargs)

    derived.forward, derived._original = forward, original
    for setting in ("process_group", "name", "timeout"):
        if hasattr(original, setting):
            setattr(derived, setting, getattr(original, setting))
    return SyncBatchNorm.register(derived)


def new_synchronized(original: type) -> Any:
    """An empty layer, for a pickle to fill: it cannot name a class made at run time."""
    return object.__new__(derive_synchronized(original))
