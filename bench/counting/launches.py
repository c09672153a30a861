"""The launches of a program, and how many of their blocks an H100 holds."""

import math
import re
from dataclasses import dataclass

import harness
import sass
from machine_code import Grid

MULTIPROCESSORS = 132
RESIDENT_BLOCKS, RESIDENT_WARPS, SHARED_BYTES = 32, 64, 228 * 1024
# A warp's registers all come from one of a multiprocessor's four files.
REGISTER_FILES, FILE_REGISTERS = 4, 16384


@dataclass(frozen=True)
class Launch:
    kernel: str
    schedule: dict[str, str]
    grid: Grid
    dynamic_shared_bytes: int

    @property
    def blocks(self) -> int:
        return self.grid.blocks

    @property
    def threads(self) -> int:
        return self.grid.threads

    def capacity(self, kernel: sass.Kernel) -> int:
        """The blocks that one multiprocessor has room for."""
        warps = math.ceil(self.threads / 32)
        warp_registers = 32 * math.ceil(kernel.registers / 8) * 8
        shared = kernel.static_shared_bytes + self.dynamic_shared_bytes + 1024
        return min(
            RESIDENT_BLOCKS,
            RESIDENT_WARPS // warps,
            FILE_REGISTERS // warp_registers * REGISTER_FILES // warps,
            SHARED_BYTES // shared,
        )

    def resident_blocks(self, kernel: sass.Kernel) -> int:
        """On one multiprocessor, as far as the grid has them."""
        return min(self.capacity(kernel), max(round(self.blocks / MULTIPROCESSORS), 1))


def _output(tool: str, *options: str, program: str) -> str:
    done = harness.command(tool, "-", *options, stdin=program)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_to_ptx(program: str, chip: str = "sm_90") -> str:
    return _output("norm-compile", f"--chip={chip}", program=program)


def _read_argument(name: str, kind: str, role: str) -> str | tuple[int, int | None]:
    if kind.startswith(("memref", "!")):
        return "tensor" if role == "d" else "pointer"
    constant = re.match(r"c(-?\d+)", name)
    size = 8 if kind in ("index", "i64", "f64") else 4
    return size, int(constant[1]) if constant else None


def _read_launch(kernel: str, line: str) -> Launch:
    def number(after: str, default: int | None = None) -> int:
        match = re.search(after + r" \(?%c(\d+)", line)
        if match:
            return int(match[1])
        assert default is not None and after not in line, f"{after}: not constant"
        return default

    roles = "".join(re.findall(r'roles = "(\w*)"', line))
    operands = re.findall(r"%([\w#-]+) : (!?\w+)", line.partition(" args(")[2])
    arguments = [
        _read_argument(name, kind, role)
        for (name, kind), role in zip(operands, roles, strict=True)
    ]
    return Launch(
        kernel,
        dict(re.findall(r"(\w+) = (\w+)", line.partition("schedule<")[2])),
        Grid(
            number("blocks in"),
            number("threads in"),
            arguments,
            number("clusters in", 1),
        ),
        number("dynamic_shared_memory_size", 0),
    )


def plan(program: str, chip: str = "sm_90", kind: str = "") -> list[Launch]:
    """The launches of a program with static sizes, on aligned tensors."""
    pipeline = f"--norm-to-gpu=chip={chip} schedule={kind}"
    text = _output("norm-opt", pipeline, program=program)
    # Each schedule's launches are in the `else` of the one before.
    text = re.sub(r"^( +)\} else \{\n(\1 .*\n)*", "", text, flags=re.M)
    launches = re.findall(r"gpu\.launch_func .*?::@(\w+)(.*)", text)
    return [_read_launch(kernel, line) for kernel, line in launches]
