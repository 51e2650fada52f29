"""The line under a picture that says what its colours and arrows mean."""

from collections.abc import Iterator

from nnspec.views.draw import colours, svg
from nnspec.views.draw.heat import padding
from nnspec.views.draw.layout import MARGIN, Layout
from nnspec.views.draw.links import Links, edge
from nnspec.views.draw.winners import ring
from nnspec.views.explain.notation import figure

HEIGHT = 66
_SWATCH = 7


def legend(links: Links, layout: Layout, has_values: bool, has_rings: bool) -> Iterator[str]:
    top, width, is_backward = layout.bottom, layout.width, links.is_backward
    x, y = float(MARGIN), top + 20
    yield svg.path("M", MARGIN, top, "H", width - MARGIN, stroke=colours.EMPTY)
    if links.peak is not None:
        yield svg.text("∂L/∂W" if is_backward else "weight", x, y, 13, "start")
        for count, share in enumerate((-1, -0.25, 0.25, 1)):
            left, weight = x + 54 + 48 * count, share * links.peak
            yield edge(weight, links.peak, links.thickest, "M", left, y, "h", 34)
            yield svg.text(
                figure(weight, 2 if links.peak < 100 else 3), left + 17, y + 19, 11, fill=svg.MUTED
            )
        x += 260
    shaded = {"gradient": True} if is_backward else {"value": has_values, "W": links.has_weight_maps}
    if label := ", ".join(word for word, is_shown in shaded.items() if is_shown):
        yield svg.text(label, x, y, 13, "start")
        x += svg.text_width(label, 13) + 10
        yield from _shades(x, y)
        x += _SWATCH * (2 * colours.STEPS + 1) + 28
    if links.has_skips:
        yield svg.text("skip", x, y, 13, "start")
        yield svg.path(
            "M", x + 36, y + 8, "v -6 q 0 -8 8 -8 h 16 q 8 0 8 8", stroke=svg.INK, stroke_width=1.8
        )
        yield svg.path("M", x + 68, y + 10, "l -4 -8 h 8 z", fill=svg.INK)
        x += 96
    if any(column.heat and column.heat.has_border for column in layout.columns):
        yield padding(x, y - 8, 16, 16, 8, 8) + svg.text("padding", x + 22, y, 13, "start")
        x += 96
    if has_rings:
        yield ring(x + 8, y, 7) + svg.text("largest", x + 22, y, 13, "start")


def _shades(x: float, y: float) -> Iterator[str]:
    levels = range(-colours.STEPS, colours.STEPS + 1)
    for count, level in enumerate(levels):
        box: svg.Attributes = {"x": x + _SWATCH * count, "y": y - 6, "width": _SWATCH, "height": 12}
        yield svg.element("rect", **box, fill=colours.shade(level), shape_rendering="crispEdges")
    for share, label, anchor in ((0, "negative", "start"), (0.5, "0", "middle"), (1, "positive", "end")):
        yield svg.text(label, x + share * _SWATCH * len(levels), y + 19, 11, anchor, svg.MUTED)
