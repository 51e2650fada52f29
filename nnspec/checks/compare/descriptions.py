"""What can be said of wrong values without knowing their cause."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnspec.arrays import index_text
from nnspec.checks.compare.judge import Mismatch, distance


def pattern(mismatch: Mismatch, rows: int) -> str:
    """What the wrong values of a row have in common, where that is a clue."""
    port, expected, allowed = (
        values[mismatch.wrong] for values in (mismatch.port, mismatch.expected, mismatch.allowed)
    )
    largest = np.abs(expected).argmax()
    ratio, shift = port[largest] / expected[largest], port[0] - expected[0]
    is_scaled = (np.abs(port - ratio * expected) <= 2 * (1 + abs(ratio)) * allowed.max()).all()
    if is_scaled and ratio and abs(ratio - 1) > 0.01:
        if rows > 1 and abs(ratio - rows) < 1e-3 * rows:
            return f"; that is {rows:,} times too much, like a sum over the rows in place of their mean"
        if len(np.unique(expected)) > 1 and 100 * allowed.max() < abs(port - expected).max():
            return f"; the wrong values of that row are all {ratio:.3g} times the right ones"
    if (relative := np.max(distance(port, expected) / np.fmax(1, np.abs(expected)))) < 1e-4:
        enough = 10 ** np.ceil(np.log10(2 * relative))
        return f"; if the port approximates on purpose, try --tolerance {enough:g}"
    if len(port) > 1 and np.ptp(port - expected) <= 2 * allowed.max() < 0.01 * abs(shift):
        return f"; the wrong values of that row are all off by {shift:+.3g}"
    return ""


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
