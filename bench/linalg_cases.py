"""Reductions and their neighbours in plain linalg, as other compilers write them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cases import ELEMENT_BYTES, FORWARD, Case
from numpy.typing import NDArray

# How a result meets the data again: by its map, with axes of size 1, or as a copy.
STYLES = ("projected", "keepdims", "broadcast")


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    is_full: bool


class Writer:
    """A function over one space, which reduces `axes`."""

    def __init__(
        self,
        shape: Sequence[int],
        axes: Sequence[int],
        dynamic: bool = False,
        style: str = "projected",
    ) -> None:
        self.shape, self.axes, self.dynamic, self.style = shape, axes, dynamic, style
        self.lines: list[str] = []
        self.arguments: list[Tensor] = []

    def get_axes(self, is_full: bool) -> list[int | None]:
        """None stands for an axis that is kept with a size of 1."""
        axes = [
            i if is_full or i not in self.axes else None for i in range(len(self.shape))
        ]
        return [i for i in axes if i is not None or self.style == "keepdims"]

    def get_type(self, x: Tensor) -> str:
        sizes = [
            "1" if i is None else "?" if self.dynamic else str(self.shape[i])
            for i in self.get_axes(x.is_full)
        ]
        return f"tensor<{'x'.join([*sizes, x.type])}>"

    def emit(self, op: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {op}")
        return f"%v{len(self.lines) - 1}"

    def argument(self, type: str, is_full: bool = True) -> Tensor:
        self.arguments.append(Tensor(f"%x{len(self.arguments)}", type, is_full))
        return self.arguments[-1]

    def size(self, axis: int) -> str:
        x, index = self.arguments[0], self.emit(f"arith.constant {axis} : index")
        return self.emit(f"tensor.dim {x.name}, {index} : {self.get_type(x)}")

    def count(self, type: str) -> str:
        """The terms of a reduction, as a scalar."""
        count = self.emit("arith.constant 1 : index")
        for axis in self.axes:
            count = self.emit(f"arith.muli {count}, {self.size(axis)} : index")
        count = self.emit(f"arith.index_cast {count} : index to i64")
        return self.emit(f"arith.sitofp {count} : i64 to {type}")

    def empty(self, type: str, is_full: bool) -> Tensor:
        axes = [i for i in self.get_axes(is_full) if i is not None and self.dynamic]
        sizes, x = ", ".join(map(self.size, axes)), Tensor("", type, is_full)
        return Tensor(
            self.emit(f"tensor.empty({sizes}) : {self.get_type(x)}"), type, is_full
        )

    def fill(self, value: object, type: str) -> Tensor:
        x, scalar = (
            self.empty(type, False),
            self.emit(f"arith.constant {value} : {type}"),
        )
        shaped = self.get_type(x)
        op = f"linalg.fill ins({scalar} : {type}) outs({x.name} : {shaped}) -> {shaped}"
        return Tensor(self.emit(op), type, False)

    def generic(self, body: str, ins: list[Tensor], outs: list[Tensor]) -> list[Tensor]:
        """In `body`, the elements are %a, %b and so on, and the results %y0 and %y1."""
        is_full = any(x.is_full for x in ins + outs)
        if self.style == "broadcast" and any(x.is_full for x in ins):
            ins = [x if x.is_full else self.map("", x, is_full=True) for x in ins]
        loops = self.get_axes(is_full)
        dims = ", ".join(f"d{i}" for i in range(len(loops)))
        maps = [
            ", ".join("0" if i is None else f"d{i}" for i in self.get_axes(x.is_full))
            if is_full
            else dims
            for x in ins + outs
        ]
        reduces = is_full and not outs[0].is_full
        kinds = [
            '"reduction"' if reduces and i in self.axes else '"parallel"' for i in loops
        ]

        def group(tensors: list[Tensor]) -> str:
            names = ", ".join(x.name for x in tensors)
            return f"{names} : {', '.join(map(self.get_type, tensors))}"

        results = [
            Tensor(f"%v{len(self.lines)}_{i}", x.type, x.is_full)
            for i, x in enumerate(outs)
        ]
        yielded = ", ".join(f"%y{i}" for i in range(len(outs))) if body else "%a"
        elements = ", ".join(
            f"%{n}: {x.type}" for n, x in zip("abcde", ins + outs, strict=False)
        )
        indexing = ", ".join(f"affine_map<({dims}) -> ({m})>" for m in maps)
        self.lines.append(f"""{", ".join(x.name for x in results)} = linalg.generic {{
            indexing_maps = [{indexing}], iterator_types = [{", ".join(kinds)}]}}
            ins({group(ins)}) outs({group(outs)}) {{
          ^bb0({elements}):
            {body.replace("!t", ins[0].type).replace("; ", chr(10))}
            linalg.yield {yielded} : {", ".join(x.type for x in outs)}
          }} -> ({", ".join(map(self.get_type, outs))})""")
        return results

    def map(
        self, body: str, *ins: Tensor, type: str = "", is_full: bool = False
    ) -> Tensor:
        out = self.empty(type or ins[0].type, is_full or any(x.is_full for x in ins))
        return self.generic(body, list(ins), [out])[0]

    def reduce(self, op: str, start: object, x: Tensor) -> Tensor:
        body = f"%y0 = arith.{op} %b, %a : !t"
        return self.generic(body, [x], [self.fill(start, x.type)])[0]

    def apply(self, op: str, *ins: Tensor) -> Tensor:
        return self.map(f"%y0 = {op} {', '.join(['%a', '%b'][: len(ins)])} : !t", *ins)

    def average(self, x: Tensor) -> Tensor:
        total = self.reduce("addf", 0.0, x)
        return self.map(f"%y0 = arith.divf %a, {self.count(x.type)} : !t", total)

    def convert(self, x: Tensor, type: str) -> Tensor:
        if x.type == type:
            return x
        op = "extf" if type == "f32" else "truncf"
        return self.map(f"%y0 = arith.{op} %a : !t to {type}", x, type=type)

    def finish(self, *results: Tensor) -> str:
        arguments = ", ".join(f"{x.name}: {self.get_type(x)}" for x in self.arguments)
        types = ", ".join(map(self.get_type, results))
        end = f"return {', '.join(x.name for x in results)} : {types}"
        body = "\n".join([*self.lines, end])
        return f"func.func @main({arguments}) -> ({types}) {{\n{body}\n}}"


Array = NDArray[Any]


@dataclass(frozen=True)
class Formula:
    """Maps the data to a result of its shape."""

    emit: Callable[[Writer, Tensor], Tensor]
    compute: Callable[[Array, dict[str, Any]], Array]

    def write(self, w: Writer, type: str) -> str:
        """It computes in at least f32."""
        x = w.convert(w.argument(type), "f64" if type == "f64" else "f32")
        return w.finish(w.convert(self.emit(w, x), type))

    def expect(self, x: Array, axes: Sequence[int]) -> Array:
        return self.compute(x.astype("f8"), {"axis": tuple(axes), "keepdims": True})


def _shift(w: Writer, x: Tensor) -> Tensor:
    least = "0xFF800000" if x.type == "f32" else "0xFFF0000000000000"
    return w.apply("arith.subf", x, w.reduce("maximumf", least, x))


def _softmax(w: Writer, x: Tensor) -> Tensor:
    e = w.apply("math.exp", _shift(w, x))
    return w.apply("arith.divf", e, w.reduce("addf", 0.0, e))


def _log_softmax(w: Writer, x: Tensor) -> Tensor:
    d = _shift(w, x)
    total = w.reduce("addf", 0.0, w.apply("math.exp", d))
    return w.apply("arith.subf", d, w.apply("math.log", total))


def _l2(w: Writer, x: Tensor) -> Tensor:
    squares = w.reduce("addf", 0.0, w.apply("arith.mulf", x, x))
    return w.apply("arith.divf", x, w.apply("math.sqrt", squares))


def _deviation(w: Writer, x: Tensor) -> Tensor:
    d = w.apply("arith.subf", x, w.average(x))
    return w.apply("arith.divf", d, w.average(w.apply("math.absf", d)))


def _magnitude(w: Writer, x: Tensor) -> Tensor:
    return w.apply("arith.divf", x, w.reduce("maximumf", 0.0, w.apply("math.absf", x)))


FORMULAS = {
    "softmax": Formula(_softmax, lambda x, k: np.exp(x) / np.exp(x).sum(**k)),
    "log_softmax": Formula(_log_softmax, lambda x, k: x - np.log(np.exp(x).sum(**k))),
    "l2": Formula(_l2, lambda x, k: x / np.sqrt((x * x).sum(**k))),
    "deviation": Formula(
        _deviation, lambda x, k: (x - x.mean(**k)) / abs(x - x.mean(**k)).mean(**k)
    ),
    "magnitude": Formula(_magnitude, lambda x, k: x / abs(x).max(**k)),
}


# A transformer's rows, a vocabulary, columns, channels, and batch norm's axes.
_SPACES = [
    ((8192, 768), (1,)),
    ((256, 32_000), (1,)),
    ((2048, 4096), (0,)),
    ((32, 64, 3136), (1,)),
    ((32, 64, 3136), (0, 2)),
]


@dataclass(frozen=True)
class LinalgCase(Case):
    axes: tuple[int, ...] = ()

    def __str__(self) -> str:
        words = [self.op, "x".join(map(str, self.shape)), self.element]
        words.append(f"over {','.join(map(str, self.axes))}")
        return " ".join([*words, "dynamic" if self.dynamic else "static"])

    @property
    def directions(self) -> tuple[str, ...]:
        return (FORWARD,)

    def write(self) -> str:
        writer = Writer(self.shape, self.axes, self.dynamic)
        return FORMULAS[self.op].write(writer, self.element)


def list_cases() -> list[LinalgCase]:
    choices = itertools.product(FORMULAS, _SPACES, ELEMENT_BYTES, (False, True))
    return [
        LinalgCase(op, shape, element, False, dynamic=dynamic, axes=axes)
        for op, (shape, axes), element, dynamic in choices
    ]
