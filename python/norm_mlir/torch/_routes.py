"""Chooses how a norm runs.

There are three ways. Plain tensors go straight to the kernels, because an op of
`torch.library` costs more than the kernel of a megabyte. Whatever traces or intercepts
ops gets the registered ones. Transforms, higher derivatives and ONNX get formulas.

A call looks for a replay first. Only plain tensors that passed the checks leave one, so
finding it settles everything that depends on the tensors.
"""

from typing import Any

from torch import is_grad_enabled

from .._dispatch.calls import Call
from .._dispatch.kernels import find_replay
from . import _arguments, _formulas, _library
from ._autograd import AddAndNormalize, Normalize, apply, apply_with_skip
from ._modes import is_for_onnx, is_plain, is_transformed, is_watched


def normalize(call: Call, statistics: list[Any] | None = None) -> Any:
    """Returns y, or y and the sum with a skip. Any list receives the statistics."""
    replay = None if is_watched() else find_replay(call)
    if replay is None:
        if not is_plain(*call.arrays):
            return _normalize_openly(call, statistics)
        replay = _arguments.prepare(call)

    x, weight, bias, residual = call.x, call.scale, call.bias, call.residual
    job, skip = (call, replay, statistics), call.skip
    is_recorded = is_grad_enabled() and (
        x.requires_grad
        or (weight is not None and weight.requires_grad)
        or (bias is not None and bias.requires_grad)
        or (residual is not None and residual.requires_grad)
        or (skip is not None and skip.requires_grad)
    )
    if skip is None:
        if is_recorded:
            return apply(x, weight, bias, residual, job)
        return Normalize.forward(None, x, weight, bias, residual, job)
    if is_recorded:
        return apply_with_skip(x, weight, bias, residual, skip, job)
    return AddAndNormalize.forward(None, x, weight, bias, residual, skip, job)


def _normalize_openly(call: Call, statistics: list[Any] | None) -> Any:
    """Uses ops that PyTorch can see."""
    _arguments.check(call)
    is_spelled = is_transformed() or is_for_onnx()
    y, *others = _formulas.forward(call) if is_spelled else _library.forward(call)
    if call.running_mean is not None:
        running = call.running_mean, call.running_var
        _formulas.update_running(running, others, call.factor)
    if statistics is not None:
        statistics.extend(others)
    return y if call.skip is None else (y, others[0])
