"""Writes a function op by op, with its inputs and each op's formula in NumPy."""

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

    def along(self, axes: Sequence[int], element: str | None = None) -> "Tensor":
        return Tensor(tuple(self.axes[i] for i in axes), element or self.element)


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

    def map(
        self,
        x: Value,
        others: dict[Value, Sequence[int]],
        body: str,
        order: Sequence[int],
        element: str,
    ) -> Value:
        """A linalg.generic over the axes of `x`, of which `others` have some.

        `body` makes %y from %x0, %x1 and so on. The result's axes are in `order`.
        """
        loops = range(len(x.type.axes))
        sizes = [
            self.emit(
                f"tensor.dim {x}, {self.emit(f'arith.constant {i} : index')} : {x.type}"
            )
            for i in order
            if x.type.axes[i].is_dynamic
        ]
        result = x.type.along(order, element)
        empty = self.emit(f"tensor.empty({_join(sizes)}) : {result}")

        def spell(axes: Sequence[int]) -> str:
            return f"({_join([f'd{i}' for i in axes])})"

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


def _join(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))
