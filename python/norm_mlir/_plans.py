"""From an op's options and the forms of its arrays to a program and its layouts."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import _checks
from ._arrays import DTYPES, Form
from ._layouts import Shape, dense_strides, memory_order, restrict
from ._programs import (
    CHANNEL,
    FEATURE,
    GROUP,
    REDUCED,
    SAMPLE,
    Normalization,
    Program,
    RunningUpdate,
    statistics_dtype,
)


class Argument(NamedTuple):
    name: str
    strides: Shape
    """The layout that the kernel reads."""
    kernel_shape: Shape
    is_scalar: bool = False


class Result(NamedTuple):
    form: Form
    destination: str | None = None
    """The caller's array that receives it."""


class Plan(NamedTuple):
    programs: tuple[Program, Program, Program]
    """With all sizes static, with only the channels static, and with none."""
    arguments: tuple[Argument, ...]
    results: tuple[Result, ...]
    aliases: tuple[tuple[int, int], ...]
    """An argument and a result that may be the same memory."""


class Op(NamedTuple):
    """How the public functions pass an op: its arrays' names, and its planner."""

    names: tuple[str, ...]
    required: tuple[str, ...]
    plan: Callable[[Mapping[str, Form], Any], Plan]


class NormOptions(NamedTuple):
    op: str
    axes: Shape
    """The feature axes, or the channel axis."""
    groups: int
    eps: float
    eps_mode: str
    activation: str | None


class _Geometry(NamedTuple):
    """An op's view of x, with neighbouring axes merged where they act alike."""

    runs: list[tuple[str, int]]
    """The role and the size of each axis of the kernel."""
    parameter_axes: list[int]
    parameter_order: Shape
    statistics_shape: Shape
    statistics_order: Shape
    permutation: Shape | None = None


def _dense(dtype: str, shape: Shape, order: Shape | None = None) -> Form:
    return Form(dtype, shape, dense_strides(shape, DTYPES[dtype].itemsize, order))


def _merge(
    shape: Shape, order: Shape, roles: Mapping[int, str]
) -> list[tuple[str, int]]:
    """Axes without a role are reduced. Those of size 1 have no place in memory."""
    axes = [axis for axis in order if shape[axis] != 1]
    return [
        (role, math.prod(shape[axis] for axis in run))
        for role, run in itertools.groupby(axes, lambda a: roles.get(a, REDUCED))
    ]


def _batch_geometry(shape: Shape, order: Shape, options: NormOptions) -> _Geometry:
    features = sorted(_checks.axis("feature_axes", a, shape) for a in options.axes)
    if len(set(features)) != len(features):
        raise ValueError(
            f"feature_axes {options.axes} names an axis twice; x has shape {shape}"
        )
    in_memory = [axis for axis in order if axis in features and shape[axis] != 1]
    statistics = tuple(shape[axis] for axis in features)
    # Ranks match their statistics by position, and each has a layout of its own.
    reorder = options.op == "sync_batch_norm" and in_memory != sorted(in_memory)

    labels = {axis: f"{FEATURE}{axis}" if reorder else FEATURE for axis in features}
    runs = [(label[0], size) for label, size in _merge(shape, order, labels)]
    # A batch of one then shares its dynamic kernel with the larger batches.
    if not runs or runs[0][0] != REDUCED:
        runs.insert(0, (REDUCED, 1))
    if not reorder:
        kept = restrict(order, features)
        return _Geometry(runs, features, kept, statistics, kept)

    places = [place for place, (role, _) in enumerate(runs) if role == FEATURE]
    permutation = list(range(len(runs)))
    for place, axis in zip(places, sorted(in_memory), strict=True):
        permutation[place] = places[in_memory.index(axis)]
    kept = tuple(range(len(features)))
    return _Geometry(runs, features, kept, statistics, kept, tuple(permutation))


def _group_geometry(shape: Shape, order: Shape, options: NormOptions) -> _Geometry:
    if len(shape) < 2:
        raise ValueError(
            f"x has shape {shape}, but group_norm needs at least 2 axes, "
            "the samples and the channels"
        )
    axis, groups = _checks.axis("channel_axis", options.axes[0], shape), options.groups
    if axis == 0:
        raise ValueError(
            f"channel_axis {options.axes[0]} is axis 0, which numbers the samples; "
            f"choose another axis of x, whose shape is {shape}"
        )
    channels = shape[axis]
    if groups < 1 or channels % groups:
        raise ValueError(
            f"groups is {groups}, but must be a positive divisor of the {channels} "
            f"channels of x (axis {axis} of shape {shape})"
        )
    # Every number divides 0.
    if channels == 0 and groups >= 2**31:
        raise ValueError(
            f"groups is {groups}, but must be below 2**31 where x has no channels "
            f"(axis {axis} of shape {shape})"
        )

    runs = _merge(shape, order, {0: SAMPLE, axis: CHANNEL})
    if shape[0] == 1:
        runs.insert(0, (SAMPLE, 1))
    if channels == 1:
        runs.insert(1, (CHANNEL, 1))
    roles = [role for role, _ in runs]
    place = roles.index(CHANNEL)
    if roles[0] != SAMPLE:
        runs[place : place + 1] = [(GROUP, groups), (CHANNEL, channels // groups)]
    kept = (0, 1) if roles.index(SAMPLE) < place else (1, 0)
    return _Geometry(runs, [axis], (0,), (shape[0], groups), kept)


def _plan_normalization(forms: Mapping[str, Form], given: tuple[Any, ...]) -> Plan:
    options, x = NormOptions(*given), forms["x"]
    for name, form in forms.items():
        _checks.floats(name, form)
    order = memory_order(x.shape, x.strides)
    is_grouped = options.op == "group_norm"
    geometry = (_group_geometry if is_grouped else _batch_geometry)(
        x.shape, order, options
    )
    parameter_shape = tuple(x.shape[axis] for axis in geometry.parameter_axes)
    for name, form in forms.items():
        if name in ("x", "residual", "out"):
            _checks.shape(name, form, x.shape, "like x")
        else:
            axes = "channel axis" if is_grouped else "feature axes"
            reason = f"from the {axes} {geometry.parameter_axes} of x's shape {x.shape}"
            _checks.shape(name, form, parameter_shape, reason)
    if "out" in forms:
        _checks.same_dtype("out", forms["out"], "x", x)

    names = [name for name in forms if name != "out"]
    sizes = tuple(size for _, size in geometry.runs)
    program = Normalization(
        op=options.op,
        dtype=x.dtype,
        roles="".join(role for role, _ in geometry.runs),
        sizes=sizes,
        operands=tuple((name, forms[name].dtype) for name in names[1:]),
        eps=options.eps,
        eps_mode=options.eps_mode,
        activation=options.activation,
        groups=options.groups,
        permutation=geometry.permutation,
    )
    general = program.with_dynamic(REDUCED, SAMPLE, FEATURE, CHANNEL)
    # Several feature axes are an image's axes, whose sizes vary as the others do.
    has_channels = len(geometry.parameter_axes) == 1
    resizable = program.with_dynamic(REDUCED, SAMPLE) if has_channels else general

    arguments, aliases = [], []
    for number, name in enumerate(names):
        is_data = name in ("x", "residual")
        dtype, shape, _ = forms[name]
        form = _dense(dtype, shape, order if is_data else geometry.parameter_order)
        kernel_shape = tuple(sizes[axis] for axis in program.operand_axes(name))
        arguments.append(Argument(name, form.strides, kernel_shape))
        if is_data:
            aliases.append((number, 0))

    results = [
        Result(_dense(x.dtype, x.shape, order), "out" if "out" in forms else None)
    ]
    if options.op != "batch_norm_inference":
        statistic = _dense(
            statistics_dtype(x.dtype),
            geometry.statistics_shape,
            geometry.statistics_order,
        )
        results += [Result(statistic)] * 2
        if not is_grouped:
            results.append(Result(_dense("int64", ())))
    return Plan(
        (program, resizable, general), tuple(arguments), tuple(results), tuple(aliases)
    )


def _plan_update(forms: Mapping[str, Form], options: tuple[bool, ...]) -> Plan:
    unbiased, in_place, count_is_scalar, factor_is_scalar = options
    first, count, factor = forms["running_mean"], forms["count"], forms["factor"]
    order = memory_order(first.shape, first.strides)
    arguments, results = [], []
    for name in ("running_mean", "running_var", "mean", "var"):
        _checks.floats(name, forms[name])
        _checks.shape(name, forms[name], first.shape, "like running_mean")
        form = _dense(forms[name].dtype, first.shape, order)
        arguments.append(Argument(name, form.strides, (math.prod(first.shape),)))
        if name.startswith("running"):
            results.append(Result(form, name if in_place else None))
    _checks.same_dtype("var", forms["var"], "mean", forms["mean"])
    _checks.floats("factor", factor)
    if count.dtype != "int64":
        raise TypeError(f"count has dtype {count.dtype}; convert it to int64")
    for name, is_scalar in (("count", count_is_scalar), ("factor", factor_is_scalar)):
        dtype, shape, _ = forms[name]
        arguments.append(Argument(name, _dense(dtype, shape).strides, (), is_scalar))

    program = RunningUpdate(
        mean_dtype=first.dtype,
        var_dtype=forms["running_var"].dtype,
        batch_dtype=forms["mean"].dtype,
        factor_dtype=factor.dtype,
        count_is_scalar=count_is_scalar,
        factor_is_scalar=factor_is_scalar,
        unbiased=unbiased,
    )
    return Plan(
        (program, program, program), tuple(arguments), tuple(results), ((0, 0), (1, 1))
    )


NORMALIZE = Op(("x", "scale", "bias", "residual", "out"), ("x",), _plan_normalization)
INFER = Op(
    ("x", "mean", "var", "scale", "bias", "residual", "out"),
    ("x", "mean", "var"),
    _plan_normalization,
)
_UPDATE_NAMES = ("running_mean", "running_var", "mean", "var", "count", "factor")
UPDATE = Op(_UPDATE_NAMES, _UPDATE_NAMES, _plan_update)
