"""Arithmetic on one element, as in the body of a `linalg.generic`.

This module is the `Math` of the activations for such elements.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import syntax
from .syntax import FLOATS

Emit = Callable[[str], str]
"""Writes an op that has one result, and returns the result's name."""


@dataclass(frozen=True)
class Scalar:
    """Its operators write ops."""

    emit: Emit
    name: str
    dtype: np.dtype[Any]

    def _write(self, op: str, dtype: np.dtype[Any]) -> "Scalar":
        return Scalar(self.emit, self.emit(op), dtype)

    def _name_of(self, other: "Scalar | float") -> str:
        if isinstance(other, Scalar):
            return other.name
        return constant(self.emit, other, self.dtype).name

    def apply(self, op: str, *operands: "Scalar | float", flags: str = "") -> "Scalar":
        """Writes `op` on `operands`, or if there are none on this scalar."""
        names = ", ".join(map(self._name_of, operands or [self]))
        flags = flags and f" fastmath<{flags}>"
        type = syntax.element(self.dtype)
        return self._write(f"{op} {names}{flags} : {type}", self.dtype)

    def unless_negative(self, other: "Scalar") -> "Scalar":
        return where(less(self, 0), other, self)

    def if_finite(self, other: "Scalar | float") -> "Scalar":
        return where(less(self.apply("math.absf"), math.inf), self, other)

    def to(self, dtype: np.dtype[Any]) -> "Scalar":
        """Between floats, between those and integers, or to bool from an integer."""
        if dtype == self.dtype:
            return self
        if dtype == np.bool_:
            return Scalar(self.emit, self.apply("arith.cmpi ne,", self, 0).name, dtype)
        if dtype not in FLOATS:
            op = "fptosi"
        elif self.dtype in FLOATS:
            op = "extf" if dtype.itemsize > self.dtype.itemsize else "truncf"
        else:
            op = "uitofp" if self.dtype == np.bool_ else "sitofp"
        types = f"{syntax.element(self.dtype)} to {syntax.element(dtype)}"
        return self._write(f"arith.{op} {self.name} : {types}", dtype)

    def __pow__(self, other: "Scalar") -> "Scalar":
        if other.dtype in FLOATS:
            return self.apply("math.powf", self, other)
        types = f"{FLOATS[self.dtype]}, {syntax.element(other.dtype)}"
        op = f"math.fpowi {self.name}, {other.name} : {types}"
        return self._write(op, self.dtype)

    def __neg__(self) -> "Scalar":
        return self.apply("arith.negf")

    def __add__(self, other: "Scalar | float") -> "Scalar":
        return self.apply("arith.addf", self, other)

    __radd__ = __add__

    def __sub__(self, other: "Scalar | float") -> "Scalar":
        return self.apply("arith.subf", self, other)

    def __rsub__(self, other: float) -> "Scalar":
        return self.apply("arith.subf", other, self)

    def __mul__(self, other: "Scalar | float") -> "Scalar":
        return self.apply("arith.mulf", self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: "Scalar | float") -> "Scalar":
        return self.apply("arith.divf", self, other)

    def __rtruediv__(self, other: float) -> "Scalar":
        return self.apply("arith.divf", other, self)


def constant(emit: Emit, value: Any, dtype: np.dtype[Any]) -> Scalar:
    literal = f"{syntax.number(value, dtype)} : {syntax.element(dtype)}"
    return Scalar(emit, emit(f"arith.constant {literal}"), dtype)


def less(x: Scalar, y: Scalar | float) -> Scalar:
    return x.apply("arith.cmpf olt,", x, y)


def greater(x: Scalar, y: Scalar | float) -> Scalar:
    return x.apply("arith.cmpf ogt,", x, y)


def at_most(x: Scalar, y: Scalar | float) -> Scalar:
    return x.apply("arith.cmpf ole,", x, y)


def at_least(x: Scalar, y: Scalar | float) -> Scalar:
    return x.apply("arith.cmpf oge,", x, y)


def where(condition: Scalar, x: Scalar | float, y: Scalar | float) -> Scalar:
    typed = next(each for each in (x, y) if isinstance(each, Scalar))
    return typed.apply("arith.select", condition, x, y)


def exp(x: Scalar) -> Scalar:
    return x.apply("math.exp")


def one_plus_erf(x: Scalar) -> Scalar:
    # erfc does not cancel below 0, but in f32 it takes more than twice as long.
    if x.dtype == syntax.F64:
        return (-x).apply("math.erfc")
    return x.apply("math.erf", flags="afn") + 1


def sqrt(x: Scalar) -> Scalar:
    return x.apply("math.sqrt")


def maximum(x: Scalar, y: Scalar | float) -> Scalar:
    # Unlike maxnumf, maximumf keeps a NaN.
    return x.apply("arith.maximumf", x, y)


def minimum(x: Scalar, y: Scalar | float) -> Scalar:
    return x.apply("arith.minimumf", x, y)


def times_sigmoid(numerator: Scalar | float, x: Scalar) -> Scalar:
    denominator = (-x).apply("math.exp", flags="afn") + 1
    return x.apply("arith.divf", numerator, denominator, flags="afn")


def clip(x: Scalar, low: Scalar | float, high: Scalar | float) -> Scalar:
    return minimum(maximum(x, low), high)


def softplus(x: Scalar) -> Scalar:
    # log(1 + exp(x)) would overflow.
    tail = (-x.apply("math.absf")).apply("math.exp").apply("math.log1p")
    return maximum(x, 0) + tail


def elu(x: Scalar, alpha: float) -> Scalar:
    return x.unless_negative(x.apply("math.expm1") * alpha)
