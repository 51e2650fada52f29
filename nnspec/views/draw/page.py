"""One HTML file that needs no other: a reader picks a row, and points at a neuron to see its sum."""

from functools import cache
from html import escape
from importlib import resources
from string import Template

from nnspec.network import BaseNetwork
from nnspec.views.draw import svg
from nnspec.views.draw.layout import Column
from nnspec.views.draw.scene import Scene
from nnspec.views.explain.cells import Cells
from nnspec.views.explain.choice import MOST_TERMS
from nnspec.views.explain.document import Working, line
from nnspec.views.explain.example import Example, Rows
from nnspec.views.explain.forward import summary
from nnspec.views.explain.notation import figure, translate
from nnspec.views.explain.sums import Sums
from nnspec.views.explain.text import workings

_MOST_ROWS, _MOST_CHARACTERS = 100, 2_000_000
_MOST_CELLS_A_ROW = 2_000
"""Heat maps answer cell by cell, the smallest first, until this many cells do."""


def page(network: BaseNetwork, scene: Scene, rows: Rows | None, first: int, digits: int) -> str:
    """Rows from `first` on, until the page would grow too large."""
    sheets, options, size = [], [], 0
    for row in range(first, min(first + _MOST_ROWS, len(rows) + 1)) if rows else ():
        assert rows
        sheets.append(_sheet(scene, Example(network, rows, row, digits)))
        values = [figure(value, 4) for value in rows.inputs[row - 1].flat[:9]]
        options.append(f"<option>{row:,}{': ' + ', '.join(values) if len(values) < 9 else ''}</option>")
        if (size := size + len(sheets[-1])) > _MOST_CHARACTERS:
            break
    more = f"{len(sheets):,} of {len(rows):,} rows" if rows and len(sheets) < len(rows) else ""
    hint = "Point at a neuron, or reach it with Tab, to see its sum."
    return Template(
        resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    ).substitute(
        title=escape(scene.title),
        hidden="" if len(sheets) > 1 or more else "hidden",
        options="".join(options),
        more=more,
        picture=scene.document(['<g id="values">', *(sheets[:1] or scene.values(None)), "</g>"]),
        sheets="\n".join(f"<template><svg>{sheet}</svg></template>" for sheet in sheets[1:]),
        hint=hint if rows else "Draw this network with an input, or give it a record, to see its sums.",
    )


def _sheet(scene: Scene, example: Example) -> str:
    nodes = {column.name: column.node for column in scene.layout.columns if column.node}
    sums = cache(lambda name: Sums(Cells(example, nodes[name]), MOST_TERMS))
    detailed = _detailed(scene.layout.columns)

    def working(column: Column, cell: int) -> str:
        label = example.label(column.name, cell)
        if not column.node:
            lines = [line("x", example.figure(example.values["input"].flat[cell]))]
        else:
            stages = sums(column.name).of_layer(cell), sums(column.name).of_activation(cell)
            lines = [line for worked in stages for line in (*dict.fromkeys(worked.statistics), *worked.lines)]
        return "\n".join(workings([Working(label, lines)]))

    def wrap(column: Column, cell: int | None, markup: str) -> str:
        if cell is not None:
            said = working(column, cell)
            return svg.element("g", markup, tabindex=0, data_sum=said, data_neuron=f"{column.name} {cell}")
        assert column.heat
        values = example.output_of(column.name)
        about = translate(summary(column.node)) if column.node else column.captions[1]
        strongest = int(abs(values).argmax())
        said = f"{column.name}: {about}. The value farthest from zero:\n{working(column, strongest)}"
        for cell, (x, y, width, height) in (
            column.heat.boxes(column.x, column.y) if column.name in detailed else ()
        ):
            markup += svg.element(
                "rect", x=x, y=y, width=width, height=height, data_sum=working(column, cell)
            )
        return svg.element("g", markup, tabindex=0, data_sum=said)

    return "\n".join(scene.values(example, wrap))


def _detailed(columns: list[Column]) -> set[str]:
    names, cells = set(), 0
    for size, name in sorted(
        (column.heat.cells.size, column.name) for column in columns if column.heat and column.node
    ):
        if (cells := cells + size) <= _MOST_CELLS_A_ROW:
            names.add(name)
    return names
