"""From a call's options and the forms of its arrays to a program and its layouts."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from .._ir.builder import working_type
from .._ir.programs import (
    CHANNEL,
    DATA,
    FEATURE,
    FISHER,
    GRADIENTS,
    PARAMETERS,
    REDUCED,
    RETURNED,
    ROW_NORMS,
    SAMPLE,
    STATISTICS,
    Normalization,
    Program,
    RunningUpdate,
)
from . import checks
from .arrays import Form, dense
from .calls import UPDATE, Call
from .geometry import Geometry, batch_geometry, group_geometry, row_geometry
from .layouts import Shape, memory_order


class Argument(NamedTuple):
    name: str
    strides: Shape
    """The layout that the kernel reads."""
    kernel_shape: Shape


class Result(NamedTuple):
    form: Form
    destination: str | None = None
    """The caller's array that receives it."""
    is_private: bool = False
    """On the host it is a NumPy array, whatever the arguments are."""


class Plan(NamedTuple):
    programs: tuple[Program, Program, Program]
    """With all sizes static, with only the channels static, and with none."""
    arguments: tuple[Argument, ...]
    results: tuple[Result | None, ...]
    """None for one that the caller skips, and the program lacks."""


_MAX_PLANS = 1024
_plans: dict[Hashable, Plan] = {}


def find_plan(call: Call, forms: Mapping[str, Form], scalars: frozenset[str]) -> Plan:
    """Checks the arrays, unless a call with these options and forms has passed."""
    key = call.options, tuple(forms.items()), scalars
    if (plan := _plans.get(key)) is None:
        if call.op == UPDATE:
            plan = _plan_update(call, forms, scalars)
        else:
            plan = _Planner(call, forms).plan(scalars)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = plan
    return plan


def _find_geometry(call: Call, shape: Shape, order: Shape) -> Geometry:
    if call.op == "group_norm":
        axis, is_gradient = call.axis, bool(call.wrt)
        return group_geometry(shape, order, axis, call.groups, is_gradient=is_gradient)
    if call.op in ROW_NORMS:
        return row_geometry(shape, order, call.axis)
    axes, is_fisher = call.feature_axes, call.op == FISHER
    is_shared = is_fisher or call.op == "sync_batch_norm"
    return batch_geometry(
        shape, order, axes, is_shared=is_shared, has_samples=is_fisher
    )


class _Planner:
    """Checks the operands of any norm, and lays them and its results out."""

    def __init__(self, call: Call, forms: Mapping[str, Form]) -> None:
        self.call, self.forms = call, forms
        self.wrt = wrt = tuple(n for n in call.wrt if n != "residual" or n in forms)
        if call.wrt and not wrt:
            raise ValueError(
                "wrt names only 'residual', but there is none; pass residual="
            )
        if wrt and "out" in forms and "x" not in wrt:
            raise ValueError(
                f"out receives dx, but wrt is {wrt}; add 'x', or pass no out"
            )
        self.x = x = forms["x"]
        self.order = memory_order(x.shape, x.strides)
        for name, form in forms.items():
            if name in ("mask", "count"):
                checks.dtype(name, form, "bool" if name == "mask" else "int64")
            else:
                checks.floats(name, form)
        self.wide = working_type(np.dtype(x.dtype)).name
        self.geometry = _find_geometry(call, x.shape, self.order)
        for name, form in forms.items():
            shape, _, reason = self.expect(name)
            checks.shape(name, form, shape, reason)
        if "out" in forms:
            checks.same_dtype("out", forms["out"], "x", x)

    def expect(self, name: str) -> tuple[Shape, Shape, str]:
        """The shape of such an operand, its order in memory, and the reason."""
        if name in DATA:
            return self.x.shape, self.order, "like x"
        if name in PARAMETERS:
            return self.geometry.parameters
        if name in STATISTICS:
            return self.geometry.statistics
        if name == "mask" and self.geometry.mask:
            return self.geometry.mask
        return (), (), "since it is one number"

    def form(self, name: str, dtype: str | None = None) -> Form:
        shape, order, _ = self.expect(name)
        return dense(dtype or self.forms[name].dtype, shape, order)

    def result(self, name: str) -> Result:
        """One that is like this operand, as y is like x, or as a gradient is."""
        if name == "x":
            return Result(self.form(name), "out" if "out" in self.forms else None)
        return Result(self.form(name, self.wide if name in PARAMETERS else None))

    def list_results(self) -> list[Result | None]:
        call = self.call
        if call.op == FISHER:
            side = len(self.wrt) * math.prod(self.geometry.parameters.shape)
            return [
                Result(
                    dense(
                        self.wide, (side,) if "diagonal" in call.flags else (side, side)
                    )
                )
            ]
        if self.wrt:
            return [self.result(n) if n in self.wrt else None for n in GRADIENTS]
        results: list[Result | None] = [self.result("x")]
        for name in RETURNED[call.op]:
            form = self.form(name, "int64" if name == "count" else self.wide)
            results.append(Result(form, is_private=not call.caller.shows_statistics))
        running = [n for n in ("running_mean", "running_var") if n in self.forms]
        return results + [Result(self.form(name), name) for name in running]

    def plan(self, scalars: frozenset[str]) -> Plan:
        call, geometry = self.call, self.geometry
        names = [name for name in self.forms if name != "out"]
        sizes = tuple(size for _, size in geometry.runs)
        program = Normalization(
            op=call.op,
            roles="".join(role for role, _ in geometry.runs),
            sizes=sizes,
            operands=tuple((name, self.forms[name].dtype) for name in names),
            scalars=scalars,
            eps=abs(call.eps),
            eps_mode=call.eps_mode,
            activation=call.activation,
            groups=call.groups,
            permutation=geometry.permutation,
            wrt=self.wrt,
            diagonal="diagonal" in call.flags,
        )
        general = program.with_dynamic(REDUCED, SAMPLE, FEATURE, CHANNEL)
        # Several feature axes are an image's axes, whose sizes vary as the others do.
        has_channels = len(geometry.parameters.shape) == 1
        resizable = program.with_dynamic(REDUCED, SAMPLE) if has_channels else general
        arguments = tuple(
            Argument(
                name,
                self.form(name).strides,
                tuple(sizes[axis] for axis in program.operand_axes(name)),
            )
            for name in names
        )
        return Plan((program, resizable, general), arguments, (*self.list_results(),))


def _plan_update(
    call: Call, forms: Mapping[str, Form], scalars: frozenset[str]
) -> Plan:
    first, count, factor = forms["running_mean"], forms["count"], forms["factor"]
    order = memory_order(first.shape, first.strides)
    arguments = []
    results: list[Result | None] = []
    for name in ("running_mean", "running_var", "mean", "var"):
        checks.floats(name, forms[name])
        checks.shape(name, forms[name], first.shape, "like running_mean")
        form = dense(forms[name].dtype, first.shape, order)
        arguments.append(Argument(name, form.strides, (math.prod(first.shape),)))
        if name.startswith("running"):
            results.append(Result(form, name if "in_place" in call.flags else None))
    checks.same_dtype("var", forms["var"], "mean", forms["mean"])
    checks.floats("factor", factor)
    checks.dtype("count", count, "int64")
    for name in ("count", "factor"):
        dtype, shape, _ = forms[name]
        arguments.append(Argument(name, dense(dtype, shape).strides, ()))
    operands = tuple((each.name, forms[each.name].dtype) for each in arguments)
    program = RunningUpdate(operands, scalars, "unbiased" in call.flags)
    return Plan((program, program, program), tuple(arguments), tuple(results))
