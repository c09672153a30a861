"""Each case as a call of the package, and as a program in MLIR."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import norm_mlir
import numpy as np
from cases import (
    BACKWARD,
    DATA,
    EPSILON,
    F8,
    F8_MAX,
    FORWARD,
    ROW_NORMS,
    STATISTICS,
    Case,
)
from linalg_cases import LinalgCase
from norm_mlir._dispatch.arrays import view
from norm_mlir._dispatch.calls import make_call
from norm_mlir._dispatch.plans import find_plan
from numpy.lib.stride_tricks import as_strided

_DTYPES = {"f32": np.dtype(np.float32), "bf16": np.dtype(ml_dtypes.bfloat16)}


class Program(NamedTuple):
    source: str
    operands: list[str]
    """Names the arguments and then the results."""


def bind(
    case: Case, direction: str, arrays: Mapping[str, Any], **options: Any
) -> Callable[[], Any]:
    """The package's call, with the `arrays` that it needs. There is none for f8."""
    options |= {name: arrays[name] for name in case.arguments(direction)}
    options |= {"eps": EPSILON, "activation": case.activation}
    if case.op == "group_norm":
        options["groups"] = case.groups
    if case.op in ROW_NORMS and case.channel_axis != len(case.shape) - 1:
        options["axes"] = (case.channel_axis,)
    if direction == BACKWARD and "bias" not in case.parameters:
        options["wrt"] = ("x", *case.parameters)
    name = "add_" * case.skip + case.op + "_grad" * (direction == BACKWARD)
    return partial(getattr(norm_mlir, name), **options)


def write(case: Case, direction: str = FORWARD) -> str:
    return describe(case, direction).source


def describe(case: Case, direction: str) -> Program:
    """A fused form's program is the one that the package would run."""
    if isinstance(case, LinalgCase):
        return Program(case.write(), ["x", "y"])
    if not (case.is_plain or case.f8):
        return _ask_package(case, direction)
    arguments, results = case.arguments(direction), case.results(direction)
    body = _write_f8(case) if case.f8 else _write_op(case, direction)
    signature = ", ".join(f"%{name}: {_type(case, name)}" for name in arguments)
    types = ", ".join(_type(case, name) for name in results)
    values = ", ".join(f"%{name}" for name in results)
    lines = [f"func.func @main({signature}) -> ({types}) {{", body]
    lines += [f"  return {values} : {types}", "}\n"]
    return Program("\n".join(lines), arguments + results)


def _ask_package(case: Case, direction: str) -> Program:
    arrays = {name: _stand_in(case, name) for name in case.arguments(direction)}
    # To the kernel of a gradient, the sum is x.
    names = {"x": "sum"} if "sum" in arrays else {}
    if names:
        arrays["x"] = arrays.pop("sum")
    call = make_call(
        case.op,
        (case.channel_axis,) if case.op in ROW_NORMS else case.channel_axis,
        activation=case.activation,
        eps=EPSILON,
        groups=case.groups * (case.op == "group_norm"),
        wrt=("x", *case.parameters) if direction == BACKWARD else (),
        **arrays,
    )
    given, scalars = call.select_arrays()
    views = {name: view(name, array) for name, array in given.items()}
    plan = find_plan(call, views, scalars, "cpu")
    operands = [names.get(each.name, each.name) for each in plan.arguments]
    operands += case.results(direction)
    operands += ["count"] * (direction == FORWARD and "count" in case.statistics)
    return Program(plan.programs.exact.source(), operands)


def _stand_in(case: Case, name: str) -> Any:
    """An argument's layout, on memory that is never touched."""
    shape, dtype = case.get_shape(name), _DTYPES[case.get_element(name)]
    if name not in DATA:
        return np.empty(shape, dtype)
    strides = case.get_strides(name)
    memory = np.empty(shape[0] * strides[0], dtype)
    return as_strided(memory, shape, [n * memory.itemsize for n in strides])


def _type(case: Case, name: str, element: str | None = None) -> str:
    sizes = list(map(str, case.get_shape(name)))
    if name in DATA and case.dynamic:
        sizes = [size if axis == 1 else "?" for axis, size in enumerate(sizes)]
    elif name in STATISTICS and case.dynamic and "batch" not in case.op:
        sizes[0] = "?"
    if name in DATA and case.channels_last:
        sizes.append(sizes.pop(1))
    return f"tensor<{'x'.join([*sizes, element or case.get_element(name)])}>"


def _write_op(case: Case, direction: str) -> str:
    axis = len(case.shape) - 1 if case.channels_last else 1
    is_synchronized = case.op == "sync_batch_norm"
    words = ["over %comm"] * is_synchronized
    if case.op == "group_norm":
        words.append(f"groups({case.groups})")
    for name in case.arguments(direction):
        if name not in DATA:
            clause = "variance" if name == "var" else name
            words.append(f"{clause}(%{name} : {_type(case, name)})")
    if case.op == "group_norm":
        words.append(f"channel_axis({axis})")
    elif case.op not in ROW_NORMS:
        words.append(f"feature_axes([{axis}])")

    op = f"%dx, %dscale, %dbias = norm.{case.op}_grad %dy,"
    if direction == FORWARD:
        op = f"{', '.join(f'%{n}' for n in ['y', *case.statistics])} = norm.{case.op}"
    world = "  %comm = norm.world\n" * is_synchronized
    return f"{world}  {op} %x {' '.join(words)} : {_type(case, 'x')}"


def _write_f8(case: Case) -> str:
    """RMS norm of rows, in f32 until the one rounding."""
    data, wide, narrow = (_type(case, "x", each) for each in (None, "f32", F8))
    scale = _type(case, "f8_scale")
    x, lines = "%x", []
    if data != wide:
        x, lines = "%wide", [f"%wide = arith.extf %x : {data} to {wide}"]
    clause = f"scale(%scale : {_type(case, 'scale')})"
    lines.append(f"%z, %square = norm.rms_norm {x} {clause} : {wide}")
    if case.f8 == "rows":
        lines.append(f"""%size = math.absf %z : {wide}
  %zero = arith.constant dense<0.0> : {scale}
  %largest = linalg.reduce {{ arith.maximumf }} ins(%size : {wide})
      outs(%zero : {scale}) dimensions = [1]
  %range = arith.constant dense<{F8_MAX}> : {scale}
  %f8_scale = arith.divf %largest, %range : {scale}""")
    lines.append(f"""%empty = tensor.empty() : {wide}
  %divisor = linalg.broadcast ins(%f8_scale : {scale}) outs(%empty : {wide})
      dimensions = {[1] if case.f8 == "rows" else [0, 1]}
  %scaled = arith.divf %z, %divisor : {wide}
  %low = arith.constant dense<{-F8_MAX}> : {wide}
  %high = arith.constant dense<{F8_MAX}> : {wide}
  %raised = arith.maximumf %scaled, %low : {wide}
  %clamped = arith.minimumf %raised, %high : {wide}
  %y = arith.truncf %clamped : {wide} to {narrow}""")
    return "\n".join(f"  {line}" for line in lines)
