"""Pictures of a network, and of its training."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nnspec import files
from nnspec.compiler.lengths import filled
from nnspec.errors import InputError
from nnspec.network import BaseNetwork
from nnspec.views.draw.curves import draw_curves as draw_curves
from nnspec.views.draw.saving import PICTURE_SUFFIXES, png, save_picture
from nnspec.views.draw.saving import picture_suffix as picture_suffix
from nnspec.views.draw.scene import Scene, picture_of, title_of
from nnspec.views.explain.example import MOST_DIGITS, Candidates, Example, require_count
from nnspec.wording import counted

_DIGITS, _FEW_STEPS = 6, 4


class Picture:
    """A network, with one row's values if there is an input or a record. It shows itself in a notebook."""

    def __init__(
        self,
        network: BaseNetwork,
        x: Any,
        target: Any,
        row: int,
        digits: int | None,
        gradients: bool,
        labels: Sequence[object] | None,
    ) -> None:
        is_bare = x is None and target is None and row == 1 and not (network.record or gradients)
        self._rows, self._row = None if is_bare else Candidates.of(network, x, target), row
        self._digits = _DIGITS if digits is None else digits
        require_count("digits", self._digits, MOST_DIGITS)
        self._example = Example(self._rows, row, self._digits, gradients) if self._rows else None
        self._network = self._rows.network if self._rows else _short(network)
        self._figure_digits, self._has_gradients = digits, gradients
        self._labels = None if labels is None else _one_for_each(labels, self._rows)

    def svg(self) -> str:
        if self._rows and self._example:
            return picture_of(self._rows, self._example, self._figure_digits)
        scene = Scene(self._network, None, self._figure_digits)
        return scene.document(scene.values(None))

    def png(self) -> bytes:
        return png(self.svg())

    def html(self) -> str:
        """A page that works offline, and runs the network on these rows and on whatever a reader types."""
        from nnspec.views.page import page

        if self._has_gradients:
            raise InputError("a page shows no gradients; draw them in an .svg or a .png file")
        return page(self._network, self._rows, self._row, self._labels, self._digits, self._figure_digits)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg, .png or .html file."""
        if picture_suffix(Path(path), (*PICTURE_SUFFIXES, ".html")) == ".html":
            files.write_text(Path(path), self.html())
        else:
            save_picture(self.svg(), Path(path))

    def __repr__(self) -> str:
        return f"<Picture of {title_of(self._network)!r}: save it as .svg, .png or .html>"

    _repr_svg_ = svg


def _one_for_each(labels: Sequence[object], rows: Candidates | None) -> list[object]:
    count = len(rows) - rows.skipped if rows else 0
    if isinstance(labels, str) or not isinstance(labels, Iterable) or len(found := list(labels)) != count:
        raise InputError(f"labels are a list with one for each row, and there are {counted(count, 'row')}")
    return found


def _short(network: BaseNetwork) -> BaseNetwork:
    """With no rows to settle a free length, a few steps stand for it, if the layers can take so few."""
    try:
        return network.sized(filled(shape, _FEW_STEPS) for shape in network.inputs.values())
    except InputError:
        return network
