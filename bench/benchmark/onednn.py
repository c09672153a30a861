"""oneDNN as a contender, through its C API.

A build for GNU OpenMP shares PyTorch's threads, as norm does.
"""

import ctypes
import math
import weakref
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import torch
from cases import BACKWARD, EPSILON, ROW_NORMS

from .contest import Contender, LackingError
from .formulas import Tensor
from .problem import Problem

# The values of dnnl_types.h, which hold for all of version 3.
_CPU, _IN_ORDER, _UNIMPLEMENTED, _MAX_AXES = 1, 1, 3, 12
_TYPES = {torch.bfloat16: 2, torch.float32: 3}
_TRAINING, _INFERENCE, _BACKWARD = 64, 96, 128
_GLOBAL_STATISTICS, _SCALE, _SHIFT, _ADD_RELU, _RMS = 0x1, 0x2, 0x4, 0x10, 0x20
_SWISH, _QUERY_IMPLEMENTATION = 44, 8
_ARGUMENTS = {
    "x": 1,
    "residual": 2,
    "y": 17,
    "mean": 49,
    "var": 50,
    "mean_square": 50,
    "scale": 51,
    "bias": 52,
    "dx": 129,
    "dy": 145,
    "dscale": 255,
    "dbias": 256,
}
# Its reference code takes seconds a call beyond this many elements.
_LARGEST_FOR_REFERENCE = 1 << 24


class _Argument(ctypes.Structure):
    _fields_ = (("number", c_int), ("memory", c_void_p))


class _Handles:
    """Makes oneDNN's objects, and destroys them when it goes."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def call(self, name: str, *arguments: Any) -> None:
        status = self._library[f"dnnl_{name}"](*arguments)
        if status == _UNIMPLEMENTED:
            raise LackingError("no kernel for this case on this CPU")
        if status:
            raise RuntimeError(f"dnnl_{name} failed with status {status}")

    def make(self, kind: str, *arguments: Any, by: str | None = None) -> c_void_p:
        handle = c_void_p()
        self.call(by or f"{kind}_create", byref(handle), *arguments)
        weakref.finalize(self, self._library[f"dnnl_{kind}_destroy"], handle)
        return handle

    def describe(self, tensor: Tensor) -> c_void_p:
        axes = c_int64 * _MAX_AXES
        shape, strides = axes(*tensor.shape), axes(*tensor.stride())
        layout = (tensor.ndim, shape, _TYPES[tensor.dtype], strides)
        return self.make("memory_desc", *layout, by="memory_desc_create_with_strides")


class OneDNN:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._library.dnnl_version.restype = ctypes.POINTER(c_int * 3)
        self.version = ".".join(map(str, self._library.dnnl_version().contents))
        self._handles = _Handles(self._library)
        self._engine = self._handles.make("engine", _CPU, ctypes.c_size_t(0))
        self._stream = self._handles.make("stream", self._engine, _IN_ORDER)

    def __call__(self, problem: Problem, direction: str) -> Contender:
        case, handles = problem.case, _Handles(self._library)
        is_fused = direction != BACKWARD and case.activation in ("relu", "silu")
        if not (case.is_plain or (case.is_classic and is_fused)):
            raise LackingError("no primitive for this form")
        plan = self._plan(handles, problem, direction)
        name = c_char_p()
        handles.call(
            "primitive_desc_query", plan, _QUERY_IMPLEMENTATION, 0, byref(name)
        )
        is_large = math.prod(case.shape) > _LARGEST_FOR_REFERENCE
        if is_large and b"ref" in (name.value or b""):
            raise LackingError("only reference code, which is not run at this size")

        tensors = {name: problem.tensors[name] for name in case.arguments(direction)}
        results = problem.tensors | problem.scratch
        tensors |= {name: results[name] for name in case.results(direction)}
        arguments = []
        for key, tensor in tensors.items():
            if key in _ARGUMENTS:
                place = (self._engine, c_void_p(tensor.data_ptr()))
                memory = handles.make("memory", handles.describe(tensor), *place)
                arguments.append(_Argument(_ARGUMENTS[key], memory))
        array = (_Argument * len(arguments))(*arguments)
        primitive = handles.make("primitive", plan)
        execute = self._library.dnnl_primitive_execute

        # This also keeps the handles alive.
        def read(status: int, _: _Handles = handles) -> list[Tensor]:
            if status:
                raise RuntimeError(
                    f"dnnl_primitive_execute failed with status {status}"
                )
            return problem.outputs(direction)

        return Contender(
            partial(execute, primitive, self._stream, len(array), array), read
        )

    def _plan(self, handles: _Handles, problem: Problem, direction: str) -> c_void_p:
        case = problem.case
        data = handles.describe(problem.tensors["x"])
        flags = _SCALE | (_RMS if case.op == "rms_norm" else _SHIFT)
        kind, attributes = _TRAINING, None
        if case.op == "batch_norm_inference":
            kind, flags = _INFERENCE, flags | _GLOBAL_STATISTICS
        if case.residual:
            flags |= _ADD_RELU
        elif case.activation:
            steps = handles.make("post_ops")
            handles.call(
                "post_ops_append_eltwise", steps, _SWISH, c_float(1), c_float(0)
            )
            attributes = handles.make("primitive_attr")
            handles.call("primitive_attr_set_post_ops", attributes, steps)

        family, options = "batch", list[Any]()
        if case.op == "group_norm":
            family, options = "group", [c_int64(case.groups)]
        elif case.op in ROW_NORMS:
            family, options = "layer", [handles.describe(problem.tensors["var"])]
        options += [c_float(EPSILON), flags]

        def make(way: str, *arguments: Any) -> c_void_p:
            by = f"{family}_normalization_{way}_primitive_desc_create"
            return handles.make("primitive_desc", self._engine, *arguments, by=by)

        plan = make("forward", kind, data, data, *options, attributes)
        if direction == BACKWARD:
            plan = make("backward", _BACKWARD, data, data, data, *options, plan, None)
        return plan
