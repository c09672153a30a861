"""Whether PyTorch has to see the ops of a call."""

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _get_dispatch_mode,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling, is_exporting
from torch.fx._symbolic_trace import is_fx_symbolic_tracing

PLAIN_TENSORS = frozenset([Tensor, torch.nn.Parameter])
_PLAIN_TYPES = PLAIN_TENSORS | {type(None), float}
_KEYS = torch._C._TorchDispatchModeKey
_TRACERS = (_KEYS.FAKE, _KEYS.PROXY, _KEYS.FUNCTIONAL)


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return bool(forward_ad._current_level >= 0 or _are_functorch_transforms_active())


def is_for_onnx() -> bool:
    # `torch.onnx` is imported on first use, which takes long.
    return bool(
        (torch.jit.is_tracing() or is_exporting()) and torch.onnx.is_in_onnx_export()
    )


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


def needs_pytorchs_ops(layer: torch.nn.Module, *inputs: Tensor) -> bool:
    """Whether a converted layer must run as the original did.

    Compilers, exporters, transforms, tensor subclasses and other devices all know
    PyTorch's ops, and can do more with those than with an opaque one.
    """
    if is_compiling() or _is_tracing() or is_transformed():
        return True
    if is_fx_symbolic_tracing():
        return True
    # Dynamo may have skipped this frame, and yet compile those that it calls.
    if get_eval_frame_callback() is not None:
        return True
    if _len_torch_dispatch_stack() and any(map(_get_dispatch_mode, _TRACERS)):
        return True
    for each in inputs:
        if type(each) not in PLAIN_TENSORS or not (each.is_cpu or each.is_cuda):
            return True
    return not _PLAIN_TYPES.issuperset(map(type, layer._parameters.values()))


def record_class(kind: type) -> None:
    """Makes `torch.export` note this class for the module that it is tracing.

    Quantizers find the layers of a graph by those notes.
    """
    if is_dynamo_compiling() or not is_exporting():
        return
    mode = torch._ops._get_dispatch_mode_pre_dispatch(_KEYS.PROXY)
    if mode and (stack := mode.tracer.module_stack):
        key, (path, found) = next(reversed(stack.items()))
        if isinstance(found, type) and issubclass(found, kind):
            stack[key] = path, kind


def is_batched(dy: Tensor) -> bool:
    """Whether a backward pass of ordinary calls is being mapped over many dy."""
    return not is_compiling() and (
        is_transformed() or torch._C._functorch.is_legacy_batchedtensor(dy)
    )
