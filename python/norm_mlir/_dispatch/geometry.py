"""From the axes of x and their order in memory to the axes of a kernel."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from .._ir.programs import CHANNEL, FEATURE, GROUP, REDUCED, SAMPLE
from . import checks
from .layouts import Shape, restrict


class Side(NamedTuple):
    """What an operand or result that is smaller than x looks like."""

    shape: Shape
    order: Shape
    """Its axes, from outermost in memory to innermost."""
    reason: str
    """For messages: where the shape comes from."""


class Geometry(NamedTuple):
    """An op's view of x, with neighbouring axes merged where they act alike."""

    runs: list[tuple[str, int]]
    """The role and the size of each axis of the kernel."""
    parameters: Side
    statistics: Side
    mask: Side | None = None
    permutation: Shape | None = None


def _merge(
    shape: Shape, order: Shape, roles: Mapping[int, str]
) -> list[tuple[str, int]]:
    """Axes without a role are reduced. Those of size 1 have no place in memory."""
    axes = [axis for axis in order if shape[axis] != 1]
    return [
        (role, math.prod(shape[axis] for axis in run))
        for role, run in itertools.groupby(axes, lambda a: roles.get(a, REDUCED))
    ]


def _along(shape: Shape, order: Shape, axes: list[int], what: str) -> Side:
    reason = f"from the {what} {axes} of x's shape {shape}"
    return Side(tuple(shape[axis] for axis in axes), restrict(order, axes), reason)


def _put_samples_first(
    runs: list[tuple[str, int]], order: Shape | None = None
) -> Shape | None:
    """The permutation of the runs, or None if they can stay as they are."""
    places = order or range(len(runs))
    permutation = sorted(places, key=lambda place: runs[place][0] != SAMPLE)
    return None if permutation == sorted(permutation) else tuple(permutation)


def batch_geometry(
    shape: Shape, order: Shape, axes: Shape, *, is_shared: bool, has_samples: bool
) -> Geometry:
    """Features that are shared, with ranks or in a matrix, must be row-major."""
    features = sorted(checks.axis("feature_axes", axis, shape) for axis in axes)
    if len(set(features)) != len(features):
        raise ValueError(
            f"feature_axes {axes} names an axis twice; x has shape {shape}"
        )
    if has_samples and (not shape or 0 in features):
        raise ValueError(
            f"x has shape {shape} and feature_axes is {axes}, but axis 0 must number "
            "the samples; choose features among the other axes"
        )
    in_memory = [axis for axis in order if axis in features and shape[axis] != 1]
    reorder = is_shared and in_memory != sorted(in_memory)

    labels = {axis: f"{FEATURE}{axis}" if reorder else FEATURE for axis in features}
    if has_samples:
        labels[0] = SAMPLE
    runs = [(label[0], size) for label, size in _merge(shape, order, labels)]
    # A batch of one then shares its dynamic kernel with the larger batches.
    if has_samples and shape[0] == 1:
        runs.insert(0, (SAMPLE, 1))
    elif not has_samples and (not runs or runs[0][0] != REDUCED):
        runs.insert(0, (REDUCED, 1))

    permutation = list(range(len(runs)))
    if reorder:
        places = [place for place, (role, _) in enumerate(runs) if role == FEATURE]
        for place, axis in zip(places, sorted(in_memory), strict=True):
            permutation[place] = places[in_memory.index(axis)]
    row_major = tuple(range(len(shape)))
    side = _along(shape, row_major if reorder else order, features, "feature axes")
    others = [axis for axis in row_major if axis not in features]
    mask = _along(shape, order, others, "reduced axes")
    return Geometry(runs, side, side, mask, _put_samples_first(runs, (*permutation,)))


def group_geometry(
    shape: Shape, order: Shape, channel_axis: int, groups: int, *, is_gradient: bool
) -> Geometry:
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

    runs = _merge(shape, order, {0: SAMPLE, axis: CHANNEL})
    if shape[0] == 1:
        runs.insert(0, (SAMPLE, 1))
    if channels == 1:
        runs.insert(1, (CHANNEL, 1))
    roles = [role for role, _ in runs]
    place = roles.index(CHANNEL)
    if is_gradient or roles[0] != SAMPLE:
        runs[place : place + 1] = [(GROUP, groups), (CHANNEL, channels // groups)]
    kept = (0, 1) if is_gradient or roles.index(SAMPLE) < place else (1, 0)
    return Geometry(
        runs,
        _along(shape, order, [axis], "channel axis"),
        Side((shape[0], groups), kept, "for the samples and the groups"),
        permutation=_put_samples_first(runs) if is_gradient else None,
    )


def row_geometry(shape: Shape, order: Shape, first_axis: int) -> Geometry:
    first = checks.axis("first_axis", first_axis, shape)
    leading, trailing = list(range(first)), list(range(first, len(shape)))
    roles = dict.fromkeys(leading, SAMPLE) | dict.fromkeys(trailing, CHANNEL)
    runs = _merge(shape, order, roles)
    if all(role != SAMPLE for role, _ in runs):
        runs.insert(0, (SAMPLE, 1))
    if all(role != CHANNEL for role, _ in runs):
        runs.append((CHANNEL, 1))
    return Geometry(
        runs,
        _along(shape, order, trailing, "normalized axes"),
        _along(shape, order, leading, "leading axes"),
        permutation=_put_samples_first(runs),
    )
