"""The activations and their derivatives, for MLIR's scalars and for tensors alike.

They agree with PyTorch's at the kinks, at the infinities and on NaN. Values support
`+ - * /` and negation, with each other and with floats; `Math` has all else.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

Value: TypeAlias = Any
"""A `Scalar`, or a framework's tensor."""


class Math(Protocol):
    """Elementwise functions. A comparison with NaN is false."""

    def less(self, x: Value, bound: float, /) -> Value: ...
    def greater(self, x: Value, bound: float, /) -> Value: ...
    def at_most(self, x: Value, bound: float, /) -> Value: ...
    def at_least(self, x: Value, bound: float, /) -> Value: ...

    def where(self, condition: Value, x: Value, y: Value, /) -> Value:
        """x where the condition holds, and y elsewhere. One may be a number."""

    def maximum(self, x: Value, bound: float, /) -> Value:
        """Keeps a NaN, as does `minimum`. At the bound, the slope of either is 0."""

    def minimum(self, x: Value, bound: float, /) -> Value: ...
    def exp(self, x: Value, /) -> Value: ...
    def one_plus_erf(self, x: Value, /) -> Value: ...

    def times_sigmoid(self, factor: Value | float, x: Value, /) -> Value:
        """factor / (1 + exp(-x))."""


class Activation(NamedTuple):
    apply: Callable[[Math, Value], Value]
    differentiate: Callable[[Math, Value, Value], Value]
    """Takes z and dy, and gives dy times the slope at z."""


_LEAK = 0.01
# gelu_tanh(z) = z * sigmoid(z * (_LINEAR + _CUBIC * z^2)). Unlike 1 + tanh, the
# sigmoid does not cancel where z is negative.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
# Well before z^2 is this large, that sigmoid is 0 or 1 in every type.
_SATURATED_SQUARE = 1e4


def _relu(m: Math, z: Value) -> Value:
    return m.maximum(z, 0)


def _relu_gradient(m: Math, z: Value, dy: Value) -> Value:
    return m.where(m.at_most(z, 0), 0, dy)


def _relu6(m: Math, z: Value) -> Value:
    return m.minimum(m.maximum(z, 0), 6)


def _relu6_gradient(m: Math, z: Value, dy: Value) -> Value:
    return m.where(m.less(z, 6), _relu_gradient(m, z, dy), 0)


def leaky_relu(m: Math, z: Value, slope: float = _LEAK) -> Value:
    return m.where(m.greater(z, 0), z, z * slope)


def _leaky_relu_gradient(m: Math, z: Value, dy: Value) -> Value:
    return m.where(m.greater(z, 0), dy, dy * _LEAK)


def _hardswish(m: Math, z: Value) -> Value:
    return z * (_relu6(m, z + 3) * (1 / 6))


def _hardswish_gradient(m: Math, z: Value, dy: Value) -> Value:
    above = m.where(m.at_least(z, 3), dy, dy * ((z + 1.5) * (1 / 3)))
    return m.where(m.at_most(z, -3), 0, above)


def swish(m: Math, z: Value, sharpness: float = 1) -> Value:
    return m.times_sigmoid(z, z if sharpness == 1 else z * sharpness)


def _silu_gradient(m: Math, z: Value, dy: Value) -> Value:
    sigmoid = m.times_sigmoid(1, z)
    return dy * (sigmoid * (z * (1 - sigmoid) + 1))


def _normal_cdf(m: Math, z: Value) -> Value:
    return m.one_plus_erf(z * math.sqrt(0.5)) * 0.5


def _gelu(m: Math, z: Value) -> Value:
    return z * _normal_cdf(m, z)


def _gelu_gradient(m: Math, z: Value, dy: Value) -> Value:
    density = m.exp(z * z * -0.5) * (1 / math.sqrt(2 * math.pi))
    return dy * (_normal_cdf(m, z) + z * density)


def _gelu_tanh(m: Math, z: Value) -> Value:
    return m.times_sigmoid(z, z * (z * z * _CUBIC + _LINEAR))


def _gelu_tanh_gradient(m: Math, z: Value, dy: Value) -> Value:
    # The slopes at z and -z add up to 1, and 1 - sigmoid cancels only above 0.
    is_negative = m.less(z, 0)
    low = m.where(is_negative, z, -z)
    square = m.minimum(z * z, _SATURATED_SQUARE)
    sigmoid = m.times_sigmoid(1, low * (square * _CUBIC + _LINEAR))
    slope = sigmoid + low * sigmoid * (1 - sigmoid) * (square * (3 * _CUBIC) + _LINEAR)
    return dy * m.where(is_negative, slope, 1 - slope)


ACTIVATIONS = {
    "relu": Activation(_relu, _relu_gradient),
    "relu6": Activation(_relu6, _relu6_gradient),
    "leaky_relu": Activation(leaky_relu, _leaky_relu_gradient),
    "hardswish": Activation(_hardswish, _hardswish_gradient),
    "silu": Activation(swish, _silu_gradient),
    "gelu": Activation(_gelu, _gelu_gradient),
    "gelu_tanh": Activation(_gelu_tanh, _gelu_tanh_gradient),
}
