"""What the conversions of operations share. Each reads its operands from the options, under their names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.keras.calls import flat
from nnspec.importers.keras.site import Site, Tensor
from nnspec.importers.value import Value
from nnspec.typing import Array

BATCH = "the batch's length"
"""What a tensor's shape has in its first place."""


class Operation(NamedTuple):
    convert: Callable[[Site], Any]
    signature: str = "x"
    """The names of its arguments, in order. One with a `*` takes all that are tensors."""
    selects: bool = False
    """Whether it only moves cells, so that integers pass through it."""
    name: str = ""


def value(site: Site, key: str = "x") -> Value:
    if not isinstance(found := site.options.get(key), Tensor):
        raise spec_error(f"its {key} is {quoted(found)}, but should be what a layer computes")
    return found.value


def operand(site: Site, key: str) -> Value | Array:
    given = site.options.get(key)
    if isinstance(given, Tensor):
        return given.value
    return np.asarray(site.options.constant(key), site.draft.dtype)


def values(site: Site) -> list[Value]:
    found = list(flat(site.options.get("xs")))
    if not found or not all(isinstance(x, Tensor) for x in found):
        raise spec_error("it is given constants, which are not supported here")
    return [x.value for x in found]


def axes(site: Site, rank: int, key: str = "axis") -> list[int]:
    """Without any, an operation takes all axes, and the batch's with them."""
    if site.options.get(key) is None:
        raise spec_error(f"without {quoted(key)} it mixes the rows of a batch; name the axes of one row")
    return site.options.axes(key, rank)


def axis(site: Site, rank: int, key: str = "axis") -> int:
    axes(site, rank, key)
    return site.options.axis(key, rank)
