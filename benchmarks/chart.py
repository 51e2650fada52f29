"""The manual's chart of speed by size of batch."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure


def draw(lines: Mapping[str, Mapping[int, float]], path: Path) -> None:
    """Each line has a ratio for each number of rows."""
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.axhspan(0.25, 1, color="0.93")
    for name, ratios in lines.items():
        axes.loglog(list(ratios), list(ratios.values()), ".--" if "*" in name else ".-", label=name)
    axes.set(xlabel="rows in a batch", ylabel="times as fast as the fastest peer", ylim=(0.5, 8))
    axes.set_xticks(rows := [1, 10, 100, 1000, 10_000], [f"{n:,}" for n in rows])
    axes.set_yticks(ticks := [0.5, 1, 2, 4, 8], [f"{n}x" for n in ticks])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nnspec"}):
        figure.savefig(path, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
