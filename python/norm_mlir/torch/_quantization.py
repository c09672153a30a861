"""Enters norm's layers in the tables of `torch.ao.quantization`, which go by class."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn
from torch.ao.quantization import fuser_method_mappings, quantization_mappings

from ._classes import Convertible, copy_as
from ._synchronized import SYNCHRONIZATION


def _check(layer: Convertible) -> None:
    option = layer._find_option()
    if option and (option != SYNCHRONIZATION or layer.training):
        raise RuntimeError(
            f"to fuse or quantize a {type(layer).__name__} would lose the {option}; "
            "do that to PyTorch's layer, and convert the model afterwards"
        )


def _fuse(
    method: Callable[..., Any],
    kinds: tuple[type, ...],
    is_qat: bool,
    *layers: nn.Module,
) -> Any:
    """The fused containers insist on PyTorch's classes."""
    theirs = list(layers)
    for place, layer in enumerate(layers):
        if isinstance(layer, Convertible):
            _check(layer)
            theirs[place] = copy_as(layer, kinds[place])
    return method(is_qat, *theirs)


def _derive_checked(quantized: Any) -> type:
    def from_float(layer: Convertible, use_precomputed_fake_quant: bool = False) -> Any:
        _check(layer)
        return quantized.from_float(layer, use_precomputed_fake_quant)

    members = {"from_float": staticmethod(from_float)}
    return type(quantized.__name__, (quantized,), members)


def register(ours: Mapping[type, type]) -> None:
    """`ours` has classes of norm's for some of PyTorch's."""
    fusers = fuser_method_mappings._DEFAULT_OP_LIST_TO_FUSER_METHOD
    for kinds, method in list(fusers.items()):
        converted = tuple(ours.get(kind, kind) for kind in kinds)
        fusers.setdefault(converted, functools.partial(_fuse, method, kinds))
    quantized = quantization_mappings.DEFAULT_STATIC_QUANT_MODULE_MAPPINGS
    for kind in ours.keys() & quantized.keys():
        quantized[ours[kind]] = _derive_checked(quantized[kind])
