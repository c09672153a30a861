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
from . import _activations, _arguments, _formulas, _library
from ._calls import PYTORCH
from ._modes import is_batched, is_plain, is_watched

# By which of x, weight, bias and residual need a gradient.
_WRT = {
    needs: tuple(itertools.compress(GRADIENTS, needs))
    for needs in itertools.product([False, True], repeat=len(GRADIENTS))
}


def _save(ctx: Any, call: Call, results: Sequence[Array], is_op: bool) -> None:
    """`ctx` must not hold the call, whose tensors autograd could then not free."""
    op, activation, x, weight = call.op, call.activation, call.x, call.scale
    bias, residual, y = call.bias, call.residual, None
    bias_shape = None if bias is None else bias.shape
    ctx.options = (
        op,
        call.axis,
        call.groups,
        activation,
        call.eps,
        call.eps_mode,
        call.peers,
        bias_shape,
    )
    first = 1
    if call.skip is not None:
        x, first = results[1], 2
        ctx.set_materialize_grads(False)
    if op == INFERENCE:
        # A training step, or DDP's broadcast, may change them before the backward pass.
        statistics: Sequence[Array] = call.mean.clone(), call.var.clone()
    else:
        statistics = results[first : first + len(SAVED[op])]
    # Only an activation's gradient reads the bias and the residual, and the caller may
    # overwrite what is not read.
    # With given statistics, only the weight's gradient reads x.
    is_linear = op == INFERENCE and not (weight is not None and weight.requires_grad)
    if activation is None:
        bias = residual = None
        x = None if is_linear else x
    elif activation == "relu" and is_linear:
        x, bias, residual, y = None, None, None, results[0]
    elif activation == "relu" and residual is not None:
        # y shows where ReLU was open, and the next layer is likely to save it anyway.
        bias, residual, y = None, None, results[0]
        inputs = call.x, call.skip, weight, call.bias
        if not any(each is not None and each.requires_grad for each in inputs):
            x = weight = None
    tensors = x, weight, bias, residual, call.mask, y
    if is_op:
        ctx.save_for_backward(*tensors, *statistics)
    else:
        ctx.save_for_backward(*tensors)
        # On the host they are NumPy arrays, which autograd cannot save.
        ctx.statistics = statistics


def _differentiate(
    ctx: Any,
    needs: tuple[bool, ...],
    dy: Tensor | None,
    dsum: Tensor | None,
    tensors: Sequence[Tensor],
    statistics: Sequence[Array],
) -> tuple[Any, ...]:
    """The gradients of x, weight, bias and residual. Autograd converts their types."""
    if dy is None:
        return dsum, None, None, None
    op, axis, groups, activation, eps, eps_mode, peers, bias_shape = ctx.options
    x, weight, bias, residual, mask, y = tensors
    if x is None and op == INFERENCE:
        x = dy.detach()
    if x is None:
        return None, None, None, _activations.differentiate(activation, y, dy)
    wrt = _WRT[needs]
    if passes_dy_on := activation is None and "residual" in wrt:
        wrt = wrt[:-1]
    if not wrt:
        return None, None, None, dy if passes_dy_on else None
    if bias is None and "bias" in wrt:
        bias = _stand_in_for_bias(op, axis, x, bias_shape)
    mean = var = count = mean_square = None
    if op == "rms_norm":
        (mean_square,) = statistics
    elif op == "sync_batch_norm":
        mean, var, count = statistics
    else:
        mean, var = statistics
    call = make_call(
        op, axis, x, weight, bias, residual, activation, eps, eps_mode, mask=mask,
        groups=groups, dy=dy, wrt=wrt, peers=peers, caller=PYTORCH, mean=mean, var=var,
        count=count, mean_square=mean_square, dsum=dsum if needs[0] else None, y=y,
    )  # fmt: skip
    replay = None if peers or is_grad_enabled() or is_watched() else find_replay(call)
    dx, dweight, dbias, dresidual = (replay and replay(call.arrays, None)) or _run(call)
    return dx, dweight, dbias, dy if passes_dy_on else dresidual


def _stand_in_for_bias(op: str, axis: Any, x: Tensor, shape: Any) -> Tensor | None:
    """Gives the gradient of a bias that broadcasts its shape. It is never read."""
    is_usual = shape == _arguments.find_parameter_shape(op, axis, x.shape)
    return None if is_usual else x.new_empty(shape)


def _run(call: Call) -> Sequence[Any]:
    dy, dsum = call.dy, call.dsum
    if is_grad_enabled() or is_batched(dy) or (dsum is not None and is_batched(dsum)):
        return _formulas.backward(call)
    if is_plain(
        dy, dsum, call.x, call.scale, call.bias, call.residual, call.mask, call.y
    ):
        return execute(call)
    return _library.backward(call)


class Normalize(torch.autograd.Function):
    """Its name shows in `grad_fn` and in profiles."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor, job: Any
    ) -> Any:
        """The tensors are there for autograd to see. Without `ctx`, nothing is kept."""
        call, replay, statistics = job
        results = replay and not call.peers and replay(call.arrays, None)
        results = results or execute(call)
        if statistics is not None:
            statistics += results[1:]
        if ctx is not None:
            _save(ctx, call, results, is_op=False)
        return results[0] if call.skip is None else (results[0], results[1])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        needs, tensors = ctx.needs_input_grad[:4], ctx.saved_tensors
        return (*_differentiate(ctx, needs, dy, None, tensors, ctx.statistics), None)


class AddAndNormalize(torch.autograd.Function):
    """`Normalize` with a skip, which also returns the sum."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor,
        skip: Tensor, job: Any,
    ) -> Any:  # fmt: skip
        return Normalize.forward(ctx, x, weight, bias, residual, job)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dsum: Tensor | None) -> tuple[Any, ...]:
        x, *others, skip, _ = ctx.needs_input_grad
        needs, tensors = (x or skip, *others), ctx.saved_tensors
        dx, *rest = _differentiate(ctx, needs, dy, dsum, tensors, ctx.statistics)
        # As with PyTorch's add, autograd copies a shared gradient before it adds to it.
        return dx, *rest, dx, None


# `Function.apply` only adds what `torch.func` needs, and `is_watched` rules that out.
apply = super(torch.autograd.Function, Normalize).apply
apply_with_skip = super(torch.autograd.Function, AddAndNormalize).apply


def _setup_op(op: str | None, ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    call = _library.unpack(op, *inputs)
    ctx.has_skip = call.skip is not None
    ctx.mark_non_differentiable(*output[1 + ctx.has_skip :])
    # Autograd wants a None for each other input, and a list of them for tensors.
    ctx.untouched = [None] * len(inputs)
    ctx.untouched[_library.STATISTICS] = [None] * len(inputs[_library.STATISTICS])
    _save(ctx, call, output, is_op=True)


def _differentiate_op(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    needs, dsum, saved = ctx.needs_input_grad, None, ctx.saved_tensors
    if ctx.has_skip:
        needs, dsum = (needs[0] or needs[_library.SKIP], *needs[1:]), gradients[1]
    results = list(ctx.untouched)
    results[:4] = _differentiate(
        ctx, needs[:4], gradients[0], dsum, saved[:6], saved[6:]
    )
    if ctx.has_skip:
        results[_library.SKIP] = results[0]
    return tuple(results)


_library.register(_setup_op, _differentiate_op)
