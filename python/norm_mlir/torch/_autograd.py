"""The norms' derivatives, for plain tensors and for the registered ops."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from .._dispatch.arrays import Array
from .._dispatch.calls import Call, make_call
from .._dispatch.execution import execute
from .._dispatch.kernels import find_replay
from .._ir.programs import GRADIENTS, INFERENCE, SAVED
from . import _formulas, _library
from ._calls import PYTORCH
from ._modes import is_batched, is_plain, is_watched

# By which of x, weight, bias and residual need a gradient.
_WRT = {
    needs: tuple(itertools.compress(GRADIENTS, needs))
    for needs in itertools.product([False, True], repeat=len(GRADIENTS))
}


def _save(ctx: Any, call: Call, results: Sequence[Array], is_op: bool) -> None:
    """`ctx` must not hold the call, whose tensors autograd could then not free."""
    op, activation = call.op, call.activation
    ctx.options = op, call.axis, call.groups, activation, call.eps, call.peers
    if op == INFERENCE:
        # A training step, or DDP's broadcast, may change them before the backward pass.
        statistics: Sequence[Array] = call.mean.clone(), call.var.clone()
    else:
        statistics = results[1 : 1 + len(SAVED[op])]
    # Only an activation's gradient reads the bias and the residual, and the caller may
    # overwrite what is not read.
    bias, residual = (call.bias, call.residual) if activation else (None, None)
    inputs = call.x, call.scale, bias, residual, call.mask
    if is_op:
        ctx.save_for_backward(*inputs, *statistics)
    else:
        ctx.save_for_backward(*inputs)
        # On the host they are NumPy arrays, which autograd cannot save.
        ctx.statistics = statistics


def _differentiate(
    ctx: Any, dy: Tensor, inputs: Sequence[Tensor], statistics: Sequence[Array]
) -> tuple[Any, ...]:
    """The gradients of x, weight, bias and residual. Autograd converts their types."""
    op, axis, groups, activation, eps, peers = ctx.options
    x, weight, bias, residual, mask = inputs
    wrt = _WRT[ctx.needs_input_grad[:4]]
    if passes_dy_on := activation is None and "residual" in wrt:
        wrt = wrt[:-1]
    if not wrt:
        return None, None, None, dy if passes_dy_on else None
    mean = var = count = mean_square = None
    if op == "rms_norm":
        (mean_square,) = statistics
    elif peers:
        mean, var, count = statistics
    else:
        mean, var = statistics
    call = make_call(
        op, axis, x, weight, bias, residual, activation, eps, mask=mask, groups=groups,
        dy=dy, wrt=wrt, peers=peers, caller=PYTORCH, mean=mean, var=var, count=count,
        mean_square=mean_square,
    )  # fmt: skip
    replay = None if peers or is_grad_enabled() or is_watched() else find_replay(call)
    dx, dweight, dbias, dresidual = (replay and replay(call.arrays, None)) or _run(call)
    return dx, dweight, dbias, dy if passes_dy_on else dresidual


def _run(call: Call) -> Sequence[Any]:
    if is_grad_enabled() or is_batched(call.dy):
        return _formulas.backward(call)
    if is_plain(call.dy, call.x, call.scale, call.bias, call.residual, call.mask):
        return execute(call)
    return _library.backward(call)


class Normalize(torch.autograd.Function):
    """Its name shows in `grad_fn` and in profiles."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor, job: Any
    ) -> Tensor:
        """The tensors are there for autograd to see. Without `ctx`, nothing is kept."""
        call, replay, statistics = job
        results = replay and not call.peers and replay(call.arrays, None)
        results = results or execute(call)
        if statistics is not None:
            statistics += results[1:]
        if ctx is not None:
            _save(ctx, call, results, is_op=False)
        return results[0]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        return (*_differentiate(ctx, dy, ctx.saved_tensors, ctx.statistics), None)


# `Function.apply` only adds what `torch.func` needs, and `is_watched` rules that out.
apply = super(torch.autograd.Function, Normalize).apply


def _setup_op(op: str, ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    call = _library.unpack(op, *inputs)
    ctx.mark_non_differentiable(*output[1:])
    # Autograd wants a None for each other input, and a list of them for a list.
    others = inputs[len(GRADIENTS) :]
    ctx.untouched = [[None] * len(i) if isinstance(i, list) else None for i in others]
    _save(ctx, call, output, is_op=True)


def _differentiate_op(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    x, weight, bias, residual, mask, *statistics = ctx.saved_tensors
    inputs, (dy, *_) = (x, weight, bias, residual, mask), gradients
    return (*_differentiate(ctx, dy, inputs, statistics), *ctx.untouched)


_library.register(_setup_op, _differentiate_op)
