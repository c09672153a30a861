"""Nodes, checked against ONNX's schemas, and errors that name them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import defs
from onnx.defs import OpSchema
from onnx.helper import make_attribute

from .._ir.sizes import Size, is_static
from .._ir.syntax import UnsupportedError

_FIRST_OPSET = 7


@dataclass(eq=False)
class Node:
    name: str
    op: str
    """Outside ONNX's own domain, it begins with the domain."""
    opset: int | None
    inputs: list[str]
    """An input or output that is left out is the empty string."""
    outputs: list[str]
    proto: onnx.NodeProto
    position: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    bodies: dict[str, Any] = field(default_factory=dict)
    """The graphs among its attributes. What they capture counts as its inputs."""
    fault: str = ""
    """How it breaks its schema."""
    is_in_norm: bool = False
    """Whether to write it in the form that the raiser knows."""
    parts: tuple["Node", ...] = ()
    """The file's nodes, if this one stands for a norm that they spell out."""

    @property
    def subject(self) -> str:
        return f"node {self.name!r} ({printable(self.op)}, opset {self.opset})"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts this node in front of the message of an error."""
        try:
            yield
        except UnsupportedError as error:
            raise UnsupportedError(f"{self.subject} {error}") from None
        except ValueError as error:
            raise ValueError(f"{self.subject} {error}") from None
        except MemoryError:
            raise ValueError(
                f"{self.subject} has a constant too large for memory"
            ) from None


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def printable(name: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def domain(name: str | bytes) -> str:
    return "" if name == "ai.onnx" else text(name)


def read_node(proto: onnx.NodeProto, opsets: dict[str, int]) -> Node:
    op = ".".join(filter(None, (domain(proto.domain), text(proto.op_type))))
    outputs = [text(name) for name in proto.output]
    name = text(proto.name) or next(filter(None, outputs), op)
    inputs = [text(name) for name in proto.input]
    return Node(name, op, opsets.get(domain(proto.domain)), inputs, outputs, proto)


def make_schema(inputs: str, outputs: str, **defaults: Any) -> OpSchema:
    """Optional names end in "?". An attribute whose default is `int` is required."""

    def formal(name: str) -> Any:
        option = OpSchema.FormalParameterOption(int(name.endswith("?")))
        return OpSchema.FormalParameter(name.rstrip("?"), "T", param_option=option)

    def attribute(name: str, value: Any) -> Any:
        kind = OpSchema.AttrType.INT if value is int else make_attribute(name, value)
        return OpSchema.Attribute(name, kind)

    parts = {"inputs": inputs, "outputs": outputs}
    lists = {kind: [*map(formal, names.split())] for kind, names in parts.items()}
    lists["attributes"] = [attribute(*each) for each in defaults.items()]
    return OpSchema("", "", 1, type_constraints=[("T", ["tensor(float)"], "")], **lists)


def _find_schema(node: Node) -> OpSchema:
    last = defs.onnx_opset_version()
    if node.opset is None:
        raise ValueError("is in a model that imports no opset of ONNX's own")
    if node.opset < _FIRST_OPSET:
        raise ValueError(
            f"is older than opset {_FIRST_OPSET}, the first that norm imports; "
            "convert the model with onnx.version_converter"
        )
    if node.opset > last:
        raise ValueError(f"is newer than opset {last}; upgrade the onnx package")
    # ONNX Runtime had it before ONNX did.
    least = 17 if node.op == "LayerNormalization" else 0
    try:
        return defs.get_schema(node.op, max(node.opset, least))
    except defs.SchemaError:
        raise ValueError("does not exist in that opset; export a later one") from None


def apply_schema(node: Node, schema: OpSchema | None) -> None:
    """Checks the node, and fills in its attributes and absent operands.

    ONNX's checker would refuse GroupNormalization 18, which it deems deprecated.
    """
    schema = schema or _find_schema(node)
    _fill("input", node.inputs, schema.inputs)
    _fill("output", node.outputs, schema.outputs)
    given = {text(attribute.name): attribute for attribute in node.proto.attribute}
    if unknown := given.keys() - schema.attributes.keys():
        raise ValueError(f"has the attribute {min(unknown)!r}, which that opset lacks")
    for name, expected in schema.attributes.items():
        attribute = given.get(name, expected.default_value)
        if attribute.type == int(expected.type) and not attribute.ref_attr_name:
            node.attributes[name] = onnx.helper.get_attribute_value(attribute)
        elif name in given or expected.required:
            raise ValueError(
                f"needs an attribute {name!r} of type {expected.type.name}"
            )


def _fill(kind: str, names: list[str], formals: Any) -> None:
    options = OpSchema.FormalParameterOption
    if formals and formals[-1].option == options.Variadic:
        formals = [*formals, *[formals[-1]] * (len(names) - len(formals))]
    if len(names) > len(formals):
        raise ValueError(f"has {len(names)} {kind}s, but takes at most {len(formals)}")
    names += [""] * (len(formals) - len(names))
    for name, formal in zip(names, formals, strict=True):
        if not name and formal.option != options.Optional:
            raise ValueError(f"lacks its {kind} {formal.name!r}")


def element_type(code: int) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ValueError(f"has the unknown element type {code}") from None
    return dtype


def sizes(what: str, value: Any) -> list[Size]:
    """An attribute or an operand that holds integers or symbolic sizes."""
    if isinstance(value, list):
        return value
    if not isinstance(value, np.ndarray):
        raise UnsupportedError(
            f"takes its {what} from a tensor's values; "
            "norm needs constants or the sizes of tensors there"
        )
    if value.dtype.kind not in "iuO":
        raise ValueError(f"has {what} of type {value.dtype}, but needs integers")
    return list(value.ravel().tolist())


def integers(what: str, value: Any) -> list[int]:
    numbers = sizes(what, value)
    if not is_static(numbers):
        raise UnsupportedError(f"takes its {what} from symbolic sizes; fix those")
    return [number for number in numbers if isinstance(number, int)]


def axis(number: int, rank: int) -> int:
    """Counts from the front."""
    if not -rank <= number < rank:
        raise ValueError(f"names axis {number} of a tensor of rank {rank}")
    return number % rank


def axes(node: Node, operands: list[Any], rank: int) -> list[int]:
    """The axes, which later opsets take as the second input; none if left out."""
    given = operands[1] if len(operands) > 1 else node.attributes.get("axes")
    numbers = [] if given is None else integers("axes", given)
    return sorted({axis(number, rank) for number in numbers})
