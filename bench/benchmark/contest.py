"""Checks the contenders for a case, then lets them take turns."""

import resource
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .formulas import Tensor
from .problem import Problem
from .results import COPY, NORM, Row

# A peer is dropped only if it is plainly wrong, since dropping it flatters norm.
_NORM_TOLERANCE = {"f32": 2**-14, "bf16": 2**-7}
_PEER_TOLERANCE = {"f32": 2**-6, "bf16": 2**-3}

TURN_SECONDS = 0.012
# A contender whose calls take this long, and this many times the fastest peer's, sits
# out the rounds after the third. Past the second time, its check is its only call.
_SLOW_SECONDS, _VERY_SLOW_SECONDS, _FAR_BEHIND = 0.05, 1.0, 3
# Freed blocks often cannot be aligned again, so the heap grows for a few calls before
# it settles. A turn in which every call had page faults starts over.
_MOST_TRIES = 4


class LackingError(Exception):
    """A contender cannot run a case."""


@dataclass(frozen=True)
class Contender:
    call: Callable[[], Any]
    read: Callable[[Any], Sequence[Tensor]] | None
    """Finds the tensors to check, given what `call` returned. A copy has none."""
    pause: float = 0.0
    """Seconds to wait before a turn, for other threads to stop spinning."""


Maker = Callable[[Problem, str], Contender]
Turn = Callable[[], list[float]]


def describe(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0][:200]
    if isinstance(error, LackingError):
        return first_line
    return f"{type(error).__name__}: {first_line}"


def admit(
    row: Row, problem: Problem, makers: Mapping[str, Maker]
) -> tuple[dict[str, Contender], dict[str, float]]:
    """Returns those whose results are right, and how long their first calls took."""
    contenders, seconds = {}, {}
    for name, make in makers.items():
        try:
            contender = make(problem, row.direction)
            problem.poison(row.direction)
            start = time.perf_counter()
            returned = contender.call()
            seconds[name] = time.perf_counter() - start
            if contender.read:
                error = problem.error(row.direction, contender.read(returned))
                limits = _NORM_TOLERANCE if name.startswith(NORM) else _PEER_TOLERANCE
                if error > limits[problem.case.element]:
                    raise LackingError(f"wrong results, with an error of {error:.2g}")
                row.errors[name] = error
            contenders[name] = contender
        # Libraries refuse a case with exceptions of every kind.
        except Exception as failure:
            row.missing[name] = describe(failure)
    return contenders, seconds


def take_turns(turns: Mapping[str, Turn], rounds: int) -> dict[str, list[float]]:
    """Each round starts with another contender."""
    samples: dict[str, list[float]] = defaultdict(list)
    names = list(turns)
    for number in range(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            samples[name] += turns[name]()
    return samples


def record(row: Row, samples: Mapping[str, list[float]]) -> None:
    for name, seconds in samples.items():
        row.seconds[name] = statistics.median(seconds)
        row.samples[name] = len(seconds)
    copies = [each for name, each in row.seconds.items() if name.startswith(COPY)]
    if copies:
        row.floor = min(copies) * row.copies


def _count_page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


class _HostTimer:
    """Times single calls, and sets aside those that had a page fault."""

    def __init__(self, contender: Contender, agree: Callable[[float], float]) -> None:
        self._contender, self._agree = contender, agree
        self.best = float("inf")
        self.faulted: list[float] = []
        self.turns = 0

    def turn(self) -> list[float]:
        call, samples = self._contender.call, list[float]()
        time.sleep(self._contender.pause)
        # No rank may start its clock while another is still in the last turn.
        self._agree(0)
        # The last contender left its own data in the caches, and its threads asleep.
        if self.best < TURN_SECONDS or not self.turns:
            self.best = min(self.best, self._agree(self._time(call)))
        for _ in range(_MOST_TRIES):
            for _ in range(max(1, int(TURN_SECONDS / self.best))):
                faults = _count_page_faults()
                seconds = self._time(call)
                (samples if _count_page_faults() == faults else self.faulted).append(
                    seconds
                )
            if not self._agree(float(not samples)):
                break
        self.turns += 1
        return samples

    @staticmethod
    def _time(call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start


def hold_on_host(
    row: Row,
    problem: Problem,
    makers: Mapping[str, Maker],
    rounds: int,
    agree: Callable[[float], float] = float,
) -> None:
    """`agree` gives all ranks one value, so that they make the same calls."""
    contenders, first = admit(row, problem, makers)
    if not contenders:
        return
    first = {name: agree(first[name]) for name in contenders}
    peers = [name for name in contenders if not name.startswith((NORM, COPY))]
    lead = min((first[name] for name in peers), default=0.0)
    hopeless = {
        name: [first[name]]
        for name in peers
        if first[name] > max(_VERY_SLOW_SECONDS, _FAR_BEHIND * lead)
    }
    timers = {
        name: _HostTimer(contender, agree)
        for name, contender in contenders.items()
        if name not in hopeless
    }

    def make_turn(name: str) -> Turn:
        def turn() -> list[float]:
            timer = timers[name]
            if name in peers and timer.turns >= 3:
                fastest = min(timers[each].best for each in peers if each in timers)
                if timer.best > max(_SLOW_SECONDS, _FAR_BEHIND * fastest):
                    return []
            return timer.turn()

        return turn

    samples = take_turns({name: make_turn(name) for name in timers}, rounds)
    for name, timer in timers.items():
        if not samples[name]:
            samples[name] = timer.faulted
            row.notes[name] = "every call had page faults"
    record(row, samples | hopeless)
