"""Assembles PTX, and reads the machine code for what limits its speed."""

import importlib.metadata
import re
import subprocess
import tempfile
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
    """Its instructions."""

    @property
    def bytes_in_flight(self) -> int:
        """The most that a thread's widest loads ask for before it uses any of them."""
        widest = max(map(_load_bytes, self.code), default=0)
        pending: list[set[int]] = []
        most = 0
        for line in self.code:
            used = [int(number) for number in re.findall(r"\bR(\d+)", line)]
            # All but stores name their result first.
            sources = set(used if re.search(r"\bST[GS]", line) else used[1:])
            arrived = [i for i, load in enumerate(pending) if load & sources]
            if arrived:
                del pending[: arrived[-1] + 1]
            if widest and _load_bytes(line) == widest:
                pending.append(set(range(used[0], used[0] + max(widest // 4, 1))))
                most = max(most, len(pending))
        return most * widest


def _load_bytes(line: str) -> int:
    """0 for anything but a load from global memory."""
    match = re.search(r"\bLDG\S*", line)
    if not match:
        return 0
    bits = re.search(r"\.[US]?(8|16|64|128)\b", match[0])
    return int(bits[1]) // 8 if bits else 4


def _run(*line: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(line, input=stdin, capture_output=True, text=True, check=True)


def _disassemble(cubin: Path) -> dict[str, list[str]]:
    files = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    nvdisasm = next(str(file.locate()) for file in files if file.name == "nvdisasm")
    parts = re.split(r"^\.text\.(\w+):", _run(nvdisasm, "-c", cubin).stdout, flags=re.M)
    return {
        name: re.findall(r"^\s+/\*[0-9a-f]+\*/\s+(.*?)\s*;", text, re.M)
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def assemble(ptx: str, chip: str, *, read: bool = False) -> dict[str, Kernel]:
    """Each kernel by name. Only with `read` do they have their code."""
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernels.cubin")
        ptxas = harness.BIN / "ptxas"
        log = _run(ptxas, "-v", f"-arch={chip}", "-o", cubin, "-", stdin=ptx).stderr
        code = _disassemble(cubin) if read else {}
    pattern = (
        r"entry function '(\w+)'.*?(\d+) bytes stack frame.*?Used (\d+) regi([^\n]*)"
    )
    kernels = {}
    for name, stack, registers, rest in re.findall(pattern, log, re.DOTALL):
        shared = sum(map(int, re.findall(r"(\d+) bytes smem", rest)))
        kernels[name] = Kernel(int(registers), int(stack), shared, code.get(name, []))
    return kernels
