"""The axes of a kernel, and tensors that know which of them they run along."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .builder import Builder, Tensor
from .norms import write_op
from .scalars import Scalar
from .sizes import Shape, Type, is_static, symbol

Axes = tuple[int, ...]
Numbers = tuple[int | None, ...]
"""Sizes or strides, with None for the dynamic ones."""

_BYTE = np.dtype(np.int8)


class Operand(NamedTuple):
    """An argument of a kernel."""

    name: str
    dtype: str
    axes: Axes = ()
    """The axes of the kernel that it runs along, in its own order in memory."""
    strides: Numbers | None = None
    """In elements, unless it is dense. It then comes flat, from its first element to
    its last."""
    is_number: bool = False
    """Whether it is a scalar, and not a tensor."""


def find_extent(sizes: Iterable[Any], strides: Iterable[Any]) -> Any:
    """The length of the flat tensor behind an operand with strides."""
    return 1 + sum((n - 1) * stride for n, stride in zip(sizes, strides, strict=True))


def list_carried(sizes: Iterable[Any], strides: Sequence[Sequence[Any]]) -> list[Any]:
    """What flat tensors do not tell. A warm call passes only arrays, so each such
    number is the second size of an empty argument. Those follow the operands."""
    return [*sizes, *(n for each in strides for n in each[:-1])] if strides else []


@dataclass(frozen=True)
class Placed(Tensor):
    axes: Axes = ()
    """The axes of the kernel that this tensor's run along."""


def place(tensor: Tensor, axes: Axes) -> Placed:
    return Placed(tensor.dtype, tensor.shape, tensor.name, axes=axes)


def _name_dynamic(name: str, numbers: Numbers) -> Shape:
    return tuple(symbol((name, a)) if n is None else n for a, n in enumerate(numbers))


class Space:
    """Starts a function that takes `operands`, and computes in the type `wide`."""

    def __init__(
        self, sizes: Numbers, operands: Sequence[Operand], wide: np.dtype[Any]
    ) -> None:
        self.b, self.wide = Builder(), wide
        self.sizes = _name_dynamic("sizes", sizes)
        self.axes = tuple(range(len(sizes)))
        strides = {
            o.name: _name_dynamic(o.name, o.strides) for o in operands if o.strides
        }
        arguments = [self._add_argument(o, strides.get(o.name)) for o in operands]
        for number in list_carried(self.sizes, [*strides.values()]):
            self.b.argument(Type(_BYTE, (0, number)), is_checked=False)

        self.operands: dict[str, Placed] = {}
        for each, tensor in zip(operands, arguments, strict=True):
            if each.strides:
                shape = self.type(each.axes, tensor.dtype).shape
                tensor = self.b.view(tensor, shape, strides[each.name])
            placed = place(tensor, each.axes)
            self.operands[each.name] = self.cast(
                placed, each.axes, np.dtype(each.dtype)
            )

    def _add_argument(self, operand: Operand, strides: Shape | None) -> Tensor:
        dtype = np.dtype(operand.dtype)
        if operand.is_number:
            return self.b.scalar_argument(dtype)
        # Bytes load as vectors, which i1 elements do not.
        type = self.type(operand.axes, _BYTE if dtype == np.bool_ else dtype)
        if strides:
            is_known = is_static((*type.shape, *strides))
            extent = (
                find_extent(type.shape, strides) if is_known else symbol(operand.name)
            )
            type = Type(dtype, (extent,))
        # The plan has checked the shapes.
        return self.b.argument(type, is_checked=False)

    def given(self, *names: str) -> dict[str, Placed]:
        return {name: self.operands[name] for name in names if name in self.operands}

    def type(self, axes: Iterable[int], dtype: np.dtype[Any]) -> Type:
        return Type(dtype, tuple(self.sizes[axis] for axis in axes))

    def map(
        self,
        formula: Callable[..., Scalar],
        inputs: Sequence[Placed],
        axes: Axes,
        dtype: np.dtype[Any],
    ) -> Placed:
        """Computes in the type `wide`, and rounds once, to `dtype`."""

        def body(*elements: Scalar) -> Scalar:
            wide = (e if e.dtype.kind in "bi" else e.to(self.wide) for e in elements)
            return formula(*wide).to(dtype)

        order = sorted(axes)
        loops = [
            [order.index(a) for a in each] for each in (*(i.axes for i in inputs), axes)
        ]
        return place(self.b.generic(body, inputs, self.type(axes, dtype), loops), axes)

    def cast(self, x: Placed, axes: Axes, dtype: np.dtype[Any]) -> Placed:
        """The same values, with the axes in another order or in another type."""
        is_same = (x.axes, x.dtype) == (axes, dtype)
        return x if is_same else self.map(lambda a: a, [x], axes, dtype)

    def sum(self, terms: Sequence[Placed], kept: Axes) -> Sequence[Tensor]:
        """`terms` have all axes and the type `wide`. Each gives a sum for each index
        of the `kept` axes."""
        summed = [axis for axis in self.axes if axis not in kept]
        if not summed:
            return terms
        types = [self.type(kept, self.wide)] * len(terms)
        return write_op(self.b, "sum", terms, types, axes=summed)
