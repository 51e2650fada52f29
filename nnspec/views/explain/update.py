"""The step of gradient descent that follows from one row's gradients."""

import numpy as np

from nnspec.arrays import index_text
from nnspec.errors import InputError, quoted
from nnspec.training.optimizers import Sgd
from nnspec.typing import Array
from nnspec.views.explain.definitions import wording_of
from nnspec.views.explain.document import (
    Block,
    Line,
    Prose,
    Section,
    Working,
    Workings,
    arrays,
    formulas,
    gap,
    line,
)
from nnspec.views.explain.example import Example, slot_index
from nnspec.views.explain.layer_values import LayerValues
from nnspec.views.explain.notation import abridged, as_symbol, verbatim
from nnspec.views.explain.selection import MOST_TERMS, Selection, Shown
from nnspec.views.explain.stages import stages_of
from nnspec.views.explain.sums import Sums
from nnspec.views.explain.terms import Term


def require_rate(rate: object) -> None:
    if isinstance(rate, bool) or not isinstance(rate, int | float | np.number) or not 0 < float(rate) < 1e30:
        raise InputError(f"the rate must be a positive number, such as 0.1, not {quoted(rate)}")


class Update:
    """It has the bits of `train` with `sgd`, for a batch of this row alone."""

    def __init__(self, example: Example, selection: Selection, rate: float) -> None:
        self._example, self._selection, self._rate = example, selection, example.network.dtype.type(rate)

    def opening(self) -> Section:
        rules = [Line("η", str(self._example.figure(self._rate))), Line("new p", "p − η · ∂L/∂p")]
        return Section(
            "A step of gradient descent", [Prose("For each parameter p that trains:"), formulas(rules)]
        )

    def layer_section(self, shown: Shown) -> Section:
        example, node, figure = self._example, shown.node, self._example.figure
        wording, items, results = wording_of(example.network, node), list[Working](), dict[str, Array]()
        wanted = None
        if not self._selection.has_matrices and not stages_of(node, wording):  # Only some neurons are shown.
            sums = Sums(LayerValues(example, node), self._selection.most_terms)
            wanted = {
                each for cell in shown.cells if cell is not None for each in sums.of_layer(cell).parameters
            }
        for field, slot in node.slots.items():
            if (buffer := slot.view.buffer) not in example.gradients:
                continue
            name, old, slopes = (
                as_symbol(wording.symbol(field)),
                example.arrays[buffer].ravel(),
                example.gradients[buffer].ravel(),
            )
            new = old.copy()
            with np.errstate(over="ignore"):
                Sgd(new, float(self._rate), momentum=0)(slopes.copy())
            results[f"new {name}"] = slot.view.array(new)
            cells = (
                abridged(old.size, MOST_TERMS)
                if wanted is None
                else [*sorted(c for b, c in wanted if b is buffer)]
            )
            for cell in cells:
                if cell is None:
                    items.append(gap(old.size, cells, "values"))
                    continue
                own = name + index_text(slot_index(example, slot, cell))
                slope = Term(f"∂L/∂{own}") if example.is_worksheet else figure(slopes[cell])
                step = figure(old[cell]) - figure(self._rate) * slope
                if not items or not items[-1].lines:
                    items.append(Working("", []))
                items[-1].lines.append(line(f"new {own}", step, example.result(new[cell])))
        blocks: list[Block] = [Workings(items)] if items else []
        blocks += arrays(results, example.result) if self._selection.has_matrices else []
        return Section(f"Update of layer {verbatim(node.name)}", blocks)
