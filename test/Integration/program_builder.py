"""Writes a function op by op, with its inputs and each op's formula in NumPy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from layers import TYPES
from norm_mlir.testing.contract import Array, Expected

_DTYPES = {**TYPES, "i1": "bool", "i64": "int64"}


@dataclass(frozen=True)
class Axis:
    size: int
    is_dynamic: bool = False

    def __str__(self) -> str:
        return "?" if self.is_dynamic else str(self.size)


@dataclass(frozen=True)
class Tensor:
    """A tensor type, with the sizes that it has at run time."""

    axes: tuple[Axis, ...]
    element: str

    def __str__(self) -> str:
        return f"tensor<{''.join(f'{axis}x' for axis in self.axes)}{self.element}>"

    @property
    def shape(self) -> list[int]:
        return [axis.size for axis in self.axes]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_DTYPES[self.element])

    def along(self, axes: Sequence[int | None], element: str | None = None) -> "Tensor":
        """None stands for an axis of size 1."""
        chosen = (Axis(1) if i is None else self.axes[i] for i in axes)
        return Tensor(tuple(chosen), element or self.element)

    def join(self, axis: int) -> "Tensor":
        """With that axis and the next as one."""
        joined = flatten(self.axes[axis : axis + 2])
        return Tensor((*self.axes[:axis], joined, *self.axes[axis + 2 :]), self.element)


def flatten(axes: Sequence[Axis], times: int = 1) -> Axis:
    size = times * math.prod(axis.size for axis in axes)
    return Axis(size, any(axis.is_dynamic for axis in axes))


@dataclass(frozen=True)
class Cut:
    """What a slice takes of one axis."""

    offset: Axis
    size: Axis | None
    """None drops the axis."""
    step: Axis

    @property
    def index(self) -> int | slice:
        start, step = self.offset.size, self.step.size
        return slice(start, start + self.size.size * step, step) if self.size else start


@dataclass(frozen=True)
class Value:
    name: str
    type: Tensor

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Step:
    """A norm op. `formula` takes the `operands` by name, with arrays for values."""

    results: list[Value]
    formula: Callable[..., list[Expected]]
    operands: dict[str, Any]

    def expect(self, arrays: dict[Value, Array]) -> list[tuple[Value, Expected]]:
        """What each result must be, or nothing if an operand is not in `arrays`."""
        values = {k: v for k, v in self.operands.items() if isinstance(v, Value)}
        if not arrays.keys() >= set(values.values()):
            return []
        given = self.operands | {k: arrays[v] for k, v in values.items()}
        return list(zip(self.results, self.formula(**given), strict=True))


class Builder:
    def __init__(self) -> None:
        self.inputs: dict[Value, Array] = {}
        self.views: dict[Value, Array] = {}
        """Those of the `values` that only select or regroup an input's elements."""
        self.values: list[Value] = []
        self.steps: list[Step] = []
        self._lines: list[str] = []

    def take(self, type: Tensor, array: Any) -> Value:
        """Adds an argument."""
        value = Value(f"%in{len(self.inputs)}", type)
        self.inputs[value] = np.asarray(array).astype(type.dtype)
        return value

    def emit(self, op: str) -> str:
        """Adds an op whose result is only ever an operand."""
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {op}")
        return name

    def define(self, op: str, *types: Tensor) -> list[Value]:
        """Adds an op whose results the function could return."""
        results = [Value(f"%v{n}", t) for n, t in enumerate(types, len(self.values))]
        self.values += results
        self._lines.append(f"{_join(results)} = {op}")
        return results

    def measure(self, x: Value, axis: int) -> str:
        index = self.emit(f"arith.constant {axis} : index")
        return self.emit(f"tensor.dim {x}, {index} : {x.type}")

    def spell(self, number: Axis, x: Value, axis: int) -> str:
        """A dynamic number is as unknown to the compiler as that axis of `x`."""
        if not number.is_dynamic:
            return str(number.size)
        rest = self.emit(f"arith.constant {x.type.shape[axis] - number.size} : index")
        return self.emit(f"arith.subi {self.measure(x, axis)}, {rest} : index")

    def cut(self, x: Value, cuts: Sequence[Cut]) -> Value:
        """A tensor.extract_slice of an input."""
        numbers = zip(
            *((c.offset, c.size or Axis(1), c.step) for c in cuts), strict=True
        )
        lists = " ".join(
            f"[{_join([self.spell(n, x, axis) for axis, n in enumerate(each)])}]"
            for each in numbers
        )
        type = Tensor(tuple(c.size for c in cuts if c.size), x.type.element)
        (part,) = self.define(
            f"tensor.extract_slice {x}{lists} : {x.type} to {type}", type
        )
        self.views[part] = self.inputs[x][tuple(c.index for c in cuts)]
        return part

    def collapse(self, x: Value, axis: int) -> Value:
        """Joins that axis and the next."""
        type, groups = x.type.join(axis), _pair(x.type, axis)
        op = f"tensor.collapse_shape {x} {groups} : {x.type} into {type}"
        return self._reshape(op, x, type)

    def expand(self, x: Value, axis: int, type: Tensor) -> Value:
        """Splits that axis in the two of `type`."""
        sizes = [self.spell(n, x, i - (i > axis)) for i, n in enumerate(type.axes)]
        op = (
            f"tensor.expand_shape {x} {_pair(type, axis)} output_shape [{_join(sizes)}]"
        )
        return self._reshape(f"{op} : {x.type} into {type}", x, type)

    def _reshape(self, op: str, x: Value, type: Tensor) -> Value:
        (result,) = self.define(op, type)
        if x in self.views:
            self.views[result] = self.views[x].reshape(type.shape)
        return result

    def map(
        self,
        x: Value,
        others: dict[Value, Sequence[int | None]],
        body: str,
        order: Sequence[int],
        element: str,
    ) -> Value:
        """A linalg.generic over the axes of `x`, of which `others` have some.

        None among those is an axis of size 1 that is broadcast.
        `body` makes %y from %x0, %x1 and so on. The result's axes are in `order`.
        """
        loops = range(len(x.type.axes))
        sizes = [self.measure(x, i) for i in order if x.type.axes[i].is_dynamic]
        result = x.type.along(order, element)
        empty = self.emit(f"tensor.empty({_join(sizes)}) : {result}")

        def spell(axes: Sequence[int | None]) -> str:
            return f"({_join([0 if i is None else f'd{i}' for i in axes])})"

        operands = [x, *others]
        maps = [
            f"affine_map<{spell(loops)} -> {spell(axes)}>"
            for axes in (loops, *others.values(), order)
        ]
        scalars = [f"%x{i}: {v.type.element}" for i, v in enumerate(operands)]
        op = f"""linalg.generic {{
      indexing_maps = [{_join(maps)}],
      iterator_types = [{_join(['"parallel"' for _ in loops])}]}}
      ins({_join(operands)} : {_join([v.type for v in operands])})
      outs({empty} : {result}) {{
  ^bb0({_join(scalars)}, %out: {element}):
    {body}
    linalg.yield %y : {element}
  }} -> {result}"""
        return self.define(op, result)[0]

    def write(self, results: Sequence[Value]) -> str:
        arguments = _join([f"{value}: {value.type}" for value in self.inputs])
        types = _join([value.type for value in results])
        lines = [
            f"func.func @main({arguments}) -> ({types}) {{",
            *self._lines,
            f"return {_join(results)} : {types}",
        ]
        return "\n  ".join(lines) + "\n}\n"


def _pair(type: Tensor, axis: int) -> list[list[int]]:
    axes = range(len(type.axes))
    return [[a, a + 1] if a == axis else [a] for a in axes if a != axis + 1]


def _join(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))
