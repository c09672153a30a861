"""The norms in PyTorch's own ops: slow, but open to any derivative or transform."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._dispatch.calls import Call
from .._ir.programs import GRADIENTS, INFERENCE, ROW_NORMS
from ._sums import over_ranks


class _Norm:
    """One call's forward pass, with x's channels split into groups where it has any."""

    def __init__(self, call: Call) -> None:
        self.op, self.peers = call.op, call.peers
        x, mask, axis, groups = call.x, call.mask, call.axis, call.groups
        self.dtype = torch.promote_types(x.dtype, torch.float32)
        self.shape = list(x.shape)
        self.statistic_axes = self.parameter_axes = [axis % x.dim()]
        if self.op == "group_norm":
            self.shape[1:2] = groups, x.shape[1] // groups
            self.statistic_axes, self.parameter_axes = [0, 1], [1, 2]
        elif self.op in ROW_NORMS:
            self.statistic_axes = list(range(axis % x.dim()))
            self.parameter_axes = list(range(axis % x.dim(), x.dim()))

        reduced = self.other_axes(self.statistic_axes)
        self.mask = None if mask is None else mask.reshape(self.along(reduced))
        size = math.prod([self.shape[each] for each in reduced])
        count = x.new_full((), size, dtype=torch.int64) if mask is None else mask.sum()
        self.count = over_ranks(count, "its count", call.peers)

        x = self.keep(self.spread(x))
        if self.op == INFERENCE:
            given = call.mean, call.var
            self.mean, self.var = (self.spread(a.detach(), [1]) for a in given)
        else:
            self.mean = 0 if self.op == "rms_norm" else self.average(x, "its mean")
            self.var = self.average(self.keep(x - self.mean).square(), "its variance")
        self.r = (self.var + call.eps).rsqrt()
        self.z = self.normalized = self.keep(x - self.mean) * self.r
        weight, bias, residual = call.scale, call.bias, call.residual
        self.weight = 1 if weight is None else self.spread(weight, self.parameter_axes)
        self.z = self.z * self.weight
        if bias is not None:
            self.z = self.keep(self.z + self.spread(bias, self.parameter_axes))
        if residual is not None:
            self.z = self.z + self.spread(residual)

    def other_axes(self, axes: list[int]) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in axes]

    def along(self, axes: list[int]) -> list[int]:
        return [size if axis in axes else 1 for axis, size in enumerate(self.shape)]

    def spread(self, tensor: Tensor, axes: list[int] | None = None) -> Tensor:
        shape = self.shape if axes is None else self.along(axes)
        return tensor.to(self.dtype).reshape(shape)

    def keep(self, tensor: Tensor) -> Tensor:
        return tensor if self.mask is None else tensor.where(self.mask, 0)

    def sum(self, tensor: Tensor, kept: list[int]) -> Tensor:
        # To PyTorch, no axes mean all axes.
        axes = self.other_axes(kept)
        return tensor.sum(axes, keepdim=True) if axes else tensor

    def average(self, tensor: Tensor, term: str) -> Tensor:
        total = over_ranks(self.sum(tensor, self.statistic_axes), term, self.peers)
        return total / self.count.clamp(min=1)


def activate(activation: str | None, z: Tensor) -> Tensor:
    return z if activation is None else getattr(torch.nn.functional, activation)(z)


def forward(call: Call) -> list[Tensor]:
    """y, and then any mean, variance and count."""
    norm, x = _Norm(call), call.x
    y = activate(call.activation, norm.z).reshape(x.shape).to(x.dtype)
    if norm.op in (INFERENCE, *ROW_NORMS):
        return [y]
    shape = [norm.shape[axis] for axis in norm.statistic_axes]
    return [y, norm.mean.reshape(shape), norm.var.reshape(shape), norm.count]


def backward(call: Call) -> list[Tensor | None]:
    """The gradients of x, weight, bias and residual, in the statistics' type."""
    norm, x = _Norm(call), call.x
    dz = norm.spread(call.dy)
    if call.activation == "relu":
        dz = dz.masked_fill(norm.z <= 0, 0)
    elif call.activation == "silu":
        sigmoid = norm.z.sigmoid()
        dz = dz * sigmoid * (1 + norm.z * (1 - sigmoid))
    kept = norm.keep(dz)
    dx = g = kept * norm.weight
    if norm.op != INFERENCE:
        dx = dx - norm.normalized * norm.average(
            g * norm.normalized, "its mean of dy * y"
        )
        if norm.op != "rms_norm":
            dx = dx - norm.average(g, "its mean of dy")
    shape = x.shape[call.axis :] if norm.op in ROW_NORMS else x.shape[1:2]
    gradients = [
        norm.keep(dx * norm.r).reshape(x.shape),
        norm.sum(kept * norm.normalized, norm.parameter_axes).reshape(shape),
        norm.sum(kept, norm.parameter_axes).reshape(shape),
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
