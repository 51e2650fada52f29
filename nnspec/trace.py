"""Every value that a network computes for some rows."""

from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

import numpy as np

from nnspec.arrays import first_index, frozen, shape_text
from nnspec.errors import InputError
from nnspec.ir.interpret import ordered_sum
from nnspec.ir.names import Names
from nnspec.typing import Array, DType

_VALUES_AT_ONCE, _MOST_NAMES_SHOWN = 1 << 22, 40


class Trace(Mapping[str, Array]):
    """A read-only mapping from names such as `hidden1.pre` to read-only arrays.

    Rows come first in every array but `loss` and the parameters' gradients, which are over all rows.
    """

    def __init__(
        self, values: Mapping[str, Array], row_losses: Array | None = None, source: object = None
    ) -> None:
        self._values = {name: frozen(array) for name, array in values.items()}
        self.row_losses = row_losses
        """Each row's own loss, where there is a target."""
        self.source = source
        """The weights of the network that it is known to hold for. Saving it with any other replays it first."""

    def __getitem__(self, name: str) -> Array:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        """Whether the names and all the bits are the same."""
        return isinstance(other, Trace) and _bits(self) == _bits(other)

    def __reduce__(self) -> tuple[type["Trace"], tuple[dict[str, Array], Array | None]]:
        return Trace, (self._values, self.row_losses)

    def __repr__(self) -> str:
        shapes = [f"{name}: {shape_text(array.shape)}" for name, array in self.items()]
        return f"<Trace {', '.join(shapes if len(shapes) <= 12 else [*shapes[:6], '...', *shapes[-5:]])}>"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """IPython shows each name with its values, abridged."""
        names = list(self)
        rest = len(names) - _MOST_NAMES_SHOWN
        blocks = [
            f"{name}: {shape_text(self[name].shape) or 'one value'}\n"
            + indent(np.array2string(self[name], threshold=60, edgeitems=3), "  ")
            for name in (
                names if rest <= 0 else [*names[: _MOST_NAMES_SHOWN // 2], *names[-_MOST_NAMES_SHOWN // 2 :]]
            )
        ]
        if rest > 0:
            blocks.insert(_MOST_NAMES_SHOWN // 2, f"... {rest:,} more ...")
        printer.text("\n".join(blocks))


def in_reals(trace: Trace, names: Names, dtype: DType) -> Trace:
    """With the real numbers that its integers stand for."""
    scalings = names.scalings
    return Trace(
        {n: scalings[n].real(a, dtype) if n in scalings else a for n, a in trace.items()}, trace.row_losses
    )


def rows_at_once(names: Names) -> int:
    """How many rows to trace at a time, where all values are looked at and none are kept."""
    return max(1, _VALUES_AT_ONCE // sum(names.views[name].size for name in names.forward))


def require_finite(values: Mapping[str, Array], names: Names, first_row: int = 0) -> None:
    """Raise an `InputError` that names the first value that is infinite or NaN."""
    for name, array in values.items():
        if np.isfinite(array).all() or name not in names:
            continue
        entry = names[name]
        row = f" in row {first_row + first_index(~np.isfinite(array))[0] + 1}" if entry.has_rows else ""
        if entry.is_given:
            raise InputError(f"the {name}{row} is not a finite {array.dtype} number")
        layer = f"layer {entry.layer}: " if entry.layer else ""
        wider = ", or use float64" if array.dtype == np.float32 else ""
        raise InputError(f"{layer}{name} overflows{row}; scale the input or the weights down{wider}")


class MeanLoss:
    """The loss over rows that come in blocks: summed in row order in float64, then rounded to their dtype."""

    def __init__(self) -> None:
        self._total, self._rows = np.zeros(1), 0
        self._dtype = self._total.dtype

    def add(self, row_losses: Array) -> "MeanLoss":
        with np.errstate(all="ignore"):
            self._total = ordered_sum(self._total, row_losses.reshape(-1, 1))
        self._rows += len(row_losses)
        self._dtype = row_losses.dtype
        return self

    @property
    def value(self) -> Array:
        with np.errstate(all="ignore"):
            return (self._total / self._rows).astype(self._dtype).reshape(())


def _bits(trace: Trace) -> dict[str, tuple[tuple[int, ...], bytes]]:
    return {name: (array.shape, array.tobytes()) for name, array in trace.items()}
