"""Draws instructions and traffic against the tensor's size."""

import itertools
from pathlib import Path
from typing import Any

from cases import BACKWARD, FORWARD

from .row import Row


def _scatter(axes: Any, points: list[tuple[Row, float]], **style: Any) -> None:
    sizes = [row.case.bytes / 1e6 for row, _ in points]
    axes.scatter(sizes, [value for _, value in points], 16, **style)


def draw(rows: list[Row], path: Path) -> None:
    """Traffic is left out if it was not simulated."""
    from matplotlib.figure import Figure

    levels = 2 if any(row.counts for row in rows) else 1
    figure = Figure(figsize=(9, 3.2 * levels), layout="constrained")
    panels = figure.subplots(levels, 2, sharex=True, sharey="row", squeeze=False)
    kinds = sorted({row.first.schedule["kind"] for row in rows})
    for column, direction in zip(panels.T, (FORWARD, BACKWARD), strict=True):
        own = [row for row in rows if row.direction == direction]
        plain = [r for r in own if r.case.element == "bf16" and not r.case.activation]
        compared = [(r, r.baseline.instructions) for r in plain if r.baseline]
        if compared:
            _scatter(column[0], compared, marker="_", color="0.3", label="plain Triton")
        for kind, marker in zip(kinds, itertools.cycle("osP^DvX")):
            style = {"marker": marker, "color": f"C{kinds.index(kind)}", "label": kind}
            chosen = [row for row in own if row.first.schedule["kind"] == kind]
            issued = [(r, r.execution.instructions) for r in chosen if r in plain]
            _scatter(column[0], issued, **style)
            if levels == 2:
                moved = [(row, row.simulated.over_least) for row in chosen]
                _scatter(column[1], moved, **style)
        column[0].set(title=direction.capitalize(), xscale="log")
        column[-1].set_xlabel("tensor, MB")
        for axes in column:
            axes.grid(color="0.9")
            axes.set_axisbelow(True)
    labels = (
        "counted instructions per element\n(bf16, no activation)",
        "counted traffic over the least",
    )
    for axes, label in zip(panels[:, 0], labels, strict=False):
        axes.set_ylabel(label)
    panels[0, 0].set_ylim(bottom=0)
    handles, names = panels[0, 0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=8, fontsize=8)
    figure.savefig(path, dpi=100)
