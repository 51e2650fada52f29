"""What can be said of wrong values without knowing their cause: where they lie, and how they differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.arrays import index_text
from nnspec.checks.compare.judge import Mismatch, distance
from nnspec.typing import Array

_SURE = 20
"""A difference of this many times what is allowed is no accident of rounding."""


@dataclass(frozen=True)
class Sample:
    """Some of a port's values beside the right ones, each as (rows, *shape)."""

    port: Array
    expected: Array
    allowed: Array
    axes: Sequence[str]
    """What a place on each axis is called, the rows' included."""
    rows: Array

    @cached_property
    def wrong(self) -> Array:
        return np.asarray(distance(self.port, self.expected) > self.allowed)

    def matches(self, values: Array | float, gain: float = 1.0) -> Array:
        """Where the port has these values, whose rounding errors are `gain` times those of the right ones."""
        return np.asarray(np.abs(self.port - values) <= (1 + abs(gain)) * self.allowed.max())

    @cached_property
    def is_clear(self) -> bool:
        """Whether two wrong values differ enough, from the right ones and from each other, to show a rule."""
        port, expected, margin = self.port[self.wrong], self.expected[self.wrong], _SURE * self.allowed.max()
        return bool(port.size > 1 and np.ptp(expected) > margin and distance(port, expected).max() > margin)

    @cached_property
    def factor(self) -> float | None:
        """What all the wrong values are of the right ones, if that is one number."""
        port, expected = self.port[self.wrong], self.expected[self.wrong]
        ratio = float(np.vdot(port, expected) / np.vdot(expected, expected))
        return ratio if ratio and self.matches(ratio * self.expected, ratio)[self.wrong].all() else None


def places(sample: Sample) -> str:
    """Where the wrong values lie, if that is not everywhere."""
    wrong, found = sample.wrong, []
    for axis, word in enumerate(sample.axes):
        hit = np.flatnonzero(_lines(wrong, axis).any(axis=1))
        # A neuron that is 0 in any case is not known to be right.
        spared = np.delete(sample.expected, hit, axis)
        if spared.any() and (text := _indices(word, hit if axis else sample.rows[hit], wrong.shape[axis])):
            found.append(text)
    if sample.axes[-1] in ("column", "position") and sample.axes[1] == "channel":
        inner = (slice(None),) * 2 + (slice(1, -1),) * (wrong.ndim - 2)
        is_one_side = any(text.startswith(f"{word} ") for text in found for word in sample.axes[2:])
        if sample.expected[inner].any() and not wrong[inner].any() and not is_one_side:
            found = [text for text in found if not text.startswith(tuple(sample.axes[2:]))] + ["the border"]
    for word, side in (("negative", sample.expected < 0), ("positive", sample.expected > 0)):
        if not found and min(wrong.sum(), np.count_nonzero(sample.expected[~side])) > 3 and side[wrong].all():
            found.append(f"values that should be {word}")
    return f"wrong only in {', '.join(found)}" if found else ""


def _lines(values: Array, axis: int) -> Array:
    """One for each place on the axis."""
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def _indices(word: str, hit: Array, length: int) -> str:
    first, last, gaps = int(hit[0]), int(hit[-1]), set(np.diff(hit).tolist())
    words = f"{word[:-1]}ies" if word.endswith("ry") else f"{word}s"
    if len(hit) == 1:
        return f"{word} {first}" + " (the last)" * (first == length - 1)
    if gaps == {1}:
        return f"{words} {first} to {last}" + " (the last)" * (last == length - 1)
    if len(gaps) == 1 and len(hit) > 2:
        return f"{words} {first}, {hit[1]}, ... {last}"
    return f"{words} {', '.join(map(str, hit[:-1]))} and {last}" if len(hit) <= min(4, length // 2) else ""


def rule(sample: Sample, known: Mapping[str, Array]) -> str:
    """What the wrong values are, in terms of the right ones or of other `known` values."""
    wrong = sample.wrong
    port, expected, slack = sample.port[wrong], sample.expected[wrong], 2 * sample.allowed.max()
    if not np.isfinite(port).all():
        return (
            f"{np.count_nonzero(~np.isfinite(sample.port)):,} of {sample.port.size:,} values are not finite"
        )
    if not port.any() or (sample.is_clear and np.abs(port).max() <= slack):
        return "the wrong values are all 0"
    if not sample.is_clear:
        return ""
    for name, values in known.items():
        if sample.matches(values)[wrong].all():
            return f"the wrong values equal {name}"
    if np.ptp(port) <= slack:
        is_limit = port[0] * (expected - port[0]).min() > 0 < port[0] * (expected - port[0]).max()
        return (
            f"the values are cut off at {port[0]:.4g}"
            if is_limit and not wrong.all()
            else f"the wrong values are all {port[0]:.4g}"
        )
    if np.ptp(np.abs(port)) <= slack and (np.abs(expected) > np.abs(port)).all():
        return f"the values are cut off at ±{abs(port[0]):.4g}"
    if (factor := sample.factor) is not None:
        return f"the wrong values are all {ratio_text(factor)} times the right ones"
    if np.ptp(port - expected) <= slack:
        return f"the wrong values are all off by {np.mean(port - expected):+.3g}"
    flat = [np.sort(values.reshape(len(values), -1)) for values in (sample.port, sample.expected)]
    if (np.abs(flat[0] - flat[1]) <= slack).all():
        return f"they are the right values in another order{_order(sample)}"
    if len(np.unique(expected)) > 3 and np.isfinite(expected).all():
        gain, offset = np.polyfit(expected, port, 1)
        if sample.matches(gain * sample.expected + offset, gain)[wrong].all():
            return f"the wrong values are all {ratio_text(gain)} times the right ones, plus {offset:.3g}"
    return ""


def _order(sample: Sample) -> str:
    """Where the first values of the port belong, as far as all rows show."""
    port, expected = (values.reshape(len(values), -1) for values in (sample.port, sample.expected))
    sources = [int(np.abs(expected - column[:, None]).max(axis=0).argmin()) for column in port.T[:6]]
    if not np.allclose(port[:, :6], expected[:, sources], 0, 2 * sample.allowed.max()) or sources == list(
        range(6)
    ):
        return ""
    return f", starting with those of the places {', '.join(map(str, sources))}"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.{3 + (abs(ratio - 1) < 0.02) * 3}g}"


def usual_factor(sample: Sample, rows: int, sizes: Sequence[int]) -> str:
    """What a loss or a gradient lacks or has too much, if all of it is off by a factor that its formula holds."""
    factors = {-1.0: "has the wrong sign", 2.0: "has a factor of 2 too many", 0.5: "lacks a factor of 2"}
    for count, what in ((rows, "rows"), *((size, "outputs") for size in sizes)):
        slips = {
            count: f"is not divided by the {count:,} {what}",
            1 / count: f"is divided by the {count:,} {what} once too often",
        }
        slips |= {
            count / 2: f"{slips[count]}, and lacks a factor of 2",
            2 / count: f"{slips[1 / count]}, and has a factor of 2 too many",
        }
        for factor, slip in slips.items() if count > 1 else ():
            factors[factor] = f"{factors[factor]}, or {slip}" if factor in factors else slip
    for factor, slip in factors.items():
        is_sure = np.abs((factor - 1) * sample.expected).max() > 200 * sample.allowed.max()
        if is_sure and sample.matches(factor * sample.expected, factor).all():
            return f"is {factor:.4g} times the right values: it {slip}"
    return ""


def approximation(sample: Sample) -> str:
    relative = np.max(np.abs(sample.port - sample.expected) / np.fmax(1, np.abs(sample.expected)))
    enough = 10 ** np.ceil(np.log10(2 * relative))
    return f"if the port approximates on purpose, try --tolerance {enough:g}" if relative < 1e-4 else ""


def usual_shift(sample: Sample) -> str:
    """What most of the wrong values are off by, as integers are where others have reached an end of their range."""
    shifts, slack = (sample.port - sample.expected)[sample.wrong], sample.allowed.max()
    if (np.abs(shifts) == 1).all() and (sample.expected % 1 == 0).all():
        return (
            f"{shifts.size:,} of {sample.port.size:,} integers are off by 1, as from another way of rounding"
        )
    is_usual = np.abs(shifts - (usual := np.median(shifts))) <= slack
    if is_usual.sum() > max(3, 0.6 * shifts.size) and abs(usual) > 4 * slack:
        return f"{'all' if is_usual.all() else 'most'} of the wrong values are off by {usual:+.3g}"
    return ""


def trend(sample: Sample) -> str:
    """What is left to say where no rule gives the wrong values."""
    port, expected, slack = sample.port, sample.expected, 2 * sample.allowed.max()
    errors = np.abs(port - expected)
    for axis, word in enumerate(sample.axes if sample.is_clear else ()):
        if np.ptp(port, axis).max() <= slack < np.ptp(expected, axis).max() / _SURE:
            return f"every {word} has the same values"
    for axis, word in enumerate(sample.axes if sample.is_clear else ()):
        own, right = _lines(port, axis), _lines(expected, axis)
        if len(own) > 1 and np.count_nonzero(right, axis=1).max() > 1:
            if np.ptp(own - right, axis=1).max() <= slack:
                return f"each {word} is off by an amount of its own: {_few((own - right).mean(1))}"
            if _is_scaled(own, right, slack):
                return f"each {word} is off by a factor of its own: {_few(_gains(own, right)[:, 0])}"
    for axis, word in enumerate(sample.axes if sample.is_clear else ()):
        own, right = _lines(port, axis), _lines(expected, axis)
        if _is_line_by_line(own, right, slack):
            return f"each {word} is off by a factor and an offset of its own"
    for axis, word in enumerate(sample.axes):
        sizes = _lines(errors, axis).mean(axis=1)
        ranks = np.corrcoef(sizes.argsort().argsort(), np.arange(len(sizes)))[0, 1] if len(sizes) > 3 else 0
        is_widespread = _lines(sample.wrong, axis).any(axis=1).mean() > 0.5
        if is_widespread and ranks > (0.99 if len(sizes) < 6 else 0.85) and sizes[-1] > 2 * sizes[0]:
            return f"the error grows from {word} to {word}"
    return ""


def _is_line_by_line(port: Array, expected: Array, slack: float) -> bool:
    """Whether each line of `port` is an affine function of that of `expected`. A ReLU's zeros are left out."""
    kept = (port != 0) & (expected != 0)
    own, right = (
        (v - (v * kept).sum(1, keepdims=True) / np.fmax(kept.sum(1, keepdims=True), 1)) * kept
        for v in (port, expected)
    )
    return bool(kept.sum() > 4 * len(port)) and _is_scaled(own, right, slack)


def _gains(port: Array, expected: Array) -> Array:
    gains: Array = (port * expected).sum(1, keepdims=True) / np.square(expected).sum(1, keepdims=True)
    return np.nan_to_num(gains)


def _is_scaled(port: Array, expected: Array, slack: float) -> bool:
    gains = _gains(port, expected)
    return bool((np.abs(port - gains * expected) <= slack * (1 + np.abs(gains))).all())


def curve(sample: Sample, name: str, values: Array) -> str:
    """Whether the error is a smooth function of one other value, cell by cell, as that of a wrong activation is."""
    if sample.wrong.sum() < 8:
        return ""
    order = np.argsort(values, axis=None)
    x, port, expected = (
        np.broadcast_to(v, sample.port.shape).ravel()[order] for v in (values, sample.port, sample.expected)
    )
    errors = port - expected
    steps, spread = (np.quantile(np.abs(each), 0.6) for each in (np.diff(errors), errors - np.median(errors)))
    if steps > 0.4 * spread or np.abs(np.diff(errors)).sum() > 5 * np.ptp(errors):
        return ""
    at = np.abs(errors).argmax()
    example = f"{x[at]:.4g} gives {port[at]:.4g}, not {expected[at]:.4g}"
    return f"the error follows from {name} alone, as that of another function would: {example}"


def _few(numbers: Array) -> str:
    return ", ".join(f"{number:.3g}" for number in numbers[:4]) + ", ..." * (len(numbers) > 4)


def worst(name: str, mismatch: Mismatch, shape: tuple[int, ...], has_rows: bool = True) -> dict[str, Any]:
    cell = mismatch.cell
    index = [int(position) for position in np.unravel_index(cell, shape)]
    if has_rows:
        index.insert(0, mismatch.row)
    numbers = {
        "port": mismatch.port[cell],
        "expected": mismatch.expected[cell],
        "allowed": mismatch.allowed[cell],
    }
    return {"name": name, "index": index} | {key: float(number) for key, number in numbers.items()}


def worst_text(facts: Mapping[str, Any]) -> str:
    port, expected = facts["port"], facts["expected"]
    digits = next((n for n in range(6, 17) if f"{port:.{n - 2}g}" != f"{expected:.{n - 2}g}"), 17)
    place = facts["name"] + index_text(tuple(facts["index"]))
    return f"{place} is {port:.{digits}g}, but should be {expected:.{digits}g} ± {facts['allowed']:.1g}"
