"""Specs as JSON. JSON is YAML, so the YAML parser reads it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnspec.formats import yaml
from nnspec.formats.contents import Contents
from nnspec.formats.stored import Stored
from nnspec.formats.yaml.emitter import flow, json_text
from nnspec.formats.yaml.writer import write_pieces


def read(path: Path) -> Stored:
    return yaml.read(path)._replace(keeps_text=False)


def write(contents: Contents, path: Path) -> None:
    write_pieces(pieces(contents, path), path)


def pieces(contents: Contents, destination: Path | None) -> Iterator[str]:
    yield from _value(contents.data(destination), "")
    yield "\n"


def _value(value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from _nested("{}", [(f"{json_text(key)}: ", item) for key, item in value.items()], indent)
    elif (isinstance(value, np.ndarray) and value.ndim > 1) or _is_layer_list(value):
        yield from _nested("[]", [("", item) for item in value], indent)
    elif isinstance(value, list):
        yield "[" + ", ".join("".join(_value(item, indent)) for item in value) + "]"
    elif isinstance(value, str):
        yield json_text(value)
    else:
        yield flow(value)


def _is_layer_list(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, Mapping) for item in value)


def _nested(brackets: str, entries: list[tuple[str, Any]], indent: str) -> Iterator[str]:
    yield brackets[0]
    for index, (label, item) in enumerate(entries):
        yield f"{',' if index else ''}\n{indent}  {label}"
        yield from _value(item, f"{indent}  ")
    yield f"\n{indent}{brackets[1]}"
