"""Which values the self-test checks: those of the record, and some that nnspec computes for it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.exporters.c import samples
from nnspec.ir.names import OUT, qualified
from nnspec.network import BaseNetwork
from nnspec.typing import Array

OWN_ROWS, _OWN_LAYERS, _OWN_WIDEST = 4, 32, 256


class Expected(NamedTuple):
    name: str
    values: Array
    tolerance: float = -1.0
    digested: int = 0
    """How many values of a row each of `values` is the digest of."""


def expectations_of(
    network: BaseNetwork, record: Mapping[str, Array]
) -> tuple[dict[str, Array], list[Expected]]:
    """The inputs and targets, and what they should give."""
    names, values = network.names, dict(record)
    tolerance = float(values.pop("tolerance", -1))
    given = {name: array for name, array in values.items() if names[name].is_given}
    if tolerance >= 0 and (whole := [n for n in values if n not in given and names[n].dtype.kind != "f"]):
        found = computed_by(network, given, whole)
        values |= {name: _as_integers(values[name], found[name], tolerance) for name in whole}
    expected = [Expected(name, array, tolerance) for name, array in values.items() if name not in given]

    # Values that nnspec computes have the bits tested even where the record does not hold them.
    own = [output.name for output in names.outputs if tolerance >= 0 or output.name not in values]
    if not expected:
        last = {output.layer for output in names.outputs}
        narrow = (node for node in network.layers if node.name not in last and node.out.size <= _OWN_WIDEST)
        own += [qualified(node.name, OUT) for node in narrow][:_OWN_LAYERS]
    if own:
        found = computed_by(network, {each.name: given[each.name][:OWN_ROWS] for each in names.inputs}, own)
        expected += [own_values(name, found[name]) for name in own]
    return given, expected


def _as_integers(recorded: Array, computed: Array, tolerance: float) -> Array:
    """A tolerance would take floating point to apply. So expect nnspec's integers where they are within it."""
    wide, ends = computed.astype(np.float64), np.iinfo(computed.dtype)
    beyond = np.where(recorded > wide, np.ceil(recorded), np.floor(recorded)).clip(ends.min - 1, ends.max + 1)
    is_close = abs(recorded - wide) <= tolerance * np.maximum(1, abs(wide))
    return np.where(is_close, wide, beyond).astype(np.int64).astype(computed.dtype)


def computed_by(network: BaseNetwork, given: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    """Unlike a trace this refuses no token, but gives NaN as the C does."""
    return network.runner(tuple(given), tuple(names)).run(given, len(next(iter(given.values()))))


def own_values(name: str, rows: Array) -> Expected:
    size = rows[0].size
    return (
        Expected(name, samples.digests(rows), digested=size) if size > _OWN_WIDEST else Expected(name, rows)
    )
