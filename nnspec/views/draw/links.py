"""What lies between the columns: weights as lines or heat maps, arrows, and skip connections."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product

from nnspec.arrays import shape_text
from nnspec.typing import Array
from nnspec.views.draw import colours, svg
from nnspec.views.draw.columns import WEIGHT_MAP_SIDE, Column, Scale, has_weight_map, link_kind
from nnspec.views.draw.heat import HeatMap
from nnspec.views.draw.layout import Band, Layout, Link, Skip, far_sources
from nnspec.views.draw.marks import Mark

_ARROW = "#7b8794"
_FAN = 7
"""How many lines stand for a heat map's end of a dense layer."""


def edge(weight: float, peak: float, thickest: float, *outline: str | float) -> str:
    strength = abs(weight) / (peak or 1)
    width, opacity = 0.5 + thickest * strength, 0.4 + 0.5 * strength
    return svg.path(
        *outline, stroke=_colour(weight), stroke_width=width, stroke_opacity=opacity, stroke_linecap="round"
    )


class Links:
    def __init__(
        self,
        weights: Mapping[str, Array],
        layout: Layout,
        written: Callable[[float], str],
        is_backward: bool,
        mark: Mark,
    ) -> None:
        """On the way back `weights` are their gradients, and the arrows turn round."""
        self._weights, self._layout, self._written, self.is_backward = weights, layout, written, is_backward
        self._mark = mark
        self.symbol = "∂L/∂{}" if is_backward else "{}"
        pairs = [(link.before, link.column) for band in layout.bands for link in band.links]
        drawn = [self._by_neuron(column) for before, column in pairs if link_kind(before, column) == "edges"]
        self.peak = max(map(colours.peak_of, drawn), default=None)
        """The largest weight that is drawn as a line."""
        self.thickest = 4.5 if layout.scale.has_figures else 2.5
        self.has_skips = any(band.skips for band in layout.bands)
        self.has_weight_maps = any(has_weight_map(*pair, layout.scale) for pair in pairs)

    def draw(self, band: Band) -> Iterator[str]:
        scale = self._layout.scale
        for link in band.links:
            before, column, _ = link
            kind = link_kind(before, column)
            if kind == "edges":
                yield from self._edges(before, column, scale)
            elif kind == "wires" and not (link.turns and column.sources[1:] and column.circles > 1):
                for cell in range(column.circles):
                    yield self._arrow(
                        link, scale.radius, scale.radius, column.circle_y(cell, scale) - column.y, 1.2
                    )
            elif kind == "funnel":
                yield _funnel(before, column, scale)
            elif kind != "nothing":
                yield self._arrow(link, before.width / 2 + 6, column.width / 2 + 6, 0, 2)
            if has_weight_map(before, column, scale):
                yield self._weight_map(link, is_on_card=kind == "funnel")
            if far := far_sources(band.columns, before, column):
                yield _stub(column, far, self.is_backward)
        yield from (_skip(skip, self.is_backward) for skip in band.skips)

    def parameter(self, column: Column, field: str) -> Array:
        assert column.node
        return column.node.slots[field].array(self._weights)

    def _by_neuron(self, column: Column) -> Array:
        assert column.node
        return column.node.slots["weights"].by_neuron(self.parameter(column, "weights"))

    def _edges(self, before: Column, column: Column, scale: Scale) -> Iterator[str]:
        left, right, labels = before.x + scale.radius, column.x - scale.radius, []
        # At this share of their length all the lines are equally far apart.
        share = 1 / (max(min(before.circles, column.circles), 2) + 1)
        share = share if column.circles <= before.circles else 1 - share
        assert column.node
        slot, x = column.node.slots["weights"], left + share * (right - left)
        view, peak = slot.view.transpose((1, 0)) if slot.transposed else slot.view, self.peak or 0
        for cell, weights in enumerate(self._by_neuron(column).tolist()):
            end, lines, tags = column.circle_y(cell, scale), "", ""
            for source, weight in enumerate(weights):
                start = before.circle_y(source, scale)
                mark = partial(self._mark, array=view.buffer, cell=view.place((cell, source)))
                line = edge(weight, peak, self.thickest, "M", left, start, "L", right, end)
                lines += mark(line, "edge", peak=peak, thickest=self.thickest)
                if scale.has_figures:
                    y = start + share * (end - start)
                    tags += mark(_tag(weight, self._written(weight), x, y), "tag", x=x, y=y)
            yield svg.element("g", lines, data_to=f"{column.name} {cell}")
            labels += [svg.element("g", tags, data_to=f"{column.name} {cell}")] if tags else []
        yield from labels

    def _weight_map(self, link: Link, is_on_card: bool) -> str:
        """On a card in front of a funnel, or else above an arrow."""
        before, column, turns = link
        assert column.node and column.kernels
        weights = self.parameter(column, "weights")
        heat = HeatMap.of(weights.shape, WEIGHT_MAP_SIDE - 16, 3) if is_on_card else column.kernels
        label = svg.fitted(f"{self.symbol.format('W')} {shape_text(weights.shape)}", 12, WEIGHT_MAP_SIDE + 36)
        view = column.node.slots["weights"].view
        draw = partial(
            heat.in_buffer_of(view).draw,
            self._weights[view.buffer.name],
            mark=partial(self._mark, array=view.buffer),
        )
        is_turning = turns and not is_on_card and abs(before.y - column.y) > 1
        x = (before.x + (turns[-1].end if is_turning else before.width / 2) + column.x - column.width / 2) / 2
        if not is_on_card:
            caption = svg.text(label, x, column.y + 15, 12, fill=svg.MUTED)
            if len(heat.cells) < heat.channels:
                caption += svg.text(
                    f"{len(heat.cells)} of {heat.channels:,}", x, column.y + 31, 12, fill=svg.MUTED
                )
            elif "bias" in column.node.slots and (bias := self.parameter(column, "bias")).size <= 4:
                label = f"{self.symbol.format('b')} {', '.join(map(self._written, bias.ravel().tolist()))}"
                lines = enumerate(svg.wrapped(label, 12, WEIGHT_MAP_SIDE + 36, 2))
                texts = (svg.text(line, x, column.y + 31 + 16 * n, 12, fill=svg.MUTED) for n, line in lines)
                caption += self._mark("".join(texts), "biases", array=column.node.slots["bias"].view.buffer)
            kernels = draw(x, column.y - heat.height / 2 - 12)
            return svg.element("g", kernels, data_kernels=column.name) + caption
        width = max(heat.width, svg.text_width(label, 12)) + 12
        y = (before.y + column.y) / 2
        card = _card(x, y, width, heat.height + 32, 5, svg.RULE)
        caption = svg.text(label, x, y + heat.height / 2 + 3, 12, fill=svg.MUTED)
        return card + draw(x, y - 10) + caption

    def _arrow(self, link: Link, leaving: float, arriving: float, lowered: float, width: float) -> str:
        """It ends this far from the middles of its columns, and runs this far below them."""
        before, column, turns = link
        head, start, end, y = 3 + width, before.x + leaving, column.x - arriving, before.y + lowered
        outline: list[str | float] = ["M", start + head * self.is_backward, y]
        for turn in turns:
            left, right = before.x + max(turn.start, leaving), min(before.x + turn.end, end - 2 * head)
            middle = (left + right) / 2
            outline += ("H", left, "C", middle, y, middle, y := turn.y + lowered, right, y)
        shaft = svg.path(
            *outline, "H", end - head * (not self.is_backward), stroke=_ARROW, stroke_width=width
        )
        x, y, back = (start, before.y + lowered, 2 * head) if self.is_backward else (end, y, -2 * head)
        return shaft + svg.path("M", x, y, "l", back, -head, "v", 2 * head, "z", fill=_ARROW)


def _colour(weight: float) -> str:
    return colours.POSITIVE if weight > 0 else colours.NEGATIVE if weight < 0 else svg.RULE


def _card(x: float, y: float, width: float, height: float, radius: float, outline: str) -> str:
    box: svg.Attributes = {"x": x - width / 2, "y": y - height / 2, "width": width, "height": height}
    return svg.element("rect", **box, rx=radius, fill="#fff", stroke=outline)


def _tag(weight: float, label: str, x: float, y: float) -> str:
    return _card(x, y, svg.text_width(label, 12) + 8, 16, 8, _colour(weight)) + svg.text(label, x, y, 12)


def _head_down(x: float, y: float) -> str:
    return svg.path("M", x, y, "l", -5, -10, "h", 10, "z", fill=svg.INK)


def _funnel(before: Column, column: Column, scale: Scale) -> str:
    """Every value to every neuron."""

    def ends(side: Column, direction: int) -> list[tuple[float, float]]:
        if side.circles:
            return [(side.x + direction * scale.radius, side.circle_y(n, scale)) for n in range(side.circles)]
        x = side.x + direction * side.width / 2
        return [(x, side.top + side.height * (n + 0.5) / _FAN) for n in range(_FAN)]

    outline: list[str | float] = []
    for start, end in product(ends(before, 1), ends(column, -1)):
        outline += ("M", *start, *end)
    return svg.path(*outline, stroke=svg.RULE, stroke_width=0.6)


def _skip_line(*outline: str | float) -> str:
    """A line with a white edge, so that where two cross one passes over the other."""
    halo = svg.path(*outline, stroke="#fff", stroke_width=7)
    return halo + svg.path(*outline, stroke=svg.INK, stroke_width=1.8)


def _skip(skip: Skip, is_backward: bool) -> str:
    start, outline, heads = skip.source.x + 8, list[str | float](), ""
    for reader in skip.readers:
        end = reader.x - 8
        over = ("V", skip.y + 10, "q 0 -10 10 -10 H", end - 10, "q 10 0 10 10 V", reader.top - 4)
        outline += ("M", start, skip.source.top - 4, *over)
        heads += _head_down(end, reader.top - 1)
    return _skip_line(*outline) + (_head_down(start, skip.source.top - 1) if is_backward else heads)


def _stub(column: Column, sources: list[str], is_backward: bool) -> str:
    """A skip from another band, or from a layer that is left out."""
    label = f"{'to' if is_backward else 'from'} {', '.join(sources[:4])}"
    label = svg.fitted(label, 11, max(column.width, column.caption_width) + 12)
    shaft = svg.path("M", column.x - 8, column.top - 18, "v", 14, stroke=svg.INK, stroke_width=1.8)
    head = "" if is_backward else _head_down(column.x - 8, column.top - 1)
    return shaft + head + svg.text(label, column.x, column.top - 27, 11)
