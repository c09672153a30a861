"""The goals for speed, and how a run stands against each."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from cases import (
    BACKWARD,
    CPU_BATCH,
    CPU_L2_BYTES,
    ELEMENT_BYTES,
    FORWARD,
    GPU_BATCH,
    SMOOTH,
    added_cases,
    extra_cases,
    main_cases,
    single_rows,
)
from linalg_cases import list_cases
from model_cases import (
    BATCH_NORM_MODELS,
    COMPILED_TRAINING,
    MODES,
    TIMM_MODELS,
    TRAINING,
    list_models,
)

from .growth import RAISING, list_chains
from .results import (
    AVX2,
    BARE,
    COMPILED,
    EAGER,
    NARROW,
    NORM,
    ORIGINAL,
    STATIC,
    Results,
    Row,
)

MEGABYTE = 1e6
# An H100's.
_GPU_L2_BYTES = 50 * MEGABYTE
Measure = Callable[[Row], float | None]


class Line(NamedTuple):
    what: str
    goal: str
    measured: str
    met: str
    """"yes" or "no", unless there is no goal or nothing was measured."""


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.geometric_mean(known) if known else None


def _judge(
    what: str,
    rows: list[Row],
    expected: int,
    measure: Measure,
    *,
    least: float | None = None,
    most: float | None = None,
    worst: bool = False,
) -> Line:
    """The geometric mean over `rows`, or their worst, against a bound."""
    goal = f"≥ {least:g}" if least else f"≤ {most:g}" if most else ""
    known = [(value, row) for row in rows if (value := measure(row)) is not None]
    if not known:
        return Line(what, goal, "not run", "")

    def meets(value: float) -> bool:
        return (not least or value >= least) and (not most or value <= most)

    if worst:
        value, row = (min if least else max)(known, key=lambda pair: pair[0])
        misses = sum(not meets(each) for each, _ in known)
        text = f"{value:.2f}" if isinstance(value, float) else f"{value}"
        text += f", for {row.case} {row.direction}"
        text += f"; {misses} of {len(known)} miss" if misses else ""
    else:
        value = statistics.geometric_mean(each for each, _ in known)
        text = f"{value:.2f}"
    met = "" if not goal else "yes" if meets(value) else "no"
    if len(known) < expected:
        text += f" (only {len(known)} of {expected} run)"
        met += " so far" if met else ""
    return Line(what, goal, text, met)


def _slowdown(other: str) -> Measure:
    return lambda row: (speedup := row.speedup(other)) and 1 / speedup


def _against(other: str) -> Measure:
    return lambda row: row.speedup(other)


def _against_peers(results: Results, batch: int, goal: float) -> Iterator[Line]:
    main = main_cases(batch)
    for direction in (FORWARD, BACKWARD):
        what = f"Main cases, {direction}: speed over the fastest peer's"
        rows = results.select("main", direction)
        yield _judge(what, rows, len(main), Row.speedup, least=goal)
    rows = results.select("main") + results.select("extra")
    count = sum(len(case.directions) for case in main + extra_cases(batch))
    what = "The worst main or extra case: speed over the fastest peer's"
    yield _judge(what, rows, count, Row.speedup, least=1, worst=True)


def _against_floor(results: Results) -> Iterator[Line]:
    cases, rows = main_cases(CPU_BATCH), results.select("main", FORWARD)
    what = "Main cases, forward: time over the floor"
    yield _judge(what, rows, len(cases), Row.over_floor, most=1.55)
    count = sum(c.bytes > 30 * MEGABYTE and not c.channels_last for c in cases)
    rows = [r for r in rows if r.bytes > 30 * MEGABYTE and not r.channels_last]
    what = "The same, channels first and over 30 MB"
    yield _judge(what, rows, count, Row.over_floor, most=1.3)
    what, rows = (
        "Main cases, backward: time over the floor",
        results.select("main", BACKWARD),
    )
    yield _judge(what, rows, len(cases), Row.over_floor, most=1.7)


def _of_extra_cases(results: Results) -> Iterator[Line]:
    def select(*starts: str) -> tuple[list[Row], int]:
        rows = results.select("extra", FORWARD)
        count = sum(str(case).startswith(starts) for case in extra_cases(CPU_BATCH))
        return [row for row in rows if row.case.startswith(starts)], count

    for op in ("batch_norm+residual+relu", "group_norm+silu"):
        what = f"{op}: most launches"
        yield _judge(what, *select(op), lambda row: row.launches, most=1, worst=True)
        what = f"{op}: speed over {COMPILED}'s"
        yield _judge(what, *select(op), _against(COMPILED), least=2)
    what = "Layer and RMS norm, forward: the worst speed over the fastest peer's"
    rows, count = select("layer_norm", "rms_norm")
    yield _judge(what, rows, count, Row.speedup, least=1, worst=True)


def _of_added_cases(
    results: Results, l2_bytes: float, goal: float | None = None
) -> Iterator[Line]:
    for form, cases in added_cases().items():
        large = {str(case) for case in cases if case.bytes > l2_bytes}
        for direction in cases[0].directions if large else ():
            what = f"Form {form}, larger than L2, {direction}: speed over {COMPILED}'s"
            rows = [r for r in results.select("added", direction) if r.case in large]
            yield _judge(what, rows, len(large), _against(COMPILED), least=goal)


def _of_rows(results: Results) -> Iterator[Line]:
    large = {str(c) for c in added_cases()["rows"] if c.bytes > CPU_L2_BYTES}
    for direction in (FORWARD, BACKWARD):
        what = f"Rows larger than L2, {direction}: speed over the fastest peer's"
        rows = [row for row in results.select("added", direction) if row.case in large]
        yield _judge(what, rows, len(large), Row.speedup, least=1.5)


def _of_activations(results: Results) -> Iterator[Line]:
    cases = chain(extra_cases(CPU_BATCH), *added_cases().values())
    smooth = [case for case in cases if case.activation in SMOOTH]
    for element, goal in (("f32", 1.4), ("bf16", 2)):
        what = f"SiLU and GELU in {element}, forward: time over the bare norm's"
        names = {str(case) for case in smooth if case.element == element}
        rows = [r for r in results.rows if r.case in names and r.direction == FORWARD]
        yield _judge(what, rows, len(names), _slowdown(BARE), most=goal)


def _of_linalg(results: Results) -> Iterator[Line]:
    for element in ELEMENT_BYTES:
        count = sum(case.element == element for case in list_cases())
        rows = [row for row in results.select("linalg") if f" {element} " in row.case]
        what = f"Reductions in linalg, {element}: time over the floor"
        yield _judge(what, rows, count, Row.over_floor, most=3)
        yield _judge(
            "The worst of those", rows, count, Row.over_floor, most=3, worst=True
        )


def _of_interfaces(results: Results) -> Iterator[Line]:
    cases = main_cases(CPU_BATCH)
    for direction in (FORWARD, BACKWARD):
        what = f"Dynamic shapes, {direction}: time over static ones'"
        rows = results.select("dynamic", direction)
        yield _judge(what, rows, len(cases), _slowdown(STATIC), most=1.15)
    what, rows = "The worst of those", results.select("dynamic")
    yield _judge(what, rows, 2 * len(cases), _slowdown(STATIC), most=1.5, worst=True)

    count = sum(case.bytes > MEGABYTE for case in cases)
    large = [row for row in results.select("torch") if row.bytes > MEGABYTE]
    for direction, goal in ((FORWARD, 2.7), (BACKWARD, 2.5)):
        what = f"`norm_mlir.torch` over 1 MB, {direction}: speed over eager {EAGER}'s"
        rows = [row for row in large if row.direction == direction]
        yield _judge(what, rows, count, _against(EAGER), least=goal)
    yield _judge(
        "The worst of those", large, 2 * count, _against(EAGER), least=1, worst=True
    )

    single = {str(case) for case in single_rows()}
    for direction in (FORWARD, BACKWARD):
        what = f"`norm_mlir.torch` on one row, {direction}: time over eager {EAGER}'s"
        rows = [row for row in results.select("torch", direction) if row.case in single]
        yield _judge(what, rows, len(single), _slowdown(EAGER), most=1.1)


def _of_scale(results: Results) -> Iterator[Line]:
    rows = [row for row in results.rows if row.workspace_bytes is not None]
    text = "not run"
    if rows:
        row = max(rows, key=lambda row: row.workspace_bytes or 0)
        size = row.workspace_bytes or 0
        text = f"{size:,} bytes, {size / row.bytes:.2%} of {row.case} {row.direction}"
    yield Line("The largest workspace", "", text, "")
    what = "Dynamic shapes: the workspace's most growth when a huge image doubles"
    rows, count = results.select("dynamic"), 2 * len(main_cases(CPU_BATCH))
    yield _judge(
        what, rows, count, lambda row: row.workspace_growth, most=1, worst=True
    )
    what = "The largest main case: time with ten times the channels"
    yield _judge(what, results.select("scaling"), 1, _slowdown(NARROW), most=11)


def _of_growth(results: Results) -> Iterator[Line]:
    what = "Compiling: the most time for a program ten times as long"
    rows = results.select("growth")
    count = sum(len(each.directions) for each in list_chains())
    yield _judge(what, rows, count, _slowdown(NARROW), most=15, worst=True)
    what, rows = "Raising Adam's steps: seconds", results.select("growth", RAISING)
    yield _judge(what, rows, 1, lambda row: row.seconds.get(NORM), most=1)


def _of_models(results: Results) -> Iterator[Line]:
    for what, mode, names, goal in (
        ("timm's networks after `convert`", TRAINING, TIMM_MODELS, 1.2),
        ("Batch norm networks, compiled", COMPILED_TRAINING, BATCH_NORM_MODELS, 1.1),
    ):
        rows = [r for r in results.select("model", mode) if r.case.split()[0] in names]
        what += ": a training step's speed over the original's"
        yield _judge(what, rows, len(names), _against(ORIGINAL), least=goal)

    def with_noise(row: Row) -> float | None:
        return (speedup := row.speedup(ORIGINAL)) and speedup * (row.noise or 1)

    rows, count = results.select("model"), len(list_models())
    what = "The worst step of a model: speed over the original's, times its noise"
    yield _judge(what, rows, count * len(MODES), with_noise, least=1, worst=True)
    what = "The most memory for a backward pass, over the original's"
    yield _judge(what, rows, 2 * count, lambda r: r.saved_share, most=1, worst=True)


def _on_cpu(results: Results) -> Iterator[Line]:
    yield from _against_peers(results, CPU_BATCH, goal=2.7)
    yield from _against_floor(results)
    yield from _of_extra_cases(results)
    yield from _of_added_cases(results, CPU_L2_BYTES, goal=1.5)
    yield from _of_rows(results)
    yield from _of_activations(results)
    yield from _of_linalg(results)
    yield from _of_interfaces(results)
    yield from _of_scale(results)
    yield from _of_growth(results)
    for direction in (FORWARD, BACKWARD):
        what = f"Held to AVX2, {direction}: speed over eager {EAGER}'s"
        rows = results.select("main", direction, AVX2)
        yield _judge(what, rows, len(main_cases(CPU_BATCH)), _against(EAGER), least=1)
    yield from _of_models(results)


def _on_gpu(results: Results) -> Iterator[Line]:
    yield from _against_peers(results, GPU_BATCH, goal=1.5)
    count = sum(case.bytes > _GPU_L2_BYTES for case in main_cases(GPU_BATCH))
    for direction in (FORWARD, BACKWARD):
        what = f"Main cases over 50 MB, {direction}: share of the copy's bandwidth"
        rows = [r for r in results.select("main", direction) if r.bytes > _GPU_L2_BYTES]
        yield _judge(
            what, rows, count, lambda r: (t := r.over_floor()) and 1 / t, least=0.9
        )
    yield from _of_added_cases(results, _GPU_L2_BYTES)


def summarize(results: Results) -> list[Line]:
    return list(_on_cpu(results) if results.target == "cpu" else _on_gpu(results))
