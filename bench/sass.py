"""Assembles PTX, and reads the machine code and its use of resources."""

import functools
import importlib.metadata
import re
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import harness


@dataclass(frozen=True)
class Kernel:
    registers: int
    local_bytes: int
    """The stack frame, which holds any spills."""
    static_shared_bytes: int
    code: list[str]
    """Its instructions. A branch names its target by index, as in `BRA @12`."""


def _run(*line: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    done = subprocess.run(line, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def _read_code(text: str) -> list[str]:
    code: list[str] = []
    labels = {}
    pattern = r"^(\S+):|^\s+/\*[0-9a-f]+\*/\s+(.*?)\s*;"
    for label, line in re.findall(pattern, text, re.M):
        if label:
            labels[label] = len(code)
        else:
            code.append(line)
    # The one label that precedes the text is the kernel's own.
    return [
        re.sub(r"`\((\S+)\)", lambda match: f"@{labels.get(match[1], 0)}", line)
        for line in code
    ]


@functools.lru_cache(maxsize=64)
def _disassemble(cubin: bytes) -> dict[str, list[str]]:
    """Takes a second, and cases that differ only in their grids share their code."""
    files = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    nvdisasm = next(str(file.locate()) for file in files if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        listing = _run(nvdisasm, "-c", file.name).stdout
    parts = re.split(r"^\.text\.(\w+):", listing, flags=re.M)
    return {
        name: _read_code(text)
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def assemble(
    ptx: str, chip: str, *, read: bool = False, only: Iterable[str] = ()
) -> dict[str, Kernel]:
    """Each kernel by name, or `only` some. Only with `read` do they have their code."""
    options = ["-v", f"-arch={chip}"]
    if names := ",".join(sorted(set(only))):
        options.append(f"--entry={names}")
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernels.cubin")
        ptxas = harness.BIN / "ptxas"
        log = _run(ptxas, *options, "-o", cubin, "-", stdin=ptx).stderr
        code = _disassemble(cubin.read_bytes()) if read else {}
    pattern = (
        r"entry function '(\w+)'.*?(\d+) bytes stack frame.*?Used (\d+) regi([^\n]*)"
    )
    kernels = {}
    for name, stack, registers, rest in re.findall(pattern, log, re.DOTALL):
        shared = sum(map(int, re.findall(r"(\d+) bytes smem", rest)))
        kernels[name] = Kernel(int(registers), int(stack), shared, code.get(name, []))
    return kernels
