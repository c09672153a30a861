"""The norms in PyTorch's own ops: slow, but open to any derivative or transform."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from .._dispatch.calls import Call, Peers
from .._ir.programs import GRADIENTS, INFERENCE, ROW_NORMS
from . import _activations, _arguments
from ._sums import over_ranks


class _Norm:
    """One call's forward pass, with x's channels split into groups where it has any."""

    def __init__(self, call: Call) -> None:
        self.op, self.peers = call.op, call.peers
        if self.peers is not None and not self.peers.name:
            self.peers = Peers(self.peers.comm, self.op, *self.peers[2:])
        x, mask, groups = call.x, call.mask, call.groups
        self.x = x = x if call.skip is None else x + call.skip
        self.dtype = torch.promote_types(x.dtype, torch.float32)
        self.shape = list(x.shape)
        self.parameter_axes = _arguments.find_parameter_axes(
            self.op, call.axis, x.dim()
        )
        self.parameter_shape = tuple([x.shape[each] for each in self.parameter_axes])
        self.statistic_axes = self.parameter_axes
        if self.op == "group_norm":
            self.shape[1:2] = groups, x.shape[1] // groups
            self.statistic_axes, self.parameter_axes = [0, 1], [1, 2]
        elif self.op in ROW_NORMS:
            self.statistic_axes = self.other_axes(self.parameter_axes)

        reduced = self.other_axes(self.statistic_axes)
        self.mask = None if mask is None else mask.reshape(self.along(reduced))
        size = math.prod([self.shape[each] for each in reduced])
        count = x.new_full((), size, dtype=torch.int64) if mask is None else mask.sum()
        self.count = over_ranks(count, "its count", self.peers)

        x = self.keep(self.spread(x))
        if self.op == INFERENCE:
            given = call.mean, call.var
            self.mean, self.var = (self.spread(a.detach(), [1]) for a in given)
        else:
            self.mean = 0 if self.op == "rms_norm" else self.average(x, "its mean")
            self.var = self.average(self.keep(x - self.mean).square(), "its variance")
        is_floor = call.eps_mode == "max"
        self.r = (
            self.var.clamp(min=call.eps) if is_floor else self.var + call.eps
        ).rsqrt()
        self.z = self.normalized = self.keep(x - self.mean) * self.r
        weight, bias, residual = call.scale, call.bias, call.residual
        self.weight = 1 if weight is None else self.spread_parameter(weight)
        self.z = self.z * self.weight
        if bias is not None:
            self.z = self.keep(self.z + self.spread_parameter(bias))
        if residual is not None:
            self.z = self.z + self.spread(residual)

    def other_axes(self, axes: list[int]) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in axes]

    def along(self, axes: list[int]) -> list[int]:
        return [size if axis in axes else 1 for axis, size in enumerate(self.shape)]

    def spread(self, tensor: Tensor, axes: list[int] | None = None) -> Tensor:
        shape = self.shape if axes is None else self.along(axes)
        return tensor.to(self.dtype).reshape(shape)

    def align(self, shape: Sequence[int]) -> list[int]:
        """The shape in which a parameter that has `shape` broadcasts."""
        if shape == self.parameter_shape:
            return self.along(self.parameter_axes)
        if self.op == "group_norm":
            return [
                shape[0],
                *([1, 1] if shape[1] == 1 else self.shape[1:3]),
                *shape[2:],
            ]
        return [*[1] * (len(self.shape) - len(shape)), *shape]

    def spread_parameter(self, parameter: Tensor) -> Tensor:
        return parameter.to(self.dtype).reshape(self.align(parameter.shape))

    def sum_to_parameter(self, terms: Tensor, parameter: Tensor | None) -> Tensor:
        shape = self.parameter_shape if parameter is None else parameter.shape
        kept = [axis for axis, size in enumerate(self.align(shape)) if size != 1]
        return self.sum(terms, kept).reshape(shape)

    def keep(self, tensor: Tensor) -> Tensor:
        return tensor if self.mask is None else tensor.where(self.mask, 0)

    def sum(self, tensor: Tensor, kept: list[int]) -> Tensor:
        # To PyTorch, no axes mean all axes.
        axes = self.other_axes(kept)
        return tensor.sum(axes, keepdim=True) if axes else tensor

    def average(self, tensor: Tensor, term: str) -> Tensor:
        total = over_ranks(self.sum(tensor, self.statistic_axes), term, self.peers)
        return total / self.count.clamp(min=1)


def forward(call: Call) -> list[Tensor]:
    """y, and then any sum, or else any mean, variance and count."""
    norm, x = _Norm(call), call.x
    y = _activations.activate(call.activation, norm.z).reshape(x.shape)
    data = [y.to(norm.x.dtype)] + ([] if call.skip is None else [norm.x])
    # Elementwise ops keep any order of axes. `vmap` lets none ask for channels last.
    if (
        not _arguments.keeps_channels_last(call)
        or torch.jit.is_tracing()
        or suggest_memory_format(x) == torch.contiguous_format
    ):
        data = [each.contiguous() for each in data]
    if norm.op in (INFERENCE, *ROW_NORMS):
        return data
    shape = [norm.shape[axis] for axis in norm.statistic_axes]
    return [*data, norm.mean.reshape(shape), norm.var.reshape(shape), norm.count]


def backward(call: Call) -> list[Tensor | None]:
    """The gradients of x, weight, bias and residual, in the statistics' type."""
    norm, x = _Norm(call), call.x
    z = norm.z if call.y is None else norm.spread(call.y)
    dz = _activations.differentiate(call.activation, z, norm.spread(call.dy))
    kept = norm.keep(dz)
    dx = g = kept * norm.weight
    if norm.op != INFERENCE:
        slope = norm.average(g * norm.normalized, "its mean of dy * y")
        if call.eps_mode == "max":
            slope = slope.masked_fill(norm.var < call.eps, 0)
        dx = dx - norm.normalized * slope
        if norm.op != "rms_norm":
            dx = dx - norm.average(g, "its mean of dy")
    dx = norm.keep(dx * norm.r).reshape(x.shape)
    gradients = [
        dx if call.dsum is None else dx + call.dsum,
        norm.sum_to_parameter(kept * norm.normalized, call.scale),
        norm.sum_to_parameter(kept, call.bias),
        dz.reshape(x.shape),
    ]
    pairs = zip(GRADIENTS, gradients, strict=True)
    return [each if name in call.wrt else None for name, each in pairs]


def update_running(
    running: Sequence[Tensor], batch: Sequence[Tensor], factor: float | Tensor
) -> None:
    """`batch` is the mean, the biased variance and the count."""
    mean, var, count = (each.detach() for each in batch)
    values = count.to(var.dtype)
    unbiased = var * (values / (values - 1).clamp(min=1))
    for old, new in zip(running, (mean, unbiased), strict=True):
        wide = old.detach().to(torch.promote_types(old.dtype, new.dtype))
        old.copy_(torch.where(count > 0, (1 - factor) * wide + factor * new, wide))
