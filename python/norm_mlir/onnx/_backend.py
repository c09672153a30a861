"""ONNX's backend interface."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import norm_mlir

from .._ir.sizes import Size, Type, describe, merge, symbol
from ._files import Model, Source
from ._functions import write_main
from ._graph import Graph
from ._nodes import domain
from ._operators import require_operators

_TARGETS = {"CPU": "cpu", "CUDA": "cuda", "CUDA:0": "cuda", "CUDA-SIM": "cuda-sim"}


class PreparedModel(base.BackendRep):
    """A compiled model, from `Backend.prepare`."""

    def __init__(self, model: Model, target: Any, chip: str | None) -> None:
        self._graph = graph = Graph(Source(model))
        require_operators(graph.nodes)
        self._compile = functools.partial(norm_mlir.compile, target=target, chip=chip)
        self._outputs: type[tuple[Any, ...]] = base.namedtupledict(
            "Outputs", graph.outputs
        )
        self._functions: dict[tuple[Type, ...], norm_mlir.Function] = {}
        if len(graph.input_types) == len(graph.inputs):
            self._function(graph.input_types)

    def _function(self, types: Mapping[str, Type]) -> norm_mlir.Function:
        key = tuple(types.values())
        if key not in self._functions:
            self._functions[key] = self._compile(write_main(self._graph, types))["main"]
        return self._functions[key]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes an array, a sequence of them, or a mapping from the inputs' names.

        Returns a tuple of arrays, which the outputs' names index too.
        """
        arrays = self._by_name(inputs)
        sizes: dict[Size, int] = {}
        types = {n: self._check(n, array, sizes) for n, array in arrays.items()}
        results = self._function(types)(*arrays.values())
        return self._outputs(*(results if isinstance(results, tuple) else [results]))

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        names = self._graph.inputs
        if isinstance(inputs, Mapping):
            if set(inputs) != set(names):
                raise ValueError(f"the model takes {names}, not {list(inputs)}")
            inputs = [inputs[name] for name in names]
        elif not isinstance(inputs, Sequence):
            inputs = [inputs]
        if len(inputs) != len(names):
            raise ValueError(f"the model takes {names}, not {len(inputs)} inputs")
        return dict(zip(names, map(np.asarray, inputs), strict=True))

    def _check(self, name: str, array: Any, sizes: dict[Size, int]) -> Type:
        """Returns the type to compile for, and records the symbols' `sizes`."""
        unranked = Type(
            array.dtype, tuple(symbol((name, n)) for n in range(array.ndim))
        )
        type = self._graph.input_types.get(name, unranked)
        if array.dtype != type.dtype:
            raise TypeError(
                f"the input {name!r} has dtype {array.dtype}, not {type.dtype}"
            )
        expected = tuple(sizes.get(size, size) for size in type.shape)
        if merge(expected, array.shape) is None:
            raise ValueError(
                f"the input {name!r} has shape {describe(array.shape)}, "
                f"but must have shape {describe(expected)}"
            )
        pairs = list(zip(type.shape, array.shape, strict=True))
        sizes.update(pairs)
        # Compiled code broadcasts only a size that it knows to be 1.
        return Type(type.dtype, tuple(1 if n == 1 else size for size, n in pairs))


class Backend(base.Backend):
    """Runs models that `to_mlir` can import, on NumPy arrays.

    A device is "CPU", "CUDA" or, for the simulator, "CUDA-SIM", in any letter case.
    """

    @classmethod
    def prepare(
        cls,
        model: Model,
        device: str = "CPU",
        *,
        target: str | None = None,
        chip: str | None = None,
        **kwargs: Any,
    ) -> PreparedModel:
        """Compiles the model. `target` overrides `device`; see `norm_mlir.compile`."""
        if str(device).upper() not in _TARGETS:
            raise ValueError(f"device must be one of {list(_TARGETS)}, not {device!r}")
        return PreparedModel(model, target or _TARGETS[device.upper()], chip)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs a node in the opset `opset_version`, by default the latest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ValueError(f"the node takes {names}, not {len(inputs)} inputs")
            inputs = dict(zip(names, inputs, strict=True))
        # Integers are shapes and axes, which have to be known on import.
        arrays = {name: np.asarray(array) for name, array in inputs.items()}
        known = {name: a for name, a in arrays.items() if a.dtype.kind == "i"}
        fed = {name: array for name, array in arrays.items() if name not in known}
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in fed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
            [
                onnx.numpy_helper.from_array(array, name)
                for name, array in known.items()
            ],
        )
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        opset = helper.make_opsetid(domain(node.domain), version)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(fed)

    @classmethod
    def is_compatible(cls, model: Model, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            graph = Graph(Source(model))
            require_operators(graph.nodes)
            if len(graph.input_types) == len(graph.inputs):
                write_main(graph, graph.input_types)
        except ValueError:
            return False
        return cls.supports_device(device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        target = _TARGETS.get(device.upper())
        return _has_gpu() if target == "cuda" else target is not None


@functools.cache
def _has_gpu() -> bool:
    try:
        norm_mlir.batch_norm(np.zeros((1, 1), np.float32), target="cuda")
    except RuntimeError:
        return False
    return True
