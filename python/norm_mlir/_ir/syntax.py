"""How MLIR spells types, literals and locations."""

from typing import Any

import ml_dtypes
import numpy as np

from .sizes import Known, Type

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
FLOATS: dict[np.dtype[Any], str] = {
    np.dtype(np.float16): "f16",
    np.dtype(ml_dtypes.bfloat16): "bf16",
    F32: "f32",
    F64: "f64",
}
# In the order of the C API's NormElementType.
ELEMENTS: dict[np.dtype[Any], str] = {
    **FLOATS,
    np.dtype(np.bool_): "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
}


class UnsupportedError(ValueError):
    """The model may be valid, but norm cannot express this part of it."""


def element(dtype: np.dtype[Any]) -> str:
    if dtype not in ELEMENTS:
        raise UnsupportedError(
            f"has elements of type {dtype}; "
            "norm takes floats of 16 to 64 bits, signed integers and bool"
        )
    return ELEMENTS[dtype]


def tensor(type: Type) -> str:
    sizes = "".join(f"{n}x" if isinstance(n, int) else "?x" for n in type.shape)
    return f"tensor<{sizes}{element(type.dtype)}>"


def string(text: str) -> str:
    """Escapes all that is not plain ASCII, so that no name can end its string."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode()
    )
    return f'"{"".join(escaped)}"'


def location(name: str) -> str:
    return f"loc({string(name)})"


def number(value: Any, dtype: np.dtype[Any]) -> str:
    with np.errstate(over="ignore"):
        rounded = np.asarray(value).astype(dtype).reshape(())
    if dtype not in FLOATS:
        return str(rounded.item()).lower()
    if np.isfinite(rounded):
        return np.format_float_scientific(float(rounded), trim="0")
    return f"0x{int(rounded.view(f'u{dtype.itemsize}')):X}"


def dense(array: Known) -> str:
    if array.size == 0:
        return "dense<>"
    first = array.flat[0]
    if array.tobytes() == first.tobytes() * array.size:
        return f"dense<{number(first, array.dtype)}>"
    if array.dtype not in FLOATS:
        return f"dense<{str(array.tolist()).lower()}>"
    return f'dense<"0x{array.tobytes().hex().upper()}">'
