"""The rows that a reader picks from. The page holds no others, and replays the first to test the browser."""

from collections.abc import Sequence
from typing import Any

from nnspec.checks.verify import Verification, verify
from nnspec.ir.names import Names
from nnspec.ir.steps import cost, operations
from nnspec.views.explain.example import Candidates
from nnspec.views.explain.notation import printable

MOST_ROWS, _FEW_ROWS = 2_000, 8
_MOST_VALUES, _MOST_WORK = 400_000, 3e8
"""Of the rows, and of what is expected from them: a few megabytes, and about a second."""


def held(rows: Candidates, chosen: int, labels: Sequence[object] | None) -> dict[str, Any]:
    """The chosen row and those after it, and those before it if there is room. `labels` go with `rows`."""
    arrays = {**rows.inputs, **(rows.targets or {})}
    room = min(max(_MOST_VALUES // sum(own[0].size for own in arrays.values()), 1), MOST_ROWS)
    start = max(min(chosen - 1, len(rows) - room), rows.skipped)
    count = min(room, len(rows) - start)
    kept = slice(start - rows.skipped, start - rows.skipped + count)
    views = rows.network.names.views
    return {
        "values": [[views[name].buffer, own[kept]] for name, own in arrays.items()],
        "first": start + 1,
        "count": count,
        "chosen": chosen - 1 - start,
        "isPart": count < len(rows),
        "hasTargets": bool(rows.targets),
        "labels": None if labels is None else [printable(str(label), 60) for label in labels[kept]],
        "replay": _replayed(rows, slice(kept.start, kept.start + min(count, _most_replayed(rows)))),
    }


def _most_replayed(rows: Candidates) -> int:
    network = rows.network
    work = sum(map(cost, operations(network.graph.steps)))
    affordable = min(_MOST_VALUES // _size(network.names), int(_MOST_WORK // max(work, 1)))
    return max(min(affordable, MOST_ROWS if rows.are_recorded else _FEW_ROWS), 1)


def _replayed(rows: Candidates, kept: slice) -> dict[str, Any]:
    """What nnspec computes from some rows.

    Those are a record's own bits if it holds. One with a tolerance, or with no values, could not test a browser.
    """
    network, table = rows.network, rows.network.names
    names = [name for name in table.forward if name not in rows.inputs]
    if _size(table) > _MOST_VALUES:
        names = [each.name for each in table.outputs]
    trace = network.replay({name: own[kept] for name, own in rows.inputs.items()}, names)
    replay: dict[str, Any] = {
        "expected": [[name, table.views[name].buffer, table[name].shape, trace[name]] for name in names],
        "count": kept.stop - kept.start,
    }
    if rows.are_recorded:
        verification = verify(network)
        replay["record"] = {
            "total": len(rows),
            "holds": bool(verification),
            "verdict": _verdict(verification),
        }
    return replay


def _size(table: Names) -> int:
    return sum(table.views[name].size for name in table.forward)


def _verdict(verification: Verification) -> str:
    if not verification:
        return f"The record does not hold: {verification}."
    how = f"within {verification.tolerance:g}" if verification.tolerance else "exactly"
    return f"The record holds {how}." if verification.checked else ""
