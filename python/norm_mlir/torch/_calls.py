"""What a call from PyTorch has that others do not."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._dispatch.arrays import Array
from .._dispatch.calls import Caller

# Only this package's calls leave its replays, so a call that has one has been checked.
PYTORCH = Caller(
    labels={
        "x": "input",
        "scale": "weight",
        "mean": "running_mean",
        "var": "running_var",
        "factor": "momentum",
        "dy": "the gradient of the output",
        "dsum": "the gradient of the sum",
    },
    shows_statistics=False,
    sorts_rows=True,
)


class BatchNormArguments(NamedTuple):
    """Those of PyTorch's `batch_norm`."""

    input: Tensor
    running_mean: Tensor | None
    running_var: Tensor | None
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False
    momentum: float | Tensor = 0.1
    eps: float = 1e-5


def _bind_native(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> BatchNormArguments:
    return BatchNormArguments(
        input, running_mean, running_var, weight, bias, training, momentum, eps
    )


def match_batch_norm(
    function: Any, args: Any, kwargs: Any
) -> BatchNormArguments | None:
    """The arguments of `functional.batch_norm`, if the call is of PyTorch's."""
    if function is nn.functional.batch_norm:
        return BatchNormArguments(*args, **kwargs)
    if function is torch.batch_norm:
        return _bind_native(*args, **kwargs)
    return None


def as_tensor(result: Array) -> Tensor:
    """`torch.as_tensor` would move it to the default device."""
    return result if isinstance(result, Tensor) else torch.from_numpy(result)
