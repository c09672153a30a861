"""Writes a run's results as Markdown, JSON and a plot."""

import importlib.util
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from .results import (
    BARE,
    DIRECT,
    NARROW,
    NATIVE,
    NORM,
    ORIGINAL,
    PEERS,
    STATIC,
    Results,
    Row,
)
from .summary import geometric_mean, summarize

JSON, TABLE, PLOT = "results.json", "results.md", "results.png"
_TITLES = {
    "main": "Main cases",
    "extra": "Extra cases",
    "added": "Added cases",
    "scaling": "Ten times the channels",
    "linalg": "Reductions in linalg",
    "dynamic": "Dynamic shapes",
    "torch": "Through `norm_mlir.torch`",
    "model": "Whole models",
    "growth": "The compiler's CPU time",
}
_ABSENT = "-"


def tabulate(head: Sequence[str], lines: Iterable[Sequence[str]], align: str) -> str:
    rule = ["---", *[align] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *lines))


def format_time(seconds: float | None) -> str:
    """In milliseconds."""
    if seconds is None:
        return _ABSENT
    return f"{1e3 * seconds:.{'0f' if seconds >= 0.1 else '3g'}}"


def _format_ratio(value: float | None) -> str:
    return _ABSENT if value is None else f"{value:.2f}"


def _tabulate_cases(rows: Sequence[Row]) -> str:
    def any_has(measure: Callable[[Row], object]) -> bool:
        return any(measure(row) is not None for row in rows)

    names = [
        name
        for name in (NORM, STATIC, DIRECT, NARROW, BARE, ORIGINAL, *PEERS)
        if any(name in row.seconds for row in rows)
    ]
    ratios: dict[str, Callable[[Row], float | None]] = {
        "Fastest peer / norm": Row.speedup,
        "norm / floor": Row.over_floor,
        "norm / static": lambda row: (s := row.speedup(STATIC)) and 1 / s,
        "norm / a tenth": lambda row: (s := row.speedup(NARROW)) and 1 / s,
        "Original / norm": lambda row: row.speedup(ORIGINAL),
        "Noise": lambda row: row.noise,
        "Ceiling": lambda row: row.ceiling,
        "Saved memory, norm / original": lambda row: row.saved_share,
    }
    ratios = {title: each for title, each in ratios.items() if any_has(each)}
    counts: dict[str, Callable[[Row], int | None]] = {
        "Kernels": lambda row: row.kernels,
        "Launches": lambda row: row.launches,
        "Workspace, bytes": lambda row: row.workspace_bytes,
    }
    counts = {title: each for title, each in counts.items() if any_has(each)}
    floors = ["Floor"] * any_has(lambda row: row.floor)

    lines = [
        [
            row.case,
            *(format_time(row.seconds.get(n)) + "†" * (n in row.notes) for n in names),
            *(format_time(row.floor) for _ in floors),
            *(_format_ratio(ratio(row)) for ratio in ratios.values()),
            *(_ABSENT if (n := f(row)) is None else f"{n:,}" for f in counts.values()),
        ]
        for row in rows
    ]
    if len(rows) > 1:
        means = [_format_ratio(geometric_mean(map(f, rows))) for f in ratios.values()]
        before, after = [""] * len(names + floors), [""] * len(counts)
        lines.append(["geometric mean", *before, *means, *after])
    return tabulate(["Case", *names, *floors, *ratios, *counts], lines, "--:")


def _tabulate_remarks(results: Results) -> str:
    counts = Counter(
        (name, text.replace("|", "/"))
        for row in results.rows
        for name, text in (
            row.missing | {n: f"† {t}" for n, t in row.notes.items()}
        ).items()
    )
    lines = [[name, text, str(count)] for (name, text), count in sorted(counts.items())]
    return tabulate(["Contender", "Remark", "Rows"], lines, "---")


def tabulate_summary(results: Results) -> str:
    checks = [[name, "", outcome, ""] for name, outcome in results.checks.items()]
    head = ["What", "Goal", "Measured", "Met"]
    return tabulate(head, [*summarize(results), *checks], "---")


def _write_sections(results: Results, has_plot: bool) -> Iterator[str]:
    yield f"# Benchmark on {results.target}"
    yield "\n".join(f"- {name}: {value}" for name, value in results.machine.items())
    yield "## Summary"
    yield "Figures are geometric means, unless they name a case."
    yield tabulate_summary(results)
    if has_plot:
        yield f"![Each contender's time over the floor]({PLOT})"
    order = list(_TITLES)
    groups = dict.fromkeys((row.table, row.direction, row.isa) for row in results.rows)
    for table, direction, isa in sorted(groups, key=lambda g: order.index(g[0])):
        yield f"## {_TITLES[table]}, {direction}" + (isa != NATIVE) * ", held to AVX2"
        yield "Times are medians, in milliseconds."
        yield _tabulate_cases(results.select(table, direction, isa))
    if any(row.missing or row.notes for row in results.rows):
        yield "## Remarks"
        yield _tabulate_remarks(results)


def write(results: Results, folder: Path) -> None:
    """A machine without Matplotlib gets no plot. `--merge` can add it elsewhere."""
    results.save(folder / JSON)
    (folder / PLOT).unlink(missing_ok=True)
    if importlib.util.find_spec("matplotlib"):
        from . import plot

        plot.draw(results, folder / PLOT)
    sections = _write_sections(results, (folder / PLOT).exists())
    (folder / TABLE).write_text("\n\n".join(sections) + "\n", encoding="utf-8")
