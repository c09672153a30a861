"""The command norm-import-onnx. It lies outside `onnx/` to report a missing extra."""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, NoReturn

from . import __version__

_NAME = "norm-import-onnx"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(f"{message}; see --help")


class _Import(NamedTuple):
    mlir: str
    listing: str
    data_files: set[Path]


def _fail(message: str) -> NoReturn:
    sys.exit(f"{_NAME}: error: {message}")


def _parse() -> argparse.Namespace:
    parser = _Parser(
        prog=_NAME,
        description="Imports an ONNX model as MLIR. A model that norm can express "
        "becomes @main. Of any other, each normalization subgraph becomes a function.",
        allow_abbrev=False,
    )
    parser.add_argument("model", help="an .onnx file, or - for standard input")
    parser.add_argument(
        "-o", "--output", default="-", metavar="FILE", help="default: standard output"
    )
    modes = parser.add_mutually_exclusive_group()
    for flag, meaning in (
        ("--whole", "write @main, or fail at the first unsupported node"),
        ("--subgraphs", "write the subgraphs, even if @main could be written"),
        ("--list", "only list the subgraphs"),
    ):
        modes.add_argument(flag, action="store_true", help=meaning)
    parser.add_argument("--version", action="version", version=__version__)
    return parser.parse_args()


def _import(options: argparse.Namespace) -> _Import:
    from .onnx._functions import load_graph, write_main
    from .onnx._nodes import UnsupportedError
    from .onnx._subgraphs import extract

    graph = load_graph(
        sys.stdin.buffer.read() if options.model == "-" else options.model
    )
    files, obstacle = graph.source.data_files, None
    if not (options.subgraphs or options.list):
        try:
            return _Import(write_main(graph, graph.input_types), "", files)
        except UnsupportedError as error:
            if options.whole:
                raise
            obstacle = error

    subgraphs = extract(graph)
    if not subgraphs and not options.list:
        raise obstacle or ValueError("the model has no normalization to import")
    lines = [f"importing only the subgraphs, because {obstacle}"] if obstacle else []
    for each in subgraphs:
        inputs, outputs, nodes = (
            ", ".join(map(repr, names))
            for names in (each.inputs, each.outputs, each.nodes)
        )
        lines += [f"@{each.name}: {inputs} -> {outputs}", f"  nodes: {nodes}"]
    listing = "".join(f"{line}\n" for line in lines)
    return _Import("\n".join(each.mlir for each in subgraphs), listing, files)


def _write(name: str, text: str) -> None:
    """Replaces a file whole or not at all. Pipes and devices are written directly."""
    path = Path(name)
    if name == "-" or (path.exists() and not path.is_file()):
        # Unlike sys.stdout, this leaves nothing to flush, and fail, at exit.
        place = os.dup(sys.stdout.fileno()) if name == "-" else name
        with open(place, "w", errors="backslashreplace") as stream:  # noqa: PTH123
            stream.write(text)
        return
    path = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".norm-") as folder:
        draft = Path(folder, "output")
        draft.write_text(text, errors="backslashreplace")
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


def main() -> None:
    options = _parse()
    try:
        result = _import(options)
    except ModuleNotFoundError as error:
        _fail(f"{error}; install the extra norm-mlir[onnx]")
    except OSError as error:
        _fail(f"cannot read {options.model!r}: {error.strerror}")
    except MemoryError:
        _fail(f"cannot import {options.model!r}: it is too large for memory")
    except ValueError as error:
        _fail(f"cannot import {options.model!r}: {error}")

    output = Path(options.output)
    try:
        if options.output != "-" and output.exists():
            sources = [Path(options.model), *result.data_files]
            if any(each.exists() and output.samefile(each) for each in sources):
                _fail(f"{options.output!r} is a file of the model; name another output")
        _write(options.output, result.listing if options.list else result.mlir)
        if options.output == "-" and not options.list:
            sys.stderr.write(result.listing)
        elif not options.list:
            _write("-", result.listing)
    except OSError as error:
        _fail(f"cannot write {options.output!r}: {error.strerror}")


if __name__ == "__main__":
    main()
