"""What describes a call, and the calls of the kernels themselves."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._arrays import Array
from .._execution import execute, find_world
from .._plans import GRADIENT, INFER, RMS_GRADIENT, SYNC_GRADIENT, TRAIN
from .._programs import ROW_NORMS

# These are plain tuples because making a named one takes half a microsecond.
Options: TypeAlias = tuple[str, tuple[int], int, float, str, str | None]
"""The fields of `NormOptions` up to the activation."""
Inputs: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]
"""x, weight, bias, residual and mask. All but x may be None."""
Peers: TypeAlias = tuple[Any, str | None, float | None] | None
"""The process group, the layer's name and the timeout of a synchronized op."""

INFERENCE = "batch_norm_inference"
NO_UPDATE = (None, None, None, None)

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_GRADIENT_OPS = {"sync_batch_norm": SYNC_GRADIENT, "rms_norm": RMS_GRADIENT}


def lay_out(op: str, x: Tensor) -> Tensor:
    """x in one of PyTorch's memory formats, since models call `view` on the result."""
    if x.is_contiguous():
        return x
    if op in ROW_NORMS or x.dim() not in _CHANNELS_LAST or x.stride(1) != 1:
        return x.contiguous()
    return x.contiguous(memory_format=_CHANNELS_LAST[x.dim()])


def forward(
    options: Options, inputs: Inputs, running: tuple[Any, ...], peers: Peers
) -> tuple[Array, ...]:
    """Returns y and then the statistics, which on the host are NumPy arrays.

    `running` holds the mean and variance, then their update's factor as a float or
    else as a tensor.
    """
    if options[0] == INFERENCE:
        arrays = (inputs[0], *running[:2], *inputs[1:4], None)
        return execute(INFER, options, arrays, None)
    return execute(TRAIN, options, inputs + running, None, peers and find_world(*peers))


def backward(
    options: Options,
    inputs: Inputs,
    dy: Tensor,
    statistics: Sequence[Array],
    wrt: tuple[str, ...],
    peers: Peers,
) -> tuple[Tensor, ...]:
    """The gradients of x, weight, bias and residual, with None for those skipped."""
    op = _GRADIENT_OPS.get(options[0], GRADIENT)
    arrays = (*inputs, dy, None, *statistics)
    return execute(op, (*options, wrt), arrays, None, peers and find_world(*peers))
