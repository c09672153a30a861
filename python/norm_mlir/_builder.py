"""Writes an MLIR function whose tensors lie along the axes of one iteration space."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Sizes = tuple[int | None, ...]
"""A shape in which None is a dynamic size."""

_ELEMENTS = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "bool": "i1",
    "int8": "i8",
    "int64": "i64",
}


class Tensor(NamedTuple):
    name: str
    axes: tuple[int, ...]
    """Axes of the iteration space. Empty also where `sizes` are not theirs."""
    sizes: Sizes
    dtype: str

    @property
    def type(self) -> str:
        sizes = "".join("?x" if size is None else f"{size}x" for size in self.sizes)
        return f"tensor<{sizes}{_ELEMENTS[self.dtype]}>"

    def __str__(self) -> str:
        return f"{self.name} : {self.type}"


class Body:
    """The scalar ops of an elementwise op. It computes in one float type."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self.type = dtype, _ELEMENTS[dtype]
        self.lines: list[str] = []

    def emit(self, text: str, type: str | None = None) -> str:
        name = f"%s{len(self.lines)}"
        self.lines.append(f"    {name} = {text} : {type or self.type}")
        return name

    def constant(self, value: float) -> str:
        return self.emit(f"arith.constant {value:.1f}")

    def __call__(self, op: str, *operands: str, contract: bool = False) -> str:
        flags = " fastmath<contract>" if contract else ""
        return self.emit(f"{op} {', '.join(operands)}{flags}")

    def load(self, value: str, dtype: str) -> str:
        """A float in the body's type, or a truth value for an integer."""
        if dtype == "int8":
            zero = self.emit("arith.constant 0", "i8")
            return self.emit(f"arith.cmpi ne, {value}, {zero}", "i8")
        return value if dtype == "bool" else self.convert(value, dtype, self.dtype)

    def convert(self, value: str, source: str, target: str) -> str:
        if source == target or target == "bool":
            return value
        widens = target == "float64" or (target == "float32" and source != "float64")
        op = "arith.extf" if widens else "arith.truncf"
        return self.emit(f"{op} {value}", f"{_ELEMENTS[source]} to {_ELEMENTS[target]}")


class Builder:
    """The first argument must run over all axes, since it gives their sizes."""

    def __init__(self, sizes: Sizes, arithmetic_dtype: str) -> None:
        self._sizes, self._arithmetic_dtype = sizes, arithmetic_dtype
        self._arguments: list[str] = []
        self._first: Tensor | None = None
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def describe(self, axes: Iterable[int], dtype: str) -> Tensor:
        """A tensor that has no name yet."""
        axes = tuple(axes)
        return Tensor("", axes, tuple(self._sizes[axis] for axis in axes), dtype)

    def argument(self, name: str, axes: Iterable[int], dtype: str) -> Tensor:
        tensor = self.describe(axes, dtype)._replace(name=f"%{name}")
        self._arguments.append(f"{tensor.name}: {tensor.type}")
        self._first = self._first or tensor
        return tensor

    def scalar_argument(self, name: str, dtype: str) -> Tensor:
        """It stays on the host when the kernel runs on a GPU."""
        self._arguments.append(f"%{name}: {_ELEMENTS[dtype]}")
        tensor = self.describe((), dtype)
        return self.define(f"tensor.from_elements %{name} : {tensor.type}", tensor)[0]

    def value(self, text: str) -> str:
        """Writes an op that has one result, and returns the result's name."""
        name = f"%{next(self._numbers)}"
        self._lines.append(f"{name} = {text}")
        return name

    def define(self, text: str, *results: Tensor) -> list[Tensor]:
        """Writes an op, and names its results."""
        named = [each._replace(name=f"%{next(self._numbers)}") for each in results]
        self._lines.append(f"{', '.join(each.name for each in named)} = {text}")
        return named

    def elementwise(
        self, result: Tensor, inputs: Sequence[Tensor], compute: Callable[..., str]
    ) -> Tensor:
        """`compute` takes a `Body`, and an element of each input."""
        body = Body(self._arithmetic_dtype)
        loaded = [body.load(f"%in{i}", each.dtype) for i, each in enumerate(inputs)]
        value = body.convert(compute(body, *loaded), body.dtype, result.dtype)

        def loops(axes: Iterable[int]) -> str:
            return f"({', '.join(f'd{axis}' for axis in axes)})"

        dynamic = [self._size(a) for a in result.axes if self._sizes[a] is None]
        init = self.value(f"tensor.empty({', '.join(dynamic)}) : {result.type}")
        operands = [*inputs, result]
        domain = loops(sorted(result.axes))
        maps = ", ".join(f"affine_map<{domain} -> {loops(t.axes)}>" for t in operands)
        iterators = ", ".join(['"parallel"'] * len(result.axes))
        names = ", ".join(each.name for each in inputs)
        types = ", ".join(each.type for each in inputs)
        elements = (f"%in{i}: {_ELEMENTS[t.dtype]}" for i, t in enumerate(operands))
        lines = [
            "linalg.generic"
            f" {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}",
            f"    ins({names} : {types}) outs({init} : {result.type}) {{",
            f"  ^bb0({', '.join(elements)}):",
            *body.lines,
            f"    linalg.yield {value} : {_ELEMENTS[result.dtype]}",
            f"}} -> {result.type}",
        ]
        return self.define("\n  ".join(lines), result)[0]

    def copy(self, tensor: Tensor, axes: Iterable[int], dtype: str) -> Tensor:
        """The same values, with the axes in another order or in another type."""
        return self.elementwise(self.describe(axes, dtype), [tensor], lambda _, a: a)

    def cast(self, tensor: Tensor, axes: Iterable[int], dtype: str) -> Tensor:
        """Like `copy`, but writes no op if nothing changes."""
        axes = tuple(axes)
        if (axes, dtype) == (tensor.axes, tensor.dtype):
            return tensor
        return self.copy(tensor, axes, dtype)

    @staticmethod
    def describe_joined(tensor: Tensor, place: int) -> Tensor:
        """A tensor like this, but with its axes `place` and `place + 1` as one."""
        sizes = list(tensor.sizes)
        outer, inner = sizes[place : place + 2]
        sizes[place : place + 2] = [
            None if outer is None or inner is None else outer * inner
        ]
        return Tensor("", (), tuple(sizes), tensor.dtype)

    def join(self, tensor: Tensor, place: int) -> Tensor:
        joined = self.describe_joined(tensor, place)
        return self.define(
            f"tensor.collapse_shape {tensor.name} {_pair(joined, place)}"
            f" : {tensor.type} into {joined.type}",
            joined,
        )[0]

    def split(self, joined: Tensor, place: int, axes: Iterable[int]) -> Tensor:
        """Undoes `join`."""
        tensor = self.describe(axes, joined.dtype)
        sizes = ", ".join(self._size(axis) for axis in tensor.axes)
        return self.define(
            f"tensor.expand_shape {joined.name} {_pair(joined, place)}"
            f" output_shape [{sizes}] : {joined.type} into {tensor.type}",
            tensor,
        )[0]

    def finish(self, results: Sequence[Tensor]) -> str:
        names = ", ".join(each.name for each in results)
        types = ", ".join(each.type for each in results)
        body = "\n  ".join([*self._lines, f"return {names} : {types}"])
        arguments = ", ".join(self._arguments)
        return f"func.func @main({arguments}) -> ({types}) {{\n  {body}\n}}\n"

    def _size(self, axis: int) -> str:
        if (size := self._sizes[axis]) is not None:
            return str(size)
        assert self._first is not None
        index = self.value(f"arith.constant {axis} : index")
        return self.value(
            f"tensor.dim {self._first.name}, {index} : {self._first.type}"
        )


def _pair(joined: Tensor, place: int) -> list[list[int]]:
    """The reassociation in which the axis `place` of `joined` stands for two."""
    return [
        [axis, axis + 1] if axis == place else [axis + (axis > place)]
        for axis in range(len(joined.sizes))
    ]
