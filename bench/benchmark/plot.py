"""Plots each contender's time over the floor."""

from pathlib import Path

from cases import BACKWARD, FORWARD
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from .jobs import GPU_SUITES
from .results import AVX2, NATIVE, NORM, PEERS, Results

# The colours are Okabe and Ito's, which colour-blind readers can tell apart. The last
# three are for a GPU's peers, and so may repeat those that only the CPU's have.
_COLOURS = ["#0072B2", "#D55E00", "#56B4E9", "#E69F00", "#009E73", "#CC79A7"]
_COLOURS += ["#009E73", "#CC79A7", "#000000"]
_MARKERS = "osP^Dv<>X"
_TICKS = (0.5, 1, 2, 4, 8, 16, 32, 64)


def draw(results: Results, path: Path) -> None:
    """Shows the first of the suites with peers that ran."""
    choices = [(table, isa) for table in GPU_SUITES for isa in (NATIVE, AVX2)]
    selections = (results.select(table, isa=isa) for table, isa in choices)
    rows = [row for row in next(filter(None, selections), []) if row.floor]
    if not rows:
        return
    cases = list(dict.fromkeys(row.case for row in rows))
    figure = Figure(figsize=(11, 1.6 + 0.21 * len(cases)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    legend = {}
    for axes, direction in zip(panels, (FORWARD, BACKWARD), strict=True):
        for name, colour, marker in zip(
            (NORM, *PEERS), _COLOURS, _MARKERS, strict=True
        ):
            points = [
                (min(ratio, _TICKS[-1]), cases.index(row.case))
                for row in rows
                if row.direction == direction and (ratio := row.over_floor(name))
            ]
            if points:
                size, layer = (36, 4) if name == NORM else (18, 3)
                legend[name] = axes.scatter(
                    *zip(*points, strict=True),
                    size,
                    colour,
                    marker=marker,
                    zorder=layer,
                )
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=direction.capitalize(), xscale="log")
        axes.set_xlabel("time over the floor (less is better)")
        axes.set_xticks(_TICKS, [*map(str, _TICKS[:-1]), f"≥{_TICKS[-1]}"])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(color="0.9")
    panels[0].set_yticks(range(len(cases)), cases, fontsize=8)
    panels[0].set_ylim(len(cases) - 0.4, -0.6)
    figure.legend(
        legend.values(), legend, loc="outside upper center", ncols=len(legend)
    )
    figure.savefig(path, dpi=110)
