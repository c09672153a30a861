"""Whether PyTorch has to see the ops of a call."""

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling

_PLAIN_TYPES = frozenset([Tensor, torch.nn.Parameter, type(None), float])


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return bool(forward_ad._current_level >= 0 or _are_functorch_transforms_active())


def is_watched() -> bool:
    """Whether it must see each op, whatever the tensors."""
    return bool(
        is_compiling()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or _are_functorch_transforms_active()
    )


def is_plain(*tensors: Tensor) -> bool:
    """Whether these may be read and written behind PyTorch's back."""
    return not (
        is_watched()
        or not _PLAIN_TYPES.issuperset(map(type, tensors))
        or getattr(tensors[0], "is_meta", False)
    )


def is_batched(dy: Tensor) -> bool:
    """Whether a backward pass of ordinary calls is being mapped over many dy."""
    return not is_compiling() and (
        is_transformed() or torch._C._functorch.is_legacy_batchedtensor(dy)
    )
