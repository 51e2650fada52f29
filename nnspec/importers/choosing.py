"""The outputs that a caller wants of a foreign network."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from nnspec.errors import InputError, quoted, suggestion
from nnspec.ir.names import OUTPUT

T = TypeVar("T")


def chosen(
    outputs: dict[str, T], wanted: Sequence[str] | None, aliases: Mapping[str, str] = {}
) -> dict[str, T]:
    """By the network's names. A caller may use the file's `aliases` for them too, and `output` for a lone one."""
    known = {**aliases, **{name: name for name in outputs}}
    if len(outputs) == 1:
        known[OUTPUT] = next(iter(outputs))
    for name in wanted or ():
        if name not in known:
            raise InputError(f"there is no output {quoted(name)}; {suggestion(name, outputs)}")
    return {known[name]: outputs[known[name]] for name in wanted or outputs}
