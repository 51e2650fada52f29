"""What a panel can hold: curves, a value's map, or a map of classes. Each is drawn in a frame with its axes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.typing import Array
from nnspec.views.draw import colours, svg
from nnspec.views.draw.curves import round_step, round_steps
from nnspec.views.explain.notation import figure
from nnspec.views.plot.regions import outlines
from nnspec.views.plot.sweep import Axis

# Okabe and Ito's colours, and two more. Shapes and dashes tell things apart in grey too.
PALETTE = (
    "#d55e00",
    "#0072b2",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#7b4fb5",
    "#8c6d31",
    "#b8ab00",
    "#444b53",
)
DASHES = (None, "9 5", "2 5", "12 4 2 4")
_CORNERS = (0, 4, 3)
BANDS, _KEY_LINE, KEY_WIDTH, _LARGEST = 8, 22, 170, 1e300
POLE = 20
"""How many times the range of most values the whole range may be."""


class Frame(NamedTuple):
    left: float
    top: float
    width: float
    height: float
    is_small: bool
    """Whether it is one of many, with fewer labels and no key."""

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def x(self, values: Array | float, axis: Axis) -> Array:
        return np.asarray(self.left + self.width * ((values - axis.low) / (axis.high - axis.low)))

    def y(self, values: Array | float, axis: Axis) -> Array:
        return np.asarray(self.bottom - self.height * ((values - axis.low) / (axis.high - axis.low)))


class Curves(NamedTuple):
    title: str
    names: Sequence[str]
    values: Array
    """A column for each name."""
    targets: Array | None = None
    """The same, for the rows."""

    def draw(self, frame: Frame, axes: Sequence[Axis], rows: Array) -> Iterator[str]:
        (across,) = axes
        ticks = round_steps(*extent(self.values, self.targets))
        up = Axis(self.title, "", 0, ticks[0], ticks[-1])
        for tick in _ticks(up, frame):
            y, colour = float(frame.y(tick, up)), "#e4e8ec" if tick else svg.RULE
            yield svg.path("M", frame.left, y, "H", frame.right, stroke=colour)
        yield from _axes(frame, across, up)
        xs, places = (
            np.linspace(frame.left, frame.right, len(self.values)),
            frame.x(rows[:, 0], across).tolist(),
        )
        if self.targets is None and not frame.is_small and places:
            yield svg.path("".join(f"M{x:.1f} {frame.bottom}v-9" for x in places), stroke=svg.INK)
        for index, name in enumerate(self.names):
            kind = index if len(self.names) > 1 else 1
            pen: svg.Attributes = {
                "stroke": PALETTE[kind],
                "stroke_width": 2.5,
                "stroke_dasharray": DASHES[index % len(DASHES)],
                "stroke_linejoin": "round",
            }
            if self.targets is not None:
                ys = frame.y(self.targets[:, index], up).tolist()
                yield from (
                    _marker(x, y, len(ys), kind, opacity=0.7) for x, y in zip(places, ys, strict=True)
                )
            values = _finite(self.values[:, index])
            is_within = abs(values - values.clip(up.low, up.high)) <= 1e-6 * (up.high - up.low)
            yield svg.path(_broken_line(xs, frame.y(np.where(is_within, values, np.nan), up)), **pen)
            if len(self.names) > 1:
                y = frame.top + 10 + index * _KEY_LINE
                yield svg.path("M", frame.right + 14, y, "h", 28, **pen) + _key_text(name, frame, y)


class ValueMap(NamedTuple):
    title: str
    values: Array
    targets: Array | None = None

    def draw(self, frame: Frame, axes: Sequence[Axis], rows: Array) -> Iterator[str]:
        grid = _finite(self.values).reshape(math.isqrt(len(self.values)), -1)
        low, high = extent(grid, self.targets)
        palest = min(max(0, low), high)
        reach = max(high - palest, palest - low)
        step = round_step(reach / BANDS)
        bands = range(round(low / step), round(high / step) + 1)

        def shade(band: int) -> str:
            """Band n holds the values that are nearest to n steps. Only zero has no colour."""
            share = max(-1, min(1, (band * step - palest) / reach))
            return colours.shade(round(share * (colours.STEPS - 3)) + int(np.sign(band)))

        yield _paper(frame, svg.RULE)
        for band in bands:
            edge = (band - 0.5) * step
            inside = np.isfinite(grid) if band == bands[0] else grid >= edge
            yield _region(frame, inside, abs(grid - edge), fill=shade(band))
        yield from _axes(frame, *axes)
        for index, (x, y) in enumerate(_places(frame, axes, rows)):
            if self.targets is None or frame.is_small:
                yield _dot(x, y, len(rows), frame)
            else:
                yield _marker(x, y, len(rows), 0, fill=shade(round(float(self.targets[index]) / step)))
        if frame.is_small:
            known = grid[np.isfinite(grid)]
            span = f"{figure(known.min(), 3)} to {figure(known.max(), 3)}" if known.size else "not finite"
            yield svg.text(span, frame.left + frame.width / 2, frame.bottom + 30, 12, fill=svg.MUTED)
            return
        height = min(frame.height / len(bands), 30)
        for index, band in enumerate(reversed(bands)):
            y = frame.top + index * height
            yield svg.element("rect", x=frame.right + 18, y=y, width=22, height=height, fill=shade(band))
            is_above = band == bands[-1] and (grid > (band + 0.5) * step).any()
            is_below = band == bands[0] and (grid < (band - 0.5) * step).any()
            sign = "≥ " if is_above else "≤ " if is_below else ""
            yield _key_text(sign + figure(band * step, 8), frame, y + height / 2)


class ClassMap(NamedTuple):
    title: str
    names: Sequence[str]
    winners: Array
    leads: Array
    """How far each winner is ahead."""
    targets: Array | None = None

    def draw(self, frame: Frame, axes: Sequence[Axis], rows: Array) -> Iterator[str]:
        winners, leads = (each.reshape(math.isqrt(len(each)), -1) for each in (self.winners, self.leads))
        present = np.union1d(winners[~np.isnan(leads)], [] if self.targets is None else self.targets)
        classes = present.astype(int).tolist()
        # A class keeps its colour from plot to plot, where there are enough for all.
        kinds = {each: each if len(self.names) <= len(PALETTE) else at for at, each in enumerate(classes)}
        yield _paper(frame, svg.RULE)
        for each, kind in kinds.items():
            inside = (winners == each) & ~np.isnan(leads)
            yield _region(frame, inside, leads, fill=tint(kind), stroke=svg.INK, stroke_width=1.2)
        yield from _axes(frame, *axes)
        for index, (x, y) in enumerate(_places(frame, axes, rows)):
            if self.targets is None:
                yield _dot(x, y, len(rows), frame)
            else:
                yield _marker(x, y, len(rows), kinds[self.targets[index]])
        most = int(frame.height // _KEY_LINE) - 1
        for index, (each, kind) in enumerate(list(kinds.items())[:most]):
            x, y = frame.right + 16, frame.top + 10 + index * _KEY_LINE
            yield svg.element("rect", x=x, y=y - 9, width=26, height=18, fill=tint(kind))
            yield "" if self.targets is None else _marker(x + 13, y, 100, kind)
            yield _key_text(self.names[each], frame, y)
        if len(kinds) > most:
            yield _key_text(f"{len(kinds) - most:,} more", frame, frame.top + 10 + most * _KEY_LINE)


Panel = Curves | ValueMap | ClassMap


def _finite(values: Array) -> Array:
    return np.where(abs(wide := values.astype(np.float64)) < _LARGEST, wide, np.nan)


def extent(values: Array, targets: Array | None) -> tuple[float, float]:
    """Without the tip of a pole, which would flatten all else. Never empty, so that a constant has an axis too."""
    known = values[np.isfinite(_finite(values))].astype(np.float64)
    if known.size and 0 < POLE * np.ptp(most := np.percentile(known, (2, 98))) < np.ptp(known):
        known = most
    known = (
        known if targets is None else np.append(known, targets.astype(np.float64).clip(-_LARGEST, _LARGEST))
    )
    low, high = (float(known.min()), float(known.max())) if known.size else (0, 0)
    if high - low > 1e-5 * max(-low, high, 1 / _LARGEST):
        return low, high
    return (min(low, 0), max(high, 0)) if abs(low) > 1 / _LARGEST else (0, 1)


def _ticks(axis: Axis, frame: Frame) -> list[float]:
    span = axis.high - axis.low
    ticks = round_steps(axis.low, axis.high, least=span / 4 if frame.is_small else 0)
    return [tick for tick in ticks if axis.low - 1e-9 * span <= tick <= axis.high + 1e-9 * span]


def _axes(frame: Frame, across: Axis, up: Axis) -> Iterator[str]:
    size = 11 if frame.is_small else 13
    yield _paper(frame, "none")
    for tick in _ticks(across, frame):
        x = float(frame.x(tick, across))
        yield svg.path("M", x, frame.bottom, "v", 4, stroke=svg.MUTED)
        yield svg.text(figure(tick, 11), x, frame.bottom + size + 1, size, fill=svg.MUTED)
    for tick in _ticks(up, frame):
        y = float(frame.y(tick, up))
        yield svg.path("M", frame.left, y, "h", -4, stroke=svg.MUTED)
        yield svg.text(figure(tick, 11), frame.left - 7, y, size, "end", svg.MUTED)
    if not frame.is_small:
        yield svg.text(
            svg.fitted(across.label, 15, frame.width), frame.left + frame.width / 2, frame.bottom + 38, 15
        )
    if not frame.is_small and up.input:
        reach = min(max(svg.text_width(figure(tick, 11), size) for tick in _ticks(up, frame)) + 22, 78)
        label = svg.text(
            svg.fitted(up.label, 15, frame.height), -frame.top - frame.height / 2, frame.left - reach, 15
        )
        yield svg.element("g", label, transform="rotate(-90)")


def _paper(frame: Frame, fill: str) -> str:
    size: svg.Attributes = {"width": frame.width, "height": frame.height}
    return svg.element("rect", x=frame.left, y=frame.top, **size, fill=fill, stroke=svg.MUTED)


def _key_text(label: str, frame: Frame, y: float) -> str:
    return svg.text(svg.fitted(label, 13, KEY_WIDTH - 54), frame.right + 48, y, 13, "start")


def _places(frame: Frame, axes: Sequence[Axis], rows: Array) -> Iterator[tuple[float, float]]:
    return zip(frame.x(rows[:, 0], axes[0]).tolist(), frame.y(rows[:, 1], axes[1]).tolist(), strict=True)


def _broken_line(xs: Array, ys: Array) -> str:
    """It stops where a value is not finite."""
    is_known = np.isfinite(ys)
    steps = zip(xs[is_known], ys[is_known], np.append(False, is_known[:-1])[is_known], strict=True)
    return "".join(f"{'L' if goes_on else 'M'}{x:.1f} {y:.1f}" for x, y, goes_on in steps)


def _region(frame: Frame, inside: Array, distance: Array, **attributes: str | float) -> str:
    scale = np.array([frame.width, -frame.height]) / (len(inside) - 1)
    lines = [_corners(line * scale + (frame.left, frame.bottom)) for line in outlines(inside, distance)]
    outline = "".join(
        "M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in line.tolist()) + "z" for line in lines if len(line)
    )
    return svg.path(outline, fill_rule="evenodd", stroke_linejoin="round", **attributes) if outline else ""


def _corners(line: Array) -> Array:
    """Without the points that lie straight between their neighbours."""
    line = line[(line != np.roll(line, 1, axis=0)).any(axis=1)]
    before, after = line - np.roll(line, 1, axis=0), np.roll(line, -1, axis=0) - line
    return np.asarray(line[abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-4])


def tint(kind: int) -> str:
    return (
        "#"
        + bytes(
            255 - (255 - part) * 3 // 10 for part in bytes.fromhex(PALETTE[kind % len(PALETTE)][1:])
        ).hex()
    )


def _dot(x: float, y: float, count: int, frame: Frame) -> str:
    """A row's place alone. It has no colour of the scale, and shows on each."""
    radius = (5 if count <= 20 else 2.8) / (2 if frame.is_small else 1)
    return svg.element("circle", cx=x, cy=y, r=radius, fill=svg.INK, stroke="#fff", stroke_width=radius / 4)


def _marker(x: float, y: float, count: int, kind: int, **attributes: str | float) -> str:
    """One of `count`: the more there are, the smaller each is."""
    radius = 7 if count <= 20 else 4.5 if count <= 150 else 3
    pen: svg.Attributes = {
        "fill": PALETTE[kind % len(PALETTE)],
        "stroke": svg.INK,
        "stroke_width": radius / 6,
    }
    if not (corners := _CORNERS[kind % len(_CORNERS)]):
        return svg.element("circle", cx=x, cy=y, r=radius, **pen | attributes)
    angles = (math.pi * (2 * corner + 1) / corners for corner in range(corners))
    points = (v for a in angles for v in (x + 1.3 * radius * math.sin(a), y + 1.3 * radius * math.cos(a)))
    return svg.path("M", *points, "z", **pen | attributes)
