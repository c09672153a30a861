"""Turns a trace into one call of a norm, with the steps that prepare its operands."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._dispatch.calls import make_call
from .._ir.programs import INFERENCE, ROW_NORMS
from . import _activations, _linalg, _steps, _trace, functional
from ._calls import PYTORCH
from ._raiser import Norm, raise_norm
from ._routes import normalize
from ._steps import VIEWS, Mismatch, Step
from ._trace import Form, Trace

_OURS: dict[Any, Callable[..., Tensor]] = {
    F.batch_norm: functional.batch_norm,
    F.group_norm: functional.group_norm,
    F.instance_norm: functional.instance_norm,
    F.layer_norm: functional.layer_norm,
    F.rms_norm: functional.rms_norm,
}
_KNOWN = frozenset(
    [*_linalg.NAMES, *_activations.FUNCTIONS, *VIEWS, *(f.__name__ for f in _OURS)]
)
# Stands for the activation among a step's arguments.
_ACTIVATION = Step("activation", (), False)


class Plan:
    """Computes what `forward` does, for tensors of the forms that were traced."""

    op: str

    def __init__(self, trace: Trace) -> None:
        self._given, self._dtype = trace.given, trace.result.like.dtype
        self._x = x = trace.given[0]
        self.activation: str | None = None
        self.statistics: list[int] = []
        """The places of the given tensors to which the kernel gives no gradient."""
        _check_precision(trace)
        if (wide := _choose_dtype(trace)) != x.like.dtype:
            self._x = Step("cast", x.shape, True, Tensor.to, (x, wide))
        self._result = self._rewrite(trace.result)
        needed = _steps.list_needed([self._result, *trace.counts])
        self._steps = [(each, each.function) for each in needed if each.function]

    def run(self, given: Sequence[Tensor], activation: str | None = None) -> Tensor:
        """`given` is the input and then the layer's tensors."""
        values: dict[Step, Any] = dict(zip(self._given, given, strict=True))
        values[_ACTIVATION] = activation or self.activation
        for step, function in self._steps:
            values[step] = step.call(function, values.__getitem__)
        y = values[self._result]
        return y if y.dtype is self._dtype else y.to(self._dtype)

    def _rewrite(self, step: Step) -> Step:
        """Goes back to the norm through views, casts and one activation."""
        if not step.is_data or step.function is None:
            raise Mismatch("it is no norm")
        if step.name in VIEWS:
            return replace(step, args=(self._rewrite(step.args[0]), *step.args[1:]))
        if step.name == "cast":
            return self._rewrite(step.args[0])
        if step.name in _activations.FUNCTIONS:
            name = _activations.FUNCTIONS[step.name](*step.args[1:], **step.kwargs)
            if name is None or self.activation:
                raise Mismatch(f"no kernel takes its {step.name}")
            self.activation = name
            return self._rewrite(step.args[0])
        x, *others = step.operands
        is_native = step.function in _OURS and not any(a.is_data for a in others)
        if is_native and (view := self._view_input(x)):
            return self._call_ours(step, view)
        order = _find_order(step.like)
        y = raise_norm(step, functools.partial(self._call_raised, order=order))
        return Step("lay out", step.shape, True, _lay_out, (y, order))

    def _view_input(self, step: Step) -> Step | None:
        """The step without its casts, if it is a view of the input."""
        if step is self._given[0]:
            return self._x
        if step.name not in (*VIEWS, "cast") or not step.is_data:
            return None
        source = self._view_input(step.args[0])
        if source is None or step.name == "cast":
            return source
        return replace(step, args=(source, *step.args[1:]))

    def _call_ours(self, step: Step, x: Step) -> Step:
        self.op = step.name
        if step.function in (F.batch_norm, F.instance_norm):
            named = map(step.kwargs.get, ("running_mean", "running_var"))
            self._note_statistics([*step.args[1:3], *named])
        kwargs = {**step.kwargs, "activation": _ACTIVATION}
        if step.function is F.rms_norm and kwargs.get("eps") is None:
            # The default goes by the type that the layer passed, which `x` may lack.
            dtype = torch.promote_types(step.args[0].like.dtype, torch.float32)
            kwargs["eps"] = torch.finfo(dtype).eps
        function = _OURS[step.function]
        return replace(step, function=function, args=(x, *step.args[1:]), kwargs=kwargs)

    def _note_statistics(self, steps: Sequence[Step | None]) -> None:
        sources = _steps.list_needed(filter(None, steps))
        self.statistics = [n for n, each in enumerate(self._given) if each in sources]

    def _call_raised(self, norm: Norm, order: list[int]) -> Step:
        """`order` is that in which the layer's result has its axes in memory."""
        op, shape, axes, operands = norm.op, norm.x.shape, norm.axes, norm.operands
        self._note_statistics([operands.get("mean"), operands.get("variance")])
        all_axes = range(len(shape))
        if op == "batch_norm" and (axes != (1,) or norm.eps == 0):
            along = [size if n in axes else 1 for n, size in enumerate(shape)]
            operands = {k: _steps.reshape(v, along) for k, v in operands.items()}
            op, axes = "layer_norm", tuple(n for n in all_axes if n not in axes)
            order = list(all_axes)

        axis: int | tuple[int, ...] = 1
        if op in ROW_NORMS:
            # In the result's own order, the kernel's result needs no copy.
            if len(order) != len(shape) or [n for n in order if n in axes] != [*axes]:
                order = list(all_axes)
            axis = tuple(map(order.index, axes))
            axis = -len(axis) if axis == tuple(all_axes[-len(axis) :]) else axis
        elif len(axes) == 1 and len(shape) > 1:
            order = [n for n in all_axes if n != axes[0]]
            order.insert(1, axes[0])
        else:
            raise Mismatch("its statistics do not run along one axis")

        self.op = op
        x = self._view_input(norm.x)
        assert x is not None
        x = _steps.permute(x, order)
        tensors = map(operands.get, ("scale", "bias", "mean", "variance"))
        options = _ACTIVATION, op, axis, norm.groups, norm.eps, norm.eps_mode
        y = Step(op, x.shape, True, _call_kernel, (x, *tensors, *options))
        return _steps.permute(y, _steps.invert(order))

    def describe(self, activation: str | None = None) -> str:
        op = "batch_norm" if self.op == INFERENCE else self.op
        return " + ".join(filter(None, [op, self.activation or activation]))


def _call_kernel(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, mean: Tensor | None,
    var: Tensor | None, activation: str | None, op: str, axis: Any, groups: int,
    eps: float, eps_mode: str,
) -> Tensor:  # fmt: skip
    call = make_call(
        op, axis, x, scale, bias, None, activation, eps, eps_mode, groups=groups,
        mean=mean, var=var, caller=PYTORCH,
    )  # fmt: skip
    return normalize(call)


def _find_order(tensor: Tensor) -> list[int]:
    """The axes of a dense tensor, from the outermost in memory."""
    axes = list(range(tensor.dim()))
    return (
        axes
        if tensor.is_contiguous()
        else sorted(axes, key=lambda n: -tensor.stride(n))
    )


def _lay_out(y: Tensor, order: list[int]) -> Tensor:
    """Models call `view` on a layer's result, so it must lie as it did."""
    if y.is_contiguous() and order == sorted(order):
        return y
    sorted_y = y.permute(order)
    if sorted_y.is_contiguous():
        return y
    return sorted_y.contiguous().permute(_steps.invert(order))


def _choose_dtype(trace: Trace) -> torch.dtype:
    """A kernel gives the type that it reads, and computes in that or in float32."""
    steps = _steps.list_needed([trace.result])
    if any(each.is_data and each.like.dtype == torch.float64 for each in steps):
        return torch.float64
    return torch.promote_types(trace.given[0].like.dtype, trace.result.like.dtype)


def _check_precision(trace: Trace) -> None:
    """The kernel rounds once. That replaces no rounding coarser than at both ends."""
    ends = trace.given[0].like.dtype, trace.result.like.dtype
    for step in _steps.list_needed([trace.result]):
        dtype = step.like.dtype
        if step.is_data and all(torch.promote_types(dtype, e) != dtype for e in ends):
            raise Mismatch(f"it rounds {ends[0]} to {dtype} on the way")


def make_plan(
    forward: Callable[[Tensor], Any], forms: Sequence[Form], tensors: Sequence[Tensor]
) -> Plan:
    """`forms` are those of the input and of the layer's `tensors`.

    Raises:
        Mismatch: For such tensors, `forward` is not one norm that a kernel takes.
    """
    if any(0 in form.shape for form in forms):
        raise Mismatch("a tensor is empty")
    with _trace.faking() as mode:
        trace = _trace.record(mode, forward, forms, tensors, _KNOWN)
        try:
            plan = Plan(trace)
            with mode, torch._C.DisableTorchFunction():
                y = plan.run([each.like for each in trace.given])
        except (TypeError, ValueError) as error:
            raise Mismatch(f"no kernel takes it: {error}") from None
    assert y.shape == trace.result.shape
    return plan
