"""The ops as `torch.ops.norm_mlir` has them, for compilers and tensor subclasses.

Each norm has an op of its name and one for its gradient. Saved programs call these, so
their schemas are fixed. What those cannot carry goes to `normalize`, or to
`sync_normalize` over ranks, which take more arguments. No op changes an argument, as
one with a derivative must not.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._dispatch.axes import find_sides
from .._dispatch.calls import Call, Peers, make_call
from .._dispatch.execution import execute
from .._dispatch.kernels import find_replay
from .._ir.programs import GRADIENTS, RETURNED, SAVED
from . import _arguments
from ._calls import PYTORCH, as_tensor
from ._peers import find_group, get_group_name

_INPUTS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor? mask"
_SETTINGS = "int axis, SymInt groups, float eps, str? activation"
_PEERS = "str? group, str? name, float? timeout"
_ARGUMENTS = f"{_INPUTS}, Tensor[] statistics, {_SETTINGS}, {_PEERS}"
_MORE = "Tensor? skip, Tensor? dsum, Tensor? y, int[]? axes, str op"
# Follows the name in `op` if epsilon is a floor under the variance.
_FLOOR = ", max"
# The places of those arguments.
STATISTICS, SKIP = (len(each.split(",")) for each in (_INPUTS, _ARGUMENTS))


def _pack(call: Call) -> tuple[str, tuple[Any, ...]]:
    """The name of a forward op, and the arguments that its gradient also takes."""
    given = call.mean, call.var, call.mean_square, call.count
    statistics = [as_tensor(each) for each in given if each is not None]
    where: tuple[Any, ...] = (None, None, None)
    if (peers := call.peers) is not None:
        where = get_group_name(peers.comm), peers.name, peers.timeout
        # With an argument of its own, saved programs would have the wrong schema.
        statistics += [] if peers.token is None else [peers.token]
    inputs = call.x, call.scale, call.bias, call.residual, call.mask
    axis, axes = (0, list(call.axis)) if type(call.axis) is tuple else (call.axis, None)
    settings = axis, call.groups, call.eps, call.activation
    packed = *inputs, statistics, *settings, *where
    more = call.skip, call.dsum, call.y, axes
    is_split = peers is not None and call.op != "sync_batch_norm"
    op = call.op + _FLOOR * (call.eps_mode == "max")
    if not is_split and op == call.op and all(each is None for each in more):
        return op, packed
    return "normalize" if peers is None else "sync_normalize", (*packed, *more, op)


def unpack(op: str | None, *packed: Any, **fields: Any) -> Call:
    """Undoes `_pack`. `op` is None if that has it. `fields` are a gradient's."""
    x, weight, bias, residual, mask, statistics, *rest = packed[:SKIP]
    axis, groups, eps, activation, group, name, timeout = rest
    if op is None:
        skip, dsum, y, axes, name_of_op = packed[SKIP:]
        axis = axis if axes is None else tuple(axes)
        op, is_floor, _ = name_of_op.partition(_FLOOR)
        fields.update(skip=skip, dsum=dsum, y=y, eps_mode="max" if is_floor else "add")
    if group is not None:
        token = None
        # Over ranks, only a gradient takes statistics.
        if len(statistics) > (len(SAVED[op]) if "dy" in fields else 0):
            *statistics, token = statistics
        fields["peers"] = Peers(find_group(group), name, timeout, token)
    fields.update(zip(SAVED[op], statistics, strict=False), mask=mask, groups=groups)
    return make_call(
        op, axis, x, weight, bias, residual, activation, eps, caller=PYTORCH, **fields
    )


def forward(call: Call) -> list[Tensor]:
    """y, any sum, and then the statistics."""
    name, packed = _pack(call)
    return list(getattr(torch.ops.norm_mlir, name)(*packed))


def backward(call: Call) -> list[Tensor | None]:
    """The gradients of x, weight, bias and residual, with None for those skipped."""
    name, packed = _pack(call)
    op = getattr(torch.ops.norm_mlir, f"{name}_grad")
    wanted = [each in call.wrt for each in GRADIENTS]
    results = iter(op(call.dy, wanted, *packed))
    return [next(results) if each else None for each in wanted]


def _run_forward(op: str | None, *packed: Any) -> list[Tensor]:
    call = unpack(op, *packed)
    _arguments.lay_out(call)
    if (replay := find_replay(call)) is None:
        _arguments.check(call)
    results = replay and not call.peers and replay(call.arrays, None)
    results = results or execute(call)
    first = 1 if call.skip is None else 2
    # The kernels give these in the order of x's axes, and the fakes do not.
    statistics = [as_tensor(each).contiguous() for each in results[first:]]
    return [*results[:first], *statistics]


def _run_backward(op: str | None, dy: Tensor, wanted: list[bool], *packed: Any) -> Any:
    call = unpack(op, *packed, dy=dy, wrt=tuple(itertools.compress(GRADIENTS, wanted)))
    _arguments.lay_out(call)
    dx, *parameters, rest = execute(call)
    dense = [each.contiguous() for each in parameters if each is not None]
    return [each for each in (dx, *dense, rest) if each is not None]


def _new_data(call: Call, dtype: Any) -> Tensor:
    """Has the strides that `lay_out` makes the kernels give."""
    dense = call.x.contiguous(memory_format=_arguments.choose_format(call))
    return torch.empty_like(dense, dtype=dtype)


def _new_statistic(data: Tensor, shape: Sequence[int]) -> Tensor:
    return data.new_empty(shape, dtype=torch.promote_types(data.dtype, torch.float32))


def _fake_forward(op: str | None, *packed: Any) -> list[Tensor]:
    call = unpack(op, *packed)
    x, terms = call.x, [each for each in (call.x, call.skip) if each is not None]
    dtype = torch.promote_types(x.dtype, terms[-1].dtype)
    data = [_new_data(call, dtype) for _ in terms]
    shape = find_sides(call.op, call.axis, call.groups, tuple(x.shape)).statistics.shape
    return data + [
        x.new_empty((), dtype=torch.int64)
        if name == "count"
        else _new_statistic(data[0], shape)
        for name in RETURNED[call.op]
    ]


def _fake_backward(op: str | None, dy: Tensor, wanted: list[bool], *packed: Any) -> Any:
    call = unpack(op, *packed, dy=dy)
    x, last = call.x, call.residual if call.y is None else call.y
    usual = _arguments.find_parameter_shape(call.op, call.axis, x.shape)
    results = [
        _new_data(call, x.dtype),
        *(
            _new_statistic(x, usual if each is None else each.shape)
            for each in (call.scale, call.bias)
        ),
        None if last is None else _new_data(call, last.dtype),
    ]
    return list(itertools.compress(results, wanted))


def register(
    setup_context: Callable[..., None], differentiate: Callable[..., Any]
) -> None:
    """`setup_context` takes the `op` of `unpack` before what PyTorch gives it."""
    for name in (*RETURNED, "normalize", "sync_normalize"):
        op = name if name in RETURNED else None
        arguments = _ARGUMENTS if op else f"{_ARGUMENTS}, {_MORE}"
        for suffix, leading, run, fake in (
            ("", "", _run_forward, _fake_forward),
            ("_grad", "Tensor dy, bool[] wanted, ", _run_backward, _fake_backward),
        ):
            defined = torch.library.custom_op(
                f"norm_mlir::{name}{suffix}",
                functools.partial(run, op),
                mutates_args=(),
                schema=f"({leading}{arguments}) -> Tensor[]",
            )
            defined.register_fake(functools.partial(fake, op))
            if not suffix:
                setup = functools.partial(setup_context, op)
                defined.register_autograd(differentiate, setup_context=setup)
            # Ranks compile apart, and must still meet in the same order.
            if name.startswith("sync_"):
                defined.register_effect(torch.library.EffectType.ORDERED)
