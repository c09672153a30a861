"""The ops as `torch.ops.norm_mlir` has them, for compilers and tensor subclasses.

All the forward ops share one schema, and so do their gradients. They change no
argument, as an op with a derivative must not.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._dispatch.calls import Call, Peers, make_call
from .._dispatch.execution import execute
from .._dispatch.kernels import find_replay
from .._ir.programs import GRADIENTS, RETURNED, ROW_NORMS, SAVED
from . import _arguments
from ._calls import PYTORCH, as_tensor, find_group

_INPUTS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor? mask"
_SETTINGS = "int axis, SymInt groups, float eps, str? activation"
_PEERS = "str? group, str? name, float? timeout"
_ARGUMENTS = f"{_INPUTS}, Tensor[] statistics, {_SETTINGS}, {_PEERS}"


def _pack(call: Call) -> tuple[Any, ...]:
    given = call.mean, call.var, call.mean_square, call.count
    statistics = [as_tensor(each) for each in given if each is not None]
    where: tuple[Any, ...] = (None, None, None)
    if (peers := call.peers) is not None:
        where = peers.comm.group_name, peers.name, peers.timeout
        # With an argument of its own, saved programs would have the wrong schema.
        statistics += [] if peers.token is None else [peers.token]
    inputs = call.x, call.scale, call.bias, call.residual, call.mask
    settings = call.axis, call.groups, call.eps, call.activation
    return *inputs, statistics, *settings, *where


def unpack(op: str, *packed: Any, **more: Any) -> Call:
    """Undoes `_pack`. `more` are the fields of a gradient."""
    x, weight, bias, residual, mask, statistics, *rest = packed
    axis, groups, eps, activation, group, name, timeout = rest
    if group is not None:
        token = None
        # A synchronized op takes no statistics forward, and three backward.
        if len(statistics) in (1, 4):
            *statistics, token = statistics
        more["peers"] = Peers(find_group(group), name, timeout, token)
    more.update(zip(SAVED[op], statistics, strict=False), mask=mask, groups=groups)
    return make_call(
        op, axis, x, weight, bias, residual, activation, eps, caller=PYTORCH, **more
    )


def forward(call: Call) -> list[Tensor]:
    """y, and then the statistics."""
    return list(getattr(torch.ops.norm_mlir, call.op)(*_pack(call)))


def backward(call: Call) -> list[Tensor | None]:
    """The gradients of x, weight, bias and residual, with None for those skipped."""
    op = getattr(torch.ops.norm_mlir, f"{call.op}_grad")
    wanted = [name in call.wrt for name in GRADIENTS]
    results = iter(op(call.dy, wanted, *_pack(call)))
    return [next(results) if each else None for each in wanted]


def _unpack_laid_out(op: str, x: Tensor, *rest: Any, **more: Any) -> Call:
    """The fake ops can then tell the results' strides."""
    return unpack(op, _arguments.lay_out(op, x), *rest, **more)


def _run_forward(op: str, *packed: Any) -> list[Tensor]:
    call = _unpack_laid_out(op, *packed)
    if (replay := find_replay(call)) is None:
        _arguments.check(call)
    results = replay and not call.peers and replay(call.arrays, None)
    y, *statistics = results or execute(call)
    # The kernels give these in the order of x's axes, and the fakes do not.
    return [y, *(as_tensor(each).contiguous() for each in statistics)]


def _run_backward(op: str, dy: Tensor, wanted: list[bool], *packed: Any) -> Any:
    wrt = tuple(itertools.compress(GRADIENTS, wanted))
    dx, *parameters, rest = execute(_unpack_laid_out(op, *packed, dy=dy, wrt=wrt))
    dense = [each.contiguous() for each in parameters if each is not None]
    return [each for each in (dx, *dense, rest) if each is not None]


def _new_statistic(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.new_empty(shape, dtype=torch.promote_types(x.dtype, torch.float32))


def _fake_forward(op: str, *packed: Any) -> list[Tensor]:
    call = _unpack_laid_out(op, *packed)
    x, axis = call.x, call.axis
    shape = x.shape[:axis] if op in ROW_NORMS else (x.shape[axis],)
    if op == "group_norm":
        shape = (x.shape[0], call.groups)
    statistics = [
        x.new_empty((), dtype=torch.int64)
        if name == "count"
        else _new_statistic(x, shape)
        for name in RETURNED[op]
    ]
    return [torch.empty_like(x), *statistics]


def _fake_backward(op: str, _: Tensor, wanted: list[bool], *packed: Any) -> Any:
    call = _unpack_laid_out(op, *packed)
    x, residual, axis = call.x, call.residual, call.axis
    shape = x.shape[axis:] if op in ROW_NORMS else (x.shape[axis],)
    results = [torch.empty_like(x), _new_statistic(x, shape), _new_statistic(x, shape)]
    results.append(
        None if residual is None else torch.empty_like(x, dtype=residual.dtype)
    )
    return list(itertools.compress(results, wanted))


def register(
    setup_context: Callable[..., None], differentiate: Callable[..., Any]
) -> None:
    """`setup_context` takes the op's name before the arguments that PyTorch gives."""
    for op in RETURNED:
        for suffix, leading, run, fake in (
            ("", "", _run_forward, _fake_forward),
            ("_grad", "Tensor dy, bool[] wanted, ", _run_backward, _fake_backward),
        ):
            defined = torch.library.custom_op(
                f"norm_mlir::{op}{suffix}",
                functools.partial(run, op),
                mutates_args=(),
                schema=f"({leading}{_ARGUMENTS}) -> Tensor[]",
            )
            defined.register_fake(functools.partial(fake, op))
            if not suffix:
                setup = functools.partial(setup_context, op)
                defined.register_autograd(differentiate, setup_context=setup)
            # Ranks compile apart, and must still meet in the same order.
            if op == "sync_batch_norm":
                defined.register_effect(torch.library.EffectType.ORDERED)
