"""What the forms of layer and RMS norm share: PyTorch's way to name their axes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._dispatch import checks
from .._dispatch.calls import Peers, make_call
from . import _activations, _arguments
from ._calls import PYTORCH
from ._routes import normalize


def normalize_rows(
    op: str,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: Any,
    residual: Tensor | None,
    activation: str | None,
    axes: Sequence[int] | int | None,
    peers: Peers | None,
    skip: Tensor | None = None,
) -> Any:
    """y, or with `skip` y and the sum."""
    is_nested = getattr(input, "is_nested", False)
    if is_nested and axes is None and peers is None and skip is None:
        y = _normalize_nested(op, input, normalized_shape, weight, bias, eps)
        return _activations.finish(y, residual, activation)
    axis = _find_axis(_arguments.get_shape(input), normalized_shape, axes)
    if eps is None and op == "rms_norm":
        terms = input.dtype, None if skip is None else skip.dtype
        eps = 2.0**-52 if torch.float64 in terms else 2.0**-23
    total = None
    if input.is_cuda and _arguments.is_widened(op, input):
        if skip is None:
            input = input.float()
        elif _arguments.is_widened(op, skip):
            # The kernel gives the sum and y one type, and autocast does not.
            _arguments.check_like_input("skip", skip, input)
            total = input + skip
            input, skip = total.float(), None
    call = make_call(
        op, axis, input, weight, bias, residual, activation, eps, skip=skip,
        peers=peers, caller=PYTORCH,
    )  # fmt: skip
    return normalize(call) if total is None else (normalize(call), total)


def _normalize_nested(
    op: str,
    input: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: Any,
) -> Tensor:
    if op == "layer_norm":
        return torch.nn.functional.layer_norm(input, shape, weight, bias, eps)
    y = torch.nn.functional.rms_norm(input, shape, weight, eps)
    return y if bias is None else (y + bias).to(y.dtype)


def _find_axis(
    shape: Sequence[int],
    normalized_shape: Sequence[int],
    axes: Sequence[int] | int | None,
) -> int | tuple[int, ...]:
    """The first of the last axes, or else all the axes, counted from the front."""
    shape = tuple(shape)
    if isinstance(normalized_shape, Tensor) and normalized_shape.is_floating_point():
        raise TypeError(
            "normalized_shape must be a sequence of sizes, not a tensor of shape "
            f"{tuple(normalized_shape.shape)}; pass the weight after it"
        )
    try:
        sizes = tuple(normalized_shape)
    except TypeError:
        raise TypeError(
            f"normalized_shape must be a sequence of sizes, not {normalized_shape!r}"
        ) from None
    if axes is None:
        if not sizes or shape[-len(sizes) :] != sizes:
            raise ValueError(
                f"normalized_shape is {sizes}, but must be the sizes of one or more "
                f"last axes of input, whose shape is {shape}"
            )
        return -len(sizes)

    given, rank = checks.integers("axes", axes), len(shape)
    found = sorted({axis % rank for axis in given if -rank <= axis < rank})
    if not given or len(found) != len(given):
        raise ValueError(
            f"axes is {given}, but must name one or more of the {rank} axes of input "
            f"(shape {shape}), each only once"
        )
    if sizes != (wanted := tuple([shape[axis] for axis in found])):
        raise ValueError(
            f"normalized_shape is {sizes}, but must be {wanted}, the sizes of the axes "
            f"{tuple(found)} of input, whose shape is {shape}"
        )
    return tuple(found)
