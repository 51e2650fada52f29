"""Networks as .npz: an array for each parameter and each recorded name, and the spec as text under `spec`.

In that text, `{key: NAME}` stands for one of the file's arrays.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.arrays import Headers, read_npz, write_npz
from nnspec.errors import FileError
from nnspec.files import replacing
from nnspec.formats.contents import Contents
from nnspec.formats.stored import Stored
from nnspec.formats.yaml.emitter import block
from nnspec.formats.yaml.parser import parse
from nnspec.ir.names import Spelling, qualified
from nnspec.spec.blocks import layer_names
from nnspec.typing import Array


def write(contents: Contents, path: Path) -> None:
    net, data = contents.network, contents.data()
    arrays = dict(net.weights)
    for layer, entry in zip(layer_names(data["layers"]), data["layers"], strict=True):
        for fields in (entry, entry.get("parameters", {})):
            _refer(fields, partial(qualified, layer))
    arrays |= _refer(data.get("record", {}), str)
    arrays = {"spec": np.array("".join(block(data))), **arrays}
    limits.ARRAY_BYTES.check(
        sum(array.nbytes + 256 for array in arrays.values()), f"{path} could not be read back"
    )
    with replacing(path) as file:
        write_npz(file, arrays)


def _refer(entry: dict[str, Any], name: Callable[[str], str]) -> dict[str, Array]:
    """Take the arrays out of `entry`, and leave their names."""
    arrays = {key: value for key, value in entry.items() if isinstance(value, np.ndarray)}
    entry |= {key: {"key": name(key)} for key in arrays}
    return arrays


def read(path: Path) -> Stored:
    arrays = read_npz(path, lambda headers: _admit(headers, path))
    spec = arrays.pop("spec")
    try:
        text = spec.astype(spec.dtype.newbyteorder("<")).tobytes().decode("utf-32-le").rstrip("\0")
    except UnicodeError:
        raise FileError(f"{path}: damaged: its `spec` is not text") from None
    data, unused = parse(text)[0], dict(arrays)
    top = data if isinstance(data, dict) else {}
    layers = top["layers"] if isinstance(top.get("layers"), list) else []
    nested = [layer.get("parameters") for layer in layers if isinstance(layer, dict)]
    for entry in [entry for entry in (*layers, *nested, top.get("record")) if isinstance(entry, dict)]:
        for field, value in entry.items():
            if isinstance(value, dict) and value.keys() == {"key"} and isinstance(key := value["key"], str):
                if key not in arrays:
                    raise FileError(f"{path}: incomplete: the array {key} is missing")
                entry[field] = arrays[key]
                unused.pop(key, None)
    return Stored(data, redundant=unused)


def _admit(headers: Headers, path: Path) -> None:
    spec = headers.get("spec")
    if spec is None or spec.dtype.kind != "U" or spec.shape:
        raise FileError(
            f"{path}: holds arrays but no `spec` text, so it is not a network; "
            f"write a spec whose parameters are `{{file: {path.name}, key: NAME}}`"
        )
    limits.TEXT_BYTES.check(spec.dtype.itemsize, path)
    names = [name for name in headers if Spelling.of(name).is_parameter]
    limits.PARAMETERS.check(sum(headers[name].size for name in names), path)
