"""Fuses a norm with the activation that follows it in an `nn.Sequential`.

Both stay where they are, and each still does its own job alone. The sequence joins them
for one call at a time, so a tool that replaces, slices or reads them can lose nothing.
"""

import functools
from collections.abc import Iterator
from typing import Any

from torch import nn

from . import _activations, _classes
from ._classes import Convertible, Derived, find_home, is_observed
from ._modes import needs_pytorchs_ops
from ._modules import Fused
from ._recognized import Recognized
from ._steps import Mismatch

# A `forward` from one of these does what its layer's `_run_fused` does.
_HOMES = Fused.__module__, Recognized.__module__


class Fusing(Derived):
    """The first base of the classes that `derive_fusing` makes."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _classes.reduce(self, new_fusing)


def find_activation(layer: nn.Module, following: nn.Module | None) -> str | None:
    """What `layer` may take on, in place of the module that follows it."""
    if not isinstance(layer, Convertible):
        return None
    name = _activations.identify_module(following)
    if name is None or is_observed(layer) or is_observed(following):
        return None
    is_pytorchs = find_home(type(following)) == nn.ReLU.__module__
    return name if is_pytorchs and find_home(type(layer)) in _HOMES else None


def list_pairs(sequence: nn.Sequential) -> Iterator[tuple[nn.Module, Any]]:
    layers = list(sequence)
    return zip(layers, [*layers[1:], None], strict=False)


def can_fuse(module: nn.Module) -> bool:
    """Whether it is a plain sequence in which an activation follows a norm."""
    kind: Any = type(module)
    if not isinstance(module, nn.Sequential) or not _runs_in_order(kind):
        return False
    # A slice is made by calling the class, and FSDP's `__new__` counts its bases.
    if kind.__new__ is not object.__new__:
        return False
    try:
        _classes.check_derivable(module, Fusing)
    except Mismatch:
        return False
    return any(
        isinstance(layer, Convertible) and _activations.identify_module(following)
        for layer, following in list_pairs(module)
    )


def _runs_in_order(kind: type) -> bool:
    return bool(find_home(kind) == nn.Sequential.__module__)


@functools.cache
def derive_fusing(original: Any) -> Any:
    def forward(self: Any, input: Any) -> Any:
        if needs_pytorchs_ops(self) or not _runs_in_order(original):
            return original.forward(self, input)
        pairs = list_pairs(self)
        for layer, following in pairs:
            name = find_activation(layer, following)
            can_join = name and not needs_pytorchs_ops(layer, input)
            if can_join and (y := layer._run_fused(input, name)) is not None:
                input = y
                next(pairs)
            else:
                input = layer(input)
        return input

    return _classes.derive_namesake(original, Fusing, forward)


def new_fusing(original: type) -> Any:
    """An empty sequence, for a pickle to fill."""
    return object.__new__(derive_fusing(original))
