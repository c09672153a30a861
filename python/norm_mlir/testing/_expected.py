"""A true result with its allowed error, and how an actual one is held to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Expected:
    """A result's true `value`, and the error allowed before rounding to `dtype`."""

    name: str
    dtype: np.dtype[Any]
    value: Array
    allowance: Array

    def errors(self, actual: Array) -> Array:
        """Each element's error over its allowance. `actual` may have a wider type."""
        if actual.shape != self.value.shape:
            raise AssertionError(
                f"{self.name} has shape {actual.shape}, not {self.value.shape}"
            )
        if self.dtype.kind == "i":
            return np.where(actual == self.value, 0.0, np.inf)

        info = ml_dtypes.finfo(self.dtype)  # type: ignore[no-untyped-call]
        tiny = float(info.tiny)
        actual = actual.astype(self.value.dtype)
        with np.errstate(all="ignore"):
            magnitude = np.abs(self.value)
            _, exponent = np.frexp(np.maximum(magnitude, tiny))
            half_ulp = np.ldexp(np.ones_like(magnitude), exponent - info.nmant - 2)
            errors = np.abs(actual - self.value) / (self.allowance + half_ulp)
            flushed = (actual == 0) & (magnitude < tiny)
            overflowed = actual * np.sign(self.value) == np.inf
            overflowed &= magnitude + self.allowance > float(info.max)
        spoiled = ~np.isfinite(self.value) & ~np.isfinite(actual)
        excused = (actual == self.value) | flushed | overflowed | spoiled
        errors = np.where(excused, 0, np.where(np.isnan(errors), np.inf, errors))
        if self.name == "variance":
            errors = np.where(actual < 0, np.inf, errors)
        return errors

    def check(self, actual: Array) -> float:
        """Returns the worst of the `errors`, and asserts that it is at most 1."""
        errors = self.errors(actual)
        worst = float(errors.max(initial=0))
        if worst > 1:
            at = tuple(int(i) for i in np.unravel_index(errors.argmax(), errors.shape))
            raise AssertionError(
                f"{self.name}{list(at)} is {actual[at]} instead of {self.value[at]}, "
                f"which is {worst:.3g} times the allowed error "
                f"({np.sum(errors > 1)} of {errors.size} fail)"
            )
        return worst

    def map(self, move: Callable[[Array], Array]) -> "Expected":
        """The same expectation, with its elements rearranged."""
        return replace(self, value=move(self.value), allowance=move(self.allowance))


def check(expected: Sequence[Expected], actual: Sequence[Array]) -> float:
    """Checks all results of an op, and returns the worst error over its allowance."""
    return max(e.check(np.asarray(a)) for e, a in zip(expected, actual, strict=True))
