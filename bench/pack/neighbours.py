"""The schedules near those that the formula chose, as far as the compiler allows."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import harness
from cases import SCHEDULE_CASES

Schedule = dict[str, str]

_LIST = re.compile(r"(?<=schedules \[)[^\]]+")
_SCHEDULE = re.compile(r"#norm_kernel\.schedule<(.*?)>")
# A printed schedule leaves these out where they are 1.
_ONES = dict.fromkeys(("strip", "row_threads", "block_panels"), "1")
# Any other number takes a step. These follow from the sizes and the addresses.
_FIXED = ("vector", "index_bits", "min_panels")
# The first field doubles and the others make room, since one step alone often breaks a
# limit on a block's threads, registers or shared memory.
_TRADES: tuple[Mapping[str, int], ...] = (
    {"row_threads": 1, "tile": -1},
    {"strip": 1, "row_threads": -1},
    {"strip": 1, "row_threads": -1, "tile": 1},
    {"strip": 1, "row_threads": -1, "max_rows": -1},
    {"block_panels": 1, "row_threads": -1, "tile": 1},
    {"panel_blocks": 1, "max_rows": 1},
    {"panel_blocks": 1, "tasks": 1, "row_threads": -1},
)


class Candidate(NamedTuple):
    change: str
    """How it differs from the formula's choice. Empty for that choice itself."""
    schedules: list[str]
    """Those of all its launches."""
    source: str


def _parse(listed: str) -> Schedule:
    """The first of a list, which is the one that runs at static sizes."""
    return dict(re.findall(r"(\w+) = (\w+)", _SCHEDULE.findall(listed)[0]))


def _print(schedule: Schedule) -> str:
    fields = ", ".join(f"{name} = {value}" for name, value in schedule.items())
    return f"#norm_kernel.schedule<{fields}>"


def _step(schedule: Schedule) -> Iterator[Schedule]:
    numbers = {
        n: int(text) for n, text in (_ONES | schedule).items() if text.isdecimal()
    }
    moves = [{name: 1} for name in numbers if name not in _FIXED]
    for move in (*moves, *(each for each in _TRADES if each.keys() <= numbers.keys())):
        for sign in (1, -1):
            new = {n: math.ceil(numbers[n] * 2 ** (sign * move[n])) for n in move}
            if all(new[name] != numbers[name] for name in new):
                yield schedule | {name: str(new[name]) for name in new}


def _compare(old: Schedule, new: Schedule) -> str:
    if old["kind"] != new["kind"]:
        return f"{old['kind']} → {new['kind']}"
    old, new = _ONES | old, _ONES | new
    pairs = {name: (old.get(name, "-"), new.get(name, "-")) for name in old | new}
    steps = [f"{name} {a} → {b}" for name, (a, b) in pairs.items() if a != b]
    return f"{old['kind']}: {', '.join(steps)}"


def _choose(program: str, chip: str, kind: str = "") -> str:
    passes = [f"--norm-set-gpu-target=chip={chip}", "--norm-to-fusions"]
    passes.append(f"--norm-choose-gpu-schedules=schedule={kind}")
    done = harness.command("norm-opt", "-", *passes, stdin=program)
    if done.returncode:
        raise ValueError(done.stderr)
    return done.stdout


def _lower(source: str) -> str:
    """Empty if the compiler refuses it. A crash is left for whoever runs it to show."""
    done = harness.command("norm-opt", "-", "--norm-to-gpu", stdin=source)
    return "" if done.returncode == 1 else done.stdout or source


def find(program: str, chip: str, elements: int) -> list[Candidate]:
    """The formula's choice, and then the programs that differ from it in one schedule.

    Only fusions over all the data's `elements` change. A neighbour has no further
    schedule to fall back on, so a call that succeeds has run the one that it names.
    """
    fused = _choose(program, chip)
    texts, chosen = _LIST.split(fused), list(map(_parse, _LIST.findall(fused)))
    kinds = [_LIST.findall(_choose(program, chip, kind)) for kind in SCHEDULE_CASES]

    def is_on_data(place: int) -> bool:
        *_, sizes = re.findall(
            r"fusion .*?sizes \[(.*?)\]", "".join(texts[: place + 1])
        )
        return math.prod(map(int, re.findall(r"\d+", sizes))) == elements

    def write(schedules: list[Schedule]) -> str:
        pairs = zip(texts, [*map(_print, schedules), ""], strict=True)
        return "".join(text + schedule for text, schedule in pairs)

    def describe(change: str, source: str, lowered: str) -> Candidate:
        launched = dict.fromkeys(each[0] for each in _SCHEDULE.finditer(lowered))
        return Candidate(change, list(launched), source)

    # Many steps change nothing at these sizes but the attribute.
    lowered = _lower(write(chosen))
    found = {_SCHEDULE.sub("", lowered): describe("", fused, lowered)}
    for place in filter(is_on_data, range(len(chosen))):
        old = chosen[place]
        others = [_parse(lists[place]) for lists in kinds]
        for new in {_print(s): s for s in (*others, *_step(old)) if s != old}.values():
            source = write([*chosen[:place], new, *chosen[place + 1 :]])
            if lowered := _lower(source):
                candidate = describe(_compare(old, new), source, lowered)
                found.setdefault(_SCHEDULE.sub("", lowered), candidate)
    return list(found.values())
