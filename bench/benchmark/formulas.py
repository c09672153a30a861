"""Each case's forward pass, as a user of PyTorch would write it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from cases import EPSILON, F8_MAX, FORWARD, Case

Tensor: TypeAlias = Any
Layer = Callable[..., list[Tensor]]


def broadcast(tensor: Tensor, case: Case) -> Tensor:
    """Gives a value per channel as many axes as the data has."""
    shape = [-1 if axis == case.channel_axis else 1 for axis in range(len(case.shape))]
    return tensor.view(shape) if tensor.ndim == 1 else tensor


def activate(z: Tensor, name: str | None, *, inplace: bool = False) -> Tensor:
    functional = torch.nn.functional
    if name in ("gelu", "gelu_tanh"):
        return functional.gelu(z, approximate="none" if name == "gelu" else "tanh")
    return getattr(functional, name)(z, inplace=inplace) if name else z


def scale_for_f8(y: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor]:
    """What is to be rounded, and its scale, which by default is one for each row."""
    if scale is None:
        scale = y.abs().amax(-1, keepdim=True) / F8_MAX
    return (y / scale).clamp(-F8_MAX, F8_MAX), scale


def _make_norm(case: Case, functional: Any) -> Callable[..., Tensor]:
    """A synchronized norm stays on its rank."""
    groups, row, axis = case.groups, (case.channels,), case.channel_axis

    def batch_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.batch_norm(x, None, None, scale, bias, True, eps=EPSILON)

    def inference(x: Tensor, *given: Tensor) -> Tensor:
        return functional.batch_norm(x, *given, eps=EPSILON)

    def group_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.group_norm(x, groups, scale, bias, EPSILON)

    def layer_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, row, scale, bias, EPSILON)

    def adaptive(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, row, eps=EPSILON) * scale + bias

    def rms_norm(x: Tensor, scale: Tensor) -> Tensor:
        return functional.rms_norm(x, row, scale, EPSILON)

    def over_channels(x: Tensor, scale: Tensor) -> Tensor:
        r = (x.square().mean(axis, keepdim=True) + EPSILON).rsqrt()
        return x * r * broadcast(scale, case)

    norms: dict[str, Callable[..., Tensor]] = {
        "batch_norm": batch_norm,
        "sync_batch_norm": batch_norm,
        "batch_norm_inference": inference,
        "group_norm": group_norm,
        "layer_norm": adaptive if case.per_sample else layer_norm,
        "rms_norm": rms_norm if axis == len(case.shape) - 1 else over_channels,
    }
    return norms[case.op]


def make_layer(case: Case, functional: Any = torch.nn.functional) -> Layer:
    """Takes the forward arguments, and returns the results but for the statistics."""
    norm, names = _make_norm(case, functional), case.arguments(FORWARD)

    def plain(*arguments: Tensor) -> list[Tensor]:
        return [norm(*arguments)]

    def fused(*arguments: Tensor) -> list[Tensor]:
        given = dict(zip(names, arguments, strict=True))
        x = given["x"] + given["skip"] if case.skip else given["x"]
        y = norm(x, *(given[name] for name in case.parameters))
        if case.residual:
            y += given["residual"]
        y = activate(y, case.activation, inplace=not y.requires_grad)
        if case.f8:
            y, scale = scale_for_f8(y.float(), given.get("f8_scale"))
            return [y.to(torch.float8_e4m3fn), *[scale] * (case.f8 == "rows")]
        return [y, x] if case.skip else [y]

    return plain if case.is_plain else fused
