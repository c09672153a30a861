"""The activations, in PyTorch's own ops."""

import torch
from torch import Tensor

from .._dispatch import checks
from .._ir.activations import ACTIVATIONS


class _TensorMath:
    """PyTorch's derivatives of these give an activation's own, at the kinks too."""

    def less(self, x: Tensor, bound: float) -> Tensor:
        return x < bound

    def greater(self, x: Tensor, bound: float) -> Tensor:
        return x > bound

    def at_most(self, x: Tensor, bound: float) -> Tensor:
        return x <= bound

    def at_least(self, x: Tensor, bound: float) -> Tensor:
        return x >= bound

    def where(self, condition: Tensor, x: Tensor | float, y: Tensor) -> Tensor:
        if isinstance(x, Tensor):
            return torch.where(condition, x, y)
        return y.masked_fill(condition, x)

    # At its bound, `clamp` has the slope 1.
    def maximum(self, x: Tensor, bound: float) -> Tensor:
        return self.where(x <= bound, bound, x)

    def minimum(self, x: Tensor, bound: float) -> Tensor:
        return self.where(x >= bound, bound, x)

    def exp(self, x: Tensor) -> Tensor:
        return x.exp()

    def one_plus_erf(self, x: Tensor) -> Tensor:
        return (-x).erfc()

    def times_sigmoid(self, factor: Tensor | float, x: Tensor) -> Tensor:
        return factor * x.sigmoid()


_MATH = _TensorMath()


def activate(activation: str | None, z: Tensor) -> Tensor:
    return z if activation is None else ACTIVATIONS[activation].apply(_MATH, z)


def differentiate(activation: str | None, z: Tensor, dy: Tensor) -> Tensor:
    """The gradient of z. For ReLU, the result may stand in for z."""
    if activation is None:
        return dy
    return ACTIVATIONS[activation].differentiate(_MATH, z, dy)


def finish(y: Tensor, residual: Tensor | None, activation: str | None) -> Tensor:
    """The fused options, where no kernel takes them."""
    checks.choice("activation", activation, checks.ACTIVATIONS)
    z = y if residual is None else y + residual
    if activation is not None:
        z = activate(activation, z.to(torch.promote_types(z.dtype, torch.float32)))
    return z.to(y.dtype)
