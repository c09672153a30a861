"""norm as a contender on the CPU."""

import ctypes
import dataclasses
import weakref
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from typing import Any

import ml_dtypes
import norm_mlir
import programs
import torch
from cases import FORWARD

from .contest import Contender
from .formulas import Tensor
from .problem import Problem, in_memory_order
from .runtime import Context, Runtime


def _to_numpy(tensor: Tensor) -> Any:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def through_python(problem: Problem, direction: str, comm: Any = None) -> Contender:
    """The package's call on NumPy arrays, with `out=`."""
    case = problem.case
    arrays = {name: _to_numpy(each) for name, each in problem.tensors.items()}
    options = {"out": arrays["y"]}
    if "sum_out" in case.results(direction):
        options["sum_out"] = arrays["sum_out"]
    if comm:
        options["comm"] = comm
        arrays["count"] = int(arrays["count"]) * comm.size

    def read(returned: Any) -> list[Tensor]:
        if direction == FORWARD:
            return problem.outputs(FORWARD)
        parameters = [getattr(returned, f"d{name}") for name in case.parameters]
        return [problem.tensors["dx"], *map(torch.from_numpy, parameters)]

    # A shape that follows many others would get a dynamic kernel.
    norm_mlir.configure(sizes="static")
    return Contender(programs.bind(case, direction, arrays, **options), read)


class _Type(ctypes.Structure):
    _fields_ = (
        ("kind", c_int),
        ("element", c_int),
        ("rank", c_int64),
        ("shape", ctypes.POINTER(c_int64)),
    )


class _Value(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("shape", ctypes.POINTER(c_int64)))


class _Function(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("arguments", c_int64),
        ("results", c_int64),
        ("types", ctypes.POINTER(_Type)),
        ("query", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("entry", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)),
    )


class Kernel:
    """The case's own program, on one rank. It shows what the package hides."""

    def __init__(
        self, runtime: Runtime, problem: Problem, direction: str, *, dynamic: bool
    ) -> None:
        self._runtime, self._problem, self._direction = runtime, problem, direction
        case = dataclasses.replace(problem.case, dynamic=dynamic)
        program = programs.describe(case, direction)
        tensors = problem.tensors | (problem.scratch if direction == FORWARD else {})
        text = program.source.encode()
        self._operands = [in_memory_order(tensors[n], case) for n in program.operands]
        module = runtime.create("normCompile", text, c_size_t(len(text)), None)
        weakref.finalize(self, runtime.library.normModuleDestroy, module)
        found = runtime.create("normModuleFindFunction", module, b"main")
        function = ctypes.cast(found, ctypes.POINTER(_Function)).contents

        self._query, self._types = function.query, function.types
        self.workspace_bytes = self.count_workspace_bytes()
        self._workspace = torch.zeros(self.workspace_bytes, dtype=torch.uint8)
        self._context = Context(workspace=self._workspace.data_ptr())
        self._call = partial(function.entry, byref(self._context), self._describe(1))

    def _describe(self, stretch: int) -> Any:
        case, values = self._problem.case, []
        for place, tensor in enumerate(self._operands):
            # The package's programs join some axes.
            shape = self._types[place].shape[: self._types[place].rank]
            shape = list(tensor.shape) if -1 in shape else shape
            if len(shape) > 2:
                shape[1 if case.channels_last else 2] *= stretch
            values.append(_Value(tensor.data_ptr(), (c_int64 * len(shape))(*shape)))
        return (_Value * len(values))(*values)

    def count_workspace_bytes(self, stretch: int = 1) -> int:
        """A dynamic kernel can answer for images that are `stretch` times as tall."""
        size = c_int64()
        self._runtime.check(self._query(self._describe(stretch), byref(size)))
        return size.value

    def count_launches(self) -> int:
        return self._runtime.count_launches(self._context, self._call)

    def contend(self) -> Contender:
        def read(status: int) -> list[Tensor]:
            self._runtime.check(status)
            return self._problem.outputs(self._direction)

        return Contender(self._call, read)
