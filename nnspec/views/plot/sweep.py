"""Which of an input's values a plot runs over, and what the network gives there."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import InputError, quoted, suggestion
from nnspec.ir.names import Input
from nnspec.ir.steps import cost, operations
from nnspec.network import BaseNetwork
from nnspec.trace import rows_at_once
from nnspec.typing import Array
from nnspec.views.explain.example import place

WITHOUT_ROWS, MARGIN, _FARTHEST = (-3.0, 3.0), 0.15, 1e30
POINTS = {1: (101, 601), 2: (21, 161)}
"""The fewest and the most along each axis, of a curve and of a map."""
_MOST_COST = 2e10
"""In multiply-adds, for a second or two."""


class Axis(NamedTuple):
    label: str
    input: str
    """Its name in a trace."""
    cell: int
    low: float
    high: float

    def of(self, inputs: Mapping[str, Array]) -> Array:
        """Each row's place along it."""
        rows = inputs[self.input]
        return rows.reshape(len(rows), -1)[:, self.cell].astype(np.float64)


def choose_axes(
    network: BaseNetwork, inputs: Mapping[str, Array] | None, over: Any, ranges: Any
) -> list[Axis]:
    """Indices count through the values of all inputs, side by side."""
    values = [(each, cell) for each in network.names.inputs for cell in range(math.prod(each.shape))]
    if all(each.name in network.graph.tokens for each, _ in values):
        raise InputError(
            "a plot runs over numbers, and this network takes only tokens; `draw` shows its values"
        )
    if over is None and len(values) > 2:
        first, second = (
            each.labels[cell] if each.labels else at for at, (each, cell) in enumerate(values[:2])
        )
        raise InputError(
            f"the network takes {len(values):,} values, and a plot has room for two; "
            f"pick one or two, as in `--over {first},{second}` or `over=[{first!r}, {second!r}]`"
        )
    wanted = range(len(values)) if over is None else [over] if np.isscalar(over) else over
    chosen = [values[_index(word, values)] for word in wanted]
    if not 1 <= len(set(chosen)) == len(chosen) <= 2:
        raise InputError("a plot runs over one value, or over two different ones")
    if inputs is None and len(chosen) < len(values):
        raise InputError("the values that are not plotted come from a row; give one (--input)")
    axes = []
    for (each, cell), ends in zip(chosen, _ranges(ranges, len(chosen)), strict=True):
        axis = Axis(label_of(each, cell), each.name, cell, *WITHOUT_ROWS)
        if each.name in network.graph.tokens:
            raise InputError(f"{axis.label} is a token, and a plot runs over numbers")
        low, high = ends or (_around(axis.of(inputs)) if inputs else WITHOUT_ROWS)
        if (dtype := network.names[each.name].dtype).kind != "f":
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            if ends and (low < least or high > most):
                raise InputError(
                    f"{axis.label} is an integer from {least} to {most}; keep the range within those"
                )
            low, high = (max(low, least), min(high, most)) if ends or inputs else (least, most)
        if not (
            -_FARTHEST <= low < high <= _FARTHEST and high - low > 1e-9 * max(abs(low), abs(high), 1e-20)
        ):
            raise InputError(
                f"{axis.label} cannot run from {low:g} to {high:g}; "
                f"a range goes from a number to a clearly larger one, within ±{_FARTHEST:g}"
            )
        axes.append(axis._replace(low=float(low), high=float(high)))
    return axes


def label_of(given: Input, cell: int) -> str:
    if given.labels:
        return given.labels[cell]
    return given.key if math.prod(given.shape) == 1 else given.key + place(cell, given.shape)


def _index(word: object, values: Sequence[tuple[Input, int]]) -> int:
    """A name goes before an index that is spelled the same."""
    is_number = isinstance(word, int | np.integer)
    labels = [] if is_number else [label_of(*each) for each in values]
    if isinstance(word, str) and word in labels:
        return labels.index(word)
    if not is_number and not str(word).isdecimal():
        raise InputError(f"the input has no value {quoted(word)}; {suggestion(word, labels)}")
    if not 0 <= (index := int(str(word)[:18])) < len(values):
        raise InputError(f"the input's values have indices from 0 to {len(values) - 1}, and not {index}")
    return index


def _ranges(given: Any, count: int) -> list[list[float]]:
    if given is None:
        return [[]] * count
    try:
        pairs: list[list[float]] = np.broadcast_to(np.array(given, np.float64), (count, 2)).tolist()
    except (TypeError, ValueError):
        raise InputError(
            f"a range is a low and a high number; give one, or one for each of the {count} axes"
        ) from None
    return pairs


def _around(places: Array) -> tuple[float, float]:
    low, high = float(places.min()), float(places.max())
    margin = MARGIN * (high - low) or max(abs(low), WITHOUT_ROWS[1])
    return low - margin, high + margin


def points_along(network: BaseNetwork, axes: int) -> int:
    """Fewer for a network that takes long."""
    steps = operations(step for node in network.layers for step in node.steps)
    affordable = _MOST_COST / (1 + sum(map(cost, steps)))
    return int(np.clip(affordable ** (1 / axes), *POINTS[axes]))


def sweep(
    network: BaseNetwork, base: Mapping[str, Array], axes: Sequence[Axis], side: int, names: Sequence[str]
) -> Iterator[dict[str, Array]]:
    """Blocks of flat, real rows for `side` even places along each axis. The first axis moves fastest."""
    table = network.names
    places = [each.ravel() for each in np.meshgrid(*(np.linspace(a.low, a.high, side) for a in axes))]
    for start in range(0, len(places[0]), step := rows_at_once(table)):
        block = [each[start : start + step] for each in places]
        given = {name: np.repeat(row, len(block[0]), axis=0) for name, row in base.items()}
        for axis, along in zip(axes, block, strict=True):
            rows = given[axis.input]
            rows.reshape(len(rows), -1)[:, axis.cell] = along if rows.dtype.kind == "f" else np.rint(along)
        yield {
            name: (
                scaling.real(rows, np.dtype(np.float64)) if (scaling := table.scalings.get(name)) else rows
            ).reshape(len(rows), -1)
            for name, rows in network.replay(given, names).items()
        }
