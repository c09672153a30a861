"""From a call's options and the forms of its arrays to a program and its layouts."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from .._ir.builder import promote, working_type
from .._ir.programs import (
    DATA,
    FISHER,
    GRADIENTS,
    PARAMETERS,
    RETURNED,
    ROW_NORMS,
    STATISTICS,
    Normalization,
    RunningUpdate,
)
from .._ir.space import Operand, find_extent, list_carried
from . import checks
from .arrays import DTYPES, GPU_ACCESS_BYTES, Form, View, dense
from .axes import Side, find_sides
from .calls import UPDATE, Call
from .geometry import Geometry, find_order
from .layouts import Shape, has_whole_rows, memory_order, sort_rows
from .specialization import Image, Programs, Row


class Argument(NamedTuple):
    name: str
    strides: Shape
    """The layout that the kernel reads."""
    kernel_shape: Shape
    is_dense: bool = True
    """If not, no result may take its place."""


class Result(NamedTuple):
    form: Form
    destination: str | None = None
    """The caller's array that receives it."""
    is_private: bool = False
    """On the host it is a NumPy array, whatever the arguments are."""


class Plan(NamedTuple):
    programs: Programs
    arguments: tuple[Argument, ...]
    results: tuple[Result | None, ...]
    """None for one that the caller skips, and the program lacks."""


_NUMBER = Side((), (), "since it is one number")
_DESTINATIONS = ("out", "sum_out")
_MAX_PLANS = 1024
_plans: dict[Hashable, Plan] = {}


def find_plan(
    call: Call, views: Mapping[str, View], scalars: frozenset[str], target: str
) -> Plan:
    """Checks the arrays, unless a call with these options and forms has passed."""
    forms = {name: each.form for name, each in views.items()}
    plain = frozenset([name for name, each in views.items() if each.is_plain])
    key = call.options, tuple(forms.items()), scalars, plain, target
    if (plan := _plans.get(key)) is None:
        if call.op == UPDATE:
            plan = _plan_update(call, forms, scalars)
        else:
            plan = _Planner(call, forms).plan(scalars, plain, target)
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = plan
    return plan


def _select_gradients(call: Call, forms: Mapping[str, Form]) -> tuple[str, ...]:
    has_residual = "residual" in forms or "y" in forms
    wrt = tuple(name for name in call.wrt if name != "residual" or has_residual)
    if call.wrt and not wrt:
        raise ValueError("wrt names only 'residual', but there is none; pass residual=")
    if wrt and "out" in forms and "x" not in wrt:
        raise ValueError(f"out receives dx, but wrt is {wrt}; add 'x', or pass no out")
    if "y" in forms and call.activation != "relu":
        raise ValueError(
            f"y is given and activation is {call.activation!r}, but only the gradient "
            "of 'relu' follows from y; pass no y"
        )
    return wrt


class _Planner:
    """Checks the operands of any norm, and lays them and its results out."""

    def __init__(self, call: Call, forms: Mapping[str, Form]) -> None:
        self.call, self.forms = call, forms
        self.wrt = _select_gradients(call, forms)
        for name, form in forms.items():
            if name in ("mask", "count"):
                checks.dtype(name, form, "bool" if name == "mask" else "int64")
            else:
                checks.floats(name, form)
        x, terms = forms["x"], [name for name in ("x", "skip") if name in forms]
        dtype = promote(*(DTYPES[forms[name].dtype] for name in terms))
        self.dtype, self.wide = dtype.name, working_type(dtype).name
        self.order = memory_order(x.shape, x.strides)
        if call.caller.sorts_rows and call.op in ROW_NORMS:
            self.order = sort_rows(x.shape, self.order)
        self.is_shared = call.is_synchronized or call.op == FISHER
        self.sides = find_sides(call.op, call.axis, call.groups, x.shape)
        self.broadcasts = {}
        for name, form in forms.items():
            if name in ("scale", "bias"):
                side = self.sides.find_parameter(name, form.shape)
                if side is not self.sides.parameters:
                    self.broadcasts[name] = side
            checks.shape(name, form, self.side(name).shape, self.side(name).reason)
            if name in _DESTINATIONS:
                checks.same_dtype(name, form, " + ".join(terms), self.dtype)

    def side(self, name: str) -> Side:
        """That of such an operand, given or not."""
        if name in DATA:
            return self.sides.data
        if name in PARAMETERS:
            return self.broadcasts.get(name, self.sides.parameters)
        if name in STATISTICS:
            return self.sides.statistics
        return (name == "mask" and self.sides.mask) or _NUMBER

    def form(self, name: str, dtype: str | None = None) -> Form:
        """The dense layout of such an operand."""
        side = self.side(name)
        order = find_order(side, self.sides, self.order, is_shared=self.is_shared)
        return dense(dtype or self.forms[name].dtype, side.shape, order)

    def data_result(self, destination: str) -> Result:
        form = self.form("x", self.dtype)
        return Result(form, destination if destination in self.forms else None)

    def gradient(self, name: str) -> Result:
        if name == "x":
            return self.data_result("out")
        if name == "residual":
            return Result(self.form(name if name in self.forms else "y"))
        return Result(self.form(name, self.wide))

    def list_results(self) -> list[Result | None]:
        call = self.call
        if call.op == FISHER:
            side = len(self.wrt) * math.prod(self.sides.parameters.shape)
            shape = (side,) if "diagonal" in call.flags else (side, side)
            return [Result(dense(self.wide, shape))]
        if self.wrt:
            return [self.gradient(n) if n in self.wrt else None for n in GRADIENTS]
        results: list[Result | None] = [self.data_result("out")]
        if "skip" in self.forms:
            results.append(self.data_result("sum_out"))
        for name in RETURNED[call.op]:
            form = self.form(name, "int64" if name == "count" else self.wide)
            results.append(Result(form, is_private=not call.caller.shows_statistics))
        running = [n for n in ("running_mean", "running_var") if n in self.forms]
        return results + [Result(self.form(name), name) for name in running]

    def find_strides(self, name: str, target: str) -> Shape | None:
        """In elements, if the operand is not dense and yet is read where it lies."""
        dtype, shape, strides = self.forms[name]
        itemsize = DTYPES[dtype].itemsize
        # On a GPU, narrower accesses would sum in another order than for a copy.
        alignment = 1 if target == "cpu" else GPU_ACCESS_BYTES
        if (name in DATA or name in self.broadcasts) and has_whole_rows(
            shape, strides, self.form(name).strides, itemsize, alignment
        ):
            return tuple(stride // itemsize for stride in strides)
        return None

    def plan(self, scalars: frozenset[str], plain: frozenset[str], target: str) -> Plan:
        """The memory of the `plain` operands holds their values as they are."""
        call, forms = self.call, self.forms
        given = {
            name: (
                self.side(name),
                self.find_strides(name, target) if name in plain else None,
            )
            for name in forms
            if name not in _DESTINATIONS
        }
        geometry = Geometry(
            call.op, self.sides, self.order, given.values(), is_shared=self.is_shared
        )
        operands, arguments, views = [], [], []
        for name, (side, strides) in given.items():
            axes = geometry.find_axes(side)
            shape = tuple(geometry.sizes[axis] for axis in axes)
            if strides:
                views.append(strides := geometry.find_strides(side, strides))
                extent = find_extent(shape, strides)
                flat = Argument(name, forms[name].strides, (extent,), is_dense=False)
            arguments.append(
                flat if strides else Argument(name, self.form(name).strides, shape)
            )
            operands.append(
                Operand(name, forms[name].dtype, axes, strides, name in scalars)
            )
        # Nothing is read from an empty argument, so it can be any of these arrays.
        for number in list_carried(geometry.sizes, views):
            carrier = [each for each in arguments if not each.is_dense][-1]
            arguments.append(carrier._replace(kernel_shape=(0, number)))
        programs = self.list_programs(geometry, tuple(operands))
        return Plan(programs, tuple(arguments), tuple(self.list_results()))

    def list_programs(
        self, geometry: Geometry, operands: tuple[Operand, ...]
    ) -> Programs:
        call, channels = self.call, self.sides.parameters
        exact = Normalization(
            op=call.op,
            sizes=geometry.sizes,
            order=geometry.order,
            statistics=geometry.find_axes(self.sides.statistics),
            parameters=geometry.find_axes(channels),
            operands=operands,
            broadcasts=frozenset(self.broadcasts),
            eps=abs(call.eps),
            eps_mode=call.eps_mode,
            activation=call.activation,
            is_synchronized=call.is_synchronized,
            wrt=self.wrt,
            diagonal="diagonal" in call.flags,
        )
        resizable, general = exact.with_static(exact.parameters), exact.with_static(())
        if call.op in ROW_NORMS:
            dtypes = tuple((each.name, each.dtype) for each in operands)
            kind = call.op, dtypes, call.eps, call.eps_mode, call.activation, self.wrt
            inner = range(min(exact.parameters), len(exact.sizes))
            behind = tuple(
                geometry.sizes[a] for a in inner if a not in exact.parameters
            )
            row = Row(kind, channels.shape, behind, exact.with_static(inner))
            return Programs(exact, resizable, general, row)
        # Several feature axes are an image's axes, whose sizes vary as the others do.
        if len(channels.shape) != 1:
            return Programs(exact, general, general)
        others = [a for a in range(len(exact.sizes)) if a not in exact.parameters]
        is_last = len(exact.sizes) - 1 in exact.parameters
        # A group's adjacent channels merge sooner if their number is static, and a
        # GPU reads them well only then.
        if is_last and call.op == "group_norm":
            return Programs(exact, resizable, general)
        image = Image(exact.with_static(others), is_last)
        return Programs(exact, resizable, general, image=image)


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
    checks.same_dtype("var", forms["var"], "mean", forms["mean"].dtype)
    checks.floats("factor", factor)
    checks.dtype("count", count, "int64")
    for name in ("count", "factor"):
        dtype, shape, _ = forms[name]
        arguments.append(Argument(name, dense(dtype, shape).strides, ()))
    operands = tuple(
        Operand(name, forms[name].dtype, (0,) * len(shape), is_number=name in scalars)
        for name, _, shape, _ in arguments
    )
    program = RunningUpdate(operands, "unbiased" in call.flags)
    return Plan(Programs(program, program, program), tuple(arguments), tuple(results))
