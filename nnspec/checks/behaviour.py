"""How two networks with the same ends behave on some rows: their outputs and classes, and each layer's drift."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from nnspec.arrays import rounded
from nnspec.checks.classes import are_classes, chooses_class, winners
from nnspec.checks.pairing import Pairing, paired_keys
from nnspec.errors import InputError
from nnspec.ir.names import OUT, Input, Output, Scaling, Spelling
from nnspec.network import BaseNetwork
from nnspec.numerics import fixed_point
from nnspec.rows import as_target, free_shape_text
from nnspec.rows.ends import Part, shared_out
from nnspec.trace import require_finite, rows_at_once
from nnspec.typing import Array, DType
from nnspec.wording import counted, first_few, in_columns

N = TypeVar("N", bound=BaseNetwork)
Block = tuple[Any, Any]
"""Some rows and their targets, or `None`, as a network takes them."""
_WIDE = np.dtype(np.float64)


@dataclass
class Drift:
    """Of one value of the new network, from the old network's value `source`. Integers count as their reals."""

    name: str
    source: str
    low: float = math.inf
    high: float = -math.inf
    """The range of the old values."""
    largest: float = 0
    """The largest difference."""
    signal: float = field(default=0, repr=False)
    noise: float = field(default=0, repr=False)

    def add(self, old: Array, new: Array) -> None:
        with np.errstate(over="ignore"):
            error = new - old
            self.signal += float(np.square(old).sum())
            self.noise += float(np.square(error).sum())
        self.low, self.high = min(self.low, float(old.min())), max(self.high, float(old.max()))
        self.largest = max(self.largest, float(np.abs(error).max()))

    @property
    def snr(self) -> float:
        """10 · log₁₀(Σ old² / Σ (new − old)²), in decibels."""
        ratio = self.signal / self.noise if self.noise else math.inf
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf

    def cells(self) -> tuple[str, ...]:
        name, source = (_short(each) for each in (self.name, self.source))
        extent = f"{self.low:z.4g} to {self.high:z.4g}"
        snr = f"{self.snr:.1f} dB" if self.largest else "equal"
        return name, "" if source == name else source, extent, f"{self.largest:.3g}", snr

    def data(self) -> dict[str, Any]:
        snr = round(self.snr, 2) if math.isfinite(self.snr) else None
        return {key: getattr(self, key) for key in ("name", "source", "low", "high", "largest")} | {
            "snr": snr
        }


@dataclass
class Outcome:
    """Of one output. Pairs are the old network's figure, and then the new one's."""

    drift: Drift
    has_classes: bool
    choices: int = 0
    """How many classes each network chose: one for each row, or for each step."""
    changed: int = 0
    _right: Array = field(default_factory=lambda: np.zeros(2, int), repr=False)
    _squares: Array = field(default_factory=lambda: np.zeros(2), repr=False)
    _target_count: int = field(default=0, repr=False)
    _targets_are_classes: bool = field(default=True, repr=False)

    def add(self, output: Output, old: Array, new: Array, target: Array | None) -> None:
        self.drift.add(old, new)
        chosen = [winners(values, output) for values in (old, new)]
        if self.has_classes:
            self.choices += chosen[0].size
            self.changed += int(np.count_nonzero(chosen[0] != chosen[1]))
        if target is not None:
            wanted = winners(target, output)
            self._targets_are_classes &= are_classes(target, wanted)
            self._right += [np.count_nonzero(own == wanted) for own in chosen]
            with np.errstate(over="ignore"):
                self._squares += [np.square(values - target).sum() for values in (old, new)]
            self._target_count += target.size

    @property
    def accuracy(self) -> tuple[float, ...] | None:
        """Where the targets are classes."""
        is_known = self._target_count and self.has_classes and self._targets_are_classes
        return tuple((self._right / self.choices).tolist()) if is_known else None

    @property
    def mse(self) -> tuple[float, ...] | None:
        """Where they are not."""
        is_known = self._target_count and not self.accuracy
        return tuple((self._squares / self._target_count).tolist()) if is_known else None

    def lines(self) -> Iterator[str]:
        name = self.drift.name
        if self.has_classes:
            yield f"{name}: {self.changed:,} of {self.choices:,} classes changed"
        if self.accuracy:
            yield "{}: accuracy {:.2%} -> {:.2%}".format(name, *self.accuracy)
        if self.mse:
            yield "{}: mean squared error {:.6g} -> {:.6g}".format(name, *self.mse)

    def data(self) -> dict[str, Any]:
        classes = {"choices": self.choices, "changed": self.changed} if self.has_classes else {}
        scores = {key: value for key in ("accuracy", "mse") if (value := getattr(self, key))}
        return self.drift.data() | classes | scores


@dataclass(frozen=True, repr=False)
class Behaviour:
    rows: int
    layers: Sequence[Drift]
    outputs: Sequence[Outcome]

    @property
    def largest(self) -> float:
        """The largest difference in any output."""
        return max(each.drift.largest for each in self.outputs)

    def __str__(self) -> str:
        drifts = [*self.layers, *(each.drift for each in self.outputs)]
        title = f"over {counted(self.rows, 'row')}"
        header = (title, "beside", "range", "largest difference", "signal to noise")
        table = in_columns([header, *(drift.cells() for drift in drifts)], figures=2)
        return "\n".join([*table, *(line for each in self.outputs for line in each.lines())])

    __repr__ = __str__

    def data(self) -> dict[str, Any]:
        layers, outputs = ([each.data() for each in own] for own in (self.layers, self.outputs))
        return {"rows": self.rows, "layers": layers, "outputs": outputs}


def leading(old: N, new: N) -> N:
    """The one that rows are read for: that which takes real numbers, knows its columns' names, and loses least."""

    def rank(network: BaseNetwork) -> tuple[int, ...]:
        names = network.names
        reals = sum(each.name not in names.scalings for each in names.inputs)
        ends: list[Input | Output] = [*names.inputs, *names.outputs]
        named = sum(bool(each.labels or each.tokens) for each in ends)
        return reals, named, network.dtype.itemsize

    return max(old, new, key=rank)


def scored(network: BaseNetwork) -> list[Output]:
    """The outputs that take a target: those with a loss, or else all. A class may stand for any one's row."""
    outputs = network.names.outputs
    return [each._replace(loss="cross_entropy") for each in [o for o in outputs if o.loss] or outputs]


def scored_targets(network: BaseNetwork, target: Any, rows: int) -> dict[str, Array]:
    """Those of `scored`, under their names in a trace."""
    outputs = scored(network)
    values = shared_out(target, [Part(o.key, o.target, o.shape, o.labels) for o in outputs], "target")
    return {o.target: as_target(v, rows, o, network.dtype) for o, v in zip(outputs, values, strict=True)}


def behaviour(old: BaseNetwork, new: BaseNetwork, blocks: Iterable[Block], pairing: Pairing) -> Behaviour:
    lead = leading(old, new)
    inputs, outputs = _same_ends(old, new, "input"), _same_ends(old, new, "output")
    outcomes = [
        Outcome(Drift(b.name, a.name), chooses_class(old, a) or chooses_class(new, b)) for a, b in outputs
    ]
    layers, count, own = list[Drift](), 0, int(lead is not old)
    for given, targets in _pieces(lead, blocks):
        before, after = (
            _real_values(network, {ends[at].name: given[ends[own].name] for ends in inputs}, count)
            for at, network in enumerate((old, new))
        )
        if not count:
            layers = [Drift(name, source) for name, source in pairing(before, after).items()]
        for drift in layers:
            if before[drift.source].shape == after[drift.name].shape:  # Free lengths may part them.
                drift.add(before[drift.source], after[drift.name])
        for outcome, ends in zip(outcomes, outputs, strict=True):
            first, second = before[ends[0].name], after[ends[1].name]
            outcome.add(ends[own], first, second.reshape(first.shape), targets.get(ends[own].target))
        count += len(first)
    if not count:
        raise InputError("the input has no rows")
    return Behaviour(count, layers, outcomes)


def _same_ends(old: BaseNetwork, new: BaseNetwork, what: str) -> list[tuple[Any, Any]]:
    """The inputs, or the outputs, that stand for each other."""
    before, after = ({end.key: end for end in getattr(each.names, f"{what}s")} for each in (old, new))
    shapes = [getattr(each, f"{what}s") for each in (old, new)]
    keys = paired_keys(before, after)
    if len(before) != len(after) or any(shapes[0][was] != shapes[1][now] for was, now in keys.items()):
        first, second = (first_few(list(map(free_shape_text, own.values())), 8) for own in shapes)
        raise InputError(
            f"to run on the same rows, the two need the same {what}s, but have {first} and {second}"
        )
    pairs = [(end, after[keys[key]]) for key, end in before.items()]
    for was, now in pairs:
        for first, second in ((was.labels, now.labels), (was.tokens, now.tokens)):
            if first and second and first != second and set(first) == set(second):
                raise InputError(
                    f"the names of {now.name} stand in another order, so its values cannot be compared"
                )
    return pairs


def _pieces(
    lead: BaseNetwork, blocks: Iterable[Block]
) -> Iterator[tuple[dict[str, Array], dict[str, Array]]]:
    """Real inputs and their targets, so few at a time that their traces are small."""
    for x, target in blocks:
        given, targets = lead.given_inputs(x)[0], {}
        rows, sized = len(next(iter(given.values()))), lead.sized_for(given)
        if target is not None and rows:
            targets = scored_targets(sized, target, rows)
        scalings, step = lead.names.scalings, rows_at_once(sized.names)
        for start in range(0, rows, step):
            yield (
                {
                    name: _real(array[start : start + step], scalings.get(name), _WIDE)
                    for name, array in given.items()
                },
                {name: array[start : start + step] for name, array in targets.items()},
            )


def _real_values(network: BaseNetwork, reals: Mapping[str, Array], first_row: int) -> dict[str, Array]:
    """A trace in float64, without the sums of integer layers."""
    names, given = network.names, {name: as_taken(network, name, x) for name, x in reals.items()}
    trace = network.replay(given, (name for name in names.forward if names[name].part != "sum"))
    require_finite(trace, names, first_row)
    return {name: _real(values, names.scalings.get(name), network.dtype) for name, values in trace.items()}


def _real(values: Array, scaling: Scaling | None, dtype: DType) -> Array:
    """Integers come to the reals that `dequantize` would give in `dtype`."""
    return rounded(scaling.real(values, dtype) if scaling else values, _WIDE)


def as_taken(network: BaseNetwork, name: str, reals: Array) -> Array:
    """An input as the network takes it: if as integers, those that a `quantize` layer would give."""
    x, dtype = rounded(reals, network.dtype), network.names[name].dtype
    if (scaling := network.names.scalings.get(name)) is None:
        return x
    formula = fixed_point.quantize_ties_even if network.spec.rounding == "onnx" else fixed_point.quantize
    ends = map(np.int32, (scaling.zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max))
    return formula.apply(x, x.dtype.type(scaling.scale), *ends).astype(dtype)


def _short(name: str) -> str:
    owner, part, _ = Spelling.of(name)
    return owner if part == OUT else name
