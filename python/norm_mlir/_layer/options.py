"""What a `BatchNorm` can be told, and readers for the ways frameworks say it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from .._dispatch.checks import integers
from .._dispatch.ranks import find_ranks

# Takes an option's name and value, and returns the setting or raises.
Reader = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Axes:
    """Some axes of the input: those that hold features, or those that are reduced."""

    axes: tuple[int, ...]
    reduced: bool = False

    def features(self, rank: int) -> tuple[int, ...] | None:
        """The feature axes at `rank`, or None if it lacks one of the axes."""
        if not all(-rank <= axis < rank for axis in self.axes):
            return None
        named = {axis % rank for axis in self.axes}
        return tuple(axis for axis in range(rank) if (axis in named) != self.reduced)


SPATIAL = Axes((1,))
PER_ACTIVATION = Axes((0,), reduced=True)


@dataclass(frozen=True)
class Settings:
    """A layer's options in common terms. Defaults serve conventions that lack one."""

    momentum: Any
    eps: float
    eps_mode: Literal["add", "max"] = "add"
    # None is the axes after the first, as many as the layer's size has.
    axes: Axes | None = None
    comm: Any = None
    tracks: bool = True
    frozen: bool = False
    affine: bool = True
    has_scale: bool = True
    has_bias: bool = True
    initial_scale: Any = None
    initial_bias: Any = None
    initial_running_mean: Any = None
    initial_running_var: Any = None


@dataclass(frozen=True)
class Option:
    """A framework's spelling of one field of `Settings`."""

    setting: str
    default: Any
    read: Reader
    meaning: str = ""

    @property
    def fixed(self) -> bool:
        """Whether it only matters while the layer's arrays are being made."""
        return self.setting.startswith(("affine", "has_", "initial_"))

    @property
    def topic(self) -> str:
        """The same for options that stand in for each other across frameworks."""
        return "affine" if self.setting.startswith("has_") else self.setting


def number(low: float, high: float = math.inf) -> Reader:
    """Reads a finite number within the bounds."""
    limit = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"

    def read(name: str, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} is {value!r}; use a number, {limit}")
        if not (low <= float(value) <= high and math.isfinite(value)):
            raise ValueError(f"{name} is {value}; use a finite number, {limit}")
        return float(value)

    return read


fraction = number(0, 1)


def fraction_or_tensor(name: str, value: Any) -> Any:
    """Keeps a tensor as it is, so that each call sees its value of the moment."""
    if isinstance(value, Real) or not hasattr(value, "shape"):
        return fraction(name, value)
    if math.prod(value.shape) != 1:
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}; use a number, or a tensor of one"
        )
    return value


def optional(read: Reader) -> Reader:
    """Also accepts None."""
    return lambda name, value: None if value is None else read(name, value)


def flag(name: str, value: Any) -> bool:
    """Takes 0 and 1 too, since ONNX has no Boolean attributes."""
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} is {value!r}; use True or False")
    return bool(value)


def switch(on: Any, off: Any) -> Reader:
    """Reads a flag that chooses between two settings."""
    return lambda name, value: on if flag(name, value) else off


def choice(choices: Mapping[str, Any]) -> Reader:
    """Reads one of the words, in any letter case and with "_" for "-"."""

    def read(name: str, value: Any) -> Any:
        word = value.lower().replace("_", "-") if isinstance(value, str) else None
        if word is None or word not in choices:
            error = TypeError if word is None else ValueError
            raise error(f"{name} is {value!r}; use {' or '.join(map(repr, choices))}")
        return choices[word]

    return read


def feature_axes(name: str, value: Any) -> Axes:
    """Reads the axes that keep a statistic per index."""
    return Axes(integers(name, value))


def reduced_axes(name: str, value: Any) -> Axes:
    """Reads the axes that statistics are taken over."""
    return Axes(integers(name, value), reduced=True)


def mode_or_reduced_axes(name: str, value: Any) -> Any:
    """Reads "spatial", "per-activation" or the reduced axes."""
    modes = choice({"spatial": SPATIAL, "per-activation": PER_ACTIVATION})
    return (modes if isinstance(value, str) else reduced_axes)(name, value)


def initializer(name: str, value: Any) -> Any:
    """Reads "zeros" or "ones". Values are checked once the layer's shape is known."""
    if isinstance(value, str):
        return choice({"zeros": 0.0, "ones": 1.0})(name, value)
    return value


def communicator(name: str, value: Any) -> Any:
    """Reads a group of ranks, or None for this process alone."""
    if value is not None:
        find_ranks(name, value)
    return value
