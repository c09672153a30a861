"""Imports ONNX's normalizations, with the nodes that exporters put round them.

A model is an `onnx.ModelProto`, its bytes, or the path of its file. Only a path lets
external data be found.
"""

from warnings import warn as _warn

from .._ir.syntax import UnsupportedError
from ._backend import Backend, PreparedModel
from ._files import Model as _Model
from ._files import Source as _Source
from ._functions import write_main as _write_main
from ._graph import Graph as _Graph
from ._subgraphs import Subgraph
from ._subgraphs import extract as _extract

__all__ = [
    "Backend",
    "PreparedModel",
    "Subgraph",
    "UnsupportedError",
    "find_subgraphs",
    "to_mlir",
]


def to_mlir(model: _Model) -> str:
    """Returns the whole model as the function `@main`, for `norm_mlir.compile`.

    Its arguments are the model's inputs, apart from those that have initializers.

    Raises:
        ValueError: The model is invalid. The message gives the name, type and opset of
            the node at fault.
        UnsupportedError: A kind of ValueError, for what norm cannot express.
    """
    graph = _Graph(_Source(model))
    return _write_main(graph, graph.input_types)


def find_subgraphs(model: _Model) -> list[Subgraph]:
    """Returns each normalization of any model as a function, in the model's order.

    A warning names the norms that are skipped, with the reasons.
    """
    subgraphs, skipped = _extract(_Graph(_Source(model)))
    if skipped:
        _warn("\n".join(["some norms were skipped:", *skipped]), stacklevel=2)
    return subgraphs


# A pickle names a class by its module, and must outlive the private ones.
for _class in (Backend, PreparedModel, Subgraph, UnsupportedError):
    _class.__module__ = __name__
