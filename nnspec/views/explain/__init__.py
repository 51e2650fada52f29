"""One row's way through a network, as a textbook would work it."""

import base64
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nnspec import files
from nnspec.errors import FileError, InputError, quoted, suggestion
from nnspec.network import BaseNetwork
from nnspec.views.explain.backward import Backward
from nnspec.views.explain.document import Image, Prose, Section
from nnspec.views.explain.example import Candidates, Example
from nnspec.views.explain.forward import input_sections, layer_section, output_sections
from nnspec.views.explain.latex import as_latex
from nnspec.views.explain.loss import loss_sections
from nnspec.views.explain.markdown import as_markdown
from nnspec.views.explain.notation import verbatim
from nnspec.views.explain.selection import Neuron as Neuron
from nnspec.views.explain.selection import Selection, Shown, choose
from nnspec.views.explain.text import as_text
from nnspec.views.explain.timeline import Timeline
from nnspec.views.explain.update import require_rate, update_sections

_FORMATS = {".txt": "text", ".md": "markdown", ".tex": "latex"}
_WRITERS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}


class Explanation:
    """It prints as text, and shows itself in a notebook."""

    def __init__(
        self, sections: Sequence[Section], picture: str = "", picture_path: Path | None = None
    ) -> None:
        """`picture` is SVG. It lies in a file if there is a path, and else within the Markdown."""
        self._sections, self._picture, self._picture_path = sections, picture, picture_path

    def text(self) -> str:
        return as_text(self._whole())

    def markdown(self) -> str:
        return as_markdown(self._whole())

    def latex(self) -> str:
        """A whole document."""
        return as_latex(self._whole())

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write `text`, `markdown` or `latex`: by default, the one that .txt, .md or .tex stands for."""
        if not (format := format or _FORMATS.get(Path(path).suffix.lower())):
            raise FileError(f"{path}: end the name in .txt, .md or .tex, or give a format")
        if format not in _WRITERS:
            raise InputError(f"there is no format {quoted(format)}; {suggestion(format, _WRITERS)}")
        files.write_text(Path(path), _WRITERS[format](self._whole(Path(path).parent)) + "\n")

    def _whole(self, folder: Path = Path()) -> Sequence[Section]:
        """With the picture under the title, as a document in `folder` finds it."""
        if self._picture_path:
            address = Path(os.path.relpath(self._picture_path, folder)).as_posix()
        elif self._picture:
            address = "data:image/svg+xml;base64," + base64.b64encode(self._picture.encode()).decode()
        else:
            return self._sections
        first, *others = self._sections
        return [Section(first.title, [*first.blocks, Image(address)]), *others]

    __repr__ = text
    _repr_markdown_ = markdown


def explain(
    network: BaseNetwork,
    x: Any,
    target: Any,
    row: int,
    layer: str | list[str] | None,
    neuron: Neuron | list[Neuron] | None,
    gradients: bool,
    digits: int,
    rate: float | None,
    worksheet: bool,
    picture: bool | str | os.PathLike[str],
) -> Explanation:
    if rate is not None:
        require_rate(rate)
        gradients = True
    if worksheet and network.names.scalings:
        raise InputError("a worksheet needs a network of reals, and this one has integer layers")
    rows = Candidates.of(network, x, target)
    selection = choose(rows.network, _listed(layer), _listed(neuron))
    example = Example(rows, row, digits, gradients, worksheet)
    title = ", ".join(filter(None, [verbatim(network.spec.name or "Network"), example.caption]))
    about = selection.is_whole and network.spec.description
    sections = [Section(title, [Prose(verbatim(about, 1000))] if about else [])]
    if selection.is_whole:
        sections += input_sections(example)
    timeline = Timeline(rows.network)
    sections += _layers(selection, lambda shown: layer_section(example, shown, selection, timeline))
    if selection.is_whole:
        sections += output_sections(example)
    if selection.is_whole or gradients:
        sections += loss_sections(example, selection.most_terms)
    if gradients:
        backward = Backward(example, selection, timeline)
        sections += reversed(_layers(selection, backward.layer_section))
        if selection.is_whole:
            sections += map(backward.input_section, rows.network.names.inputs)
    if rate is not None:
        sections += update_sections(example, selection, rate)
    if not picture:
        return Explanation(sections)
    from nnspec.views.draw.saving import save_picture
    from nnspec.views.draw.scene import picture_of

    markup, path = picture_of(rows, example), None if picture is True else Path(picture).absolute()
    if path:
        save_picture(markup, path)
    return Explanation(sections, markup, path)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _layers(selection: Selection, section: Callable[[Shown], Section]) -> list[Section]:
    return [
        Section(f"… {layer} …", []) if isinstance(layer, str) else section(layer)
        for layer in selection.layers
    ]
