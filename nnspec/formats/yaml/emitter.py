"""Plain data to YAML text: a matrix row a line, and nothing that any YAML reader would take differently."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnspec.formats.yaml.matrices import matrix_text
from nnspec.numerics.text import shortest, with_points

_WIDTH = 100
_LETTER = "A-Za-z_\u00c0-\u1fff\u3040-\ud7a3"
_PLAIN = re.compile(rf"[{_LETTER}](?:[-{_LETTER}0-9. /()]*[{_LETTER}0-9.)])?")
_KEYWORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_NEEDS_ESCAPE = re.compile("[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]")


def block(data: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """The lines of a mapping, in pieces that each end a line."""
    for key, value in data.items():
        head = f"{indent}{_text(key)}:"
        if isinstance(value, np.ndarray) and value.ndim > 1:
            yield f"{head}\n"
            yield from matrix_text(value, f"{indent}  ")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield f"{head}\n"
            for item in value:
                yield from _item(item, f"{indent}  ")
        elif isinstance(value, Mapping) and (key == "record" or not _fits_a_line(value, head)):
            yield f"{head}\n"
            yield from block(value, f"{indent}  ")
        else:
            yield f"{head} {flow(value)}\n"


def _item(item: Mapping[str, Any], indent: str) -> Iterator[str]:
    if _fits_a_line(item, f"{indent}-"):
        yield f"{indent}- {flow(item)}\n"
        return
    lines = block(item, f"{indent}  ")
    yield f"{indent}- {next(lines).lstrip(' ')}"
    yield from lines


def _fits_a_line(mapping: Mapping[str, Any], head: str) -> bool:
    has_arrays = any(isinstance(value, np.ndarray) for value in mapping.values())
    return not has_arrays and len(head) + len(flow(mapping)) < _WIDTH


def flow(value: Any, indent: str | None = None) -> str:
    """A value in brackets. With an `indent`, each row of a matrix starts a line."""
    if isinstance(value, np.ndarray):
        text = with_points(repr(shortest(value).tolist()))
        return text if indent is None else text.replace("], ", f"],\n{indent}")
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_text(key)}: {flow(item, indent)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(flow(item, indent) for item in value) + "]"
    if isinstance(value, str):
        return _text(value)
    return with_points(repr(value)) if isinstance(value, float) else json.dumps(value)


def _text(text: str) -> str:
    if _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    return json_text(text)


def json_text(text: str) -> str:
    """Quoted so that JSON and YAML readers agree."""
    return _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text, ensure_ascii=False))
