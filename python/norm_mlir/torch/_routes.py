"""Chooses how a norm runs.

There are three ways. Plain tensors go straight to the kernels, because an op of
`torch.library` costs more than the kernel of a megabyte. Whatever traces or intercepts
ops gets the registered ones. Transforms and higher derivatives get formulas.

A call looks for a replay first. Only plain tensors that passed the checks leave one, so
finding it settles everything that depends on the tensors.
"""

from typing import Any

from torch import Tensor, is_grad_enabled

from .._dispatch.calls import Call
from .._dispatch.kernels import find_replay
from . import _arguments, _formulas, _library
from ._autograd import Normalize, apply
from ._modes import is_plain, is_transformed, is_watched


def normalize(call: Call, statistics: list[Any] | None = None) -> Tensor:
    """Returns y, and adds the batch's statistics to any list that is given."""
    replay = None if is_watched() else find_replay(call)
    if replay is None:
        if not is_plain(*call.arrays):
            return _normalize_openly(call, statistics)
        replay = _arguments.prepare(call)

    x, weight, bias, residual = call.x, call.scale, call.bias, call.residual
    if is_grad_enabled() and (
        x.requires_grad
        or (weight is not None and weight.requires_grad)
        or (bias is not None and bias.requires_grad)
        or (residual is not None and residual.requires_grad)
    ):
        return apply(x, weight, bias, residual, (call, replay, statistics))
    return Normalize.forward(
        None, x, weight, bias, residual, (call, replay, statistics)
    )


def _normalize_openly(call: Call, statistics: list[Any] | None) -> Tensor:
    """Uses ops that PyTorch can see."""
    _arguments.check(call)
    y, *batch = _formulas.forward(call) if is_transformed() else _library.forward(call)
    if call.running_mean is not None:
        running = call.running_mean, call.running_var
        _formulas.update_running(running, batch, call.factor)
    if statistics is not None:
        statistics.extend(batch)
    return y
