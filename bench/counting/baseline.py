"""Counts plain Triton kernels that do a case's work, through the same ptxas."""

import importlib
import importlib.util
import math
from dataclasses import dataclass
from typing import Any

from cases import BACKWARD, DATA, ROW_NORMS, Case
from machine_code import Grid

from .execution import Execution, follow
from .launches import MULTIPROCESSORS, Launch

_ACTIVATIONS = (None, "relu", "relu6", "silu")
_POINTERS = {"f32": "*fp32", "bf16": "*bf16"}
# Batch and group norm: the elements in a tile, and the programs to aim for.
_TILE, _PROGRAMS = 2048, 8 * MULTIPROCESSORS
# The gradient of a row norm launches this many for each multiprocessor.
_ROW_WARPS = 16


def _next_power_of_2(n: int) -> int:
    return 1 << (n - 1).bit_length()


@dataclass(frozen=True)
class Call:
    kernel: str
    grid: tuple[int, int]
    warps: int
    constants: dict[str, Any]
    """The kernel takes those that it names. Its other arguments are arrays."""


def _add_parts(case: Case, parts: int, samples: int = 1) -> list[Call]:
    """Finishes the gradient of each parameter."""
    grid = math.ceil(case.channels / 128), samples
    call = Call("add_rows", grid, 4, {"ROWS": parts, "WIDTH": case.channels})
    return [call] * len(case.parameters) * (parts > 1)


def _plan_rows(case: Case, direction: str) -> list[Call]:
    rows, block = math.prod(case.statistics_shape), _next_power_of_2(case.channels)
    warps = min(max(block // 256, 1), 8)
    samples = case.shape[0] if case.per_sample else 1
    constants = {
        "ROWS": rows // samples,
        "WIDTH": case.channels,
        "BLOCK": block,
        "CENTER": case.op == "layer_norm",
        "SKIP": case.skip,
        "SAMPLE_ROWS": rows // case.shape[0],
        "PITCH": case.pitch,
        "PER_SAMPLE": case.per_sample,
        "ACTIVATION": case.activation or "",
    }
    if direction != BACKWARD:
        return [Call("rows_forward", (rows, 1), warps, constants)]
    programs = max(min(rows, MULTIPROCESSORS * _ROW_WARPS // warps) // samples, 1)
    first = Call("rows_backward", (programs, samples), warps, constants)
    return [first, *_add_parts(case, programs, samples)]


def _plan_channels(case: Case, direction: str) -> list[Call]:
    batch, channels, *space = case.shape
    is_grouped = case.op == "group_norm"
    samples, group = (batch, channels // case.groups) if is_grouped else (1, 1)
    positions = batch * math.prod(space) // samples
    run = 1 if case.channels_last else math.prod(space)
    tile_channels = min(_next_power_of_2(channels), 64) if run == 1 else 1
    tile_positions = min(_TILE // tile_channels, _next_power_of_2(positions))
    if run > 1:
        tile_channels = _TILE // tile_positions
    columns = math.ceil(channels / tile_channels)
    wanted = math.ceil(_PROGRAMS / (samples * columns))
    # A program's sums pay for their merge only after a few tiles.
    tiles = math.ceil(positions / tile_positions)
    chunks = math.ceil(tiles / max(math.ceil(tiles / wanted), 4))
    constants = {
        "P": positions,
        "C": channels,
        "RUN": run,
        "GROUP": group,
        "CHUNKS": chunks,
        "CHUNK": math.ceil(tiles / chunks) * tile_positions,
        "TILE_P": tile_positions,
        "TILE_C": tile_channels,
        "BACKWARD": direction == BACKWARD,
        "RESIDUAL": case.residual,
        "ACTIVATION": case.activation or "",
    }
    grid = columns, samples * chunks
    last = Call("apply_chunks", grid, 4, constants)
    if case.op == "batch_norm_inference":
        return [last]
    warps = min(max(_next_power_of_2(chunks * group) // 256, 1), 8)
    return [
        Call("sum_chunks", grid, 4, constants),
        Call("finish_groups", (samples * channels // group, 1), warps, constants),
        last,
        *(_add_parts(case, samples) if direction == BACKWARD else []),
    ]


def plan(case: Case, direction: str) -> list[Call]:
    """Empty for the forms that the kernels do not have."""
    activations = (None,) if direction == BACKWARD else _ACTIVATIONS
    if case.op == "sync_batch_norm" or case.f8 or case.activation not in activations:
        return []
    if case.op not in ROW_NORMS:
        return _plan_channels(case, direction)
    is_dense = case.channels_last or case.channel_axis == len(case.shape) - 1
    return _plan_rows(case, direction) if is_dense else []


def _compile(call: Call, element: str) -> tuple[str, Launch]:
    """For arrays that are aligned to 16 bytes, as PyTorch's are."""
    triton = importlib.import_module("triton")
    kernels = importlib.import_module(".triton_kernels", __package__)
    kernel = getattr(kernels, call.kernel)
    arrays = [name for name in kernel.arg_names if name not in call.constants]
    constants = {name: call.constants[name] for name in kernel.arg_names[len(arrays) :]}
    types = {name: _POINTERS[element if name in DATA else "f32"] for name in arrays}
    source = triton.compiler.ASTSource(
        kernel,
        types | dict.fromkeys(constants, "constexpr"),
        constants,
        {(index,): [["tt.divisibility", 16]] for index in range(len(arrays))},
    )
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    # Triton's own ptxas may know a newer PTX than ours.
    options = {"num_warps": call.warps, "enable_fp_fusion": True, "ptx_version": 88}
    compiled = triton.compile(source, target, options)
    ptx = compiled.asm["ptx"].replace(".target sm_90a", ".target sm_90")
    arguments = ["tensor" if name in DATA else "pointer" for name in arrays]
    grid = Grid(math.prod(call.grid), 32 * call.warps, arguments, blocks_y=call.grid[1])
    return ptx, Launch(call.kernel, {}, grid, compiled.metadata.shared)


def execute(case: Case, direction: str) -> Execution | None:
    """None without Triton, or without a plan."""
    calls = plan(case, direction) if importlib.util.find_spec("triton") else []
    launches = []
    for call in calls:
        ptx, launch = _compile(call, case.element)
        launches += follow(ptx, [launch])
    return Execution(math.prod(case.shape), launches) if launches else None
