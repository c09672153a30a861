"""Brings the contract's operands into one form, and its results back."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ._expected import Array, Expected


def find_span(parameter: Array | None, x: Array, usual: Sequence[int]) -> Sequence[int]:
    """The axes of `x` that a parameter runs along. One that broadcasts has x's rank."""
    if parameter is None or np.ndim(parameter) != x.ndim:
        return usual
    return [axis for axis, n in enumerate(parameter.shape) if n == x.shape[axis]]


def pad(parameter: Array | None, x: Array, usual: Sequence[int]) -> Array | None:
    """Gives x's rank to a parameter that lacks the shape of its `usual` axes."""
    if parameter is None or np.shape(parameter) == tuple(x.shape[n] for n in usual):
        return parameter
    return np.expand_dims(parameter, tuple(range(x.ndim - np.ndim(parameter))))


def group(a: Array | None, x: Array, groups: int, axis: int) -> Any:
    """`a` with `axis` split into groups by channels per group, if it has x's rank."""
    if a is None or np.ndim(a) != x.ndim:
        return a
    parts = (
        (groups, x.shape[axis] // groups) if a.shape[axis] == x.shape[axis] else (1, 1)
    )
    return a.reshape(*a.shape[:axis], *parts, *a.shape[axis + 1 :])


def find_rows(
    x: Array, first_axis: int, axes: Sequence[int] | None
) -> tuple[Sequence[int], Sequence[int]]:
    """The axes of the statistics, and the normalized ones."""
    everything = range(x.ndim)
    inner = (
        everything[first_axis:] if axes is None else sorted(everything[n] for n in axes)
    )
    return [axis for axis in everything if axis not in inner], inner


def shape_like(
    gradients: Sequence[Expected], inputs: Sequence[Array | None], usual: Sequence[int]
) -> list[Expected]:
    shapes = (usual if each is None else np.shape(each) for each in inputs)
    pairs = zip(gradients, shapes, strict=True)
    return [each.map(operator.methodcaller("reshape", shape)) for each, shape in pairs]


def split(whole: Expected, shards: Sequence[Array], axis: int) -> list[Expected]:
    ends = np.cumsum([shard.shape[axis] for shard in shards])[:-1]
    parts = (np.split(a, ends, axis) for a in (whole.value, whole.allowance))
    return [replace(whole, value=v, allowance=a) for v, a in zip(*parts, strict=True)]


class Places:
    """Removes the places that a mask leaves out, and puts zeros back there."""

    def __init__(self, mask: Array, feature_axes: Sequence[int]) -> None:
        self._mask, self._axes = mask, feature_axes
        self._last = range(mask.ndim, mask.ndim + len(feature_axes))
        self.feature_axes = range(1, 1 + len(feature_axes))

    def gather(self, x: Array) -> Array:
        return np.asarray(np.moveaxis(x, self._axes, self._last)[self._mask])

    def scatter(self, rows: Array) -> Array:
        x = np.zeros(self._mask.shape + rows.shape[1:], rows.dtype)
        x[self._mask] = rows
        return np.moveaxis(x, self._last, self._axes)
