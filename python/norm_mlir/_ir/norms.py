"""How the ops of the norm dialect are spelled, or found."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from .. import _core
from . import syntax
from .builder import Builder, Tensor, list_typed
from .sizes import Type

COUNT = Type(np.dtype(np.int64), ())
_RAISED = re.compile(r"= norm\.(\w+_norm)\w* .* loc\(fused(.*)$", re.MULTILINE)

Finding = tuple[str, list[int]]
"""A text, and the numbers that the ops which it is about have as their locations."""


def write_op(
    b: Builder,
    op: str,
    data: Sequence[Tensor],
    results: Sequence[Type],
    operands: Mapping[str, Tensor] | None = None,
    *,
    groups: int | None = None,
    over: bool = False,
    **attributes: object,
) -> list[Tensor]:
    """A normalization, its gradient or a reduction. With `over`, it spans all ranks.

    `operands` and `attributes` go by the names of their clauses, with any statistics
    first. An attribute that is a bool is a keyword, or is left out.
    """
    words = [f"norm.{op}", ", ".join(each.name for each in data)]
    ranks = [f"over {b.emit('norm.world')}"] if over else []
    # Only a synchronized batch norm requires that clause, and so has it first.
    if op.startswith("sync"):
        words, ranks = words + ranks, []
    if groups is not None:
        words.append(f"groups({groups})")
    words += [f"{name}({each.typed})" for name, each in (operands or {}).items()]
    words += ranks
    for name, value in attributes.items():
        if name == "epsilon":
            words.append(f"{name}({syntax.number(value, syntax.F64)})")
        elif value is not False:
            words.append(name if value is True else f"{name}({value})")
    return b.emit_tensors(f"{' '.join(words)} : {syntax.tensor(data[0])}", *results)


def write_update(
    b: Builder,
    running: Sequence[Tensor],
    batch: Sequence[Tensor],
    factor: Tensor,
    *,
    unbiased: bool,
) -> list[Tensor]:
    """`running` is a mean and a variance, and `batch` has a count after those."""
    mean, variance, count = batch
    return b.emit_tensors(
        f"norm.update_running running({list_typed(running)}) "
        f"batch({mean.name}, {variance.name}, {count.name} : {syntax.tensor(mean)}) "
        f"factor({factor.typed}){' unbiased' * unbiased}",
        *running,
    )


def raise_norms(text: str) -> str:
    """The functions after `--norm-raise`."""
    raised, _ = _core.raise_norms(text)
    # Those are places in a text that nobody keeps.
    return re.sub(r' loc\("<input>":\d+:\d+\)', "", raised)


def find_norms(text: str) -> tuple[list[Finding], list[Finding]]:
    """The name of each norm that the raiser finds, and each of its remarks."""

    def read(location: str) -> list[int]:
        return sorted(map(int, re.findall(r'"(\d+)"', location)))

    raised, remarks = _core.raise_norms(text)
    norms = [(op, read(location)) for op, location in _RAISED.findall(raised)]
    return norms, [(remark, read(location)) for location, remark in remarks]
