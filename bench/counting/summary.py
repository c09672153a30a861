"""The summaries of docs/gpu.md."""

from collections.abc import Callable
from statistics import geometric_mean

from cases import BACKWARD, FORWARD, ROW_NORMS

from .execution import Overlap
from .row import ENOUGH_IN_FLIGHT, Row, format_line

Figure = Callable[[Row], float]

# Instructions per element: the mean, the most, and the most with SiLU.
_GOALS = {FORWARD: (13, 18, 24), BACKWARD: (22, "", "")}
_GOAL_OVER_BASELINE = 1.15


def _instructions(row: Row) -> float:
    return row.execution.instructions


def _baseline(row: Row) -> float:
    assert row.baseline
    return row.baseline.instructions


def _over_baseline(row: Row) -> float:
    return _instructions(row) / _baseline(row)


def _mean(rows: list[Row], figure: Figure, digits: int = 1) -> str:
    return f"{geometric_mean(map(figure, rows)):.{digits}f}" if rows else ""


def summarize_goals(rows: list[Row]) -> str:
    """Instructions are those of the main and the added cases in bf16."""
    lines = ["| Count | Cases | Value | Goal | Worst case |", "|---|--:|--:|--:|---|"]

    def add_mean(name: str, rows: list[Row], goal: object) -> None:
        if rows:
            value = _mean(rows, _instructions)
            lines.append(format_line([name, len(rows), value, goal, ""]))

    def add_worst(name: str, rows: list[Row], figure: Figure, goal: object) -> None:
        if rows:
            worst = max(rows, key=figure)
            value = f"{figure(worst):.3g}"
            lines.append(format_line([name, len(rows), value, goal, worst.case]))

    def add_faults(name: str, rows: list[Row], faulty: list[Row], goal: object) -> None:
        example = (
            f"{faulty[0].case} {faulty[0].direction}" if faulty and goal == 0 else ""
        )
        if rows:
            lines.append(format_line([name, len(rows), len(faulty), goal, example]))

    for direction, goals in _GOALS.items():
        own = [r for r in rows if r.direction == direction and r.suite != "extra"]
        own = [r for r in own if r.case.element == "bf16"]
        plain = [r for r in own if not r.case.activation]
        silu = [r for r in own if r.case.activation == "silu"]
        compared = [r for r in plain if r.case.op in ROW_NORMS and r.baseline]
        name = f"Instructions per element, {direction}"
        add_mean(f"{name}: geometric mean without activations", plain, goals[0])
        add_worst(f"{name}: most without activations", plain, _instructions, goals[1])
        add_worst(f"{name}: most with SiLU", silu, _instructions, goals[2])
        name = f"Row norms over the baseline, {direction}"
        if compared:
            mean = _mean(compared, _over_baseline, 2)
            cells = [
                f"{name}: geometric mean",
                len(compared),
                mean,
                _GOAL_OVER_BASELINE,
                "",
            ]
            lines.append(format_line(cells))
        add_worst(f"{name}: most", compared, _over_baseline, _GOAL_OVER_BASELINE)

    large = [row for row in rows if row.fills_the_chip]
    large.sort(key=lambda row: row.execution.bytes_in_flight)
    starved = [r for r in large if r.execution.bytes_in_flight < ENOUGH_IN_FLIGHT]
    idle = [r for r in large if r.execution.overlap == Overlap.IDLE]
    loaded = [r for r in large if r.execution.overlap == Overlap.NOTHING_LEFT]
    name = "Cases that fill the chip"
    add_faults(
        f"{name}: under {ENOUGH_IN_FLIGHT >> 10} KB in flight", large, starved, 0
    )
    add_faults(f"{name}: memory idles in merges", large, idle, 0)
    add_faults(f"{name}: nothing left to load in merges", large, loaded, "")
    return "\n".join(lines)


def summarize_forms(rows: list[Row]) -> str:
    """A line for each form: geometric means of the instructions per element in bf16."""
    lines = [
        "| Form | Cases | Forward | Baseline | Backward | Baseline | Most registers |",
        "|---|" + "--:|" * 6,
    ]
    rows = [row for row in rows if row.case.element == "bf16"]
    for form in dict.fromkeys(row.form for row in rows):
        group = [row for row in rows if row.form == form]
        cells: list[object] = [form, len({row.case for row in group})]
        for direction in (FORWARD, BACKWARD):
            own = [row for row in group if row.direction == direction]
            # A mean over fewer cases would not compare.
            compared = own if all(row.baseline for row in own) else []
            cells += [_mean(own, _instructions), _mean(compared, _baseline)]
        cells.append(max(row.execution.registers for row in group))
        lines.append(format_line(cells))
    return "\n".join(lines)


def summarize(rows: list[Row]) -> str:
    """The traffic: a line for each form, direction and number of launches."""

    def get_group(row: Row) -> tuple[str, str, int]:
        return row.direction, row.form, row.simulated.launches

    def get_range(values: list[float], form: str) -> str:
        return " to ".join(dict.fromkeys(map(form.format, (min(values), max(values)))))

    lines = [
        "| Op | Direction | Cases | Launches | Traffic | Over the least | Registers |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for direction, op, launches in dict.fromkeys(map(get_group, rows)):
        group = [row for row in rows if get_group(row) == (direction, op, launches)]
        traffic = get_range([row.simulated.traffic for row in group], "{:.2f}T")
        registers = get_range([row.kernel.registers for row in group], "{}")
        ratio = get_range([row.simulated.over_least for row in group], "{:.2f}")
        cells = [op, direction, len(group), launches, traffic, ratio, registers]
        lines.append(format_line(cells))
    return "\n".join(lines)
