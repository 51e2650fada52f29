"""The rows that a page holds: those that a reader picks from, and those that it replays to test the browser."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnspec.checks.verify import Verification, verify
from nnspec.ir.steps import cost, operations
from nnspec.typing import Array
from nnspec.views.explain.example import Candidates
from nnspec.views.explain.notation import printable

MOST_ROWS, _FEW_ROWS = 2_000, 8
_MOST_VALUES, _MOST_WORK = 400_000, 3e8
"""For each of the two sets: a few megabytes, and about a second."""


def offered(rows: Candidates, chosen: int, labels: Sequence[object] | None) -> dict[str, Any]:
    """The chosen row and those after it, and those before it if there is room. `labels` go with `rows`."""
    arrays = {**rows.inputs, **(rows.targets or {})}
    count = min(_fitting(arrays, _MOST_VALUES), MOST_ROWS)
    start = max(min(chosen - 1, len(rows) - count), rows.skipped)
    kept = slice(start - rows.skipped, start - rows.skipped + count)
    views = rows.network.names.views
    return {
        "values": [[views[name].buffer, own[kept]] for name, own in arrays.items()],
        "first": start + 1,
        "count": len(next(iter(arrays.values()))[kept]),
        "chosen": chosen - 1 - start,
        "isPart": count < len(rows) or rows.skipped > 0,
        "hasTargets": bool(rows.targets),
        "labels": None if labels is None else [printable(str(label), 60) for label in labels[kept]],
    }


def replayed(rows: Candidates) -> dict[str, Any]:
    """The record's inputs, or else a few of the given ones, with what nnspec computes from them.

    Those are the record's own bits if it holds. One with a tolerance, or with no values, could not test a browser.
    """
    network = rows.network
    table, record = network.names, dict(network.record or {})
    is_recorded = all(name in record and record[name].shape[1:] == table[name].shape for name in rows.inputs)
    inputs = {name: record[name] for name in rows.inputs} if is_recorded else rows.inputs
    names = [name for name in table.forward if name not in inputs]
    size = sum(table.views[name].size for name in table.forward)
    work = sum(map(cost, operations(network.graph.steps)))
    count = max(
        min(_MOST_VALUES // size, int(_MOST_WORK // max(work, 1)), MOST_ROWS if is_recorded else _FEW_ROWS), 1
    )
    given = {name: own[:count] for name, own in inputs.items()}
    if size > _MOST_VALUES:
        names = [each.name for each in table.outputs]
    trace, verification = network.replay(given, names), verify(network)
    return {
        "values": [[table.views[name].buffer, own] for name, own in given.items()],
        "expected": [[name, table.views[name].buffer, table[name].shape, trace[name]] for name in names],
        "count": len(next(iter(given.values()))),
        "total": len(next(iter(inputs.values()))),
        "isRecorded": is_recorded,
        "record": {"holds": bool(verification), "verdict": _verdict(verification)},
    }


def _verdict(verification: Verification) -> str:
    if not verification:
        return f"The record does not hold: {verification}."
    how = f"within {verification.tolerance:g}" if verification.tolerance else "exactly"
    return f"The record holds {how}." if verification.checked else ""


def _fitting(arrays: Mapping[str, Array], values: int) -> int:
    return max(values // sum(own[0].size for own in arrays.values()), 1)
