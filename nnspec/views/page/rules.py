"""The colours and limits that a page's scripts share with `draw`, `plot` and `explain`."""

from nnspec.views import plot
from nnspec.views.draw import colours, heat, svg
from nnspec.views.explain.selection import MOST_TERMS_OF_A_CHOSEN_NEURON
from nnspec.views.explain.working import DEEPEST
from nnspec.views.plot import panels
from nnspec.views.plot.sweep import MARGIN, POINTS, WITHOUT_ROWS


def rules() -> dict[str, object]:
    levels = range(-colours.STEPS, colours.STEPS + 1)
    return {
        "ink": svg.INK,
        "muted": svg.MUTED,
        "outline": svg.OUTLINE,
        "rule": svg.RULE,
        "negative": colours.NEGATIVE,
        "positive": colours.POSITIVE,
        "shades": [*map(colours.shade, levels)],
        "inks": [*map(colours.ink_on, levels)],
        "palette": panels.PALETTE,
        "tints": [*map(panels.tint, range(len(panels.PALETTE)))],
        "dashes": panels.DASHES,
        "bands": panels.BANDS,
        "pole": panels.POLE,
        "margin": MARGIN,
        "withoutRows": WITHOUT_ROWS[1],
        "mostPoints": {axes: most for axes, (_, most) in POINTS.items()},
        "mostUnits": plot.MOST_UNITS,
        "mostLargeMaps": plot.MOST_LARGE_MAPS,
        "smallestWrittenCell": heat.SMALLEST_WRITTEN_CELL,
        "deepest": DEEPEST,
        "mostTerms": MOST_TERMS_OF_A_CHOSEN_NEURON,
    }
