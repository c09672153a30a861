"""Checks a call's tensors, and names them and lays them out as PyTorch does.

The checks read no data, so they hold for meta tensors, transforms and compilers too.
They depend only on what a replay is found by, and a call that has one skips them.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from .._dispatch.calls import Call
from .._dispatch.kernels import Replay, find_replay
from .._dispatch.layouts import memory_order, sort_rows
from .._ir.programs import INFERENCE, ROW_NORMS
from ._version import INSTALLED

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_BOOL = (torch.bool,)
_PER_CHANNEL = "one value for each channel"
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# On a GPU, the group norm of earlier versions gives a contiguous result.
_GPU_GROUP_NORM_KEEPS_LAYOUT = INSTALLED >= (2, 15)
# What autocast runs in float32 on a GPU, which depends on PyTorch's version.
_WIDENED = tuple(
    op
    for op in ("group_norm", "layer_norm", "rms_norm")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{op}", "AutocastCUDA")
)


def get_shape(input: Tensor) -> Any:
    if not isinstance(input, Tensor) or input.is_nested:
        check_kind("input", input)
    return input.shape


def is_widened(op: str, tensor: Tensor) -> bool:
    """Whether autocast makes float32 of this operand, which is on a GPU."""
    is_active = op in _WIDENED and torch.is_autocast_enabled("cuda")
    return bool(is_active and tensor.element_size() == 2)


def count_channels(shape: Sequence[Any]) -> Any:
    if len(shape) < 2:
        raise ValueError(
            f"input has shape {tuple(shape)}, but needs at least 2 axes, "
            "the samples and the channels"
        )
    return shape[1]


def find_parameter_axes(op: str, axis: Any, rank: int) -> list[int]:
    """Those of x along which the usual weight runs. A row norm reduces them."""
    if isinstance(axis, tuple):
        return list(axis)
    return list(range(axis % rank, rank)) if op in ROW_NORMS else [axis % rank]


def find_parameter_shape(op: str, axis: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([shape[each] for each in find_parameter_axes(op, axis, len(shape))])


def keeps_channels_last(call: Call) -> bool:
    """Whether PyTorch's result has the memory format of x, or is always contiguous."""
    if call.op == "layer_norm" and not isinstance(call.axis, tuple):
        return False
    if call.op == "group_norm" and call.x.is_cuda and not _GPU_GROUP_NORM_KEEPS_LAYOUT:
        return False
    return call.x.dim() in _CHANNELS_LAST


def choose_format(call: Call) -> Any:
    """The memory format of PyTorch's result, on which models call `view`."""
    x = call.x
    if x.is_contiguous() or not keeps_channels_last(call):
        return torch.contiguous_format
    # In PyTorch's other norms, even the stride of an axis of size 1 counts.
    is_lenient = "batch_norm" in call.op or isinstance(call.axis, tuple)
    if is_lenient and x.is_contiguous(memory_format=_CHANNELS_LAST[x.dim()]):
        return _CHANNELS_LAST[x.dim()]
    return suggest_memory_format(x)


def lay_out(call: Call) -> bool:
    """Replaces x if a result with its order of axes would not be in that format.

    Returns whether it did.
    """
    x, format = call.x, choose_format(call)
    if x.is_contiguous(memory_format=format):
        if format == torch.contiguous_format or format == suggest_memory_format(x):
            return False
        # A convolution would take it for channels first, by an axis of size 1.
        rows = x.movedim(1, -1)
        call.replace_x(rows.flatten().view(rows.shape).movedim(-1, 1))
        return True
    # Layer and RMS norm skip the gaps between the rows of a slice.
    if call.op in ROW_NORMS and 1 in x.stride():
        axes = range(x.dim())
        order = axes if format == torch.contiguous_format else (0, *axes[2:], 1)
        shape = tuple(x.shape)
        if sort_rows(shape, memory_order(shape, x.stride())) == tuple(order):
            return False
    call.replace_x(x.contiguous(memory_format=format))
    return True


def prepare(call: Call) -> Replay | None:
    """Lays out a call on plain tensors that has no replay. It may then have one."""
    check_kind("input", call.x)
    if lay_out(call) and (replay := find_replay(call)):
        return replay
    check(call)
    return None


def check(call: Call) -> None:
    op, x, groups = call.op, call.x, call.groups
    call.check_options()
    check_kind("input", x)
    shape = tuple(x.shape)
    if op not in ROW_NORMS:
        count_channels(shape)
    _check_parameter("weight", call.scale, call)
    _check_parameter("bias", call.bias, call)
    check_like_input("skip", call.skip, x)
    check_like_input("residual", call.residual, x)
    if isinstance(call.factor, Tensor):
        _check_operand("momentum", call.factor, x, (), "since it is one number")
    unmasked = shape[:1] + shape[2:]
    _check_operand("mask", call.mask, x, unmasked, "like input without axis 1", _BOOL)

    if op == "group_norm" and (groups < 1 or shape[1] % groups != 0):
        raise ValueError(
            f"num_groups is {groups}, but must be a positive divisor of the "
            f"{shape[1]} channels of input (axis 1 of shape {shape})"
        )
    if op == "batch_norm" and shape[0] == 1 and math.prod(shape[2:]) == 1:
        raise ValueError(
            "Expected more than 1 value per channel when training, but input has shape "
            f"{shape}; use a larger batch, or the running statistics"
        )
    if op in ("batch_norm", "sync_batch_norm") and call.eps == 0:
        raise ValueError("eps must be positive during training, not 0")
    has_running(x, call.running_mean, call.running_var)
    if op == INFERENCE and not has_running(x, call.mean, call.var):
        raise ValueError(
            "evaluation needs running_mean and running_var, but they are None; "
            "pass them, or normalize by the input's own statistics"
        )


def has_running(x: Tensor, mean: Tensor | None, var: Tensor | None) -> bool:
    """Also checks them."""
    if mean is None and var is None:
        return False
    if mean is None or var is None:
        raise ValueError(
            "only one of running_mean and running_var is None; pass both or neither"
        )
    for name, each in (("running_mean", mean), ("running_var", var)):
        _check_operand(name, each, x, (x.shape[1],), _PER_CHANNEL)
    return True


def check_kind(name: str, value: object, dtypes: Sequence[Any] = _FLOATS) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a PyTorch tensor, not {type(value).__name__}")
    if value.is_nested:
        raise TypeError(f"{name} is a nested tensor; pad it to a dense one")
    if value.layout != torch.strided:
        raise TypeError(f"{name} has the layout {value.layout}; pass {name}.to_dense()")
    if value.dtype not in dtypes:
        wanted = "bool" if dtypes == _BOOL else "float16, bfloat16, float32 or float64"
        raise TypeError(f"{name} has dtype {value.dtype}; convert it to {wanted}")


def check_like_input(name: str, value: Tensor | None, x: Tensor) -> None:
    _check_operand(name, value, x, tuple(x.shape), "like input")


def check_per_channel(x: Tensor, **parameters: Tensor | None) -> None:
    """Refuses those that would broadcast. `check` does the rest."""
    for name, each in parameters.items():
        if getattr(each, "ndim", 1) != 1:
            _check_operand(name, each, x, (x.shape[1],), _PER_CHANNEL)


def _check_parameter(name: str, value: Tensor | None, call: Call) -> None:
    if value is None:
        return
    check_kind(name, value)
    op, x, rank = call.op, call.x, call.x.dim()
    shape = find_parameter_shape(op, call.axis, x.shape)
    reason = "which is normalized_shape" if op in ROW_NORMS else _PER_CHANNEL
    if value.shape != shape and op in (*ROW_NORMS, "group_norm"):
        first = find_parameter_axes(op, call.axis, rank)[0]
        # Elsewhere, fewer axes could mean the normalized ones as well as the last.
        are_last = op in ROW_NORMS and first + len(shape) == rank
        pairs = zip(reversed(value.shape), reversed(x.shape), strict=False)
        if (value.dim() == rank or (are_last and value.dim() < rank)) and all(
            size == 1 or size == wanted for size, wanted in pairs
        ):
            shape = value.shape
        axes = "" if are_last else f"have {rank} axes and "
        reason += f", or {axes}broadcast against input"
    _check_operand(name, value, x, shape, reason)


def _check_operand(
    name: str,
    value: Tensor | None,
    x: Tensor,
    shape: tuple[Any, ...],
    reason: str,
    dtypes: Sequence[Any] = _FLOATS,
) -> None:
    if value is None:
        return
    check_kind(name, value, dtypes)
    if value.device != x.device:
        raise ValueError(
            f"{name} is on {value.device}, but input is on {x.device}; "
            "move them to one device"
        )
    if value.shape != shape:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, but must have shape {shape}, "
            f"{reason}; input has shape {tuple(x.shape)}"
        )
