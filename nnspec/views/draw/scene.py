"""A network's picture in two sheets: what is the same for every row, and one row's values on top."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from nnspec.ir.memory import Buffer
from nnspec.network import BaseNetwork
from nnspec.typing import Array
from nnspec.views.draw import colours, legend, svg
from nnspec.views.draw.columns import CAPTION_LINE, NOTE_SIZE, Column
from nnspec.views.draw.layout import MARGIN, Band, lay_out
from nnspec.views.draw.links import Links
from nnspec.views.draw.marks import Mark, unmarked
from nnspec.views.draw.winners import racing, rings
from nnspec.views.explain.example import Candidates, Example
from nnspec.views.explain.notation import figure, printable

_SUBTITLE, _EDGE = 30, 14


class Scene:
    def __init__(
        self,
        network: BaseNetwork,
        rows: Candidates | None,
        digits: int | None = None,
        back: Example | None = None,
        is_blank: bool = False,
        mark: Mark = unmarked,
    ) -> None:
        """Without `digits`, figures are as short as a circle has room for.

        On an example's way `back`, each value and weight gives its place to its gradient. A scene that
        `is_blank` has only the inputs' values, for students to fill in the rest.
        """
        self._digits, self._back, self._is_blank, self._mark = digits, back, is_blank, mark
        self._network, self._has_values = network, rows is not None
        self.title = title_of(network)
        self.layout = lay_out(network, rows)
        weights = network.weights
        if back:
            views = network.names.views
            weights = {
                n: back.gradients.get(views[n].buffer, np.zeros_like(own)) for n, own in weights.items()
            }
        self._links = Links(weights, self.layout, self._parameter_figure, back is not None, mark)

    def document(self, values: list[str], beside: str = "") -> str:
        """`beside` is a second panel of the same size. It goes below, or on the right of a tall one."""
        panels, width, height = [self.panel(values)], self.layout.width, self.layout.bottom + legend.HEIGHT
        right, down = 0.0, 0.0
        if beside:
            height += _SUBTITLE
            right, down = (width, 0) if height > 0.8 * width else (0, height)
            panels = [_titled("Forward: values", panels[0]), _titled("Backward: gradients", beside)]
        heading, top = self._heading()
        body = (
            svg.element(
                "g", panel, transform=f"translate({svg.length(n * right)} {svg.length(top + n * down)})"
            )
            for n, panel in enumerate(panels)
        )
        return svg.document(self.title, width + right, math.ceil(top + height + down), [*heading, *body])

    def panel(self, values: list[str]) -> str:
        return "\n".join(["", *self._ground(), *self._legend(), *values, ""])

    def apart(self, values: list[str]) -> tuple[str, str]:
        """The network with no heading and little margin, and its legend, each as a picture of its own."""
        layout = self.layout
        left = min(column.x - column.left_reach for column in layout.columns) - _EDGE
        width = math.ceil(layout.width - 2 * left)
        body = svg.element(
            "g", "\n".join([*self._ground(), *values]), transform=f"translate({-left:.2f} {_EDGE})"
        )
        key = svg.element(
            "g", "".join(self._legend()), transform=f"translate({2 - MARGIN} {-layout.bottom - 6:.2f})"
        )
        return (
            svg.document(self.title, width, math.ceil(layout.bottom), [body]),
            svg.document("Legend", layout.width, legend.HEIGHT - 24, [key]),
        )

    def _ground(self) -> Iterator[str]:
        for band in self.layout.bands:
            yield from (*self._panels(band), *self._links.draw(band), *self._captions(band))

    def _legend(self) -> Iterator[str]:
        is_forward = self._has_values and not (self._back or self._is_blank)
        has_rings = is_forward and any(racing(self._network, column) for column in self.layout.columns)
        return legend.legend(self._links, self.layout, self._has_values, has_rings)

    def values(self, example: Example | None) -> list[str]:
        parts, arrays = list[str](), self._arrays(example)
        for column in self.layout.columns:
            if not column.view:
                continue
            buffer, place = column.view.buffer, (column.x, column.y)
            parts += self._circles(column, buffer, arrays.get(buffer))
            if column.sheet:
                buffer = column.sheet.lowest
                parts.append(
                    column.sheet.draw(
                        example, arrays, *place, column.zero_point, bool(self._back), self._mark
                    )
                )
            elif column.heat:
                mark = partial(self._mark, array=buffer)
                parts.append(column.heat.draw(arrays.get(buffer), *place, zero=column.zero_point, mark=mark))
            if (values := arrays.get(buffer)) is not None and column.has_cells:
                ends = values.min(), values.max()  # Their cells show four whole digits.
                extent = " to ".join(figure(end, 4 if 1e3 <= abs(float(end)) < 1e4 else 3) for end in ends)
                text = svg.text(extent, column.x, column.bottom - 8, 11, fill=svg.MUTED)
                parts.append(self._mark(text, "extent", array=buffer))
        for column in self.layout.columns:
            parts += self._names(column, None if self._back else example)
        if example and not (self._back or self._is_blank) and self._mark is unmarked:  # A page has its own.
            loss = "" if example.loss is None else f"loss {figure(example.loss, self._digits or 4)}"
            label = ", ".join(filter(None, [example.caption, loss]))
            parts.append(
                svg.text(label, self.layout.width - MARGIN, self.layout.bottom - 12, 13, "end", svg.MUTED)
            )
        return parts

    def rings(self, example: Example) -> list[str]:
        """Round each class that wins."""
        return [ring for column in self.layout.columns for ring in rings(column, example, self.layout.scale)]

    def _arrays(self, example: Example | None) -> Mapping[Buffer, Array]:
        if example and self._is_blank:
            return {buffer: own for buffer, own in example.arrays.items() if example.is_given(buffer)}
        if not example or not self._back:
            return example.arrays if example else {}
        tokens = {self._network.names.views[name].buffer for name in self._network.graph.tokens}
        return {buffer: own for buffer, own in example.gradients.items() if buffer not in tokens}

    def _figure(self, value: Any) -> str:
        """Gradients are often too small for two decimals."""
        if self._digits or (self._back and abs(value) < 0.1):
            return figure(value, self._digits or 2)
        return svg.short(float(value))

    def _parameter_figure(self, value: float) -> str:
        is_lost = 0 < abs(value) < 0.005 and not (self._digits or self._back)
        return figure(value, 1) if is_lost else self._figure(self._network.dtype.type(value))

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
                for cell, bias in enumerate(self._links.parameter(column, "bias").tolist()):
                    y = column.circle_y(cell, scale) + scale.radius + 10
                    label = f"{'∂L/∂b' if self._back else 'bias'} {self._parameter_figure(bias)}"
                    text = svg.text(label, column.x, y + 2, 11, fill=svg.MUTED)
                    yield self._mark(text, "bias", array=column.node.slots["bias"].view.buffer, cell=cell)

    def _circles(self, column: Column, buffer: Buffer, values: Array | None) -> Iterator[str]:
        scale = self.layout.scale
        for cell in range(column.circles):
            y, fill, label = column.circle_y(cell, scale), "#fff", ""
            if values is not None:
                centred = values.astype(np.float64) - column.zero_point
                level = int(colours.levels(centred[cell], max(colours.peak_of(centred), not self._back)))
                fill, shown = colours.shade(level), self._figure(values[cell])
                size = min(0.62 * scale.radius, (2 * scale.radius - 4) / svg.text_width(shown, 1))
                label = svg.text(shown, column.x, y, size, fill=colours.ink_on(level))
            outline: svg.Attributes = {"stroke": svg.INK, "stroke_width": 1.3}
            circle = svg.element("circle", cx=column.x, cy=y, r=scale.radius, fill=fill, **outline) + label
            place = {"x": column.x, "y": y, "radius": scale.radius}
            yield self._mark(circle, "neuron", array=buffer, cell=cell, zero=column.zero_point, **place)

    def _names(self, column: Column, example: Example | None) -> Iterator[str]:
        """An input's on its left, and an output's on its right, with the targets."""
        targets = [o.target for o in column.outputs if example and o.target in example.values]
        side, anchor = (1, "start") if column.node else (-1, "end")
        x, apart = column.x + side * (column.width / 2 + 8), 8 if column.names and targets else 0
        for cell in range(column.circles if column.beside else 0):
            y = column.circle_y(cell, self.layout.scale)
            if column.names:
                yield svg.text(column.names[cell], x, y - apart, 15, anchor)
            if example and targets:
                label = f"target {svg.short(float(example.values[targets[0]][cell]))}"
                text = svg.text(label, x, y + apart, 12, anchor, svg.MUTED)
                yield self._mark(
                    text, "target", array=self._network.names.views[targets[0]].buffer, cell=cell
                )


def title_of(network: BaseNetwork) -> str:
    return printable(network.spec.name or "") or "Network"


def picture_of(rows: Candidates, example: Example, digits: int | None = None) -> str:
    """With the way back if the example has gradients, and blank if it is a worksheet's."""
    scene = Scene(rows.network, rows, digits, is_blank=example.is_worksheet)
    if example.is_worksheet:
        return scene.document(scene.values(example))
    back = Scene(rows.network, rows, digits, example) if example.gradients else None
    values = [*scene.values(example), *scene.rings(example)]
    return scene.document(values, back.panel(back.values(example)) if back else "")


def _titled(title: str, panel: str) -> str:
    moved = svg.element("g", panel, transform=f"translate(0 {_SUBTITLE})")
    return svg.text(title, MARGIN, 6, 16, "start", bold=True) + moved
