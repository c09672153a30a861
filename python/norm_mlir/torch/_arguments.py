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
from .._ir.programs import INFERENCE, ROW_NORMS
from ._version import INSTALLED

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_BOOL = (torch.bool,)
_PER_CHANNEL = "one value for each channel"
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# On a GPU, the group norm of earlier versions gives a contiguous result.
_GPU_GROUP_NORM_KEEPS_LAYOUT = INSTALLED >= (2, 15)


def count_channels(shape: Sequence[Any]) -> Any:
    if len(shape) < 2:
        raise ValueError(
            f"input has shape {tuple(shape)}, but needs at least 2 axes, "
            "the samples and the channels"
        )
    return shape[1]


def lay_out(op: str, x: Tensor) -> Tensor:
    """x in the memory format of PyTorch's result, on which models call `view`."""
    if x.is_contiguous():
        return x
    if op == "layer_norm" or x.dim() not in _CHANNELS_LAST:
        return x.contiguous()
    if op == "group_norm" and x.is_cuda and not _GPU_GROUP_NORM_KEEPS_LAYOUT:
        return x.contiguous()
    if x.is_contiguous(memory_format=_CHANNELS_LAST[x.dim()]):
        return x
    return x.contiguous(memory_format=suggest_memory_format(x))


def prepare(call: Call) -> Replay | None:
    """Lays out a call on plain tensors that has no replay. It may then have one."""
    check_kind("input", x := call.x)
    if (laid_out := lay_out(call.op, x)) is not x:
        call.replace_x(laid_out)
        if replay := find_replay(call):
            return replay
    check(call)
    return None


def check(call: Call) -> None:
    op, x, axis, groups = call.op, call.x, call.axis, call.groups
    call.check_options()
    check_kind("input", x)
    shape = tuple(x.shape)
    if op in ROW_NORMS:
        parameters, reason = shape[axis:], "which is normalized_shape"
    else:
        parameters, reason = (count_channels(shape),), _PER_CHANNEL
    _check_operand("weight", call.scale, x, parameters, reason)
    _check_operand("bias", call.bias, x, parameters, reason)
    _check_operand("residual", call.residual, x, shape, "like input")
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
