"""What a layer's `forward` does with tensors, as steps that can be run again."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

# Each has its operand's values, in another shape, order or layout.
VIEWS = frozenset(["reshape", "permute", "contiguous", "clone"])


class Mismatch(Exception):
    """Why a layer keeps its own `forward`."""


@dataclass(eq=False)
class Step:
    """A tensor: the result of a call, or without a function one that is given."""

    name: str
    shape: tuple[int, ...]
    is_data: bool
    """Whether it depends on the layer's input."""
    function: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    like: Any = None
    """If it was traced, a fake tensor with its dtype and strides."""

    @property
    def operands(self) -> list["Step"]:
        given = (*self.args, *self.kwargs.values())
        return [each for each in given if isinstance(each, Step)]

    def call(self, function: Callable[..., Any], find: Callable[["Step"], Any]) -> Any:
        """Calls `function` on the arguments, with what `find` gives for each step."""
        args = [find(each) if type(each) is Step else each for each in self.args]
        if not self.kwargs:
            return function(*args)
        items = self.kwargs.items()
        return function(
            *args, **{k: find(v) if type(v) is Step else v for k, v in items}
        )


def reshape(step: Step, shape: Sequence[int]) -> Step:
    while step.name == "reshape":
        step = step.args[0]
    if (shape := tuple(shape)) == step.shape:
        return step
    return Step("reshape", shape, step.is_data, Tensor.reshape, (step, shape))


def permute(step: Step, order: Sequence[int]) -> Step:
    if step.name == "permute":
        step, order = step.args[0], [step.args[1][axis] for axis in order]
    if list(order) == sorted(order):
        return step
    shape = tuple(step.shape[axis] for axis in order)
    return Step("permute", shape, step.is_data, Tensor.permute, (step, tuple(order)))


def invert(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def list_needed(results: Iterable[Step]) -> list[Step]:
    """The results and all that they come from, each after its operands."""
    needed: dict[Step, None] = {}

    def add(step: Step) -> None:
        if step not in needed:
            for each in step.operands:
                add(each)
            needed[step] = None

    for each in results:
        add(each)
    return list(needed)
