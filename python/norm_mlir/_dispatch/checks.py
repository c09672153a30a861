"""Checks of arguments. A message names the argument, its value and the need."""

import math
import operator
from collections.abc import Iterable
from typing import Any

from .._ir import activations
from .arrays import Form
from .layouts import Shape

FLOATS = ("float16", "bfloat16", "float32", "float64")
ACTIVATIONS = (None, *activations.ACTIVATIONS)


def choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        listed = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"{name} must be {listed} or {choices[-1]!r}, not {value!r}")


def optional_string(name: str, value: object) -> None:
    if not isinstance(value, str | None):
        raise TypeError(f"{name} must be a string, not {value!r}")


def subset(name: str, value: Any, choices: tuple[str, ...]) -> tuple[str, ...]:
    """Takes one string or several, and returns them in the order of `choices`."""
    is_single = isinstance(value, str) or not isinstance(value, Iterable)
    given = [value] if is_single else list(value)
    for each in given:
        choice(f"each of {name}", each, choices)
    if not given:
        raise ValueError(f"{name} is empty; name at least one of {choices}")
    return tuple([each for each in choices if each in given])


def integer(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, not {value!r}")


def integers(name: str, value: Any) -> Shape:
    """Takes one integer or several."""
    if type(value) is int:
        return (value,)
    if isinstance(value, Iterable) and getattr(value, "ndim", 1) != 0:
        return tuple([integer(f"each of {name}", each) for each in value])
    return (integer(name, value),)


def row_axes(first_axis: Any, axes: Any) -> int | Shape:
    """What a `Call` holds for those arguments of layer and RMS norm."""
    if axes is None:
        return -1 if first_axis is None else integer("first_axis", first_axis)
    if first_axis is not None:
        raise TypeError(
            f"first_axis is {first_axis!r} and axes is {axes!r}; pass only one of them"
        )
    return axes if type(axes) is tuple else integers("axes", axes)


def real(name: str, value: Any) -> float:
    if not isinstance(value, str | bytes | bool):
        try:
            return float(value)
        except (OverflowError, TypeError, ValueError):
            pass
    raise TypeError(f"{name} must be a real number, not {value!r}")


def epsilon(value: object) -> float:
    eps = value if type(value) is float else real("eps", value)
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite and at least 0, not {eps}")
    return abs(eps)


def one_element(name: str, value: Any) -> Any:
    """The number in an array of one element, unless reading it would wait for a GPU."""
    if not hasattr(value, "shape"):
        return value
    if math.prod(value.shape) != 1:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, but must have one element"
        )
    return value if getattr(value, "is_cuda", False) else value.item()


def count(value: Any) -> int:
    number = integer("count", value)
    if not 0 <= number < 2**63:
        raise ValueError(f"count must be from 0 to 2**63 - 1, not {number}")
    return number


def axis(name: str, value: int, shape: Shape) -> int:
    """Returns the axis counted from the front."""
    if not -len(shape) <= value < len(shape):
        raise ValueError(
            f"{name} names axis {value}, but x has {len(shape)} axes (shape {shape})"
        )
    return value % len(shape)


def floats(name: str, form: Form) -> None:
    if form.dtype not in FLOATS:
        raise TypeError(
            f"{name} has dtype {form.dtype}; "
            "convert it to float16, bfloat16, float32 or float64"
        )


def dtype(name: str, form: Form, expected: str) -> None:
    if form.dtype != expected:
        raise TypeError(f"{name} has dtype {form.dtype}; convert it to {expected}")


def shape(name: str, form: Form, expected: Shape, reason: str) -> None:
    if form.shape != expected:
        raise ValueError(
            f"{name} has shape {form.shape}, but must have shape {expected}, {reason}"
        )


def same_dtype(name: str, form: Form, other_name: str, other: str) -> None:
    if form.dtype != other:
        raise TypeError(
            f"{name} has dtype {form.dtype}, but must have that of {other_name}, "
            f"{other}"
        )
