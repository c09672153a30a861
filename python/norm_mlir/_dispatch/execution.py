"""Runs a call: plans it, copies what the kernel cannot use as it is, and launches."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from .. import _core
from .arrays import Array, NumPyView, TorchView, View, check_destinations, view
from .calls import ARRAYS, Call
from .devices import choose_target
from .kernels import Kernel, Replay, choose_kernel, get_settings, remember, replays
from .plans import Argument, Plan, Result, find_plan
from .worlds import World

_HOST = NumPyView(np.empty(0))
# From the message with which a function refuses to write a result over an argument.
_CANNOT_SHARE = "cannot share the buffer"


def execute(call: Call) -> tuple[Array, ...]:
    """The op's results, with None for the gradients that are not wanted."""
    arrays = call.arrays
    try:
        replay = replays.get((_core.fingerprint(arrays), call.options))
    except TypeError:
        # An option cannot be hashed, and the checks will say which.
        replay = None
    if call.peers is None:
        return (replay and replay(arrays, None)) or _plan_and_run(call, None)
    world, results = World(call.peers, call.op), None
    if replay:
        with world.borrow(call, call.x) as communicator:
            results = replay(arrays, communicator)
    return results or _plan_and_run(call, world)


def _plan_and_run(call: Call, world: World | None) -> tuple[Array, ...]:
    call.check_options()
    (given, scalars), labels = call.select_arrays(), call.caller.labels
    views = {
        name: view(labels.get(name, name), np.array(a) if name in scalars else a)
        for name, a in given.items()
    }
    tensors = {name: each for name, each in views.items() if name not in scalars}
    target, first = choose_target(call.target, tensors), next(iter(tensors.values()))
    plan = find_plan(call, views, scalars, target)
    wanted = [each for each in plan.results if each]
    check_destinations({name: views[name] for _, name, _ in wanted if name})
    settings = get_settings()
    kernel = choose_kernel(plan.programs, target, first.gpu, settings)

    inputs = [views[each.name].with_layout(each.strides) for each in plan.arguments]
    with world.borrow(call, first.array) if world else nullcontext() as communicator:
        for use_destinations in (True, False):
            outputs = [_place(each, views, first, use_destinations) for each in wanted]
            if launch := _launch(kernel, plan, inputs, outputs, communicator):
                break
    assert launch is not None

    results = []
    fingerprint = _core.fingerprint(call.arrays)
    # Host arrays may visit another GPU next time.
    is_visit = target == "cuda" and first.gpu is None
    can_replay = fingerprint is not None and not is_visit
    for output, (_, name, _) in zip(outputs, wanted, strict=True):
        results.append(output.array if name is None else given[name])
        if name is None:
            continue
        if output is views[name]:
            output.mark_written()
        else:
            views[name].assign(output)
            can_replay = False
    if can_replay:
        replay = _record(plan, launch, inputs)
        copies = [a for a in plan.arguments if not views[a.name].has_layout(a.strides)]
        replay = _after_copying(replay, copies) if copies else replay
        remember((fingerprint, call.options), replay, settings)
    remaining = iter(results)
    return tuple([next(remaining) if each else None for each in plan.results])


def _owner(result: Result, first: View) -> View:
    """An array of the kind that a new result has."""
    return _HOST if result.is_private and first.gpu is None else first


def _place(
    result: Result, views: dict[str, View], first: View, use_destination: bool
) -> View:
    """The memory that the kernel will write."""
    if result.destination is not None:
        destination = views[result.destination]
        if use_destination and destination.has_layout(result.form.strides):
            return destination
        return destination.allocate(result.form)
    new = _owner(result, first).allocate(result.form)
    if isinstance(new, TorchView) and new.gpu is None:
        _core.prefer_huge_pages(new.address, new.array.nbytes)
    return new


def _launch(
    kernel: Kernel,
    plan: Plan,
    inputs: list[View],
    outputs: list[View],
    communicator: _core.Communicator | None,
) -> _core.Call | None:
    """Runs the kernel, or gives None if an output lies where it cannot be written.

    Only the compiled function knows which arguments a result may replace. It refuses
    the others before it writes or sends anything, so trying is the way to ask.
    """
    aliases = {
        (argument, result)
        for argument, input in enumerate(inputs)
        for result, output in enumerate(outputs)
        if input.address == output.address
        and plan.arguments[argument].is_dense
        and input.array.nbytes == output.array.nbytes != 0
    }
    shapes = [each.kernel_shape for each in plan.arguments]
    addresses = [each.address for each in inputs]
    launch = _core.Call(kernel.function, shapes, [*kernel.aliases | aliases], addresses)
    addresses += [each.address for each in outputs]
    if launch.overlaps(addresses):
        return None
    try:
        inputs[0].run(launch, addresses, communicator)
    except RuntimeError as error:
        if aliases and _CANNOT_SHARE in str(error):
            return None
        raise
    kernel.aliases |= aliases
    return launch


def _record(plan: Plan, launch: _core.Call, inputs: list[View]) -> Replay:
    arguments = [ARRAYS.index(each.name) for each in plan.arguments]
    first = inputs[0]

    def describe(result: Result) -> Any:
        if result.destination:
            return ARRAYS.index(result.destination)
        if not isinstance(owner := _owner(result, first), TorchView):
            return owner.allocator(result.form)
        # A tensor is quickest to make from one like it, as dscale from the scale.
        for place, each in zip(arguments, inputs, strict=True):
            if isinstance(each, TorchView) and each.form == result.form:
                return each.allocator(result.form), place
        return first.allocator(result.form), arguments[0]

    results = [describe(each) if each else None for each in plan.results]
    return _core.Replay(launch, arguments, results, first.launcher(launch)).run


def _after_copying(replay: Replay, arguments: list[Argument]) -> Replay:
    """For arguments in another layout than the kernel's, as autograd often gives dy."""
    copies = [(ARRAYS.index(each.name), each) for each in arguments]

    def run(
        arrays: tuple[Array, ...], world: _core.Communicator | None
    ) -> tuple[Array, ...] | None:
        laid_out = list(arrays)
        for place, each in copies:
            laid_out[place] = (
                view(each.name, arrays[place]).with_layout(each.strides).array
            )
        return replay(tuple(laid_out), world)

    return run
