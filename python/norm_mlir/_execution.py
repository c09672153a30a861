"""Runs an op: plans it, copies what the kernel cannot use as it is, and calls."""

import functools
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from . import _checks, _core
from ._arrays import DTYPES, Array, Form, View, check_destinations, view
from ._devices import TARGETS, choose_target
from ._kernels import choose_kernel, remember, replays
from ._plans import Op, Plan

World = AbstractContextManager[_core.Communicator | None]

_TARGET_CHOICES = (None, *TARGETS)
_ALONE: World = nullcontext()


def execute(
    op: Op,
    options: tuple[Any, ...],
    arrays: tuple[Array, ...],
    target: str | None,
    world: World = _ALONE,
) -> tuple[Array, ...]:
    """`arrays` go by `op.names`, and are None where the caller gave none."""
    if target is not None:
        _checks.choice("target", target, _TARGET_CHOICES)
    fingerprint = _core.fingerprint(arrays)
    if fingerprint is None or world is not _ALONE:
        return _plan_and_run(op, options, arrays, target, world, None)
    key = (fingerprint, options, target)
    replay = replays.get(key)
    return (replay and replay.run(arrays)) or _plan_and_run(
        op, options, arrays, target, world, key
    )


@functools.lru_cache(maxsize=1024)
def _plan(
    op: Op, options: tuple[Any, ...], forms: tuple[tuple[str, Form], ...]
) -> Plan:
    return op.plan(dict(forms), options)


def _plan_and_run(
    op: Op,
    options: tuple[Any, ...],
    arrays: tuple[Array, ...],
    target: str | None,
    world: World,
    replay_key: Hashable,
) -> tuple[Array, ...]:
    given = dict(zip(op.names, arrays, strict=True))
    views = {
        name: view(name, array)
        for name, array in given.items()
        if array is not None or name in op.required
    }
    plan = _plan(op, options, tuple([(n, each.form) for n, each in views.items()]))
    scalars = [each.name for each in plan.arguments if each.is_scalar]
    target = choose_target(target, {n: v for n, v in views.items() if n not in scalars})
    check_destinations({name: views[name] for _, name in plan.results if name})
    first = views[op.names[0]]
    function, is_settled = choose_kernel(plan.programs, target, first.gpu)

    inputs = [views[each.name].with_layout(each.strides) for each in plan.arguments]
    addresses = [each.address for each in inputs]
    shapes = [each.kernel_shape for each in plan.arguments]
    call = _core.Call(function, shapes, plan.aliases, addresses)
    outputs = _place_results(plan, views, first, use_destinations=True)
    if call.overlaps(addresses + [each.address for each in outputs]):
        outputs = _place_results(plan, views, first, use_destinations=False)
    with world as communicator:
        first.run(call, addresses + [each.address for each in outputs], communicator)

    results = []
    copied = any(
        a is not views[b.name] for a, b in zip(inputs, plan.arguments, strict=True)
    )
    for output, (_, name) in zip(outputs, plan.results, strict=True):
        results.append(output.array if name is None else given[name])
        if name is None:
            continue
        if output is views[name]:
            output.mark_written()
        else:
            views[name].assign(output)
            copied = True
    if replay_key is not None and is_settled and not copied:
        remember(replay_key, _record(op, plan, call))
    return tuple(results)


def _place_results(
    plan: Plan, views: dict[str, View], first: View, *, use_destinations: bool
) -> list[View]:
    """The memory that the kernel will write."""
    outputs = []
    for form, name in plan.results:
        if name is None:
            outputs.append(first.allocate(form))
        elif use_destinations and views[name].has_layout(form.strides):
            outputs.append(views[name])
        else:
            outputs.append(views[name].allocate(form))
    return outputs


def _record(op: Op, plan: Plan, call: _core.Call) -> _core.Replay:
    arguments = [op.names.index(each.name) for each in plan.arguments]
    results = [
        (op.names.index(name) if name else None, DTYPES[dtype], shape, strides)
        for (dtype, shape, strides), name in plan.results
    ]
    return _core.Replay(call, arguments, results)
