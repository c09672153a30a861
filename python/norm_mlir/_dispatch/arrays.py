"""One view of the arrays of NumPy and PyTorch.

PyTorch is never imported here: a caller who holds a tensor has done that.
"""

import functools
import itertools
import math
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from .. import _core
from .._ir.syntax import ELEMENTS
from . import teams
from .layouts import Shape, dense_strides, may_overlap_itself, repeats_elements

Array: TypeAlias = Any
"""A NumPy array or a PyTorch tensor."""

# Only the caller's own programs take these. NormElementType lists them last.
_FLOAT8 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
# NumPy and PyTorch agree on these names.
DTYPES = {dtype.name: dtype for dtype in (*ELEMENTS, *_FLOAT8)}
# `dtype.name` takes microseconds.
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_DLPACK_CPU = 1
GPU_ACCESS_BYTES = 16


class Form(NamedTuple):
    """An array without its data. Strides are in bytes."""

    dtype: str
    shape: Shape
    strides: Shape


def dense(dtype: str, shape: Shape, order: Shape | None = None) -> Form:
    """A form without gaps. The default order of the axes in memory is row-major."""
    return Form(dtype, shape, dense_strides(shape, DTYPES[dtype].itemsize, order))


Launcher = Callable[[list[int], _core.Communicator | None], None]


class View(ABC):
    """An array as a kernel sees it."""

    array: Array
    form: Form
    address: int
    gpu: int | None = None
    is_plain: bool
    """Whether memory holds the values themselves, aligned and in native byte order."""

    @abstractmethod
    def allocate(self, form: Form) -> "View":
        """A new array of this kind, on this device."""

    @abstractmethod
    def allocator(self, form: Form) -> Any:
        """How a `Replay` does what `allocate` does, given an array like this."""

    @abstractmethod
    def assign(self, source: "View") -> None:
        """Copies the values of an array of this kind."""

    def check_writable(self, name: str) -> None:
        _, shape, strides = self.form
        if repeats_elements(shape, strides):
            raise ValueError(
                f"{name} is a broadcast view, whose elements share memory; pass a copy"
            )
        if may_overlap_itself(shape, strides, self.array.itemsize):
            raise ValueError(
                f"{name} has shape {shape} and strides of {strides} bytes, so its "
                "elements may share memory; pass a copy"
            )

    def footprint(self) -> Array:
        """A NumPy array at the same addresses. They may be a GPU's: never read it."""
        interface = {
            "version": 3,
            "data": (self.address, True),
            "typestr": f"|V{self.array.itemsize}",
            "shape": self.form.shape,
            "strides": self.form.strides,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def mark_written(self) -> None:  # noqa: B027
        """Tells the array's library that a kernel wrote to it."""

    def run(
        self, call: _core.Call, addresses: list[int], world: _core.Communicator | None
    ) -> None:
        """Runs a call whose arrays are on this device."""
        teams.check()
        (self.launcher(call) or call.run)(addresses, world)

    def launcher(self, call: _core.Call) -> Launcher | None:
        """What enqueues the call on this device, unless that is the host."""
        return None

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    def has_layout(self, strides: Shape) -> bool:
        """Whether a kernel that assumes `strides` can use this memory."""
        _, shape, own = self.form
        return self.is_plain and (
            own == strides
            or 0 in shape
            or all(
                n == 1 or a == b for n, a, b in zip(shape, own, strides, strict=True)
            )
        )

    def with_layout(self, strides: Shape) -> "View":
        """This array if it has that layout, or else a copy that does."""
        if self.has_layout(strides):
            return self
        copy = self.allocate(self.form._replace(strides=strides))
        copy.assign(self)
        return copy


class NumPyView(View):
    def __init__(self, array: Array) -> None:
        dtype = array.dtype
        self.array = array
        self.form = Form(_NAMES.get(dtype) or dtype.name, array.shape, array.strides)
        self.address = _core.address_of(array)
        self.is_plain = dtype.isnative and array.flags.aligned

    def allocate(self, form: Form) -> View:
        return NumPyView(_core.empty(DTYPES[form.dtype], form.shape, form.strides))

    def allocator(self, form: Form) -> Any:
        return DTYPES[form.dtype], form.shape, form.strides

    def assign(self, source: View) -> None:
        np.copyto(self.array, source.array)

    def check_writable(self, name: str) -> None:
        super().check_writable(name)
        if not self.array.flags.writeable:
            raise ValueError(f"{name} is read-only; pass a writable array")


@functools.cache
def _introduce_torch() -> Any:
    """Returns PyTorch, after telling the extension which tensors it can read itself."""
    torch = sys.modules["torch"]
    for kind in (torch.Tensor, torch.nn.Parameter):
        _core.add_tensor_type(kind, torch.autograd.graph.increment_version)
    return torch


class TorchView(View):
    def __init__(self, tensor: Array) -> None:
        self.torch = _introduce_torch()
        itemsize = tensor.element_size()
        self.array = tensor
        self.form = Form(
            str(tensor.dtype).removeprefix("torch."),
            tuple(tensor.shape),
            tuple([stride * itemsize for stride in tensor.stride()]),
        )
        self.address = tensor.data_ptr()
        self.gpu = tensor.device.index if tensor.is_cuda else None
        # On a GPU, narrower accesses would sum in another order, and so the bits of a
        # result would depend on where its inputs lie.
        unit = math.gcd(tensor.nbytes, GPU_ACCESS_BYTES) if tensor.is_cuda else itemsize
        self.is_plain = self.address % unit == 0 and not tensor.is_neg()

    def allocate(self, form: Form) -> View:
        return TorchView(self.allocator(form)(self.array))

    def allocator(self, form: Form) -> Any:
        # Parsing the other factory's arguments takes a microsecond.
        if form == self.form and 0 not in form.shape:
            return self.torch.empty_like
        dtype = getattr(self.torch, form.dtype)
        strides = tuple([stride // dtype.itemsize for stride in form.strides])
        return operator.methodcaller(
            "new_empty_strided", form.shape, strides, dtype=dtype
        )

    def assign(self, source: View) -> None:
        torch, to, values = self.torch, self.array.detach(), source.array.detach()
        if self.gpu is not None or _core.thread_count() >= torch.get_num_threads():
            to.copy_(values)
            return
        # PyTorch would wait for the OpenMP threads that this one lost in a fork. A new
        # thread starts its own.
        copy = torch.inference_mode(to.is_inference())(to.copy_)
        with ThreadPoolExecutor(max_workers=1) as pool:
            pool.submit(copy, values).result()

    def check_writable(self, name: str) -> None:
        super().check_writable(name)
        if self.array.requires_grad and self.torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires gradients, and autograd would not see it change; "
                f"pass {name}.detach(), or call under torch.no_grad()"
            )

    def mark_written(self) -> None:
        self.torch.autograd.graph.increment_version(self.array)

    def launcher(self, call: _core.Call) -> Launcher | None:
        torch, gpu, device = self.torch, self.gpu, self.array.device
        if gpu is None:
            return None

        def launch(addresses: list[int], world: _core.Communicator | None) -> None:
            # PyTorch reuses a freed block only on the stream that allocated it, so the
            # workspace and any copies may be dropped while the kernels are queued.
            size = call.workspace_bytes
            workspace = torch.empty(size, dtype=torch.int8, device=device)
            stream = torch.cuda.current_stream(gpu).cuda_stream
            teams.check()
            call.enqueue(addresses, workspace.data_ptr(), stream, world)

        return launch


def view(name: str, value: object) -> View:
    """Views the argument `name` without a copy."""
    if type(value) is np.ndarray:
        return NumPyView(value)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _view_tensor(name, value)
    return NumPyView(_as_numpy(name, value))


def check_destinations(views: Mapping[str, View]) -> None:
    """Checks that every element of these arrays can take a value of its own."""
    for name, each in views.items():
        each.check_writable(name)
    filled = [(name, each) for name, each in views.items() if 0 not in each.form.shape]
    for (first, a), (second, b) in itertools.combinations(filled, 2):
        if a.gpu == b.gpu and np.shares_memory(a.footprint(), b.footprint()):
            raise ValueError(f"{first} and {second} share memory; pass separate arrays")


def _view_tensor(name: str, tensor: Array) -> View:
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"{name} is on {tensor.device}; move it to cpu or cuda")
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise TypeError(f"{name} is sparse or nested; pass a dense tensor")
    # Autograd makes such gradients, which are 0 without having memory.
    viewed = TorchView(tensor.clone() if tensor._is_zerotensor() else tensor)
    tensor = viewed.array
    _, shape, strides = viewed.form
    if 0 in shape:
        return viewed
    if viewed.address == 0:
        raise TypeError(
            f"{name} is a {type(tensor).__name__} without memory; pass a plain tensor"
        )
    # A storage can shrink under its views, as when a sharded parameter is freed.
    needed = (tensor.storage_offset() + 1) * tensor.itemsize
    needed += sum([(n - 1) * stride for n, stride in zip(shape, strides, strict=True)])
    if needed > (held := tensor.untyped_storage().nbytes()):
        raise ValueError(
            f"{name} needs {needed} bytes of storage, but has {held}; "
            "pass a tensor whose storage has not been freed or shrunk"
        )
    return viewed


def _as_numpy(name: str, value: Any) -> Array:
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray):
        raise TypeError(f"{name} is a masked array; pass its data or fill it")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if isinstance(value, np.generic):
        copy = np.array(value)
        copy.flags.writeable = False
        return copy
    if hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise TypeError(
                f"{name} is a {type(value).__name__} on a device; "
                f"pass torch.from_dlpack({name}), which does not copy"
            )
        return np.from_dlpack(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        raise TypeError(
            f"{name} must be a NumPy array or a PyTorch tensor, "
            f"not {type(value).__name__}"
        ) from None
