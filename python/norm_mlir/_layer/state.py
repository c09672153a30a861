"""Makes, reshapes and moves the small arrays that a `BatchNorm` holds."""

import sys
from typing import Any

import numpy as np

from .._dispatch.arrays import DTYPES, view
from .._dispatch.checks import FLOATS, floats


def is_tensor(value: Any) -> bool:
    """Whether `value` is PyTorch's, without importing PyTorch to find out."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    """Whether `value` has memory of its own, as numbers and lists do not."""
    return isinstance(value, np.ndarray) or is_tensor(value)


def float_type(name: str, dtype: Any) -> np.dtype[Any]:
    """The NumPy type for a NumPy or PyTorch floating-point type, or for its name."""
    word = str(dtype).removeprefix("torch.")
    if isinstance(dtype, type):
        word = np.dtype(dtype).name
    if word not in FLOATS:
        raise TypeError(f"{name} is {word}; use one of {', '.join(FLOATS)}")
    return DTYPES[word]


def fit(name: str, array: Any, shape: tuple[int, ...]) -> Any:
    """`array` in `shape`, on the same memory. Only axes of size 1 may differ."""
    floats(name, view(name, array).form)
    given = tuple(array.shape)
    if given == shape:
        return array
    if [n for n in given if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(
            f"{name} has shape {given}, but the layer's is {shape}; "
            "they may differ only by axes of size 1"
        )
    return (array.detach() if is_tensor(array) else array).reshape(shape)


def make(name: str, values: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """A new array that holds `values`, or is filled with one number."""
    if is_tensor(values):
        values = values.tolist()
    try:
        array = np.array(values, np.float64).astype(dtype)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {values!r}; use a number or an array") from None
    return np.full(shape, array, dtype) if array.ndim == 0 else fit(name, array, shape)


def beside(x: Any, array: Any) -> Any:
    """`array` where `x` can use it: a tensor on its device, or else in host memory."""
    if not is_tensor(x):
        return array.cpu() if is_tensor(array) else array
    if is_tensor(array) and array.device == x.device:
        return array
    torch = sys.modules["torch"]
    # The result outlives this call, and must stay writable outside inference mode.
    with torch.inference_mode(False):
        if not is_tensor(array):
            # PyTorch cannot read ml_dtypes' bfloat16, but can read its bits.
            bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
            array = bits.view(getattr(torch, array.dtype.name))
        return array.to(x.device)
