"""The arithmetic and the activations, each as a formula on one element."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from .._ir import scalars
from .._ir.activations import ACTIVATIONS, leaky_relu, swish
from .._ir.scalars import Scalar, maximum, minimum, sqrt, times_sigmoid

Attributes = dict[str, Any]


def _activation(name: str) -> Callable[..., Scalar]:
    return lambda a, x: ACTIVATIONS[name].apply(scalars, x)


def _gelu(attributes: Attributes, x: Scalar) -> Scalar:
    kind = attributes["approximate"]
    if kind not in (b"none", b"tanh"):
        raise ValueError(f"has approximate={kind!r}, but takes none or tanh")
    return _activation("gelu" if kind == b"none" else "gelu_tanh")(attributes, x)


def _unary(op: str) -> Callable[..., Scalar]:
    return lambda a, x: x.apply(op)


def _variadic(combine: Callable[[Scalar, Scalar], Scalar]) -> Callable[..., Scalar]:
    return lambda a, *operands: functools.reduce(combine, operands)


# Each takes the node's attributes, and then its inputs.
FORMULAS: dict[str, Callable[..., Scalar]] = {
    "Abs": _unary("math.absf"),
    "Add": _variadic(operator.add),
    "Celu": lambda a, x: x.unless_negative(
        (x / a["alpha"]).apply("math.expm1") * a["alpha"]
    ),
    "Clip": lambda a, x, low, high: scalars.clip(x, low, high),
    "Div": _variadic(operator.truediv),
    "Elu": lambda a, x: scalars.elu(x, a["alpha"]),
    "Erf": _unary("math.erf"),
    "Exp": _unary("math.exp"),
    "Gelu": _gelu,
    "HardSigmoid": lambda a, x: scalars.clip(x * a["alpha"] + a["beta"], 0, 1),
    "HardSwish": _activation("hardswish"),
    "LeakyRelu": lambda a, x: leaky_relu(scalars, x, a["alpha"]),
    "Log": _unary("math.log"),
    "Max": _variadic(maximum),
    "Min": _variadic(minimum),
    "Mish": lambda a, x: x * scalars.softplus(x).apply("math.tanh"),
    "Mul": _variadic(operator.mul),
    "Neg": lambda a, x: -x,
    "Pow": lambda a, x, y: x**y,
    "PRelu": lambda a, x, slope: x.unless_negative(x * slope),
    "Reciprocal": lambda a, x: 1 / x,
    "Relu": _activation("relu"),
    "Selu": lambda a, x: scalars.elu(x, a["alpha"]) * a["gamma"],
    "Sigmoid": lambda a, x: times_sigmoid(1, x),
    "Softplus": lambda a, x: scalars.softplus(x),
    "Softsign": lambda a, x: x / (x.apply("math.absf") + 1),
    "Sqrt": lambda a, x: sqrt(x),
    "Sub": _variadic(operator.sub),
    "Sum": _variadic(operator.add),
    "Swish": lambda a, x: swish(scalars, x, a["alpha"]),
    "Tanh": _unary("math.tanh"),
}
