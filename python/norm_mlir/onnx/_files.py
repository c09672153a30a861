"""Reads a model, and on demand its tensors, which may lie in other files."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper, numpy_helper
from onnx.checker import ValidationError

from .._ir.sizes import Known
from ._nodes import domain, element_type, printable, text

Model: TypeAlias = onnx.ModelProto | bytes | str | os.PathLike[str]

_REMEDY = "it may be truncated, or in another format"
# Protobuf neither writes nor reads more.
_MOST_BYTES = 2**31 - 1
# Nor does it read deeper, but it can crash when it copies a deeper message.
_MOST_LEVELS = 100
_TOO_DEEP = (
    f"nesting goes past Protobuf's limit of {_MOST_LEVELS} levels; "
    "flatten the model's subgraphs or types"
)


class Source:
    """A model, with the folder of its external data."""

    def __init__(self, model: Model) -> None:
        self._folder: Path | None = None
        if isinstance(model, str | os.PathLike):
            self._folder = Path(model).absolute().parent
            model = _read(Path(model))
        if isinstance(model, bytes):
            try:
                model = onnx.ModelProto.FromString(model)
            except DecodeError as error:
                if "MaxDepth" in str(error):
                    raise ValueError(_TOO_DEEP) from None
                raise ValueError(f"this is not an ONNX model; {_REMEDY}") from None
        elif isinstance(model, onnx.ModelProto):
            _check_nesting(model)
        else:
            raise TypeError(
                "model must be a ModelProto, its bytes or a path, "
                f"not {type(model).__name__}"
            )
        # A file that ends between two fields still parses.
        if not (model.graph.output and model.opset_import):
            raise ValueError(f"the model lacks its outputs or its opsets; {_REMEDY}")
        self.model = _inline_functions(model) if model.functions else model
        self.opsets = {domain(e.domain): e.version for e in self.model.opset_import}

        self.data_files: set[Path] = set()
        for tensor in self.model.graph.initializer:
            if external_data_helper.uses_external_data(tensor):
                self._load_external(tensor, probe=True)

    def read(self, tensor: onnx.TensorProto) -> Known:
        if external_data_helper.uses_external_data(tensor):
            tensor = self._load_external(tensor)
        name = text(tensor.name)
        try:
            if element_type(tensor.data_type).kind == "O":
                raise ValueError("it holds strings")
            if min(tensor.dims, default=0) < 0:
                raise ValueError("it has a negative size")
            return np.asarray(numpy_helper.to_array(tensor))
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"cannot read the tensor {name!r}: {error}") from None

    def _load_external(
        self, tensor: onnx.TensorProto, probe: bool = False
    ) -> onnx.TensorProto:
        """A probe only checks that the data is there: most weights are never needed."""
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"the tensor {text(tensor.name)!r} has its data in {location!r}"
        if self._folder is None:
            raise ValueError(f"{subject}; give the model's path, so that it is found")
        path = self._folder / location
        # Unlike Path.resolve, this does not raise on a loop of links.
        real, folder = os.path.realpath, self._folder
        if "\0" in location or not Path(real(path)).is_relative_to(real(folder)):
            raise ValueError(
                f"{subject}, which leads outside the model's folder; "
                "put the file itself beside the model"
            )
        if not path.is_file():
            raise ValueError(f"{subject}, which is missing; put it beside the model")
        self.data_files.add(path)

        loaded = onnx.TensorProto()
        try:
            end = int(entries.get("offset", 0)) + int(entries.get("length", 0))
            if end > (size := path.stat().st_size):
                raise ValueError(f"it has {size} of {end} bytes, so may be truncated")
            if not probe:
                loaded.CopyFrom(tensor)
                external_data_helper.load_external_data_for_tensor(
                    loaded, str(self._folder)
                )
                # onnx 1.23 leaves it marked, and would look for the file again.
                loaded.data_location = onnx.TensorProto.DEFAULT
        except (ValidationError, ValueError, TypeError, OSError) as error:
            reason = printable(str(error))
            raise ValueError(f"{subject}, which cannot be read: {reason}") from None
        return loaded


def _read(path: Path) -> bytes:
    if (size := path.stat().st_size) > _MOST_BYTES:
        raise ValueError(
            f"{path.name!r} has {size} bytes, past ONNX's limit of 2 GiB; "
            "name the model's file, and not that of its external data"
        )
    # A pipe or a device has no size to ask for.
    data = bytearray()
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            data += block
            if len(data) > _MOST_BYTES:
                raise ValueError(f"{path.name!r} goes on past ONNX's limit of 2 GiB")
    return bytes(data)


def _check_nesting(model: onnx.ModelProto) -> None:
    level = [model]
    for _ in range(_MOST_LEVELS + 1):
        level = [
            child
            for message in level
            for field, value in message.ListFields()
            if field.message_type
            for child in ([value] if isinstance(value, Message) else value)
        ]
    if level:
        raise ValueError(_TOO_DEEP)


def _inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.inliner.inline_local_functions(model)
    except (ValidationError, RuntimeError, ValueError) as error:
        reason = printable(str(error))
        raise ValueError(f"cannot inline the model's functions: {reason}") from None
