"""One HTML file that needs no other: a reader picks a row, and points at a neuron to see its sum."""

import json
from functools import cache
from html import escape
from importlib import resources
from itertools import chain, islice
from string import Template
from typing import NamedTuple

from nnspec.checks.classes import class_names, is_classifier, winners
from nnspec.ir.memory import Buffer
from nnspec.ir.names import Output
from nnspec.views.draw import svg
from nnspec.views.draw.columns import Column
from nnspec.views.draw.scene import Scene
from nnspec.views.draw.windows import windowed_sums
from nnspec.views.explain.document import Line, Working, as_list, line
from nnspec.views.explain.example import Candidates, Example
from nnspec.views.explain.forward import summary
from nnspec.views.explain.integers import sums_of
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import figure, printable, translate
from nnspec.views.explain.selection import MOST_TERMS
from nnspec.views.explain.text import workings
from nnspec.views.explain.timeline import word

MOST_ROWS, _MOST_CHARACTERS, _LONGEST_STATISTIC, _MOST_VALUES_IN_A_LABEL = 100, 2_000_000, 80, 8
_MOST_CELLS_A_ROW, _LARGEST_DETAILED_INPUT = 2_000, 256
"""Heat maps answer cell by cell, the smallest first, until this many cells do."""


class _Row(NamedTuple):
    label: str
    outcome: str
    markup: str


def page(scene: Scene, rows: Candidates | None, chosen: int, digits: int) -> str:
    sheets = _sheets(scene, rows, chosen, digits) if rows else {}
    shown = sheets[chosen].markup if sheets else "\n".join(scene.values(None))
    is_cut = rows is not None and len(sheets) < len(rows)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    hint = "Point at a neuron, or reach it with Tab and the arrow keys, to see its sum. A click or a tap holds it."
    if not rows:
        hint = "Draw this network with an input, or give it a record, to see its sums."
    return Template(template).substitute(
        title=escape(scene.title),
        hidden="" if len(sheets) > 1 or is_cut else "hidden",
        options="".join(_option(each, row == chosen) for row, each in sheets.items()),
        more=f"This page holds rows {min(sheets):,} to {max(sheets):,}." if is_cut else "",
        picture=scene.document([svg.element("g", shown, id="values")]),
        sheets="\n".join(
            f"<template><svg>{each.markup}</svg></template>" for row, each in sheets.items() if row != chosen
        ),
        hint=hint,
    )


def _sheets(scene: Scene, rows: Candidates, chosen: int, digits: int) -> dict[int, _Row]:
    """The chosen row, those after it and then those before it, until the page would grow too large."""
    sheets, size = {}, 0
    for row in islice(chain(range(chosen, len(rows) + 1), range(chosen - 1, 0, -1)), MOST_ROWS):
        example = Example(rows, row, digits)
        sheets[row] = _Row(_label(example, row), _outcome(example), _sheet(scene, example))
        if (size := size + len(sheets[row].markup)) > _MOST_CHARACTERS:
            break
    return dict(sorted(sheets.items()))


def _option(row: _Row, is_chosen: bool) -> str:
    return (
        f'<option data-outcome="{escape(row.outcome)}"{" selected" * is_chosen}>{escape(row.label)}</option>'
    )


def _label(example: Example, row: int) -> str:
    """A row goes by its values and its class. Its number comes last, since it would pass for one of them."""
    table = example.network.names
    inputs = [(given, example.values[given.name]) for given in table.inputs]
    classes = [_class_name(example, each) for each in table.outputs if is_classifier(example.network, each)]
    result = f" → {', '.join(classes)}" if classes else ""
    if sum(own.size for _, own in inputs) > _MOST_VALUES_IN_A_LABEL:
        return f"row {row:,}{result}"
    values = (
        word(given, value) if given.tokens else figure(value, 4)
        for given, own in inputs
        for value in own.flat
    )
    return f"{', '.join(values)}{result} (row {row:,})"


def _outcome(example: Example) -> str:
    """The outputs in words, which stay in sight however the picture is zoomed."""
    said = []
    for output in example.network.names.outputs:
        if is_classifier(example.network, output):
            said.append(f"{output.key}: class {_class_name(example, output)}")
        elif (values := example.values[output.name].ravel()).size <= _MOST_VALUES_IN_A_LABEL:
            said.append(f"{output.key}: {as_list(values, lambda value: figure(value, 4))}")
    return "; ".join(said)


def _winner(example: Example, output: Output) -> int:
    values = example.values[output.name][None]
    scaling = example.network.names.scalings.get(output.name)
    return int(winners(scaling.real(values, example.network.dtype) if scaling else values, output)[0])


def _class_name(example: Example, output: Output) -> str:
    return printable(class_names(output)[_winner(example, output)], 60)


def _sheet(scene: Scene, example: Example) -> str:
    nodes = {column.name: column.node for column in scene.layout.columns if column.node}
    sums = cache(lambda name: sums_of(LayerValues(example, nodes[name]), MOST_TERMS))
    columns, table = scene.layout.columns, example.network.names
    windows = _windows(columns, example)
    detailed = _detailed([each for each in columns if id(each) not in windows])
    winning = {
        (output.source, _winner(example, output))
        for output in table.outputs
        if is_classifier(example.network, output) and output.shape != (1,)
    }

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
            assert column.view
            wins = (column.trace_name, cell) in winning
            label, value = example.label(column.view.buffer, cell), column.values(example).flat[cell]
            return svg.element(
                "g",
                markup,
                tabindex=0,
                role="button",
                aria_label=f"{translate(label)}: {example.figure(value)}{', the largest' * wins}",
                data_sum=working(column, cell),
                data_neuron=f"{column.name} {cell}",
                data_wins="" if wins else None,
            )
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
        return svg.element(
            "g",
            markup,
            tabindex=0,
            role="group",
            aria_label=f"{column.name}: {about}",
            data_sum=said,
            data_windows=windows.get(id(column)),
        )

    return "\n".join(scene.values(example, wrap))


def _windows(columns: list[Column], example: Example) -> dict[int, str]:
    """By each column's `id`, from the first convolution on, while the page has room."""
    found, size = {}, 0
    for column in columns:
        if size < _MOST_CHARACTERS // 2 and (sums := windowed_sums(column, columns, example)):
            found[id(column)] = text = json.dumps(sums, ensure_ascii=False, separators=(",", ":"))
            size += len(text)
    return found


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
