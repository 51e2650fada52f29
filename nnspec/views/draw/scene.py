"""A network's picture in two sheets: what is the same for every row, and one row's values on top."""

import math
from collections.abc import Callable, Iterator

from nnspec.network import BaseNetwork
from nnspec.views.draw import colours, legend, svg
from nnspec.views.draw.columns import CAPTION_LINE, NOTE_SIZE, Column
from nnspec.views.draw.layout import MARGIN, Band, lay_out
from nnspec.views.draw.links import Links, parameter
from nnspec.views.explain.example import Candidates, Example
from nnspec.views.explain.notation import figure, printable

Wrap = Callable[[Column, int | None, str], str]
"""Given the markup of a column's circle, or of its whole heat map, what to draw in its place."""


class Scene:
    def __init__(self, network: BaseNetwork, rows: Candidates | None, digits: int | None = None) -> None:
        """Without `digits`, figures are as short as a circle has room for."""
        self._digits = digits
        self._network, self._has_values = network, rows is not None
        self.title = printable(network.spec.name or "") or "Network"
        self.layout = lay_out(network, rows)
        self._links = Links(network, self.layout)

    def document(self, values: list[str]) -> str:
        layout, parts = self.layout, []
        for band in layout.bands:
            parts += [*self._panels(band), *self._links.draw(band), *self._captions(band)]
        parts += legend.legend(self._links, self._has_values, layout.bottom, layout.width)
        heading, top = self._heading()
        body = svg.element("g", "\n".join(["", *parts, *values, ""]), transform=f"translate(0 {top})")
        return svg.document(
            self.title, layout.width, math.ceil(top + layout.bottom + legend.HEIGHT), [*heading, body]
        )

    def values(self, example: Example | None, wrap: Wrap = lambda column, cell, markup: markup) -> list[str]:
        parts = []
        for column in self.layout.columns:
            values = column.values(example) if example and column.heat else None
            if column.sheet:
                values = example.arrays[column.sheet.lowest] if example else None
                parts.append(
                    wrap(column, None, column.sheet.draw(example, column.x, column.y, column.zero_point))
                )
            elif column.heat:
                parts.append(
                    wrap(column, None, column.heat.draw(values, column.x, column.y, zero=column.zero_point))
                )
            if values is not None:
                ends = values.min(), values.max()  # Their cells show four whole digits.
                extent = " to ".join(figure(end, 4 if 1e3 <= abs(float(end)) < 1e4 else 3) for end in ends)
                parts.append(svg.text(extent, column.x, column.bottom - 8, 11, fill=svg.MUTED))
            parts += [
                wrap(column, cell, circle) for cell, circle in enumerate(self._circles(column, example))
            ]
        for column in self.layout.columns:
            parts += self._names(column, example)
        if example:
            loss = "" if example.loss is None else f"loss {figure(example.loss, self._digits or 4)}"
            label = ", ".join(filter(None, [example.caption, loss]))
            parts.append(
                svg.text(label, self.layout.width - MARGIN, self.layout.bottom - 12, 13, "end", svg.MUTED)
            )
        return parts

    def _heading(self) -> tuple[list[str], int]:
        """The name and the description, and the height that they take."""
        spec, room, y, parts = self._network.spec, self.layout.width - 2 * MARGIN, MARGIN, []
        if spec.name:
            parts.append(
                svg.text(svg.fitted(spec.name, 22, room, bold=True), MARGIN, y, 22, "start", bold=True)
            )
            y += 26
        for line in svg.wrapped(spec.description or "", 14, room, most_lines=3):
            parts.append(svg.text(line, MARGIN, y, 14, "start", svg.MUTED))
            y += 20
        return parts, y + 10 if parts else y

    def _panels(self, band: Band) -> Iterator[str]:
        for column in band.columns:
            if column.circles:
                left, size = column.x - column.width / 2, {"width": column.width, "height": column.height}
                yield svg.element(
                    "rect", x=left, y=column.top, **size, rx=min(column.width / 2, 26), fill="#f1f4f7"
                )
            elif column.is_gap:
                for offset in (-13, 0, 13):
                    yield svg.element("circle", cx=column.x + offset, cy=column.y, r=3, fill=svg.MUTED)

    def _captions(self, band: Band) -> Iterator[str]:
        scale = self.layout.scale
        for column in band.columns:
            name, *notes = column.captions
            if any(other.x == column.x and other.y > column.y for other in band.columns):
                # Lines to a column further down may pass here.
                size = {"width": column.caption_width, "height": CAPTION_LINE * len(column.captions)}
                left, top = column.x - column.caption_width / 2, column.captions_y - CAPTION_LINE / 2
                yield svg.element("rect", x=left, y=top, **size, rx=8, fill="#fff", fill_opacity=0.8)
            yield svg.text(name, column.x, column.captions_y, scale.name_size, bold=True)
            for count, note in enumerate(notes, 1):
                yield svg.text(
                    note, column.x, column.captions_y + count * CAPTION_LINE, NOTE_SIZE, fill=svg.MUTED
                )
            if scale.has_figures and column.is_matrix_product and column.node and "bias" in column.node.slots:
                for cell, bias in enumerate(parameter(self._network, column, "bias")):
                    y = column.circle_y(cell, scale) + scale.radius + 10
                    yield svg.text(f"bias {svg.short(float(bias))}", column.x, y, 11, fill=svg.MUTED)

    def _circles(self, column: Column, example: Example | None) -> Iterator[str]:
        scale = self.layout.scale
        for cell in range(column.circles):
            y, fill, label = column.circle_y(cell, scale), "#fff", ""
            if example:
                values, centred = column.values(example), column.centred(example)
                level = int(colours.levels(centred[cell], max(colours.peak_of(centred), 1)))
                fill, value = colours.shade(level), values[cell]
                shown = figure(value, self._digits) if self._digits else svg.short(float(value))
                size = min(0.62 * scale.radius, (2 * scale.radius - 4) / svg.text_width(shown, 1))
                label = svg.text(shown, column.x, y, size, fill=colours.ink_on(level))
            outline: svg.Attributes = {"stroke": svg.INK, "stroke_width": 1.3}
            yield svg.element("circle", cx=column.x, cy=y, r=scale.radius, fill=fill, **outline) + label

    def _names(self, column: Column, example: Example | None) -> Iterator[str]:
        """An input's on its left, and an output's on its right, with the targets."""
        targets = [example.values[o.target] for o in column.outputs if example and o.target in example.values]
        side, anchor = (1, "start") if column.node else (-1, "end")
        x, apart = column.x + side * (column.width / 2 + 8), 8 if column.names and targets else 0
        for cell in range(column.circles if column.beside else 0):
            y = column.circle_y(cell, self.layout.scale)
            if column.names:
                yield svg.text(column.names[cell], x, y - apart, 15, anchor)
            if targets:
                yield svg.text(
                    f"target {svg.short(float(targets[0][cell]))}", x, y + apart, 12, anchor, svg.MUTED
                )
