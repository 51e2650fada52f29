"""Replaying a network's record."""

from dataclasses import dataclass

import numpy as np

from nnspec.arrays import first_index, index_text
from nnspec.checks.requirements import Required, missing_names, required_names
from nnspec.network import BaseNetwork
from nnspec.numerics.expression import unsigned
from nnspec.numerics.text import number_texts
from nnspec.typing import Array
from nnspec.wording import first_few


@dataclass(frozen=True)
class Mismatch:
    """The first value under one trace name that is not as recorded."""

    name: str
    index: tuple[int, ...]
    recorded: str
    computed: str

    def __str__(self) -> str:
        return f"{self.name}{index_text(self.index)} is recorded as {self.recorded} but computes to {self.computed}"


@dataclass(frozen=True)
class Verification:
    """True if the record holds, or if there is none, and nothing that is required is missing."""

    checked: int
    differing: int = 0
    first: Mismatch | None = None
    tolerance: float | None = None
    missing: tuple[str, ...] = ()
    """The required names that the record does not have."""

    def __bool__(self) -> bool:
        return self.first is None and not self.missing

    def __str__(self) -> str:
        how = "bit for bit"
        if self.tolerance is not None:
            how = f"within {self.tolerance:g}" if self.tolerance else "exactly"
        if self.first:
            return f"{self.first}; {self.differing:,} of {self.checked:,} values do not match {how}"
        if self.missing:
            return f"incomplete: {first_few(self.missing, 6)} not recorded"
        if not self.checked:
            return "valid, with no recorded values to check"
        return f"{self.checked:,} recorded value{'s match' if self.checked > 1 else ' matches'} {how}"


def verify(network: BaseNetwork, require: Required | None = None) -> Verification:
    record, table = network.record, network.names
    missing = tuple(
        missing_names(() if require is None else required_names(require, table), record or (), table)
    )
    if record is None or network.spec.record is None:
        return Verification(0, missing=missing)
    tolerance = network.spec.record.tolerance
    # In the order of computing, so that the first mismatch is the cause of the others.
    recorded_names = [name for name in (*table.forward, *table.scoring, *table.gradients) if name in record]
    names = [name for name in recorded_names if not table[name].is_given]
    computed = network.replay({name: record[name] for name in recorded_names if table[name].is_given}, names)
    first, differing = None, 0
    for name in names:
        wrong = _differs(record[name], computed[name], tolerance)
        differing += int(wrong.sum())
        if first is None and differing:
            index = first_index(wrong)
            recorded, own = (number_texts(np.array(trace[name][index]))[0] for trace in (record, computed))
            first = Mismatch(name, index, recorded, own)
    return Verification(sum(record[name].size for name in names), differing, first, tolerance, missing)


def _differs(recorded: Array, computed: Array, tolerance: float | None) -> Array:
    if tolerance is None:
        return np.asarray(recorded.view(unsigned(recorded.dtype)) != computed.view(unsigned(computed.dtype)))
    wide = computed.astype(np.float64)
    with np.errstate(all="ignore"):
        is_close = np.abs(recorded - wide) <= tolerance * np.maximum(1, np.abs(wide))
    return np.asarray(~(is_close & np.isfinite(wide)))
