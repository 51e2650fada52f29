"""One row's way through a network, as a textbook would work it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nnspec import files
from nnspec.errors import FileError, InputError, quoted, suggestion
from nnspec.network import BaseNetwork
from nnspec.views.explain.backward import Backward
from nnspec.views.explain.document import Prose, Section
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
from nnspec.views.explain.update import Update, require_rate

_FORMATS = {".txt": "text", ".md": "markdown", ".tex": "latex"}


class Explanation:
    """It prints as text, and shows itself in a notebook."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = sections

    def text(self) -> str:
        return as_text(self._sections)

    def markdown(self) -> str:
        return as_markdown(self._sections)

    def latex(self) -> str:
        """A whole document."""
        return as_latex(self._sections)

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write `text`, `markdown` or `latex`: by default, the one that .txt, .md or .tex stands for."""
        writers = {"text": self.text, "markdown": self.markdown, "latex": self.latex}
        if not (format := format or _FORMATS.get(Path(path).suffix.lower())):
            raise FileError(f"{path}: end the name in .txt, .md or .tex, or give a format")
        if format not in writers:
            raise InputError(f"there is no format {quoted(format)}; {suggestion(format, writers)}")
        files.write_text(Path(path), writers[format]() + "\n")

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
) -> Explanation:
    if rate is not None:
        require_rate(rate)
        gradients = True
    rows = Candidates.of(network, x, target)
    selection = choose(rows.network, _listed(layer), _listed(neuron))
    example = Example(rows, row, digits, gradients)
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
        update = Update(example, selection, rate)
        layers = (update.layer_section(each) for each in selection.layers if isinstance(each, Shown))
        sections += [update.opening(), *(section for section in layers if section.blocks)]
    return Explanation(sections)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _layers(selection: Selection, section: Callable[[Shown], Section]) -> list[Section]:
    return [
        Section(f"… {layer} …", []) if isinstance(layer, str) else section(layer)
        for layer in selection.layers
    ]
