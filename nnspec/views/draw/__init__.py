"""Pictures of a network, and of its training."""

import os
from pathlib import Path
from typing import Any

from nnspec import files
from nnspec.compiler.lengths import filled
from nnspec.errors import InputError
from nnspec.network import BaseNetwork
from nnspec.views.draw.curves import draw_curves as draw_curves
from nnspec.views.draw.page import page
from nnspec.views.draw.saving import PICTURE_SUFFIXES, png, save_picture
from nnspec.views.draw.saving import picture_suffix as picture_suffix
from nnspec.views.draw.scene import Scene, picture_of
from nnspec.views.explain.example import MOST_DIGITS, Candidates, Example, require_count

_DIGITS, _FEW_STEPS = 6, 4


class Picture:
    """A network, with one row's values if there is an input or a record. It shows itself in a notebook."""

    def __init__(
        self, network: BaseNetwork, x: Any, target: Any, row: int, digits: int | None, gradients: bool
    ) -> None:
        is_bare = x is None and target is None and row == 1 and not (network.record or gradients)
        self._rows, self._row = None if is_bare else Candidates.of(network, x, target), row
        self._digits = _DIGITS if digits is None else digits
        require_count("digits", self._digits, MOST_DIGITS)
        self._example = Example(self._rows, row, self._digits, gradients) if self._rows else None
        self._scene = Scene(self._rows.network if self._rows else _short(network), self._rows, digits)
        self._figure_digits, self._has_gradients = digits, gradients

    def svg(self) -> str:
        if self._rows and self._example:
            return picture_of(self._rows, self._example, self._figure_digits)
        return self._scene.document(self._scene.values(None))

    def png(self) -> bytes:
        return png(self.svg())

    def html(self) -> str:
        """A page that works offline, with the sums of this row and of those round it."""
        if self._has_gradients:
            raise InputError("a page shows no gradients; draw them in an .svg or a .png file")
        return page(self._scene, self._rows, self._row, self._digits)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg, .png or .html file."""
        if picture_suffix(Path(path), (*PICTURE_SUFFIXES, ".html")) == ".html":
            files.write_text(Path(path), self.html())
        else:
            save_picture(self.svg(), Path(path))

    def __repr__(self) -> str:
        return f"<Picture of {self._scene.title!r}: save it as .svg, .png or .html>"

    _repr_svg_ = svg


def _short(network: BaseNetwork) -> BaseNetwork:
    """With no rows to settle a free length, a few steps stand for it, if the layers can take so few."""
    try:
        return network.sized(filled(shape, _FEW_STEPS) for shape in network.inputs.values())
    except InputError:
        return network
