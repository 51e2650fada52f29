"""Losses by epoch, as a line chart."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnspec.typing import Array
from nnspec.views.draw import svg
from nnspec.views.draw.saving import save_picture
from nnspec.views.explain.notation import figure

_WIDTH, _HEIGHT = 800, 450
_LEFT, _RIGHT, _TOP, _BOTTOM = 92, 764, 56, 386
_MOST_POINTS = 1400
# Okabe and Ito's colours; the dashes tell the lines apart in grey too.
_STYLES = (("#0072b2", None), ("#d55e00", "8 5"), ("#009e73", "2 5"), ("#cc79a7", "12 4 2 4"))


class _Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def place(self, value: float, start: float, end: float) -> float:
        low, high, at = (math.log(v) if self.logarithmic else v for v in (self.low, self.high, value))
        return start + (end - start) * ((at - low) / (high - low))


def draw_curves(curves: Mapping[str, Sequence[float]], path: Path) -> None:
    """Write each named list of losses, one for each epoch from 1, to an .svg or a .png file."""
    save_picture(_chart({name: np.asarray(losses, np.float64) for name, losses in curves.items()}), path)


def _chart(curves: Mapping[str, Array]) -> str:
    points = {name: _points(losses) for name, losses in curves.items()}
    last = max([2, *map(len, curves.values())])
    epochs = _Axis(1, last, sorted({1, *(t for t in round_steps(0, last, least=1) if 1 <= t <= last)}))
    losses = _loss_axis([loss for curve in points.values() for _, loss in curve] or [1.0])
    parts, legend = _grid(epochs, losses), float(_LEFT)
    for (name, curve), (colour, dashes) in zip(points.items(), cycle(_STYLES)):
        places = [(epochs.place(e, _LEFT, _RIGHT), losses.place(v, _BOTTOM, _TOP)) for e, v in curve]
        pen: svg.Attributes = {
            "stroke": colour,
            "stroke_width": 2.5,
            "stroke_dasharray": dashes,
            "stroke_linejoin": "round",
        }
        label = svg.fitted(name, 14, 180)
        if places:
            parts.append(svg.path("M", *(value for place in places for value in place), **pen))
            parts.append(svg.element("circle", cx=places[-1][0], cy=places[-1][1], r=4, fill=colour))
            label += f": {figure(curve[-1][1], 3)}"
        parts += [svg.path("M", legend, 28, "h", 32, **pen), svg.text(label, legend + 40, 28, 14, "start")]
        legend += 64 + svg.text_width(label, 14)
    return svg.document("Loss by epoch", _WIDTH, _HEIGHT, parts)


def _grid(epochs: _Axis, losses: _Axis) -> list[str]:
    parts = []
    for tick in losses.ticks:
        y = losses.place(tick, _BOTTOM, _TOP)
        parts.append(svg.path("M", _LEFT, y, "H", _RIGHT, stroke="#e4e8ec"))
        parts.append(svg.text(figure(tick, 6), _LEFT - 10, y, 13, "end", svg.MUTED))
    for tick in epochs.ticks:
        x = epochs.place(tick, _LEFT, _RIGHT)
        parts.append(svg.path("M", x, _BOTTOM, "v", 5, stroke=svg.MUTED))
        parts.append(svg.text(f"{tick:,.0f}", x, _BOTTOM + 18, 13, fill=svg.MUTED))
    label = svg.text("loss (log scale)" if losses.logarithmic else "loss", -(_TOP + _BOTTOM) / 2, 20, 14)
    return [
        *parts,
        svg.path("M", _LEFT, _BOTTOM, "H", _RIGHT, stroke=svg.MUTED),
        svg.text("epoch", (_LEFT + _RIGHT) / 2, _BOTTOM + 42, 14),
        svg.element("g", label, transform="rotate(-90)"),
    ]


def _points(losses: Array) -> list[tuple[int, float]]:
    """The finite losses by epoch. A long run keeps the extremes of each stretch, so that no spike is lost."""
    kept = np.flatnonzero(np.abs(losses) < 1e300)
    if len(kept) > _MOST_POINTS:
        stretches = np.array_split(kept, _MOST_POINTS // 2)
        extremes = [s[pick(losses[s])] for s in stretches for pick in (np.argmin, np.argmax)]
        kept = np.unique([kept[0], *extremes, kept[-1]])
    return [(int(index) + 1, float(losses[index])) for index in kept]


def _loss_axis(losses: list[float]) -> _Axis:
    low, high = min(losses), max(losses)
    if low > 1e-300 and high > 50 * low:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        powers = range(first, last + 1, math.ceil((last - first) / 8))
        return _Axis(10.0**first, 10.0**last, [float(f"1e{power}") for power in powers], logarithmic=True)
    ticks = round_steps(min(low, 0), high if high > 1e-300 else 1)
    return _Axis(ticks[0], ticks[-1], ticks)


def round_step(least: float) -> float:
    """1, 2 or 5 times a power of ten."""
    return next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(least))) >= least)


def round_steps(low: float, high: float, least: float = 0) -> list[float]:
    """Multiples of a round step that take in `low` and `high`."""
    step = round_step(max((high - low) / 7, least))
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
