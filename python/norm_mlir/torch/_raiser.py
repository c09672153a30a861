"""Asks the compiler's raiser whether steps are one norm, and reads back which."""

import functools
import itertools
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._ir.norms import raise_norms
from .._ir.programs import INFERENCE, ROW_NORMS
from . import _linalg, _steps
from ._steps import Mismatch, Step

_RESHAPES = ("tensor.cast", "tensor.collapse_shape", "tensor.expand_shape")
_MORE = "it computes more than a norm, or something else"
# An op of the function's body: its first result, its name, and the rest.
_OP = re.compile(r"^  (%\w+)[^=\n]* = ([\w.]+)(.*?)(?=^  [%r])", re.M | re.S)


class Norm(NamedTuple):
    """An op of the dialect. Its operands have the shapes that the op wants."""

    op: str
    x: Step
    axes: tuple[int, ...]
    """The normalized axes, the feature axes or the channel axis."""
    operands: dict[str, Step]
    """Any of "scale", "bias", "mean" and "variance"."""
    groups: int
    eps: float
    eps_mode: str


@functools.lru_cache(1024)
def _raise(text: str) -> str:
    try:
        return raise_norms(text)
    except ValueError as error:
        raise Mismatch(f"the raiser fails: {error}") from None


def _list_primes() -> Iterator[int]:
    return (n for n in itertools.count(101) if all(n % d for d in range(2, n)))


def _disguise_sizes(result: Step) -> dict[int, int]:
    """A prime for each size that plays no part, so that one answer serves any batch."""
    steps = _steps.list_needed([result])
    sizes = dict.fromkeys(n for step in steps for n in step.shape if n != 1)
    kept: set[int] = set()
    for step in steps:
        before = step.operands[0].shape if step.operands else ()
        if not step.is_data:
            kept.update(step.shape)
        elif step.name in ("layer_norm", "rms_norm"):
            kept.update(step.kwargs.get("normalized_shape") or step.args[1])
        elif step.name == "normalize":
            dim = step.kwargs["dim"]
            kept.update([before[dim]] if isinstance(dim, int) else before)
        elif step.name == "reshape":
            if [n for n in before if n != 1] != [n for n in step.shape if n != 1]:
                return {}
        else:
            kept.update(n for n in before if before.count(n) > step.shape.count(n))
    primes = (p for p in _list_primes() if all(size % p for size in kept))
    return dict(zip((size for size in sizes if size not in kept), primes, strict=False))


def _read_number(text: str) -> float:
    if text.startswith("0x"):
        return float(struct.unpack(">d", int(text, 16).to_bytes(8))[0])
    return float(text)


class _Reader:
    """Follows the raised function's result back. Only views may surround the norm."""

    def __init__(self, result: Step, build: Callable[[Norm], Step]) -> None:
        self._sizes, self._build = _disguise_sizes(result), build
        text, self._steps = _linalg.write(result, self._sizes)
        text = _raise(text)
        self._ops = {name: (op, rest) for name, op, rest in _OP.findall(text)}
        self._has_norm = False
        self.result = self._read(re.findall(r"return (%[\w#]+)", text)[0])
        if not self._has_norm:
            raise Mismatch(_MORE)

    def _reveal(self, size: int) -> int:
        for real, prime in self._sizes.items():
            if size % prime == 0:
                return real * self._reveal(size // prime)
        return size

    def _read_shape(self, text: str) -> list[int]:
        """Of the last tensor in an op's text."""
        sizes = re.findall(r"tensor<([\dx]*)f64>", text)[-1].split("x")[:-1]
        return [self._reveal(int(size)) for size in sizes]

    def _read(self, name: str) -> Step:
        if name in self._steps:
            return self._steps[name]
        op, text = self._ops.get(name, ("", ""))
        first = next(iter(re.findall(r"%[\w#]+", text)), "")
        place = re.search(r'loc\("(\w+)"\)\s*$', text)
        if op in _RESHAPES:
            return _steps.reshape(self._read(first), self._read_shape(text))
        if op == "linalg.transpose":
            order = re.findall(r"permutation = \[(.*?)\]", text)[0]
            return _steps.permute(self._read(first), [*map(int, order.split(","))])
        if op == "linalg.generic" and place and place[1] in self._steps:
            return _steps.reshape(self._steps[place[1]], self._read_shape(text))
        if op.startswith("norm.") and not self._has_norm:
            self._has_norm = True
            return self._build(self._read_norm(op.removeprefix("norm."), first, text))
        raise Mismatch(_MORE)

    def _read_norm(self, op: str, first: str, text: str) -> Norm:
        x = self._read(first)
        clauses = dict(re.findall(r"(\w+)\((.*?)(?: : .*?)?\)", text))
        operands = {
            name: self._read(value)
            for name, value in clauses.items()
            if value.startswith("%")
        }
        if not x.is_data or any(each.is_data for each in operands.values()):
            raise Mismatch(_MORE)
        listed = clauses.get("channel_axis", "1")
        if op in ROW_NORMS:
            rank = len(x.shape)
            last = range(int(clauses.get("first_axis", -1)) % rank, rank)
            listed = clauses.get("axes", str(list(last)))
        elif op in ("batch_norm", INFERENCE):
            listed = clauses.get("feature_axes", "1")
        elif op != "group_norm":
            raise Mismatch(_MORE)
        axes = tuple(map(int, re.findall(r"\d+", listed)))
        groups = self._reveal(int(clauses["groups"])) if "groups" in clauses else 0
        eps = _read_number(clauses.get("epsilon", "1e-5"))
        return Norm(
            op, x, axes, operands, groups, eps, clauses.get("epsilon_mode", "add")
        )


def raise_norm(result: Step, build: Callable[[Norm], Step]) -> Step:
    """`result` as views of the step that `build` gives for its norm."""
    return _Reader(result, build).result
