"""Runs a layer of any class on a kernel, in each call where it computes just a norm.

Nothing is taken on trust from `convert`. A call uses a plan only if the plan was traced
for tensors of the same forms, and all else that `forward` can read is still the same.
Any other call is traced anew, or runs `forward`.
"""

import functools
import inspect
import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import _classes
from ._classes import Derived
from ._modes import PLAIN_TENSORS, needs_pytorchs_ops
from ._plans import Plan, make_plan
from ._reads import Reads
from ._steps import Mismatch
from ._trace import Failure, Form

_MAX_PLANS = 1024
# A layer whose code names none of these takes no statistics, and needs no trace.
_STATISTICS = frozenset([
    "batch_norm", "group_norm", "instance_norm", "layer_norm", "mean", "norm",
    "normalize", "pow", "rms_norm", "rsqrt", "running_var", "sqrt", "std", "std_mean",
    "sum", "var", "var_mean", "vector_norm",
])  # fmt: skip


@functools.lru_cache(1024)
def _find_plans(signature: Hashable) -> dict[Hashable, Plan | Mismatch]:
    """Layers that are alike share their plans."""
    return {}


def _describe_autocast() -> Hashable:
    return torch._C._is_any_autocast_enabled() and tuple(
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        for device in ("cpu", "cuda")
    )


class _Planner:
    """Serves one layer for as long as what it reads stays the same."""

    def __init__(self, layer: nn.Module, original: Any) -> None:
        self._state, self.reads = vars(layer), Reads(layer, original)
        self.refusal = self.reads.problem
        """Why a call last kept its own `forward`."""
        self._forward = functools.partial(original.forward, layer)
        self._plans = {} if self.refusal else _find_plans(self.reads.signature)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the layer makes its own.
        return type(None), ()

    def get_tensors(self, layer: nn.Module) -> list[Tensor] | None:
        """None if it no longer serves, as in a shallow copy or after pruning."""
        if self._state is not vars(layer) or not self.reads.are_current():
            return None
        tensors = self.reads.get_tensors()
        return None if type(None) in map(type, tensors) else tensors

    def find(self, forms: Sequence[Any], tensors: Sequence[Tensor]) -> Plan | Mismatch:
        key = (*forms, _describe_autocast())
        if (plan := self._plans.get(key)) is not None:
            return plan
        if self.reads.problem:
            return Mismatch(self.reads.problem)
        if len(set(map(id, tensors))) != len(tensors):
            return Mismatch("two of its tensors are one")
        try:
            with self.reads.refusing_changes():
                plan = make_plan(self._forward, [Form(*a) for a in forms], tensors)
        except Mismatch as mismatch:
            # Its traceback would keep the layer alive.
            plan = type(mismatch)(*mismatch.args)
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        self._plans[key] = plan
        return plan


class Recognized(Derived):
    """The first base of the classes that `derive_recognized` makes."""

    _planner: _Planner | None = None

    def _run_fused(self, input: Tensor, activation: str | None) -> Tensor | None:
        if self._holds_stats:
            return _run_frozen(self, Recognized._run_plan, input, activation)
        return self._run_plan(input, activation)

    def _run_plan(self, input: Tensor, activation: str | None) -> Tensor | None:
        planner = self._planner
        if planner is None or (tensors := planner.get_tensors(self)) is None:
            planner = self.__dict__["_planner"] = _Planner(self, type(self)._original)
            tensors = planner.reads.get_tensors()
        given = [input, *tensors]
        if not PLAIN_TENSORS.issuperset(map(type, given)):
            return None
        if input.is_nested or input.layout is not torch.strided:
            return None
        forms = [(a.shape, a.stride(), a.dtype, a.device) for a in given]
        plan = planner.find(forms, tensors)
        if isinstance(plan, Mismatch):
            planner.refusal = str(plan)
            return None
        if plan.statistics and any(given[n].requires_grad for n in plan.statistics):
            planner.refusal = "its statistics need gradients"
            return None
        return None if activation and plan.activation else plan.run(given, activation)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _classes.reduce(self, new_recognized)


def _run_frozen(layer: nn.Module, run: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Gives the layer spare buffers to update."""
    own = dict(layer._buffers)
    layer._buffers.update({k: v.clone() for k, v in own.items() if v is not None})
    try:
        return run(layer, *args, **kwargs)
    finally:
        layer._buffers.update(own)


@functools.cache
def derive_recognized(original: Any) -> Any:
    def forward(self: Recognized, *args: Any, **kwargs: Any) -> Any:
        is_plain = len(args) == 1 and not kwargs and not needs_pytorchs_ops(self, *args)
        if is_plain and (y := self._run_fused(args[0], None)) is not None:
            return y
        if self._holds_stats:
            return _run_frozen(self, original.forward, *args, **kwargs)
        return original.forward(self, *args, **kwargs)

    return _classes.derive_namesake(original, Recognized, forward)


def new_recognized(original: type) -> Any:
    """An empty layer, for a pickle to fill: it cannot name a class made at run time."""
    return object.__new__(derive_recognized(original))


def _guess_shapes(layer: nn.Module, tensors: Sequence[Tensor]) -> Iterator[list[int]]:
    """Inputs that the layer may take, going by the sizes that it has."""
    found = [[n for n in each.shape if n != 1] for each in tensors]
    for name, value in vars(layer).items():
        if name.startswith("_") or any(found[: len(tensors)]):
            continue
        # A float may be the root of the width.
        value = round(value**2) if type(value) is float and 1 < value < 1e3 else value
        sizes = list(value) if isinstance(value, tuple | list) else [value]
        found.append([n for n in sizes if type(n) is int and n > 1])
    for sizes in map(list, dict.fromkeys([*map(tuple, filter(None, found)), (12,)])):
        others = [n for n in (2, 3, 5, 7, 11, 13, 17, 19, 23) if n not in sizes]
        for count in (3, 2, 4, 1):
            yield [*others[:count], *sizes]
            yield [others[0], *sizes, *others[1:count]]


def _find_plan(
    layer: nn.Module, original: type, shape: list[int] | None
) -> tuple[Plan, list[int]]:
    """A plan and its shape: `shape`, or else the first guess that has a plan."""
    planner = _Planner(layer, original)
    tensors = planner.reads.get_tensors()
    names = planner.reads.functions.union(planner.reads.names)
    if planner.reads.problem or _STATISTICS.isdisjoint(names):
        raise Mismatch(planner.reads.problem or "it takes no statistics")
    if any(map(nn.parameter.is_lazy, tensors)):
        raise Mismatch("it is lazy, and has not been called yet")

    def lay_out(shape: Sequence[int], dtype: torch.dtype) -> Form:
        strides = torch._prims_common.make_contiguous_strides_for(tuple(shape))
        return Form(tuple(shape), strides, dtype, torch.device("cpu"))

    # The types may change after `convert`, and every layer is meant for float32.
    forms = [
        lay_out(each.shape, torch.float32 if each.is_floating_point() else each.dtype)
        for each in tensors
    ]
    mismatches = []
    for each in [shape] if shape else _guess_shapes(layer, tensors):
        plan = planner.find([lay_out(each, torch.float32), *forms], tensors)
        if isinstance(plan, Plan):
            return plan, each
        mismatches.append(plan)
    raise Mismatch(str(min(mismatches, key=lambda each: isinstance(each, Failure))))


def recognize(layer: nn.Module, original: Any) -> Plan:
    """A plan for some input, if the layer has one both in evaluation and in training.

    Raises:
        Mismatch: It has none.
    """
    if not inspect.isfunction(original.forward):
        raise Mismatch("its forward is no Python function")
    parameters = inspect.signature(original.forward).parameters.values()
    if [each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters] != [True] * 2:
        raise Mismatch("it takes more than one argument")
    modes = {each: each.training for each in layer.modules()}
    shape = None
    try:
        with warnings.catch_warnings(action="ignore"):
            for training in (False, True):
                for each in modes:
                    each.training = training
                plan, shape = _find_plan(layer, original, shape)
    except Mismatch as mismatch:
        raise Mismatch(f"{'in training, ' * training}{mismatch}") from None
    finally:
        for each, training in modes.items():
            each.training = training
    return plan
