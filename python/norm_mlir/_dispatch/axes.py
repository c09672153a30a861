"""The axes of x that an op's statistics and parameters run along.

This reads only shapes, and their sizes may be symbolic.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._ir.programs import FISHER, ROW_NORMS
from . import checks
from .layouts import Shape

GROUP = -1
"""Stands for the axis that numbers the groups of group norm's channels."""


class Side(NamedTuple):
    """What an operand or a result looks like."""

    shape: Shape
    axes: Shape
    """For each of its axes, the one of x that it runs or is broadcast along."""
    reason: str
    """For messages: where the shape comes from."""


class Sides(NamedTuple):
    """An op's view of x."""

    data: Side
    statistics: Side
    parameters: Side
    """Their usual one."""
    mask: Side | None = None
    least_rank: int | None = None
    """That of a scale or a bias that broadcasts, if the op takes such."""

    def find_parameter(self, name: str, shape: Shape) -> Side:
        """The side of a scale or a bias: `parameters` itself, unless it broadcasts."""
        usual, full = self.parameters, self.data.shape
        if len(shape) == len(usual.shape) and shape == usual.shape:
            return usual
        message = f"{name} has shape {shape}, but must have shape {usual.shape}, "
        message += usual.reason
        if self.least_rank is None:
            raise ValueError(message)
        axes = self.data.axes[len(full) - len(shape) :]
        if not self.least_rank <= len(shape) <= len(full) or any(
            n != 1 and n != full[axis] for n, axis in zip(shape, axes, strict=True)
        ):
            rank = f"have {len(full)} axes and " * bool(self.least_rank)
            raise ValueError(f"{message}, or {rank}broadcast to x's shape")
        return Side(shape, axes, "its own")


def find_sides(op: str, axis: Any, groups: int, shape: Shape) -> Sides:
    """Takes those fields of a `Call` and the shape of its x, and checks them."""
    data = Side(shape, tuple(range(len(shape))), "like x")
    if op == "group_norm":
        return _find_group_sides(data, axis, groups)
    if op in ROW_NORMS:
        return _find_row_sides(data, axis)
    axes = checks.integers("feature_axes", axis)
    features = _sort("feature_axes", axes, shape)
    if op == FISHER and (not shape or 0 in features):
        raise ValueError(
            f"x has shape {shape} and feature_axes is {axes}, but axis 0 must number "
            "the samples; choose features among the other axes"
        )
    side = _along(shape, features, "feature axes")
    others = [each for each in data.axes if each not in features]
    return Sides(data, side, side, _along(shape, others, "reduced axes"))


def _sort(name: str, axes: Shape, shape: Shape) -> list[int]:
    counted = sorted(checks.axis(name, axis, shape) for axis in axes)
    if len(set(counted)) != len(counted):
        raise ValueError(f"{name} {axes} names an axis twice; x has shape {shape}")
    return counted


def _along(shape: Shape, axes: Iterable[int], what: str) -> Side:
    listed = list(axes)
    reason = f"from the {what} {listed} of x's shape {shape}"
    return Side(tuple(shape[axis] for axis in listed), tuple(listed), reason)


def _find_row_sides(data: Side, axis: int | Shape) -> Sides:
    shape = data.shape
    if not isinstance(axis, tuple):
        normalized = list(data.axes[checks.axis("first_axis", axis, shape) :])
    elif not (normalized := _sort("axes", axis, shape)):
        raise ValueError(f"axes is empty; name at least one axis of x's shape {shape}")
    others = [each for each in data.axes if each not in normalized]
    is_trailing = normalized[0] == len(others)
    return Sides(
        data,
        _along(shape, others, "leading axes" if is_trailing else "other axes"),
        _along(shape, normalized, "normalized axes"),
        least_rank=0 if is_trailing else len(shape),
    )


def _find_group_sides(data: Side, channel_axis: int, groups: int) -> Sides:
    shape = data.shape
    if len(shape) < 2:
        raise ValueError(
            f"x has shape {shape}, but group_norm needs at least 2 axes, "
            "the samples and the channels"
        )
    axis = checks.axis("channel_axis", channel_axis, shape)
    if axis == 0:
        raise ValueError(
            f"channel_axis {channel_axis} is axis 0, which numbers the samples; "
            f"choose another axis of x, whose shape is {shape}"
        )
    channels = shape[axis]
    if groups < 1 or channels % groups:
        raise ValueError(
            f"groups is {groups}, but must be a positive divisor of the {channels} "
            f"channels of x (axis {axis} of shape {shape})"
        )
    # Every number divides 0.
    if channels == 0 and groups >= 2**31:
        raise ValueError(
            f"groups is {groups}, but must be below 2**31 where x has no channels "
            f"(axis {axis} of shape {shape})"
        )
    return Sides(
        data,
        Side((shape[0], groups), (0, GROUP), "for the samples and the groups"),
        _along(shape, [axis], "channel axis"),
        least_rank=len(shape),
    )
