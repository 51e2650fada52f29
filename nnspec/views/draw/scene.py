"""A network's picture in two sheets: what is the same for every row, and one row's values on top."""

from collections.abc import Callable, Iterator

from nnspec.network import BaseNetwork
from nnspec.views.draw import colours, svg
from nnspec.views.draw.layout import CAPTION_LINE, MARGIN, NAME_SIZE, NOTE_SIZE, Band, Column, lay_out
from nnspec.views.draw.links import Links, edge, short
from nnspec.views.explain.example import Example
from nnspec.views.explain.notation import figure, printable

Wrap = Callable[[Column, int | None, str], str]
"""Given the markup of a column's circle, or of its whole heat map, what to draw in its place."""


class Scene:
    def __init__(self, network: BaseNetwork, has_values: bool) -> None:
        self._network, self._has_values = network, has_values
        self.title = printable(network.spec.name or "") or "Network"
        self._heading = [words for words in (network.spec.name, network.spec.description) if words]
        self.layout = lay_out(network, top=MARGIN + 26 * len(self._heading) + 12 * bool(self._heading))
        self._links = Links(network, self.layout)
        self._legend_y = self.layout.bottom + 16

    def document(self, values: list[str]) -> str:
        parts = list(self._titles())
        for band in self.layout.bands:
            parts += [*self._panels(band), *self._links.draw(band), *self._captions(band)]
        parts += self._legend()
        return svg.document(self.title, self.layout.width, self._legend_y + 52, parts + values)

    def values(self, example: Example | None, wrap: Wrap = lambda column, cell, markup: markup) -> list[str]:
        parts = []
        for column in self.layout.columns:
            if column.heat:
                values = example and example.output_of(column.name)
                parts.append(wrap(column, None, column.heat.draw(values, column.x, column.y)))
            parts += [
                wrap(column, cell, circle) for cell, circle in enumerate(self._circles(column, example))
            ]
        parts += self._names(example)
        if example:
            loss = f"loss {figure(example.values['loss'], 4)}" if "loss" in example.values else ""
            words = ", ".join(filter(None, [example.caption, loss]))
            parts.append(
                svg.text(words, self.layout.width - MARGIN, self.layout.bottom - 12, 13, "end", svg.MUTED)
            )
        return parts

    def _titles(self) -> Iterator[str]:
        for count, words in enumerate(self._heading):
            is_name = not count and bool(self._network.spec.name)
            size, ink = (22, svg.INK) if is_name else (14, svg.MUTED)
            line = svg.fitted(words, size, self.layout.width - 2 * MARGIN, is_name)
            yield svg.text(line, MARGIN, MARGIN + 26 * count, size, "start", ink, is_name)

    def _panels(self, band: Band) -> Iterator[str]:
        for column in band.columns:
            if column.circles:
                left, size = column.x - column.width / 2, {"width": column.width, "height": column.height}
                yield svg.element("rect", x=left, y=column.top, **size, rx=column.width / 2, fill="#f1f4f7")
            elif column.is_gap:
                for offset in (-13, 0, 13):
                    yield svg.element("circle", cx=column.x + offset, cy=column.y, r=3, fill=svg.MUTED)

    def _captions(self, band: Band) -> Iterator[str]:
        scale = self.layout.scale
        for column in band.columns:
            name, *notes = column.captions
            yield svg.text(name, column.x, band.captions_y, NAME_SIZE, bold=True)
            for count, note in enumerate(notes, 1):
                yield svg.text(
                    note, column.x, band.captions_y + count * CAPTION_LINE, NOTE_SIZE, fill=svg.MUTED
                )
            bias = self._network.weights.get(f"{column.name}.bias")
            for cell in range(column.circles) if scale.has_figures and bias is not None else ():
                y = column.circle_y(cell, scale) + scale.radius + 10
                yield svg.text(f"b {short(bias[cell])}", column.x, y, 11, fill=svg.MUTED)  # type: ignore[index]

    def _circles(self, column: Column, example: Example | None) -> Iterator[str]:
        scale = self.layout.scale
        for cell in range(column.circles):
            y, fill, words = column.circle_y(cell, scale), "#fff", ""
            if example:
                values = example.output_of(column.name)
                level = int(colours.levels(values, max(colours.peak_of(values), 1))[cell])
                fill, shown = colours.shade(level), short(values[cell])
                size = min(0.62 * scale.radius, (2 * scale.radius - 4) / svg.text_width(shown, 1))
                words = svg.text(shown, column.x, y, size, fill="#fff" if colours.is_dark(level) else svg.INK)
            outline: svg.Attributes = {"stroke": svg.INK, "stroke_width": 1.3}
            yield svg.element("circle", cx=column.x, cy=y, r=scale.radius, fill=fill, **outline) + words

    def _names(self, example: Example | None) -> Iterator[str]:
        first, *_, last = self.layout.columns
        for cell, name in enumerate(first.names):
            yield svg.text(
                name, first.x - first.width / 2 - 8, first.circle_y(cell, self.layout.scale), 15, "end"
            )
        target = example.values.get("target") if example else None
        for cell in range(last.circles):
            x, y = last.x + last.width / 2 + 8, last.circle_y(cell, self.layout.scale)
            apart = 8 if last.names and target is not None else 0
            if last.names:
                yield svg.text(last.names[cell], x, y - apart, 15, "start")
            if target is not None:
                yield svg.text(f"target {short(target[cell])}", x, y + apart, 12, "start", svg.MUTED)

    def _legend(self) -> Iterator[str]:
        y, x, links = self._legend_y, float(MARGIN), self._links
        yield svg.path("M", MARGIN, y - 14, "H", self.layout.width - MARGIN, stroke=colours.EMPTY)
        if links.peak is not None:
            yield svg.text("weight", x, y + 6, 13, "start")
            for count, share in enumerate((-1, -0.25, 0.25, 1)):
                left, weight = x + 58 + 48 * count, share * links.peak
                yield edge(weight, links.peak, links.thickest, "M", left, y + 6, "h", 34)
                yield svg.text(figure(weight, 2), left + 17, y + 25, 11, fill=svg.MUTED)
            x += 280
        if shaded := ["value"] * self._has_values + ["W"] * links.has_weight_maps:
            words = ", ".join(shaded)
            yield svg.text(words, x, y + 6, 13, "start")
            x += svg.text_width(words, 13) + 14
            for count, level in enumerate(range(-colours.STEPS, colours.STEPS + 1)):
                fill = colours.shade(level)
                yield svg.element(
                    "rect", x=x + 8 * count, y=y, width=8, height=12, fill=fill, shape_rendering="crispEdges"
                )
            for offset, words, anchor in (
                (0, "negative", "start"),
                (100, "0", "middle"),
                (200, "positive", "end"),
            ):
                yield svg.text(words, x + offset, y + 25, 11, anchor, svg.MUTED)
