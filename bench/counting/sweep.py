"""Assembles the kernels of many shapes, to find spills and hungry row norms."""

import itertools
import math
import random
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import programs
import sass
from cases import BACKWARD, FORWARD, ROW_NORMS, Case

from .launches import compile_to_ptx

CHIPS = ("sm_80", "sm_90", "sm_100")
SHAPES = 500
WIDTHS = range(64, 16384 + 1, 64)
MOST_ROW_REGISTERS = 80

_ELEMENTS = ("bf16", "f16", "f32")
_ROWS = (1, 7, 32, 256, 1000, 4096, 8192, 32768)
_BATCHES = (1, 2, 3, 8, 32, 64, 128, 256)
_CHANNELS = (3, 16, 24, 32, 64, 96, 128, 144, 256, 320, 512, 640, 960, 1280, 2048)
_SIDES = (1, 4, 7, 8, 13, 14, 16, 17, 28, 32, 35, 56, 64, 100, 112, 128, 256, 512)
_MOST_ELEMENTS = 1 << 28


def _draw_image(draw: random.Random, op: str, element: str, is_last: bool) -> Case:
    while True:
        channels, height = draw.choice(_CHANNELS), draw.choice(_SIDES)
        width = draw.choice([height, height, draw.choice(_SIDES)])
        shape = draw.choice(_BATCHES), channels, height, width
        if channels < math.prod(shape) <= _MOST_ELEMENTS:
            groups = math.gcd(channels, draw.choice((1, 8, 32, 32, 32)))
            return Case(op, shape, element, is_last, groups)


def list_cases() -> list[Case]:
    """A row norm of each width, and then batch and group norms. Always the same."""
    draw = random.Random(0)
    cases = []
    for width in WIDTHS:
        op, element = draw.choice(ROW_NORMS), draw.choice(_ELEMENTS)
        cases.append(Case(op, (draw.choice(_ROWS), width), element, False))
    forms = itertools.cycle(
        itertools.product(("batch_norm", "group_norm"), _ELEMENTS, (False, True))
    )
    while len(cases) < SHAPES:
        case = _draw_image(draw, *next(forms))
        if str(case) not in map(str, cases):
            cases.append(case)
    return cases


def list_compilations() -> list[tuple[Case, str, str]]:
    return list(itertools.product(list_cases(), (FORWARD, BACKWARD), CHIPS))


def find_faults(case: Case, direction: str, chip: str) -> list[str]:
    """In all the kernels, including those for tensors that are not aligned."""
    ptx = compile_to_ptx(programs.write(case, direction), chip)
    is_limited = case.op in ROW_NORMS and direction == FORWARD
    faults = []
    for name, kernel in sass.assemble(ptx, chip).items():
        if kernel.local_bytes:
            faults.append(f"{name} spills {kernel.local_bytes} bytes")
        if is_limited and kernel.registers > MOST_ROW_REGISTERS:
            faults.append(f"{name} takes {kernel.registers} registers")
    return faults


def run(words: Sequence[str], sample: int | None) -> bool:
    """Prints the faults and their totals, and returns whether there were none."""
    chosen = [
        each
        for each in list_compilations()
        if all(word in " ".join(map(str, each)) for word in words)
    ]
    if sample is not None and sample < len(chosen):
        chosen = random.Random(0).sample(chosen, sample)
    spilling = hungry = 0
    with ProcessPoolExecutor() as pool:
        futures = [pool.submit(find_faults, *each) for each in chosen]
        for (case, direction, chip), future in zip(chosen, futures, strict=True):
            if faults := future.result():
                print(f"{case} {direction} {chip}: {'; '.join(faults)}", flush=True)
            spilling += any(fault.endswith("bytes") for fault in faults)
            hungry += any(fault.endswith("registers") for fault in faults)
    print(
        f"Of {len(chosen)} compilations of {len({each[0] for each in chosen})} shapes, "
        f"{spilling} spill, and {hungry} are forward row norms with more than "
        f"{MOST_ROW_REGISTERS} registers."
    )
    return not (spilling or hungry)
