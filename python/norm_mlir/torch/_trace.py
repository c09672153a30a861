"""Runs a layer's `forward` on tensors without data, and records its steps.

Whatever has no step here is refused: a look at the values, a change of the input, a cut
in the gradient's way, or a function of which nothing is known.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from ._calls import match_batch_norm
from ._steps import Mismatch, Step, list_needed

# The answers follow from the forms of the tensors.
_QUERIES = frozenset([
    "__len__", "_assert", "device", "dim", "dtype", "element_size", "is_contiguous",
    "is_cpu", "is_cuda", "is_floating_point", "ndim", "ndimension", "nelement", "numel",
    "promote_types", "result_type", "shape", "size", "stride",
])  # fmt: skip
_CASTS = frozenset(["bfloat16", "double", "float", "half", "to", "type", "type_as"])
_RESHAPES = frozenset([
    "__getitem__", "flatten", "reshape", "reshape_as", "squeeze", "unflatten",
    "unsqueeze", "view", "view_as",
])  # fmt: skip
_PERMUTES = frozenset(
    ["T", "mT", "moveaxis", "movedim", "permute", "swapaxes", "t", "transpose"]
)
_EXPANDS = frozenset(["broadcast_to", "expand", "expand_as"])
_IN_PLACE = {f"__i{op}__": op for op in ("add", "sub", "mul", "truediv", "div", "pow")}
_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)
_UPDATING = (F.batch_norm, F.instance_norm)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_FAKE_LOG = logging.getLogger(FakeTensorMode.__module__)


class Failure(Mismatch):
    """`forward` does not take such an input."""


class Form(NamedTuple):
    """All that `forward` can learn of a tensor."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    device: torch.device


class Trace(NamedTuple):
    given: list[Step]
    """The input, and then the layer's tensors."""
    result: Step
    counts: list[Step]
    """Each adds a number to an integer of the layer's, in place."""


@contextmanager
def faking() -> Iterator[FakeTensorMode]:
    """Hides what follows from autograd and from the caller's dispatch modes."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    # A fake op logs its error as well as raising it.
    _FAKE_LOG.addFilter(drop)
    try:
        with _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
            yield FakeTensorMode()
    finally:
        _FAKE_LOG.removeFilter(drop)


def _get_name(function: Any) -> str:
    name = getattr(function, "__name__", str(function))
    return str(function.__self__.__name__ if name == "__get__" else name)


class _Recorder(TorchFunctionMode):
    def __init__(self, mode: FakeTensorMode, known: Collection[str]) -> None:
        super().__init__()
        self.mode, self.known = mode, known
        self.given: list[Step] = []
        self.counts: list[Step] = []
        self.updates: list[Step] = []
        self.error: Exception | None = None
        """The first one. `forward` might catch it, and go another way."""
        # By the identity of a tensor: itself, its step, and its version at that step.
        self._steps: dict[int, tuple[Tensor, Step, int]] = {}

    def give(self, form: Form, real: Tensor | None = None) -> Tensor:
        shape, strides, dtype, device = form
        with self.mode, torch._C.DisableTorchFunction():
            fake = torch.empty_strided(shape, strides, dtype=dtype, device=device)
        self.given.append(Step("given", tuple(shape), real is None, like=fake))
        for each in (fake, fake if real is None else real):
            self._steps[id(each)] = each, self.given[-1], fake._version
        return fake

    def find(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._steps:
            raise Mismatch("it uses a tensor that is no attribute of the layer")
        _, step, version = self._steps[id(value)]
        if step.like._version != version:
            raise Mismatch("it changes a tensor in place that it still needs")
        return step

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        try:
            with torch._C.DisableTorchFunction():
                return self._record(function, args, kwargs or {})
        except Exception as error:
            self.error = self.error or error
            raise

    def _record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in _DROPOUTS and not (kwargs["training"] and kwargs["p"]):
            return args[0]
        if given := match_batch_norm(function, args, kwargs):
            function, args, kwargs = F.batch_norm, given, {}
        name = _get_name(function)
        if name in _QUERIES:
            fakes = (self._steps.get(id(each), (None, None))[1] for each in args)
            pairs = zip(fakes, args, strict=True)
            return function(*[a if s is None else s.like for s, a in pairs], **kwargs)

        is_view = name in _CASTS | _RESHAPES | _PERMUTES | _EXPANDS
        if not is_view:
            name = _IN_PLACE.get(name) or name.strip("_")
        if not (is_view or name in self.known) or kwargs.get("out") is not None:
            raise Mismatch(f"it also calls {name}")
        if not args:
            raise Mismatch(f"it passes the operand of {name} by keyword")
        step = Step(name, (), False, function, tuple(map(self.find, args)))
        step.kwargs = {key: self.find(each) for key, each in kwargs.items()}
        step.is_data = any(each.is_data for each in step.operands)
        first = step.operands[0]
        version = first.like._version
        with self.mode:
            result = step.call(function, lambda each: each.like)

        if first.like._version != version and not first.is_data:
            is_count = first in self.given and not result.is_floating_point()
            if not (is_count and name == "add" and len(step.operands) == 1):
                raise Mismatch("it changes its own tensors")
            self.counts.append(step)
        elif function in _UPDATING:
            self.updates.append(self._add(step, result))
        elif isinstance(result, tuple):
            for part, each in enumerate(result):
                self._add(Step(**{**vars(step), "name": f"{name}[{part}]"}), each)
        else:
            self._add(_simplify(step, result) if is_view else step, result)
        return result

    def _add(self, step: Step, result: Any) -> Step:
        if not isinstance(result, Tensor) or result.dtype not in _FLOATS:
            raise Mismatch(f"it calls {step.name} for other than floats")
        if result.device != self.given[0].like.device:
            raise Mismatch("it computes on more than one device")
        if step.like is None:
            step.shape, step.like = tuple(result.shape), result
        self._steps[id(result)] = result, step, result._version
        return step


def _simplify(step: Step, result: Any) -> Step:
    """The many spellings of a view as one, which reads only its first operand."""
    name, source = step.name, step.operands[0]
    if result is source.like:
        return source
    if not isinstance(result, Tensor):
        return step
    shape = tuple(result.shape)
    if name in _CASTS and "memory_format" not in step.kwargs:
        return Step("cast", shape, source.is_data, Tensor.to, (source, result.dtype))
    if name in _EXPANDS:
        return Step("expand", shape, source.is_data, Tensor.expand, (source, shape))
    if name in _PERMUTES:
        sizes = torch.empty([*range(2, 2 + len(shape))], device="meta")
        order = tuple(n - 2 for n in step.call(step.function, lambda _: sizes).shape)
        return Step("permute", shape, source.is_data, Tensor.permute, (source, order))
    index = step.args[1] if name == "__getitem__" else ()
    parts = index if isinstance(index, tuple) else (index,)
    if (
        name in _RESHAPES
        and (result.dtype, result.numel()) == (source.like.dtype, source.like.numel())
        and all(part is None or part is ... or type(part) is slice for part in parts)
    ):
        return Step("reshape", shape, source.is_data, Tensor.reshape, (source, shape))
    raise Mismatch(f"it also calls {name.strip('_')}")


def record(
    mode: FakeTensorMode,
    forward: Callable[[Tensor], Any],
    forms: Sequence[Form],
    tensors: Sequence[Tensor],
    known: Collection[str],
) -> Trace:
    """`forms` are those of the input and of the layer's `tensors`.

    Apart from views and casts, `forward` may call the functions that `known` names.
    """
    recorder = _Recorder(mode, known)
    x = recorder.give(forms[0])
    for form, tensor in zip(forms[1:], tensors, strict=True):
        recorder.give(form, tensor)
    try:
        with recorder:
            y = forward(x)
    except Exception as error:
        recorder.error = recorder.error or error
    if isinstance(recorder.error, Mismatch):
        raise recorder.error
    if recorder.error:
        raise Failure(f"it raises {recorder.error!r}")
    if not isinstance(y, Tensor):
        raise Mismatch(f"it returns a {type(y).__name__}")
    if x._version:
        raise Mismatch("it changes its input")
    result = recorder.find(y)
    needed = list_needed([result])
    if not all(each.is_data and each in needed for each in recorder.updates):
        raise Mismatch("it also normalizes something else")
    return Trace(recorder.given, result, recorder.counts)
