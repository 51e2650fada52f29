"""What a network computes: a curve over one of its input's values, or a map over two."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.checks.behaviour import scored_targets
from nnspec.checks.classes import class_names, winners
from nnspec.ir.names import OUT, Output, qualified
from nnspec.network import BaseNetwork
from nnspec.trace import require_finite
from nnspec.typing import Array
from nnspec.views.draw import svg
from nnspec.views.draw.saving import png, save_picture
from nnspec.views.draw.scene import title_of
from nnspec.views.draw.winners import has_winner
from nnspec.views.explain.example import Candidates, place, require_count, value_labels
from nnspec.views.explain.notation import printable as printable
from nnspec.views.explain.selection import named_layers
from nnspec.views.plot.panels import KEY_WIDTH, PALETTE, ClassMap, Curves, Frame, Panel, ValueMap
from nnspec.views.plot.sweep import choose_axes, points_along, sweep
from nnspec.wording import counted

_MOST_ROWS, MOST_UNITS, MOST_LARGE_MAPS = 2000, 64, 2
_MARGIN, _LEFT, _SMALL_LEFT, _SMALL_SIDE, _MAP_WIDTH, _CURVE_WIDTH, _HEIGHT = 24, 92, 52, 124, 440, 600, 440

Group = tuple[str, list[Panel]]
"""Small panels under a heading, or large ones under none."""


class Plot:
    """It shows itself in a notebook."""

    def __init__(
        self,
        network: BaseNetwork,
        x: Any,
        target: Any,
        over: Any,
        ranges: Any,
        row: int,
        layer: str | Sequence[str] | None,
    ) -> None:
        is_bare = x is None and target is None and row == 1 and not network.record
        rows = None if is_bare and not network.spec.has_free_lengths else Candidates.of(network, x, None)
        self._network = network = rows.network if rows else network
        self._axes = axes = choose_axes(network, rows.inputs if rows else None, over, ranges)
        self.title = title_of(network)
        self._notes: list[str] = []
        self._places, self._targets = np.empty((0, len(axes))), dict[str, Array]()
        base = {
            each.name: np.zeros((1, *each.shape), network.names[each.name].dtype)
            for each in network.names.inputs
        }
        if rows:
            require_count("row", row, len(rows))
            base = rows.one(row)[0]
            self._take_rows(
                rows, rows.targets if target is None else scored_targets(network, target, len(rows)), row
            )
            if sum(each.size for each in base.values()) > len(axes):
                self._notes.append(f"The rest of the input is that of row {row:,}.")
        layers = named_layers(network, [layer] if isinstance(layer, str) else layer or [])
        self._groups = list(self._computed(base, [node.name for node in layers]))

    def _take_rows(self, rows: Candidates, targets: Mapping[str, Array] | None, row: int) -> None:
        """Those within the axes, or an even sample of very many. `row` comes last, so that none hides it."""
        require_finite({**rows.inputs, **(targets or {})}, self._network.names)
        places = np.stack([axis.of(rows.inputs) for axis in self._axes], axis=1)
        lows, highs = zip(*((axis.low, axis.high) for axis in self._axes), strict=True)
        kept = np.flatnonzero(((places >= lows) & (places <= highs)).all(axis=1))
        if len(kept) > _MOST_ROWS:  # The golden ratio keeps clear of any period that the rows' order has.
            kept = kept[np.sort(np.argsort(np.arange(len(kept)) * 0.6180339887498949 % 1)[:_MOST_ROWS])]
        kept = kept[np.argsort(kept == row - 1, kind="stable")]
        self._places = places[kept]
        self._targets = {name: own.reshape(len(own), -1)[kept] for name, own in (targets or {}).items()}
        shown = (
            counted(len(rows), "row")
            if len(kept) == len(rows)
            else f"{len(kept):,} of {counted(len(rows), 'row')}"
        )
        self._notes.append(
            f"Marked: {shown}{' of the record' * rows.are_recorded}{', with targets' * bool(targets)}."
        )

    def _computed(self, base: Mapping[str, Array], layers: Sequence[str]) -> Iterator[Group]:
        network, table, is_map = self._network, self._network.names, len(self._axes) == 2
        side = points_along(network, len(self._axes))
        choosing = {each.name: each for each in table.outputs if is_map and has_winner(network, each)}
        units = {qualified(layer, OUT): layer for layer in layers}
        names = [*(each.name for each in table.outputs), *units]
        firsts: dict[str, list[Array]] = {name: [] for name in names}
        races: dict[str, list[Array]] = {name: [] for name in choosing}
        for block in sweep(network, base, self._axes, side, names):
            for name, rows in block.items():
                firsts[name].append(rows[:, :MOST_UNITS].copy())
                if name in choosing:
                    races[name].append(_race(rows, choosing[name]))
        found = {name: np.concatenate(blocks) for name, blocks in firsts.items()}
        if not all(np.isfinite(each).all() for each in found.values()):
            self._notes.append(f"Values that are not finite are {'grey' if is_map else 'left out'}.")

        for output in table.outputs:
            values, targets, count = (
                found[output.name],
                self._targets.get(output.target),
                math.prod(output.shape),
            )
            if output.name in races and (panel := self._class_map(output, races[output.name], targets)):
                yield "", [panel]
            elif not is_map and count <= len(PALETTE):
                labels = self._labels(output.name, output.key)
                yield "", [Curves(labels[0] if count == 1 else output.key, labels, values, targets)]
            else:
                heading, panels = self._units(output.name, output.key, values, targets)
                yield "" if count <= MOST_LARGE_MAPS else heading, panels
        for name, layer in units.items():
            heading, panels = self._units(name, layer, found[name], None)
            yield f"Layer {heading}", panels

    def _class_map(self, output: Output, races: list[Array], targets: Array | None) -> ClassMap | None:
        """None if it would have no boundary, since the values then tell more."""
        (chosen, leads), count = np.concatenate(races).T, math.prod(output.shape)
        classes = class_names(output)
        if chosen.min() == chosen.max() and not np.isnan(leads).any():
            self._notes.append(f"The class of {output.key} is {classes[int(chosen[0])]} throughout.")
            return None
        wanted = winners(targets, output) if targets is not None and len(targets) else None
        title = f"{output.key}: {'above one half' if count == 1 else 'the largest'}"
        return ClassMap(title, classes, chosen.astype(int), leads, wanted)

    def _labels(self, name: str, owner: str) -> Sequence[str]:
        view = self._network.names.views[name]
        numbered = [
            owner + place(cell, view.shape) * (view.size > 1) for cell in range(min(view.size, MOST_UNITS))
        ]
        return value_labels(self._network).get(view.buffer, numbered)[:MOST_UNITS]

    def _units(self, name: str, owner: str, values: Array, targets: Array | None) -> Group:
        panels: list[Panel] = []
        for cell, label in enumerate(self._labels(name, owner)):
            if len(self._axes) == 2:
                panels.append(ValueMap(label, values[:, cell], None if targets is None else targets[:, cell]))
            else:
                panels.append(
                    Curves(label, [label], values[:, [cell]], None if targets is None else targets[:, [cell]])
                )
        size = self._network.names.views[name].size
        return owner + f", the first {len(panels)} of {size:,} units" * (size > len(panels)), panels

    def svg(self) -> str:
        large = [panel for heading, panels in self._groups if not heading for panel in panels]
        own = _MAP_WIDTH if len(self._axes) == 2 else _CURVE_WIDTH
        pitch, small = _LEFT + own + KEY_WIDTH, _SMALL_LEFT + _SMALL_SIDE
        across = 2 if len(large) > 1 and len(self._axes) == 2 else 1
        most = max((len(panels) for heading, panels in self._groups if heading), default=0)
        width = max(across * pitch, min(math.ceil(math.sqrt(most)), 8) * small + _MARGIN, 4 * small + _MARGIN)
        room, y = width - 2 * _MARGIN, 32.0
        parts = [svg.text(svg.fitted(self.title, 22, room, bold=True), _MARGIN, y, 22, "start", bold=True)]
        for line in svg.wrapped(" ".join(self._notes), 14, room, most_lines=3):
            parts.append(svg.text(line, _MARGIN, y := y + 24, 14, "start", svg.MUTED))
        for heading, panels in [("", large), *(group for group in self._groups if group[0])]:
            if heading:
                heading += f", over {' and '.join(axis.label for axis in self._axes)}"
                parts.append(
                    svg.text(
                        svg.fitted(heading, 17, room, True), _MARGIN, y := y + 32, 17, "start", bold=True
                    )
                )
            count, height = (
                (int(width - _MARGIN) // small, _SMALL_SIDE + 68) if heading else (across, _HEIGHT + 96)
            )
            for index, panel in enumerate(panels):
                down, right = divmod(index, count)
                frame = (
                    Frame(_SMALL_LEFT + right * small, y + 42 + down * height, _SMALL_SIDE, _SMALL_SIDE, True)
                    if heading
                    else Frame(_LEFT + right * pitch, y + 46 + down * height, own, _HEIGHT, False)
                )
                size = 13 if heading else 16
                title = svg.fitted(panel.title, size, frame.width + 30, bold=True)
                parts.append(svg.text(title, frame.left + frame.width / 2, frame.top - size, size, bold=True))
                parts += panel.draw(frame, self._axes, self._places)
            y += math.ceil(len(panels) / count) * height
        return svg.document(self.title, width, y + _MARGIN, parts)

    def png(self) -> bytes:
        return png(self.svg())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg or .png file."""
        save_picture(self.svg(), Path(path))

    def __repr__(self) -> str:
        return f"<Plot of {self.title!r}: save it as .svg or .png>"

    _repr_svg_ = svg


def _race(rows: Array, output: Output) -> Array:
    """For each row its class, and the lead of that over the next, which is NaN unless all values are finite."""
    scores = (
        rows.astype(np.float64) if rows.shape[1] > 1 else np.column_stack([np.full(len(rows), 0.5), rows])
    )
    second, first = np.sort(np.where(np.isfinite(scores), scores, np.nan), axis=1)[:, -2:].T
    return np.column_stack([winners(rows, output), first / 2 - second / 2])
