"""The command norm-import-onnx. It lies outside `onnx/` to report a missing extra."""

import argparse
import errno
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, NoReturn

from . import __version__

_NAME = "norm-import-onnx"
# These may lead to a file that the shell has opened, which must stay in place.
_DESCRIPTORS = ("/dev/stderr", "/dev/fd/")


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
        ("--list", "only list the subgraphs, and the norms that were skipped"),
    ):
        modes.add_argument(flag, action="store_true", help=meaning)
    parser.add_argument("--version", action="version", version=__version__)
    return parser.parse_args()


def _import(options: argparse.Namespace) -> _Import:
    from .onnx._files import Source
    from .onnx._functions import write_main
    from .onnx._graph import Graph
    from .onnx._subgraphs import extract

    is_piped = options.model == "-"
    graph = Graph(Source(sys.stdin.buffer.read() if is_piped else options.model))
    files, obstacle = graph.source.data_files, None
    if not (options.subgraphs or options.list):
        try:
            return _Import(write_main(graph, graph.input_types), "", files)
        except ValueError as error:
            if options.whole:
                raise
            obstacle = error

    subgraphs, skipped = extract(graph)
    if not subgraphs and not options.list:
        if skipped:
            raise ValueError(skipped[0])
        raise obstacle or ValueError("the model has no normalization to import")
    lines = [f"importing only the subgraphs, because {obstacle}"] if obstacle else []
    for each in subgraphs:
        inputs, outputs, nodes = (
            ", ".join(map(repr, names))
            for names in (each.inputs, each.outputs, each.nodes)
        )
        lines += [f"@{each.name}: {inputs} -> {outputs}", f"  nodes: {nodes}"]
    lines += [f"skipped {reason}" for reason in skipped]
    listing = "".join(f"{line}\n" for line in lines)
    return _Import("\n".join(each.mlir for each in subgraphs), listing, files)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _fail(f"cannot write {name!r}: {error.strerror}")


def _stream(name: str, text: str) -> None:
    with _writing(name):
        # Unlike sys.stdout, this leaves nothing to flush, and fail, at exit.
        place = os.dup(sys.stdout.fileno()) if name == "-" else name
        with open(place, "a", errors="backslashreplace") as stream:  # noqa: PTH123
            stream.write(text)


def _write(name: str, text: str, listing: str) -> None:
    """Replaces a file whole or not at all. Pipes and devices are written directly."""
    path = Path(name)
    if name in ("-", "/dev/stdout"):
        _stream("-", text)
        sys.stderr.write(listing)
    elif name.startswith(_DESCRIPTORS) or (path.exists() and not path.is_file()):
        _stream(name, text)
        _stream("-", listing)
    else:
        path = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".norm-") as folder:
            draft = Path(folder, "output")
            draft.write_text(text, errors="backslashreplace")
            if path.exists():
                if not os.access(path, os.W_OK):
                    raise OSError(errno.EACCES, os.strerror(errno.EACCES))
                draft.chmod(path.stat().st_mode)
            # This goes first because it can still fail.
            _stream("-", listing)
            draft.replace(path)


def _stop(number: int, _frame: object) -> NoReturn:
    """Unwinds, which removes a draft, and exits as a shell reports the signal."""
    sys.exit(128 + number)


def main() -> None:
    options = _parse()
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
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
    with _writing(options.output):
        if options.output != "-" and output.exists():
            sources = [Path(options.model), *result.data_files]
            if any(each.exists() and output.samefile(each) for each in sources):
                _fail(f"{options.output!r} is a file of the model; name another output")
        if options.list:
            _write(options.output, result.listing, "")
        else:
            _write(options.output, result.mlir, result.listing)


if __name__ == "__main__":
    main()
