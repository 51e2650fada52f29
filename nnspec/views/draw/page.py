"""One HTML file that needs no other: a reader picks a row, and points at a neuron to see its sum."""

from functools import cache
from html import escape
from importlib import resources
from itertools import chain, islice
from string import Template

from nnspec.ir.memory import Buffer
from nnspec.views.draw import svg
from nnspec.views.draw.columns import Column
from nnspec.views.draw.scene import Scene
from nnspec.views.explain.document import Line, Working, line
from nnspec.views.explain.example import Candidates, Example
from nnspec.views.explain.forward import summary
from nnspec.views.explain.integers import sums_of
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import figure, translate
from nnspec.views.explain.selection import MOST_TERMS
from nnspec.views.explain.text import workings
from nnspec.views.explain.timeline import word

MOST_ROWS, _MOST_CHARACTERS, _LONGEST_STATISTIC = 100, 2_000_000, 80
_MOST_CELLS_A_ROW, _LARGEST_DETAILED_INPUT = 2_000, 256
"""Heat maps answer cell by cell, the smallest first, until this many cells do."""


def page(scene: Scene, rows: Candidates | None, chosen: int, digits: int) -> str:
    sheets = _sheets(scene, rows, chosen, digits) if rows else {}
    shown = sheets.get(chosen) or "\n".join(scene.values(None))
    is_cut = rows is not None and len(sheets) < len(rows)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    hint = "Point at a neuron, or reach it with Tab, to see its sum."
    if not rows:
        hint = "Draw this network with an input, or give it a record, to see its sums."
    return Template(template).substitute(
        title=escape(scene.title),
        hidden="" if len(sheets) > 1 or is_cut else "hidden",
        options="".join(_option(rows, row, row == chosen) for row in sheets) if rows else "",
        more=f"This page holds rows {min(sheets):,} to {max(sheets):,}." if is_cut else "",
        picture=scene.document([svg.element("g", shown, id="values")]),
        sheets="\n".join(f"<template><svg>{sheets[row]}</svg></template>" for row in sheets if row != chosen),
        hint=hint,
    )


def _sheets(scene: Scene, rows: Candidates, chosen: int, digits: int) -> dict[int, str]:
    """The chosen row, those after it and then those before it, until the page would grow too large."""
    sheets, size = {}, 0
    for row in islice(chain(range(chosen, len(rows) + 1), range(chosen - 1, 0, -1)), MOST_ROWS):
        sheets[row] = _sheet(scene, Example(rows, row, digits))
        if (size := size + len(sheets[row])) > _MOST_CHARACTERS:
            break
    return dict(sorted(sheets.items()))


def _option(rows: Candidates, row: int, is_chosen: bool) -> str:
    inputs, values = rows.one(row)[0], ""
    if sum(own.size for own in inputs.values()) <= 8:
        values = ": " + ", ".join(
            escape(word(given, value)) if given.tokens else figure(value, 4)
            for given in rows.network.names.inputs
            for value in inputs[given.name].flat
        )
    return f"<option{' selected' if is_chosen else ''}>{row:,}{values}</option>"


def _sheet(scene: Scene, example: Example) -> str:
    nodes = {column.name: column.node for column in scene.layout.columns if column.node}
    sums = cache(lambda name: sums_of(LayerValues(example, nodes[name]), MOST_TERMS))
    detailed = _detailed(scene.layout.columns)

    def working(column: Column, cell: int, part: Buffer | None = None) -> str:
        assert column.view
        label = example.label(buffer := part or column.view.buffer, cell)
        if not column.node:
            lines = [line("x", example.figure(column.values(example).flat[cell]))]
        else:
            lines = []
            for worked in sums(column.name).of_cell(buffer, cell):
                lines += (*map(_brief, dict.fromkeys(worked.statistics)), *worked.lines)
        return "\n".join(workings([Working(label, lines)]))

    def wrap(column: Column, cell: int | None, markup: str) -> str:
        if cell is not None:
            said = working(column, cell)
            return svg.element("g", markup, tabindex=0, data_sum=said, data_neuron=f"{column.name} {cell}")
        about = translate(summary(column.node)) if column.node else column.captions[-1]
        strongest = int(abs(column.centred(example)).argmax())
        said = f"{column.name}: {about}. The value farthest from zero:\n{working(column, strongest)}"
        if column.name in detailed:
            markup += "".join(
                svg.element(
                    "rect", x=x, y=y, width=width, height=height, data_sum=working(column, cell, part)
                )
                for part, cell, (x, y, width, height) in column.boxes()
            )
        return svg.element("g", markup, tabindex=0, data_sum=said)

    return "\n".join(scene.values(example, wrap))


def _brief(statistic: Line) -> Line:
    """Only its value, if its working would push the neuron's own out of sight."""
    left, right = statistic
    return statistic if len(right) <= _LONGEST_STATISTIC else Line(left, right.rpartition(" = ")[2])


def _detailed(columns: list[Column]) -> set[str]:
    names, cells = set(), 0
    for size, name, is_layer in sorted((c.cell_count, c.name, bool(c.node)) for c in columns if c.has_cells):
        if is_layer or size <= _LARGEST_DETAILED_INPUT:
            if (cells := cells + size) > _MOST_CELLS_A_ROW:
                break
            names.add(name)
    return names
