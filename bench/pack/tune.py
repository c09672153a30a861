"""Times the neighbours of each case's schedule, and says what the formula loses."""

import argparse
import dataclasses
import functools
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import harness
import norm_mlir
import programs
import workers
from benchmark import command, gpu, gpu_command
from benchmark.contest import Contender, Maker
from benchmark.jobs import GPU_SUITES, Job, list_gpu_jobs
from benchmark.problem import Problem
from benchmark.report import format_time, tabulate
from benchmark.results import NORM, Row
from benchmark.summary import geometric_mean
from cases import BACKWARD, FORWARD

from . import neighbours
from .session import Session

JSON, TABLE = "tune.json", "tune.md"
# A call on less than this mostly waits for its launch, whatever its schedule.
_SMALL_BYTES = 2 << 20
# Workers take seconds to start, and a batch that the time cuts short is partly wasted.
_CASES_PER_WORKER = 2
_HUNG_TRIAL_SECONDS, _HUNG_CASE_SECONDS = 45, 90
# These are no faults of a neighbour. The runtime says the first of a team or a cluster
# for which the GPU has no room.
_NO_ROOM = ("none of the given schedules allows", "OutOfMemoryError")


class Task(NamedTuple):
    job: Job
    direction: str
    operands: list[str]
    sources: dict[int, str]
    """The programs to run, by their places among the case's entries."""


@dataclass
class Entry:
    change: str
    schedules: list[str]
    passed: bool = False
    seconds: float | None = None
    failure: str = ""


@dataclass
class Result:
    """One case in one direction. The first entry is the formula's choice."""

    case: str
    direction: str
    entries: list[Entry] = field(default_factory=list)
    floor: float | None = None

    @property
    def best(self) -> Entry:
        return min(self.entries, key=lambda entry: entry.seconds or math.inf)

    @property
    def loss(self) -> float | None:
        """The formula's time over the best."""
        formula, best = self.entries[0].seconds, self.best.seconds
        return formula / best if formula and best else None

    @property
    def failures(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.failure]


def order(jobs: Sequence[Job]) -> list[Job]:
    """Large tensors first. Each shape runs once, in bf16, before it runs in another
    dtype or fusion, and the ops and layouts take turns."""
    seen: Counter[object] = Counter()

    def rank(job: Job) -> tuple[bool, int, int]:
        case, is_small = job.case, job.case.bytes < _SMALL_BYTES
        seen[shape := (case.op, case.shape, case.channels_last)] += 1
        seen[turn := (case.op, case.channels_last, is_small, seen[shape])] += 1
        return is_small, seen[shape], seen[turn]

    return sorted(sorted(jobs, key=lambda job: job.case.element != "bf16"), key=rank)


def _name(place: int) -> str:
    return f"{NORM} {place}"


def _make(settings: gpu.Settings, operands: Sequence[str], source: str) -> Maker:
    @functools.cache
    def compile() -> norm_mlir.Module:
        return norm_mlir.compile(source, settings.target, chip=settings.chip)

    def make(problem: Problem, direction: str) -> Contender:
        return gpu.bind(compile().main, operands, problem, direction)

    return make


def serve_trials(
    settings: gpu.Settings, tasks: Iterator[Task], report: Callable[[None], None]
) -> None:
    runner = gpu.Runner(settings)
    for job, direction, operands, sources in tasks:
        for source in sources.values():
            runner.try_once(job.case, direction, _make(settings, operands, source))
        report(None)


def serve_rows(
    settings: gpu.Settings, tasks: Iterator[Task], report: Callable[[Row], None]
) -> None:
    runner = gpu.Runner(settings)
    for job, direction, operands, sources in tasks:
        makers = {_name(n): _make(settings, operands, s) for n, s in sources.items()}
        report(runner.run(job, direction, makers | gpu.COPIES))


def _find_chip(settings: gpu.Settings) -> str:
    line = ["-", f"--target={settings.target}", "--report=-"]
    line += [f"--chip={settings.chip}"] * bool(settings.chip)
    done = harness.command("norm-run", *line, stdin="func.func @main() { return }")
    if done.returncode:
        raise ValueError(done.stderr.strip())
    return str(json.loads(done.stdout)["chip"])


def _prepare(chip: str, job: Job, direction: str) -> tuple[Task, Result]:
    program = programs.describe(job.case, direction)
    task = Task(job, direction, program.operands, {})
    result = Result(str(job.case), direction)
    try:
        found = neighbours.find(program.source, chip, math.prod(job.case.shape))
    except ValueError as error:
        result.entries.append(Entry("", [], failure=str(error).strip()))
    else:
        task.sources.update(enumerate(each.source for each in found))
        result.entries += [Entry(each.change, each.schedules) for each in found]
    return task, result


def _record(result: Result, task: Task, row: Row | workers.Lost, timed: bool) -> None:
    if isinstance(row, workers.Lost):
        reason = f"while it and its neighbours were timed, {gpu_command.explain(row)}"
        result.entries[0].failure = reason
        return
    for place in task.sources:
        entry, name = result.entries[place], _name(place)
        entry.passed = name in row.seconds
        entry.seconds = row.seconds.get(name) if timed else None
        reason = row.missing.get(name, "")
        if place == 0 or not any(words in reason for words in _NO_ROOM):
            entry.failure = reason
    result.floor = row.floor if timed else None


def measure(
    settings: gpu.Settings,
    chip: str,
    cases: Sequence[tuple[Job, str]],
    processes: int,
    deadline: float,
) -> Iterator[Result]:
    """Batch by batch, all cores compile and try the kernels, and then one process has
    the GPU. A schedule that faults or hangs in its trial costs only its own entry."""
    waiting, untried = list(cases), list[Task]()
    batch: dict[tuple[Job, str], tuple[Task, Result]] = {}
    while (waiting or batch) and (now := time.monotonic()) < deadline:
        room = _CASES_PER_WORKER * processes - len(batch)
        new, waiting = waiting[:room], waiting[room:]
        with ThreadPoolExecutor(processes) as pool:
            for task, result in pool.map(lambda each: _prepare(chip, *each), new):
                batch[task[:2]] = task, result
                untried += [
                    task._replace(sources={n: s}) for n, s in task.sources.items()
                ]

        for trial, outcome in workers.run(
            partial(serve_trials, settings),
            list(untried),
            jobs=processes,
            seconds=_HUNG_TRIAL_SECONDS,
            deadline=(now + deadline) / 2,
        ):
            untried.remove(trial)
            if isinstance(outcome, workers.Lost):
                (task, result), (place,) = batch[trial[:2]], trial.sources
                result.entries[place].failure = gpu_command.explain(outcome)
                del task.sources[place]

        # Cases end in their order, so that --skip can take up where a run stopped.
        tried = batch.keys() - {trial[:2] for trial in untried}
        ready = list(takewhile(tried.__contains__, batch))
        if not ready:
            return
        for task, row in workers.run(
            partial(serve_rows, settings),
            [batch[key][0] for key in ready],
            jobs=1,
            seconds=_HUNG_CASE_SECONDS,
            deadline=deadline,
        ):
            _, result = batch.pop(task[:2])
            _record(result, task, row, timed=settings.target == "cuda")
            yield result


def _format_loss(loss: float | None) -> str:
    return "-" if loss is None else f"{loss - 1:.1%}"


def _summarize(results: Sequence[Result]) -> list[str]:
    entries = [entry for result in results for entry in result.entries]
    passed = sum(entry.passed for entry in entries)
    failed = sum(bool(entry.failure) for entry in entries)
    lines = [
        f"Of {len(entries)} schedules of {len(results)} cases, {passed} passed, "
        f"{failed} failed and {len(entries) - passed - failed} could not run."
    ]
    for directions in ([FORWARD], [BACKWARD], [FORWARD, BACKWARD]):
        losses = [r.loss for r in results if r.loss and r.direction in directions]
        if losses:
            lines.append(
                f"{' and '.join(directions).capitalize()}: the formula loses "
                f"{_format_loss(geometric_mean(losses))} to the best in geometric mean "
                f"over {len(losses)} cases, and at most {_format_loss(max(losses))}."
            )
    return lines


def _write_sections(results: Sequence[Result]) -> Iterator[str]:
    def describe(result: Result) -> list[str]:
        formula, best = result.entries[0], result.best
        cells = [f"{result.case} {result.direction}"]
        cells.append(f"{sum(e.passed for e in result.entries)}/{len(result.entries)}")
        cells += map(format_time, (formula.seconds, best.seconds, result.floor))
        return [*cells, _format_loss(result.loss), best.change or "-"]

    def show(title: str, entry: Entry) -> str:
        return "\n".join([f"{title}:\n", *(f"    {s}" for s in entry.schedules)])

    results = sorted(results, key=lambda result: -(result.loss or 0))
    head = ["Case", "Passed", "Formula, ms", "Best, ms", "Floor, ms", "Loss", "Best is"]
    yield tabulate(head, map(describe, results), "--:")
    for result in results:
        if result.best.change or result.failures:
            yield f"## {result.case} {result.direction}"
            yield show("The formula", result.entries[0])
        if result.best.change:
            yield show(f"The best ({result.best.change})", result.best)
        for entry in result.failures:
            yield show(f"FAILED ({entry.change or 'formula'}; {entry.failure})", entry)


def write(folder: Path, machine: dict[str, str], results: Sequence[Result]) -> None:
    cases = [dataclasses.asdict(result) | {"loss": result.loss} for result in results]
    facts = [f"{name}: {value}" for name, value in machine.items()]
    summary = "\n".join(f"- {line}" for line in facts + _summarize(results))
    texts = {
        JSON: json.dumps({"machine": machine, "cases": cases}, indent=1),
        TABLE: "\n\n".join(["# Tuning", summary, *_write_sections(results)]),
    }
    for name, text in texts.items():
        draft = folder / f"{name}.partial"
        draft.write_text(text + "\n", encoding="utf-8")
        draft.replace(folder / name)


def _parse_options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("run.py tune", description=__doc__)
    command.add_choices(parser, GPU_SUITES)
    add = partial(parser.add_argument, type=command.positive, metavar="N")
    add("--rounds", default=3, help="each schedule's turns")
    add("--skip", default=0, help="the cases that earlier runs have done")
    parser.add_argument("--chip", metavar="NAME", help="by default the GPU's own")
    return parser.parse_args(arguments)


def run(session: Session) -> bool:
    options = _parse_options(session.arguments)
    jobs = command.choose(order(list_gpu_jobs(options.suite)), options)
    if session.target != "cuda":
        jobs = gpu_command.shrink(jobs)
    cases = [(job, each) for job in jobs for each in job.directions][options.skip :]
    settings = gpu.Settings(session.target, options.chip, [], options.rounds)
    try:
        chip = _find_chip(settings)
        machine = gpu.describe_machine(settings) | {"Chip": chip}
    except (RuntimeError, ValueError) as error:
        raise SystemExit(f"pack: {error}") from None
    if session.target != "cuda":
        machine["GPU"] = "none; this rehearsal checks results, and gives no times"

    results: list[Result] = []
    write(session.output, machine, results)
    deadline = session.start + session.seconds
    for result in measure(settings, chip, cases, session.jobs, deadline):
        results.append(result)
        write(session.output, machine, results)
        words = [f"{sum(entry.passed for entry in result.entries)} schedules passed"]
        words += [f"{len(result.failures)} FAILED"] * bool(result.failures)
        if result.loss and result.best.change:
            words.append(f"{_format_loss(result.loss)} lost to {result.best.change}")
        print(f"{result.case} {result.direction}: {', '.join(words)}", flush=True)

    print(*_summarize(results), f"The report is {session.output / TABLE}", sep="\n")
    if left := len(cases) - len(results):
        print(
            f"{left} not run in time; go on with --skip={options.skip + len(results)}"
        )
    passed = any(result.entries[0].passed for result in results)
    return passed and not any(result.failures for result in results)
