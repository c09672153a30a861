"""The activations, in PyTorch's own ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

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


# By the name of PyTorch's function. Each takes what follows the input, and gives the
# name of norm's activation, if there is one.
FUNCTIONS: dict[str, Callable[..., str | None]] = {
    "relu": lambda inplace=False: "relu",
    "relu6": lambda inplace=False: "relu6",
    "silu": lambda inplace=False: "silu",
    "hardswish": lambda inplace=False: "hardswish",
    "hardtanh": lambda min_val=-1, max_val=1, inplace=False: (
        "relu6" if (min_val, max_val) == (0, 6) else None
    ),
    "leaky_relu": lambda negative_slope=0.01, inplace=False: (
        "leaky_relu" if negative_slope == 0.01 else None
    ),
    "gelu": lambda approximate="none": {"none": "gelu", "tanh": "gelu_tanh"}.get(
        approximate
    ),
}
# The function that each module calls, and the attributes that it passes.
_MODULES: dict[type, tuple[str, ...]] = {
    nn.GELU: ("gelu", "approximate"),
    nn.Hardswish: ("hardswish",),
    nn.Hardtanh: ("hardtanh", "min_val", "max_val"),
    nn.LeakyReLU: ("leaky_relu", "negative_slope"),
    nn.ReLU: ("relu",),
    nn.ReLU6: ("hardtanh", "min_val", "max_val"),
    nn.SiLU: ("silu",),
}


def identify_module(module: Any) -> str | None:
    if (call := _MODULES.get(type(module))) is None:
        return None
    return FUNCTIONS[call[0]](*[getattr(module, name) for name in call[1:]])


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
