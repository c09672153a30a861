# mypy: ignore-errors
"""Plain Triton kernels for the norms, as a competent user would write them.

They are only compiled and counted. Unlike norm's, they make no promise of accuracy.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

EPSILON = constexpr(1e-5)


@triton.jit
def activate(y: tensor, ACTIVATION: constexpr) -> tensor:
    if ACTIVATION == "silu":
        y = y * tl.sigmoid(y)
    elif ACTIVATION == "relu":
        y = tl.maximum(y, 0.0)
    elif ACTIVATION == "relu6":
        y = tl.clamp(y, 0.0, 6.0)
    return y


@triton.jit
def find_row(
    row: tensor, WIDTH: constexpr, SAMPLE_ROWS: constexpr, PITCH: constexpr
) -> tensor:
    """Where a row of x starts. Only a slice has a pitch between its samples."""
    if PITCH:
        return row // SAMPLE_ROWS * PITCH + row % SAMPLE_ROWS * WIDTH
    else:
        return row * WIDTH


@triton.jit
def rows_forward(
    x: tensor,
    skip: tensor,
    scale: tensor,
    bias: tensor,
    y: tensor,
    sum_out: tensor,
    mean: tensor,
    var: tensor,
    WIDTH: constexpr,
    BLOCK: constexpr,
    CENTER: constexpr,
    SKIP: constexpr,
    SAMPLE_ROWS: constexpr,
    PITCH: constexpr,
    PER_SAMPLE: constexpr,
    ACTIVATION: constexpr,
) -> None:
    """One program for each row, which makes two passes over it in registers."""
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    at, mask = row * WIDTH + columns, columns < WIDTH
    x += find_row(row, WIDTH, SAMPLE_ROWS, PITCH)
    values = tl.load(x + columns, mask, 0.0).to(tl.float32)
    if SKIP:
        values += tl.load(skip + at, mask, 0.0).to(tl.float32)
        rounded = values.to(sum_out.dtype.element_ty)
        tl.store(sum_out + at, rounded, mask)
        values = rounded.to(tl.float32)
    if CENTER:
        center = tl.sum(values) / WIDTH
        tl.store(mean + row, center)
        values = tl.where(mask, values - center, 0.0)
    variance = tl.sum(values * values) / WIDTH
    tl.store(var + row, variance)
    if PER_SAMPLE:
        columns += row // SAMPLE_ROWS * WIDTH
    values = values * tl.rsqrt(variance + EPSILON) * tl.load(scale + columns, mask)
    if CENTER:
        values += tl.load(bias + columns, mask)
    tl.store(y + at, activate(values, ACTIVATION), mask)


@triton.jit
def rows_backward(
    dy: tensor,
    x: tensor,
    dsum: tensor,
    mean: tensor,
    var: tensor,
    scale: tensor,
    dx: tensor,
    dscales: tensor,
    dbiases: tensor,
    ROWS: constexpr,
    WIDTH: constexpr,
    BLOCK: constexpr,
    CENTER: constexpr,
    SKIP: constexpr,
    SAMPLE_ROWS: constexpr,
    PITCH: constexpr,
) -> None:
    """Each program takes some of the `ROWS` that share a scale, and leaves its part of
    the parameters' gradients."""
    program, sample, columns = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK)
    mask = columns < WIDTH
    weights = tl.load(scale + sample * WIDTH + columns, mask, 0.0)
    dscale, dbias = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(sample * ROWS + program, (sample + 1) * ROWS, tl.num_programs(0)):
        at = row * WIDTH + columns
        gradient = tl.load(dy + at, mask, 0.0).to(tl.float32)
        start = find_row(row, WIDTH, SAMPLE_ROWS, PITCH)
        normal = tl.load(x + start + columns, mask, 0.0).to(tl.float32)
        inv_std = tl.rsqrt(tl.load(var + row) + EPSILON)
        if CENTER:
            normal -= tl.load(mean + row)
        normal *= inv_std
        dscale += gradient * normal
        scaled = gradient * weights
        result = scaled - normal * (tl.sum(scaled * normal) / WIDTH)
        if CENTER:
            dbias += gradient
            result -= tl.sum(scaled) / WIDTH
        result *= inv_std
        if SKIP:
            result += tl.load(dsum + at, mask).to(tl.float32)
        tl.store(dx + at, result, mask)
    part = sample * tl.num_programs(0) + program
    tl.store(dscales + part * WIDTH + columns, dscale, mask)
    if CENTER:
        tl.store(dbiases + part * WIDTH + columns, dbias, mask)


@triton.jit
def add_rows(parts: tensor, total: tensor, ROWS: constexpr, WIDTH: constexpr) -> None:
    """Each program takes 128 columns of one sample."""
    parts += tl.program_id(1) * ROWS * WIDTH
    total += tl.program_id(1) * WIDTH
    columns = tl.program_id(0) * 128 + tl.arange(0, 128)
    sums = tl.zeros([4, 128], tl.float32)
    for start in range(0, ROWS, 4):
        rows = start + tl.arange(0, 4)[:, None]
        mask = (rows < ROWS) & (columns < WIDTH)
        sums += tl.load(parts + rows * WIDTH + columns, mask, 0.0)
    tl.store(total + columns, tl.sum(sums, 0), columns < WIDTH)


# Batch and group norm take three launches: sums for each channel of a chunk of
# positions, their totals for each group, and the result. Batch norm is the case of one
# sample, whose positions span the batch, and of one channel in each group.


@triton.jit
def find_chunk(C: constexpr, CHUNKS: constexpr, TILE_C: constexpr) -> tuple:
    """This program's sample, chunk and channels."""
    part = tl.program_id(1)
    channels = tl.program_id(0) * TILE_C + tl.arange(0, TILE_C)
    return part // CHUNKS, part % CHUNKS, channels


@triton.jit
def locate(
    sample: tensor,
    positions: tensor,
    channels: tensor,
    P: constexpr,
    C: constexpr,
    RUN: constexpr,
) -> tuple:
    """A tile's offsets and mask. A channel has runs of `RUN` adjacent positions."""
    p, c = positions[:, None], channels[None, :]
    at = p * C + c if RUN == 1 else (p // RUN * C + c) * RUN + p % RUN
    return sample * P * C + at, (p < P) & (c < C)


@triton.jit
def sum_chunks(
    x: tensor,
    dy: tensor,
    mean: tensor,
    firsts: tensor,
    seconds: tensor,
    P: constexpr,
    C: constexpr,
    RUN: constexpr,
    GROUP: constexpr,
    CHUNKS: constexpr,
    CHUNK: constexpr,
    TILE_P: constexpr,
    TILE_C: constexpr,
    BACKWARD: constexpr,
) -> None:
    sample, chunk, channels = find_chunk(C, CHUNKS, TILE_C)
    first = tl.zeros([TILE_P, TILE_C], tl.float32)
    second = tl.zeros([TILE_P, TILE_C], tl.float32)
    if BACKWARD:
        center = tl.load(mean + (sample * C + channels) // GROUP, channels < C)
    for start in range(0, CHUNK, TILE_P):
        positions = chunk * CHUNK + start + tl.arange(0, TILE_P)
        at, mask = locate(sample, positions, channels, P, C, RUN)
        values = tl.load(x + at, mask, 0.0).to(tl.float32)
        if BACKWARD:
            gradient = tl.load(dy + at, mask, 0.0).to(tl.float32)
            first += gradient
            second += gradient * (values - center)
        else:
            first += values
            second += values * values
    at = tl.program_id(1) * C + channels
    tl.store(firsts + at, tl.sum(first, 0), channels < C)
    tl.store(seconds + at, tl.sum(second, 0), channels < C)


@triton.jit
def finish_groups(
    firsts: tensor,
    seconds: tensor,
    scale: tensor,
    mean: tensor,
    var: tensor,
    shifts: tensor,
    slopes: tensor,
    dscales: tensor,
    dbiases: tensor,
    P: constexpr,
    C: constexpr,
    GROUP: constexpr,
    CHUNKS: constexpr,
    BACKWARD: constexpr,
) -> None:
    """One program for each group of each sample."""
    group = tl.program_id(0)
    sample = group // (C // GROUP)
    members = tl.arange(0, triton.next_power_of_2(GROUP))
    chunks = tl.arange(0, triton.next_power_of_2(CHUNKS))[:, None]
    channels, mask = group * GROUP % C + members, members < GROUP
    at = (sample * CHUNKS + chunks) * C + channels
    first = tl.sum(tl.load(firsts + at, mask & (chunks < CHUNKS), 0.0), 0)
    second = tl.sum(tl.load(seconds + at, mask & (chunks < CHUNKS), 0.0), 0)
    if BACKWARD:
        inv_std = tl.rsqrt(tl.load(var + group) + EPSILON)
        second *= inv_std
        tl.store(dbiases + sample * C + channels, first, mask)
        tl.store(dscales + sample * C + channels, second, mask)
        weights = tl.load(scale + channels, mask, 0.0) * inv_std / (P * GROUP)
        tl.store(shifts + group, tl.sum(weights * first))
        tl.store(slopes + group, tl.sum(weights * second) * inv_std)
    else:
        center = tl.sum(first) / (P * GROUP)
        tl.store(mean + group, center)
        tl.store(var + group, tl.sum(second) / (P * GROUP) - center * center)


@triton.jit
def apply_chunks(
    x: tensor,
    dy: tensor,
    residual: tensor,
    mean: tensor,
    var: tensor,
    scale: tensor,
    bias: tensor,
    shifts: tensor,
    slopes: tensor,
    y: tensor,
    P: constexpr,
    C: constexpr,
    RUN: constexpr,
    GROUP: constexpr,
    CHUNKS: constexpr,
    CHUNK: constexpr,
    TILE_P: constexpr,
    TILE_C: constexpr,
    BACKWARD: constexpr,
    RESIDUAL: constexpr,
    ACTIVATION: constexpr,
) -> None:
    sample, chunk, channels = find_chunk(C, CHUNKS, TILE_C)
    groups, exists = (sample * C + channels) // GROUP, channels < C
    center = tl.load(mean + groups, exists)
    factor = tl.rsqrt(tl.load(var + groups, exists) + EPSILON)
    factor *= tl.load(scale + channels, exists)
    if BACKWARD:
        shift = tl.load(shifts + groups, exists)
        slope = tl.load(slopes + groups, exists)
    else:
        shift = tl.load(bias + channels, exists)
    for start in range(0, CHUNK, TILE_P):
        positions = chunk * CHUNK + start + tl.arange(0, TILE_P)
        at, mask = locate(sample, positions, channels, P, C, RUN)
        values = tl.load(x + at, mask).to(tl.float32) - center
        if BACKWARD:
            gradient = tl.load(dy + at, mask).to(tl.float32)
            values = gradient * factor - shift - values * slope
        else:
            values = values * factor + shift
        if RESIDUAL:
            values += tl.load(residual + at, mask).to(tl.float32)
        tl.store(y + at, activate(values, ACTIVATION), mask)
