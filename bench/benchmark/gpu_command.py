"""Runs the benchmark for a GPU in workers, so that a kernel's fault costs one row."""

import argparse
import dataclasses
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import workers

from . import command, gpu, report
from .jobs import GPU_SUITES, Job
from .libraries import LIBRARIES
from .results import COMPILED, NORM, Results, Row

_HUNG_SECONDS = 90
# Compiling ahead stops at this share of the time. What is left compiles in its turn.
_SHARE_FOR_COMPILING = 1 / 3


def _order(jobs: Sequence[Job]) -> list[Job]:
    """Suite by suite, and each layer once before any in another dtype or layout."""
    seen: Counter[object] = Counter()

    def rank(job: Job) -> tuple[int, int]:
        layer = dataclasses.replace(job.case, element="", channels_last=False)
        seen[layer] += 1
        return GPU_SUITES.index(job.table), seen[layer]

    return sorted(jobs, key=rank)


def shrink(jobs: Sequence[Job]) -> list[Job]:
    """The simulator would take hours over the real sizes."""
    small = (dataclasses.replace(job, case=job.case.shrink()) for job in jobs)
    return list(dict.fromkeys(small))


def explain(lost: workers.Lost) -> str:
    errors = [line for line in lost.output.splitlines() if "Error: " in line]
    return "; ".join([lost.reason, *errors[-1:]])


def _fail(job: Job, direction: str, lost: workers.Lost) -> Row:
    command.say(f"{job} {direction}: {lost.reason}\n{lost.output}")
    row = Row.of(job.table, job.case, direction)
    row.missing[NORM] = explain(lost)
    return row


def _measure(
    settings: gpu.Settings, jobs: Sequence[Job], processes: int, deadline: float
) -> Iterator[Row]:
    """All cores compile and try the kernels, and then one process has the GPU."""
    tasks = [(job, direction) for job in jobs for direction in job.directions]
    trials = [(*task, NORM) for task in tasks]
    for name, library in LIBRARIES.items():
        if name in settings.peers and library.is_installed:
            trials += [(*task, name) for task in tasks if library.has(task[0].case)]
    if COMPILED in settings.peers:
        # A backward pass needs the forward one, so it compiles both.
        trials += [(job, job.directions[-1], COMPILED) for job in jobs]
    now, lost = time.monotonic(), defaultdict[Job, dict[str, str]](dict)
    command.say(f"compiling {len(jobs)} cases")
    for (job, direction, name), outcome in workers.run(
        partial(gpu.serve_trials, settings),
        trials,
        jobs=processes,
        seconds=_HUNG_SECONDS,
        deadline=now + _SHARE_FOR_COMPILING * (deadline - now),
    ):
        if name == NORM and isinstance(outcome, workers.Lost):
            tasks.remove((job, direction))
            yield _fail(job, direction, outcome)
        elif isinstance(outcome, workers.Lost):
            lost[job][name] = explain(outcome)

    for (job, direction, _), row in workers.run(
        partial(gpu.serve_rows, settings),
        [(job, direction, lost[job]) for job, direction in tasks],
        jobs=1,
        seconds=_HUNG_SECONDS,
        deadline=deadline,
        is_failure=lambda row: bool(row.failures),
    ):
        yield _fail(job, direction, row) if isinstance(row, workers.Lost) else row


def run(jobs: Sequence[Job], options: argparse.Namespace, start: float) -> None:
    peers = [command.GPU_PEERS[name] for name in options.peers]
    settings = gpu.Settings(options.target, options.chip, peers, options.rounds)
    try:
        results = Results(options.target, gpu.describe_machine(settings))
    except (RuntimeError, ValueError) as error:
        sys.exit(f"bench: {error}")
    command.make_folder(options.output)
    jobs = _order(jobs if options.target == "cuda" else shrink(jobs))
    count = sum(len(job.directions) for job in jobs)
    deadline = start + 60 * (options.minutes or float("inf"))
    for row in _measure(
        settings, jobs, options.jobs or workers.count_cores(), deadline
    ):
        results.rows.append(row)
        results.save(options.output / report.JSON)
        progress = f"[{len(results.rows)}/{count}, {time.monotonic() - start:.0f} s]"
        command.say(f"{progress} {row.case} {row.direction}: {command.describe(row)}")

    passed = sum(NORM in row.seconds for row in results.rows)
    outcome = f"{passed} of {len(results.rows)} passed"
    if left := count - len(results.rows):
        outcome += f"; {left} not run in time"
    results.checks["Results, directly and in a CUDA graph"] = (
        outcome if results.rows else f"{command.FAILED}: {outcome}"
    )
    command.finish(results, options.output)
