"""The README's plot."""

import statistics
from pathlib import Path

import matplotlib
from figures import Times, p99
from matplotlib.figure import Figure

OURS, THEIRS, INK = "#1f883d", "#8c959f", "#1f2328"


def draw_starts(times: dict[str, Times], path: Path) -> None:
    """Dots, since a bar's length means nothing on a logarithmic axis."""
    figure = Figure(figsize=(7.2, 2.6), layout="tight")
    axes = figure.subplots()
    names = sorted(times, key=lambda name: statistics.median(times[name]), reverse=True)
    for row, name in enumerate(names):
        median, tail = statistics.median(times[name]), p99(times[name])
        colour = OURS if name.startswith("Paddock") else THEIRS
        axes.plot([median, tail], [row, row], "-|", color=colour, markevery=[1])
        axes.plot([median], [row], "o", color=colour, markersize=8)
        label = f"{median:.1f} ms" if median < 100 else f"{median:.0f} ms"
        where = {"xytext": (-8, 0), "textcoords": "offset points", "ha": "right", "va": "center"}
        axes.annotate(label, (median, row), color=INK, **where)

    axes.set_title("A new sandbox and its first command: median, and up to p99", loc="left")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(-0.6, len(names) - 0.4)
    axes.set_xscale("log")
    axes.set_xlim(left=statistics.median(times[names[-1]]) / 3)
    axes.xaxis.set_major_formatter("{x:g} ms")
    axes.tick_params(which="both", length=0)
    axes.grid(axis="x", color="#e6e8eb")
    axes.spines[:].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "paddock"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
