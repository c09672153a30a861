"""Chooses how a norm runs, and gives it its derivatives.

There are three ways. Plain tensors go straight to the kernels, because an op of
`torch.library` costs more than the kernel of a megabyte. Whatever traces or intercepts
ops gets the registered ones. Transforms and higher derivatives get formulas.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._programs import GRADIENTS
from . import _calls, _formulas, _library
from ._calls import INFERENCE, NO_UPDATE, Inputs, Options, Peers

_PLAIN_TYPES = frozenset([Tensor, torch.nn.Parameter, type(None)])
_WRT = {
    needs: tuple(itertools.compress(GRADIENTS, needs))
    for needs in itertools.product([False, True], repeat=len(GRADIENTS))
}


def _is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    is_dual: bool = forward_ad._current_level >= 0
    return is_dual or torch._C._are_functorch_transforms_active()


def _is_plain(*tensors: Tensor) -> bool:
    return not (
        torch.compiler.is_compiling()
        or not _PLAIN_TYPES.issuperset(map(type, tensors))
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or tensors[0].is_meta
        or _is_transformed()
    )


def normalize(
    options: Options,
    inputs: Inputs,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    factor: float | Tensor | None = None,
    peers: Peers = None,
) -> Tensor:
    """Returns y. With a `factor`, it updates `mean` and `var` instead of using them."""
    x, weight, bias, residual, mask = inputs
    if not _is_plain(x, weight, bias, residual, mask, mean, var):
        given = [mean, var] if options[0] == INFERENCE else []
        y, *statistics = normalize_openly(options, inputs, given, peers)
        if factor is not None:
            _formulas.update_running((mean, var), statistics, factor)
        return y

    if not x.is_contiguous():
        x = _calls.lay_out(options[0], x)
    if mean is None:
        running: tuple[Any, ...] = NO_UPDATE
    elif type(factor) is float:
        running = (mean, var, factor, None)
    else:
        running = (mean, var, None, factor)
    if torch.is_grad_enabled() and (
        x.requires_grad
        or (weight is not None and weight.requires_grad)
        or (bias is not None and bias.requires_grad)
        or (residual is not None and residual.requires_grad)
    ):
        return _apply(x, weight, bias, residual, (options, mask, running, peers))
    return _calls.forward(options, (x, weight, bias, residual, mask), running, peers)[0]


def normalize_openly(
    options: Options, inputs: Inputs, given: Sequence[Tensor], peers: Peers
) -> list[Tensor]:
    """y and the statistics, from ops that PyTorch can see."""
    if _is_transformed():
        return _formulas.forward(options, inputs, given, peers)
    return _library.forward(options, inputs, given, peers)


def _save(
    ctx: Any, options: Options, inputs: Inputs, peers: Peers, *statistics: Tensor
) -> None:
    ctx.call = options, peers
    x, weight, bias, residual, mask = inputs
    # Only an activation's gradient reads them, and the caller may overwrite the rest.
    if options[5] is None:
        bias = residual = None
    ctx.save_for_backward(x, weight, bias, residual, mask, *statistics)


def _snapshot(running: Sequence[Tensor]) -> list[Tensor]:
    """A training step, or DDP's broadcast, may change them before the backward pass."""
    return [each.detach().clone() for each in running[:2]]


def _differentiate(
    ctx: Any, dy: Tensor, inputs: Inputs, statistics: Sequence[Any]
) -> Sequence[Tensor]:
    """The gradients of x, weight, bias and residual. Autograd converts their types."""
    options, peers = ctx.call
    needs = ctx.needs_input_grad[:4]
    passes_dy_on = needs[3] and options[5] is None
    wrt = _WRT[(*needs[:3], False) if passes_dy_on else needs]
    results: Sequence[Tensor]
    if not wrt:
        results = (None, None, None, None)
    elif torch.is_grad_enabled() or _is_batched(dy):
        every = _formulas.backward(options, inputs, dy, statistics, peers)
        results = [g if need else None for g, need in zip(every, needs, strict=True)]
    else:
        run = _calls.backward if _is_plain(dy, *inputs) else _library.backward
        results = run(options, inputs, dy, statistics, wrt, peers)
    return (*results[:3], dy) if passes_dy_on else results


def _is_batched(dy: Tensor) -> bool:
    """Whether a backward pass of ordinary calls is being mapped over many dy."""
    return not torch.compiler.is_compiling() and (
        _is_transformed() or torch._C._functorch.is_legacy_batchedtensor(dy)
    )


class Normalize(torch.autograd.Function):
    """Its name shows in `grad_fn` and in profiles."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor, rest: Any
    ) -> Tensor:
        options, mask, running, peers = rest
        inputs = (x, weight, bias, residual, mask)
        results = _calls.forward(options, inputs, running, peers)
        _save(ctx, options, inputs, peers)
        if options[0] == INFERENCE:
            ctx.statistics = _snapshot(running)
        else:
            ctx.statistics = results[1 : 4 if peers else 3]
        return results[0]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        return (*_differentiate(ctx, dy, ctx.saved_tensors, ctx.statistics), None)


# `Function.apply` only adds what `torch.func` needs, and `_is_plain` has ruled it out.
_apply = super(torch.autograd.Function, Normalize).apply


def _setup_op(op: str, ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    options, tensors, given, peers = _library.unpack(op, inputs)
    ctx.mark_non_differentiable(*output[1:])
    ctx.untouched = (None, [None] * len(given), *[None] * (len(inputs) - 6))
    statistics = _snapshot(given) or output[1 : 4 if peers else 3]
    _save(ctx, options, tensors, peers, *statistics)


def _differentiate_op(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    return (*_differentiate(ctx, gradients[0], saved[:5], saved[5:]), *ctx.untouched)


_library.register(_setup_op, _differentiate_op)
