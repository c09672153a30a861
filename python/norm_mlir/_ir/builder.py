"""Writes a function on tensors of static or symbolic sizes."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from . import syntax
from .scalars import Scalar, constant
from .sizes import (
    Dynamic,
    Formula,
    Groups,
    Known,
    Shape,
    Size,
    Type,
    broadcast,
    describe,
    group_sizes,
    is_static,
    match_axes,
    merge,
)
from .syntax import F32, F64

_MISFIT = "sizes do not fit a reshape or a parameter"


@dataclass(frozen=True)
class Tensor(Type):
    """A value that exists at run time."""

    name: str
    base: "Tensor | None" = None
    """What this is a reshape of. Ops prefer that, as fusion cannot split an axis."""

    @property
    def typed(self) -> str:
        return f"{self.name} : {syntax.tensor(self)}"


Value: TypeAlias = Tensor | Known
Loops: TypeAlias = Sequence[int | None]
"""For each axis of an operand, the loop that runs along it, or None for the index 0."""


def working_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The type of statistics, and of the arithmetic between two roundings."""
    return F64 if F64 in dtypes else F32


def promote(first: np.dtype[Any], *others: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest float type that holds the values of all these."""
    return first if set(others) <= {first} else working_type(first, *others)


def list_typed(tensors: Sequence[Tensor]) -> str:
    names = ", ".join(each.name for each in tensors)
    return f"{names} : {', '.join(map(syntax.tensor, tensors))}"


class Builder:
    def __init__(self) -> None:
        self.location = ""
        """Goes behind each op that is written."""
        self.prefers_bases = True
        """Whether elementwise ops go before a reshape of their operands."""
        self._arguments: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._homes: dict[Hashable, tuple[Tensor, int]] = {}
        self._indices: dict[Size, str] = {}

    def _new_name(self) -> str:
        return f"%{next(self._numbers)}"

    def argument(
        self, type: Type, attributes: str = "", *, is_checked: bool = True
    ) -> Tensor:
        """Adds one. The function checks that axes with one symbol have one size."""
        position = len(self._arguments)
        tensor = Tensor(type.dtype, type.shape, f"%arg{position}")
        self._arguments.append(f"{tensor.name}: {syntax.tensor(type)}{attributes}")
        for axis, size in enumerate(type.shape):
            if not isinstance(size, Dynamic):
                continue
            ((name, _),) = size.powers
            if name not in self._homes:
                self._homes[name] = tensor, axis
            elif is_checked:
                problem = f"axis {axis} of argument {position} differs in size from "
                problem += "an earlier axis to which the model gives the same name"
                self._assert_equal(self._dim(tensor, axis), self.index(size), problem)
        return tensor

    def has_sizes(self, shape: Shape) -> bool:
        """Whether the arguments so far have all its symbols."""
        dynamic = (size for size in shape if isinstance(size, Dynamic))
        return all(name in self._homes for size in dynamic for name, _ in size.powers)

    def scalar_argument(self, dtype: np.dtype[Any]) -> Tensor:
        """Adds a number, which stays on the host when the kernels run on a GPU."""
        name = f"%arg{len(self._arguments)}"
        self._arguments.append(f"{name}: {syntax.element(dtype)}")
        return self._convert(f"tensor.from_elements {name}", ":", Type(dtype, ()))

    def finish(
        self, symbol: str, results: Sequence[Tensor], attributes: Sequence[str] = ()
    ) -> str:
        """The function's text. Any `attributes` follow the results' types."""
        pairs = itertools.zip_longest(map(syntax.tensor, results), attributes)
        return "\n".join(
            [
                f"func.func @{symbol}({', '.join(self._arguments)})",
                f"    -> ({', '.join(type + (more or '') for type, more in pairs)}) {{",
                *(f"  {line}" for line in self._lines),
                f"  return {list_typed(results) if results else ''}",
                "}\n",
            ]
        )

    def write(self, line: str) -> None:
        self._lines.append(f"{line} {self.location}".rstrip())

    def emit(self, op: str) -> str:
        name = self._new_name()
        self.write(f"{name} = {op}")
        return name

    def emit_tensors(self, op: str, *types: Type) -> list[Tensor]:
        results = [Tensor(each.dtype, each.shape, self._new_name()) for each in types]
        self.write(f"{', '.join(each.name for each in results)} = {op}")
        return results

    def _convert(self, op: str, joint: str, type: Type) -> Tensor:
        return self.emit_tensors(f"{op} {joint} {syntax.tensor(type)}", type)[0]

    def index(self, size: Size) -> str:
        """Sizes come from the arguments, so that they keep no other tensor alive."""
        if size not in self._indices:
            if isinstance(size, int):
                self._indices[size] = self.emit(f"arith.constant {size} : index")
            else:
                self._indices[size] = self._compute(size)
        return self._indices[size]

    def _arithmetic(self, op: str, left: str, right: str) -> str:
        return self.emit(f"arith.{op} {left}, {right} : index")

    def _compute(self, size: Dynamic) -> str:
        def multiply(coefficient: int, sign: int) -> list[str]:
            """Gives the product, or nothing in place of a 1."""
            factors = [self.index(coefficient)] if coefficient != 1 else []
            for name, power in size.powers:
                factors += [self._symbol(name) for _ in range(power * sign)]
            while len(factors) > 1:
                factors.append(self._arithmetic("muli", factors.pop(), factors.pop()))
            return factors

        (result,) = multiply(size.coefficient.numerator, 1) or [self.index(1)]
        for divisor in multiply(size.coefficient.denominator, -1):
            nonzero = self._arithmetic("maxsi", divisor, self.index(1))
            result = self._arithmetic("divsi", result, nonzero)
        return result

    def _symbol(self, name: Hashable) -> str:
        if isinstance(name, Formula):
            operands = self.index(name.left), self.index(name.right)
            return self._arithmetic(name.op, *operands)
        return self._dim(*self._homes[name])

    def _dim(self, tensor: Tensor, axis: int) -> str:
        position, type = self.index(axis), syntax.tensor(tensor)
        return self.emit(f"tensor.dim {tensor.name}, {position} : {type}")

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if value.dtype != object:
            op = f"arith.constant {syntax.dense(value)}"
            return self._convert(op, ":", Type(value.dtype, value.shape))
        sizes = ", ".join(
            self.emit(f"arith.index_cast {self.index(size)} : index to i64")
            for size in value.flat
        )
        type = Type(np.dtype(np.int64), value.shape)
        return self._convert(f"tensor.from_elements {sizes}", ":", type)

    def _assert_equal(self, size: str, expected: str, problem: str = _MISFIT) -> None:
        holds = self._arithmetic("cmpi eq,", size, expected)
        self.write(f"cf.assert {holds}, {syntax.string(problem)}")

    def conform(self, value: Value, shape: Shape) -> Tensor:
        """Gives `value` the type of a shape that it has to have at run time."""
        tensor = self.tensor(value)
        if merge(tensor.shape, shape) is None:
            raise ValueError(
                f"needs the shape {describe(shape)}, not {describe(tensor.shape)}"
            )
        for size, expected in zip(tensor.shape, shape, strict=True):
            # The cast checks static sizes.
            if size != expected and isinstance(expected, Dynamic):
                self._assert_equal(self.index(size), self.index(expected))
        type = Type(tensor.dtype, shape)
        if syntax.tensor(type) == syntax.tensor(tensor):
            return Tensor(tensor.dtype, shape, tensor.name)
        return self._convert(f"tensor.cast {tensor.typed}", "to", type)

    def reshape(self, value: Value, shape: Shape) -> Tensor:
        if isinstance(value, np.ndarray) and is_static(shape):
            return self.tensor(np.reshape(value, np.array(shape, int)))
        tensor = self.tensor(value)
        if tensor.shape == shape:
            return tensor
        base = tensor.base or tensor
        if base.shape == shape:
            return base
        return replace(self._regroup(base, shape), base=base)

    def _regroup(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Joins and splits as few axes as it can, since fusion follows axes."""
        if not (tensor.shape and shape):
            tensor = self.conform(tensor, (1,) * len(tensor.shape))
        joined, split = match_axes(tensor.shape, shape)
        if len(joined) != len(tensor.shape):
            tensor = self.collapse(tensor, joined)
        tensor = self.conform(tensor, group_sizes(shape, split))
        if len(split) != len(shape):
            # The axes that a scalar gains can only be 1.
            tensor = self.expand(tensor, split, shape if split else (1,) * len(shape))
        return tensor

    def collapse(self, tensor: Tensor, groups: Groups) -> Tensor:
        op = f"tensor.collapse_shape {tensor.name} {groups} : {syntax.tensor(tensor)}"
        type = Type(tensor.dtype, group_sizes(tensor.shape, groups))
        return self._convert(op, "into", type)

    def _list(self, numbers: Shape) -> str:
        parts = (str(n) if isinstance(n, int) else self.index(n) for n in numbers)
        return f"[{', '.join(parts)}]"

    def view(self, flat: Tensor, shape: Shape, strides: Shape) -> Tensor:
        op = (
            f"norm_kernel.view {flat.name} to offset: [0], sizes: {self._list(shape)}, "
            f"strides: {self._list(strides)} : {syntax.tensor(flat)}"
        )
        return self._convert(op, "to", Type(flat.dtype, shape))

    def expand(self, tensor: Tensor, groups: Groups, shape: Shape) -> Tensor:
        op = (
            f"tensor.expand_shape {tensor.name} {groups} "
            f"output_shape {self._list(shape)} : {syntax.tensor(tensor)}"
        )
        return self._convert(op, "into", Type(tensor.dtype, shape))

    def look_up(self, table: Value, rows: Value | None, shape: Shape) -> Tensor:
        """`table[rows[i, j], k]`, or without any rows `table[j, k]`."""
        source = self.tensor(table)
        inputs = [] if rows is None else [self.tensor(rows)]

        def body(*rows: Scalar) -> Scalar:
            row, column = (self.emit(f"linalg.index {n} : index") for n in (1, 2))
            for each in rows:
                types = f"{syntax.element(each.dtype)} to index"
                row = self.emit(f"arith.index_cast {each.name} : {types}")
            op = f"tensor.extract {source.name}[{row}, {column}]"
            element = self.emit(f"{op} : {syntax.tensor(source)}")
            return Scalar(self.emit, element, source.dtype)

        loops = [_broadcast_loops(each.shape, shape[:2]) for each in inputs]
        return self.generic(body, inputs, Type(source.dtype, shape), [*loops, range(3)])

    def empty(self, type: Type) -> Tensor:
        sizes = [self.index(n) for n in type.shape if isinstance(n, Dynamic)]
        return self._convert(f"tensor.empty({', '.join(sizes)})", ":", type)

    def transpose(self, value: Value, order: Sequence[int]) -> Tensor:
        tensor = self.tensor(value)
        if list(order) == sorted(order):
            return tensor
        init = self.empty(Type(tensor.dtype, tuple(tensor.shape[n] for n in order)))
        op = f"ins({tensor.typed}) outs({init.typed}) permutation = {list(order)}"
        return self.emit_tensors(f"linalg.transpose {op}", init)[0]

    def cast(self, value: Value, dtype: np.dtype[Any]) -> Tensor:
        if value.dtype == dtype:
            return self.tensor(value)
        return self.elementwise(lambda x: x, [value], dtype)

    def elementwise(
        self,
        formula: Callable[..., Scalar],
        operands: Sequence[Value],
        dtype: np.dtype[Any],
        shape: Shape = (),
        keep_integers: bool = False,
    ) -> Tensor:
        """Broadcasts `operands` and `shape` together, and rounds once, to `dtype`."""
        shape = broadcast([each.shape for each in operands] + [shape] * bool(shape))
        bases = _common_bases(operands, shape)
        if bases is not None and self.prefers_bases:
            result = self.elementwise(formula, bases, dtype, (), keep_integers)
            return self.reshape(result, shape)
        working = working_type(dtype, *(each.dtype for each in operands))

        def body(*elements: Scalar) -> Scalar:
            loaded, scalars = iter(elements), []
            for each in operands:
                is_kept = keep_integers and each.dtype.kind == "i"
                type = each.dtype if is_kept else working
                if _is_number(each):
                    scalars.append(constant(self.emit, each, type))
                else:
                    scalars.append(next(loaded).to(type))
            return formula(*scalars).to(dtype)

        inputs = [self.tensor(each) for each in operands if not _is_number(each)]
        loops = [_broadcast_loops(each.shape, shape) for each in inputs]
        return self.generic(
            body, inputs, Type(dtype, shape), [*loops, range(len(shape))]
        )

    def generic(
        self,
        body: Callable[..., Scalar],
        inputs: Sequence[Tensor],
        type: Type,
        loops: Sequence[Loops],
    ) -> Tensor:
        """`body` takes an element of each input. `loops` end with the result's."""
        init = self.empty(type)
        tensors = [*inputs, init]
        result = Tensor(type.dtype, type.shape, self._new_name())
        elements = [Scalar(self.emit, self._new_name(), each.dtype) for each in tensors]
        maps = ", ".join(_indexing_map(each, len(type.shape)) for each in loops)
        iterators = ", ".join(['"parallel"'] * len(type.shape))
        arguments = (f"{each.name}: {syntax.element(each.dtype)}" for each in elements)
        # A body that raises leaves nothing behind.
        outer, self._lines = self._lines, []
        try:
            value = body(*elements[:-1])
            self.write(f"linalg.yield {value.name} : {syntax.element(type.dtype)}")
        finally:
            inner, self._lines = self._lines, outer
        self._lines += [
            f"{result.name} = linalg.generic "
            f"{{indexing_maps = [{maps}], iterator_types = [{iterators}]}}",
            f"    {f'ins({list_typed(inputs)}) ' * bool(inputs)}outs({init.typed}) {{",
            f"^bb0({', '.join(arguments)}):",
            *(f"  {line}" for line in inner),
        ]
        self.write(f"}} -> {syntax.tensor(result)}")
        return result


def _is_number(value: Value) -> bool:
    return not isinstance(value, Tensor) and value.size == 1 and value.dtype != object


def _common_bases(operands: Sequence[Value], shape: Shape) -> list[Value] | None:
    """The operands before their reshapes, if all but numbers had the same one."""
    bases: list[Value] = []
    for each in operands:
        if isinstance(each, Tensor) and each.base and each.shape == shape:
            bases.append(each.base)
        elif isinstance(each, np.ndarray) and _is_number(each):
            bases.append(each.reshape(()))
        else:
            return None
    shapes = {each.shape for each in bases if isinstance(each, Tensor)}
    return bases if len(shapes) == 1 else None


def unjoin(x: Value, axes: Sequence[int]) -> tuple[Value, list[int]]:
    """Undoes a reshape that only joined other axes, and finds the `axes` again."""
    if isinstance(x, Tensor) and x.base:
        joined, _ = match_axes(x.base.shape, x.shape)
        only_joins = group_sizes(x.base.shape, joined) == x.shape
        if only_joins and all(len(joined[axis]) == 1 for axis in axes):
            return x.base, [joined[axis][0] for axis in axes]
    return x, list(axes)


def _broadcast_loops(operand: Shape, shape: Shape) -> Loops:
    return [
        None if size == 1 and shape[axis] != 1 else axis
        for axis, size in enumerate(operand, len(shape) - len(operand))
    ]


def _indexing_map(loops: Loops, rank: int) -> str:
    domain = ", ".join(f"d{loop}" for loop in range(rank))
    results = ", ".join("0" if loop is None else f"d{loop}" for loop in loops)
    return f"affine_map<({domain}) -> ({results})>"
