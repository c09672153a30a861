"""Writes traced steps as linalg, for the raiser to judge.

All is in f64, so that numbers keep their values. A plan checks the steps' own types.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._ir import layers, scalars, syntax
from .._ir.builder import Builder, Tensor
from .._ir.scalars import Scalar
from .._ir.sizes import Type
from .._ir.syntax import F64
from ._steps import Mismatch, Step


def _clamp(x: Scalar, min: Scalar) -> Scalar:
    return scalars.maximum(x, min)


# The parameters have PyTorch's names. A call that does not fit them is refused.
_ELEMENTWISE: dict[str, Callable[..., Scalar]] = {
    "add": lambda x, other, *, alpha=None: x + (other * alpha if alpha else other),
    "sub": lambda x, other, *, alpha=None: x - (other * alpha if alpha else other),
    "rsub": lambda x, other: other - x,
    "mul": lambda x, other: x * other,
    "div": lambda x, other: x / other,
    "rdiv": lambda x, other: other / x,
    "addcmul": lambda x, tensor1, tensor2: x + tensor1 * tensor2,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "pow": lambda x, exponent: x**exponent,
    "sqrt": scalars.sqrt,
    "rsqrt": lambda x: x.apply("math.rsqrt"),
    "clamp": _clamp,
    "clamp_min": _clamp,
}
_SYNONYMS = {
    "radd": "add", "rmul": "mul", "multiply": "mul", "subtract": "sub", "divide": "div",
    "truediv": "div", "true_divide": "div", "rtruediv": "rdiv", "clip": "clamp",
    "linalg_vector_norm": "norm", "linalg_norm": "norm", "var_mean[0]": "var",
    "std_mean[0]": "std", "var_mean[1]": "second", "std_mean[1]": "second",
}  # fmt: skip
_COMPOSITE = (
    "sum",
    "mean",
    "var",
    "std",
    "norm",
    "normalize",
    "layer_norm",
    "rms_norm",
)
NAMES = frozenset([*_ELEMENTWISE, *_SYNONYMS, *_COMPOSITE, "var_mean", "std_mean"])
"""The functions that can be written."""


class Program(NamedTuple):
    text: str
    steps: dict[str, Step]
    """By the name of an argument, or by the location of an op without data."""


class _Writer:
    def __init__(self, sizes: Mapping[int, int]) -> None:
        self.b, self._sizes = Builder(), sizes
        self.steps: dict[str, Step] = {}
        self._tensors: dict[Step, Tensor] = {}

    def tensor(self, step: Step) -> Tensor:
        if step not in self._tensors:
            self._tensors[step] = self._write(step)
        return self._tensors[step]

    def _map(self, formula: Callable[..., Scalar], *operands: Any) -> Tensor:
        values = [a if isinstance(a, Tensor) else np.array(float(a)) for a in operands]
        return self.b.elementwise(formula, values, F64)

    def _write(self, step: Step) -> Tensor:
        name = _SYNONYMS.get(step.name, step.name)
        shape = tuple(self._sizes.get(size, size) for size in step.shape)
        if step.function is None or not (step.is_data or _is_transparent(step, name)):
            tensor = self.b.argument(Type(F64, shape))
            self.steps[tensor.name] = step
            return tensor
        if name in ("cast", "contiguous", "clone", "reshape", "permute", "expand"):
            tensor = self.tensor(step.args[0])
            if name == "permute":
                tensor = self.b.transpose(tensor, step.args[1])
            elif name == "expand":
                tensor = self.b.elementwise(lambda x: x, [tensor], F64, shape)
            return self.b.reshape(tensor, shape)
        try:
            if name in _ELEMENTWISE:
                return self._compute(step, name)
            if name in (*_COMPOSITE, "second"):
                tensor = step.call(getattr(self, f"_{name}"), self.tensor)
                return self.b.reshape(tensor, shape)
        except TypeError:
            raise Mismatch(f"it calls {name} in a way that is not known") from None
        raise Mismatch(f"it computes more than its {name}")

    def _compute(self, step: Step, name: str) -> Tensor:
        def write(*args: Any, **kwargs: Any) -> Tensor:
            given = {key: each for key, each in kwargs.items() if each is not None}

            def formula(*values: Scalar) -> Scalar:
                named = dict(zip(given, values[len(args) :], strict=True))
                return _ELEMENTWISE[name](*values[: len(args)], **named)

            if any(isinstance(each, str) for each in given.values()):
                raise TypeError
            if not step.is_data:
                self.b.location = syntax.location(place := f"step{len(self.steps)}")
                self.steps[place] = step
            tensor = self._map(formula, *args, *given.values())
            self.b.location = ""
            return tensor

        tensor: Tensor = step.call(write, self.tensor)
        return tensor

    # The reductions keep their axes. `_write` drops them if the step did.
    def _sum(
        self, x: Tensor, dim: Any = None, keepdim: Any = False, *, axis: Any = None,
        keepdims: Any = False, dtype: Any = None,
    ) -> Tensor:  # fmt: skip
        kept = layers.other_axes(x, _find_axes(x, axis if dim is None else dim))
        total = layers.total(self.b, x, kept)
        return self.b.reshape(total, layers.keep_dims(x.shape, kept))

    def _mean(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        total = self._sum(x, *args, **kwargs)
        return self._map(operator.truediv, total, _count(x, total))

    def _mean_square(self, x: Tensor, dim: Any) -> Tensor:
        return self._mean(self._map(_ELEMENTWISE["square"], x), dim)

    def _second(self, x: Tensor, dim: Any = None, *_: Any, **others: Any) -> Tensor:
        """The mean that `var_mean` and `std_mean` also give."""
        dim = others.get("axis", None if isinstance(dim, bool) else dim)
        return self._mean(x, dim)

    def _var(
        self, x: Tensor, dim: Any = None, unbiased: Any = True, keepdim: Any = False,
        *, correction: Any = None,
    ) -> Tensor:  # fmt: skip
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        if unbiased if correction is None else correction:
            raise Mismatch("its variance is the unbiased one")
        return self._mean_square(self._map(operator.sub, x, self._mean(x, dim)), dim)

    def _std(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return self._map(scalars.sqrt, self._var(x, *args, **kwargs))

    def _norm(
        self, x: Tensor, p: Any = 2, dim: Any = None, keepdim: Any = False, *,
        ord: Any = 2, out: None = None, dtype: Any = None,
    ) -> Tensor:  # fmt: skip
        # Over two axes, `linalg.norm` is the largest singular value.
        if (
            p not in (2, "fro", None)
            or ord not in (2, None)
            or len(_find_axes(x, dim)) != 1
        ):
            raise TypeError
        squares = self._map(_ELEMENTWISE["square"], x)
        return self._map(scalars.sqrt, self._sum(squares, dim))

    def _normalize(self, x: Tensor, p: Any, dim: Any, eps: float, out: None) -> Tensor:
        if p != 2 or eps < 0:
            raise TypeError
        squares = self._sum(self._map(_ELEMENTWISE["square"], x), dim)
        floor = self._map(scalars.maximum, squares, eps * eps)
        return self._map(lambda a, b: a / scalars.sqrt(b), x, floor)

    def _rms_norm(
        self, x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None,
        eps: Any = None,
    ) -> Tensor:  # fmt: skip
        square = self._mean_square(x, range(-len(normalized_shape), 0))
        y = self._map(lambda a, b, c: a / scalars.sqrt(b + c), x, square, eps)
        return y if weight is None else self._map(operator.mul, y, weight)

    def _layer_norm(
        self, x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None,
        bias: Tensor | None = None, eps: float = 1e-5,
    ) -> Tensor:  # fmt: skip
        mean = self._mean(x, range(-len(normalized_shape), 0))
        centred = self._map(operator.sub, x, mean)
        y = self._rms_norm(centred, normalized_shape, weight, eps)
        return y if bias is None else self._map(operator.add, y, bias)


def _is_transparent(step: Step, name: str) -> bool:
    """Whether the raiser may look through a step without data, and so skip it."""
    if name == "cast":
        before, after = step.args[0].like.dtype, step.like.dtype
        return bool(
            before.is_floating_point and torch.promote_types(before, after) == after
        )
    return name in _ELEMENTWISE or name in ("reshape", "permute", "expand")


def _find_axes(x: Tensor, dim: Any) -> list[int]:
    given = [dim] if isinstance(dim, int) else list(dim or range(len(x.shape)))
    if not x.shape:
        raise TypeError
    return sorted(operator.index(axis) % len(x.shape) for axis in given)


def _count(x: Tensor, reduced: Tensor) -> int:
    sizes: Any = x.shape, reduced.shape
    return int(math.prod(sizes[0]) // math.prod(sizes[1]))


def write(result: Step, sizes: Mapping[int, int]) -> Program:
    """A function that gives `result`, with `sizes` in place of the steps' own."""
    writer = _Writer(sizes)
    tensor = writer.tensor(result)
    return Program(writer.b.finish("main", [tensor]), writer.steps)
