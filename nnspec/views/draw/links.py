"""What lies between the columns: weights as lines or heat maps, arrows, and skip connections."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from nnspec.arrays import shape_text
from nnspec.network import BaseNetwork
from nnspec.numerics.formula import Array
from nnspec.views.draw import colours, svg
from nnspec.views.draw.heat import HeatMap
from nnspec.views.draw.layout import Band, Column, Layout, Scale, Skip, far_sources, has_weight_map, link_kind
from nnspec.views.explain.notation import figure

_ARROW = "#7b8794"
_WEIGHT_MAP_SIDE = 84


def short(value: float) -> str:
    """A number in the few characters that a circle has room for."""
    return figure(round(float(value), 2) if abs(value) < 10 else value, 3 if abs(value) < 1e5 else 1)


def edge(weight: float, peak: float, thickest: float, *outline: str | float) -> str:
    strength = abs(weight) / (peak or 1)
    colour = colours.POSITIVE if weight > 0 else colours.NEGATIVE if weight < 0 else svg.RULE
    width, opacity = 0.5 + thickest * strength, 0.4 + 0.5 * strength
    return svg.path(
        *outline, stroke=colour, stroke_width=width, stroke_opacity=opacity, stroke_linecap="round"
    )


class Links:
    def __init__(self, network: BaseNetwork, layout: Layout) -> None:
        self._network, self._layout = network, layout
        pairs = [pair for band in layout.bands for pair in pairwise(band.columns)]
        drawn = [self._by_neuron(column) for before, column in pairs if link_kind(before, column) == "edges"]
        self.peak = max(map(colours.peak_of, drawn), default=None)
        """The largest weight that is drawn as a line."""
        self.thickest = 4.5 if layout.scale.has_figures else 2.5
        self.has_weight_maps = any(has_weight_map(*pair, layout.scale) for pair in pairs)

    def draw(self, band: Band) -> Iterator[str]:
        scale = self._layout.scale
        for index, (before, column) in enumerate(pairwise(band.columns), 1):
            kind = link_kind(before, column)
            if kind == "edges":
                yield from self._edges(before, column, scale)
            elif kind == "wires":
                for y in (column.circle_y(cell, scale) for cell in range(column.circles)):
                    yield _arrow(before.x + scale.radius, column.x - scale.radius, y, 1.2)
            elif kind == "funnel":
                yield _funnel(before, column)
            elif kind == "arrow":
                yield _arrow(before.x + before.width / 2 + 6, column.x - column.width / 2 - 6, column.y, 2)
            if has_weight_map(before, column, scale):
                yield self._weight_map(before, column, lift=0 if kind == "funnel" else 1)
            if far := far_sources(band.columns, index):
                yield _stub(column, far)
        yield from map(_skip, band.skips)

    def _by_neuron(self, column: Column) -> Array:
        assert column.node
        weights = self._network.weights[f"{column.name}.weights"]
        return weights.T if column.node.slots["weights"].transposed else weights

    def _edges(self, before: Column, column: Column, scale: Scale) -> Iterator[str]:
        left, right, labels = before.x + scale.radius, column.x - scale.radius, []
        # At this share of their length all the lines are equally far apart.
        share = 1 / (max(column.circles, 2) + 1)
        for cell, weights in enumerate(self._by_neuron(column).tolist()):
            end, lines = column.circle_y(cell, scale), []
            for source, weight in enumerate(weights):
                start = before.circle_y(source, scale)
                lines.append(edge(weight, self.peak or 0, self.thickest, "M", left, start, "L", right, end))
                if scale.has_figures and column.circles <= 3:
                    labels.append(_tag(weight, left + share * (right - left), start + share * (end - start)))
            yield svg.element("g", "".join(lines), data_to=f"{column.name} {cell}")
        yield from labels

    def _weight_map(self, before: Column, column: Column, lift: float) -> str:
        weights = self._network.weights[f"{column.name}.weights"]
        heat = HeatMap.of(weights.shape, _WEIGHT_MAP_SIDE, 3)
        x = (before.x + before.width / 2 + column.x - column.width / 2) / 2
        y = column.y - lift * (heat.height / 2 + 12)
        below = max(y + heat.height / 2, column.y) + 15
        label = svg.fitted(f"W {shape_text(weights.shape)}", 12, 124)
        return heat.draw(np.asarray(weights), x, y) + svg.text(label, x, below, 12, fill=svg.MUTED)


def _tag(weight: float, x: float, y: float) -> str:
    words = figure(weight, 2) if 0 < abs(weight) < 0.005 else short(weight)
    width = svg.text_width(words, 11.5) + 8
    pill = svg.element(
        "rect", x=x - width / 2, y=y - 8, width=width, height=16, rx=8, fill="#fff", stroke=svg.RULE
    )
    return pill + svg.text(words, x, y, 11.5)


def _arrow(start: float, end: float, y: float, width: float) -> str:
    head = 3 + width
    shaft = svg.path("M", start, y, "H", end - head, stroke=_ARROW, stroke_width=width)
    return shaft + svg.path("M", end, y, "l", -2 * head, -head, "v", 2 * head, "z", fill=_ARROW)


def _head_down(x: float, y: float, colour: str) -> str:
    return svg.path("M", x, y, "l", -5, -10, "h", 10, "z", fill=colour)


def _funnel(before: Column, column: Column) -> str:
    """Every value to every neuron."""
    left, right = before.x + before.width / 2 + 4, column.x - column.width / 2 - 4
    outline = (
        "M",
        left,
        before.top,
        "L",
        right,
        column.top,
        "v",
        column.height,
        "L",
        left,
        before.top + before.height,
    )
    return svg.path(*outline, "z", fill=colours.EMPTY, fill_opacity=0.7)


def _skip(skip: Skip) -> str:
    start, parts = skip.source.x + 8, []
    for reader in skip.readers:
        end = reader.x - 8
        over = ("V", skip.y + 10, "q 0 -10 10 -10 H", end - 10, "q 10 0 10 10 V", reader.top - 10)
        parts.append(svg.path("M", start, skip.source.top - 2, *over, stroke=svg.INK, stroke_width=1.8))
        parts.append(_head_down(end, reader.top - 2, svg.INK))
    return "".join(parts)


def _stub(column: Column, sources: list[str]) -> str:
    """A skip from another band, or from a layer that is left out."""
    words = svg.fitted(f"from {', '.join(sources[:4])}", 11, max(column.width, column.caption_width) + 12)
    shaft = svg.path("M", column.x - 8, column.top - 18, "v", 8, stroke=svg.INK, stroke_width=1.8)
    return (
        shaft
        + _head_down(column.x - 8, column.top - 2, svg.INK)
        + svg.text(words, column.x, column.top - 27, 11)
    )
