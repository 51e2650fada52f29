"""Writing a network as YAML: its author's own text where there is one, and else afresh."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.errors import Location
from nnspec.files import replacing
from nnspec.formats.contents import Contents
from nnspec.formats.yaml.editing import edit
from nnspec.formats.yaml.emitter import block
from nnspec.layers.parameter import FileReference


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
    edited = None if contents.explicit else _edited(contents, data)
    return block(data) if edited is None else [edited]


def _edited(contents: Contents, data: dict[str, Any]) -> str | None:
    spec, origin = contents.network.spec, contents.network.origin
    if origin.text is None:
        return None
    changes: dict[Location, Any] = {(key,): data.get(key) for key in origin.overridden}
    if contents.record is not None:
        changes[("record",)] = data.get("record")
    for index, layer in enumerate(spec.layers):
        for field in layer.parameter_fields:
            if isinstance(given := getattr(layer, field), FileReference):
                saved = data["layers"][index][field]
                if isinstance(saved, np.ndarray) or saved != given.written():
                    changes["layers", index, field] = saved
    return edit(origin.text, changes) if changes else origin.text
