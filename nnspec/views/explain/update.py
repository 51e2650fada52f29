"""The step of gradient descent that follows from one row's gradients.

It has the bits of `train` with `sgd`, for a batch of this row alone.
"""

from collections.abc import Iterator

import numpy as np

from nnspec.errors import InputError, quoted
from nnspec.training.optimizers import Sgd
from nnspec.views.explain.definitions import trainable, wording_of
from nnspec.views.explain.document import Line, Prose, Section, Working, Workings, arrays, formulas, gap, line
from nnspec.views.explain.example import Example, slot_place
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import abridged, verbatim
from nnspec.views.explain.selection import MOST_TERMS, Selection, Shown
from nnspec.views.explain.sums import Cell, Sums
from nnspec.views.explain.terms import Term


def require_rate(rate: object) -> None:
    if isinstance(rate, bool) or not isinstance(rate, int | float | np.number) or not 0 < float(rate) < 1e30:
        raise InputError(f"the rate must be a positive number, such as 0.1, not {quoted(rate)}")


def update_sections(example: Example, selection: Selection, rate: float) -> Iterator[Section]:
    eta = example.figure(rounded := example.network.dtype.type(rate))
    rules = formulas([line("η", eta), Line("new p", "p − η · ∂L/∂p")])
    yield Section("A step of gradient descent", [Prose("For each parameter p that trains:"), rules])
    for shown in (each for each in selection.layers if isinstance(each, Shown)):
        items, results, used = list[Working](), {}, _used(example, shown, selection)
        for buffer, (name, slot) in trainable(example, shown.node).items():
            old, slopes = example.arrays[buffer].ravel(), example.gradients[buffer].ravel()
            with np.errstate(over="ignore"):
                Sgd(new := old.copy(), float(rounded), momentum=0)(slopes.copy())
            if selection.has_matrices:
                results[f"new {name}"] = slot.view.array(new)
            cells = abridged(old.size, MOST_TERMS) if used is None else [c for b, c in used if b is buffer]
            for cell in cells:
                if cell is None:
                    items.append(gap(old.size, cells, "values"))
                    continue
                own = name + slot_place(slot, cell)
                slope = Term(f"∂L/∂{own}") if example.is_worksheet else example.figure(slopes[cell])
                if not items or not items[-1].lines:
                    items.append(Working("", []))
                step = example.figure(old[cell]) - eta * slope
                items[-1].lines.append(line(f"new {own}", step, example.result(new[cell])))
        if items:
            title = f"Update of layer {verbatim(shown.node.name)}"
            yield Section(title, [Workings(items), *arrays(results, example.result)])


def _used(example: Example, shown: Shown, selection: Selection) -> list[Cell] | None:
    """The parameters' cells in the sums of the neurons that were asked for, if any were."""
    if selection.has_matrices or wording_of(example.network, shown.node).parts:
        return None
    sums = Sums(LayerValues(example, shown.node), selection.most_terms)
    used = {each for cell in shown.cells if cell is not None for each in sums.of_layer(cell).parameters}
    return sorted(used, key=lambda each: each[1])
