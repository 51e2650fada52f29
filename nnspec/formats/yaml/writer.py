"""Writing a network as YAML: its author's own text where there is one, and else afresh."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.compiler.weight_files import file_references
from nnspec.errors import Location
from nnspec.files import replacing
from nnspec.formats.contents import Contents
from nnspec.formats.yaml.editing import edit
from nnspec.formats.yaml.emitter import block
from nnspec.ir.names import qualified
from nnspec.layers.model import written


def write(contents: Contents, path: Path) -> None:
    write_pieces(pieces(contents, path), path)


def write_pieces(text: Iterable[str], path: Path) -> None:
    size = 0
    with replacing(path) as file:
        for piece in text:
            size += file.write(piece.encode())
            limits.TEXT_BYTES.check(size, f"{path} could not be read back; save it as .npz")


def pieces(contents: Contents, destination: Path | None) -> Iterable[str]:
    data = contents.data(destination)
    edited = None if contents.explicit else _edited(contents, data, destination)
    return block(data) if edited is None else [edited]


def _edited(contents: Contents, data: dict[str, Any], destination: Path | None) -> str | None:
    origin = contents.network.origin
    if origin.text is None:
        return None
    changes: dict[Location, Any] = {(key,): data.get(key) for key in origin.overridden}
    if contents.name:
        changes[("name",)] = contents.name
    if contents.record is not None:
        changes[("record",)] = data.get("record")
    references = list(file_references(contents.network.wiring.layers))
    saved = contents.parameters(destination) if references else {}
    for placed, field, given in references:
        value = saved[qualified(placed.name, field)]
        if isinstance(value, np.ndarray) or value != given:
            if len(placed.location) > 2:  # The block is written out, so its text cannot stay.
                return None
            changes[(*placed.location, *placed.layer.parameter_location(field))] = written(value)
    return edit(origin.text, changes) if changes else origin.text
