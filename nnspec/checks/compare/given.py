"""The inputs and targets that a port was run on: the dump's own, or else the caller's, or else the record's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.checks.compare.descriptions import worst, worst_text
from nnspec.checks.compare.dump import Dump
from nnspec.checks.compare.entries import ROW_LOSS, discrete_names, output_values
from nnspec.checks.compare.judge import Mismatch, distance
from nnspec.checks.compare.precision import Values
from nnspec.checks.compare.report import UNKNOWN, Finding
from nnspec.errors import InputError
from nnspec.ir.names import LOSS, ROW_COUNT
from nnspec.rows import as_target
from nnspec.typing import Array, DType


def completed(dump: Dump, inputs: Mapping[str, Array], target: Any) -> tuple[dict[str, Values], int]:
    """The dump's values with all that replaying them takes, and the number of rows."""
    network, names, values, rows = dump.network, dump.network.names, dict(dump.values), dump.rows
    record: Mapping[str, Array] = network.record or {}
    for name in (each.name for each in names.inputs):
        x = inputs.get(name, None if name in values else record.get(name))
        if x is None:
            continue
        if len(x) != (rows or len(x)) or not len(x):
            origin = f"the {name}" if name in inputs else f"the record's {name}"
            raise InputError(
                f"{dump.source}: it has {rows or 1:,} row(s), but {origin} has {len(x):,}; "
                f"dump `{name}` too, or give the port's rows with --input"
            )
        rows = len(x)
        values.setdefault(name, _exact(x))
    rows = rows or 1
    for output, value in output_values(network.graph).items():
        if output in values and value not in values:
            values[value] = values.pop(output)
    for name in discrete_names(network.graph) & values.keys():
        if (values[name].array % 1 == 0).all():
            values[name] = replace(values[name], digits=(), is_discrete=True)

    entries = dump.entries
    scored = [name for name in values if entries[name].needs_loss]
    if not scored:
        return {name: found for name, found in values.items() if entries[name].kind != "target"}, rows
    if not (names.scoring if LOSS in values else names.objective):
        raise InputError(
            f"{dump.source}: it has {scored[0]}, but the spec has no loss; add one, or give --loss"
        )
    is_recorded = all(_is_recorded(values.get(each.name), record.get(each.name)) for each in names.inputs)
    targets = {name: record[name] for name in names.targets if is_recorded and name in record}
    if target is not None and not dump.targets.keys() >= set(names.targets):
        targets = network.given_targets(target, rows)
    for end in (output for output in names.outputs if output.loss and output.target not in values):
        if (own := dump.targets.get(end.target)) is not None:
            targets[end.target] = as_target(own, rows, end, network.dtype)
        if end.target in targets:
            values[end.target] = _exact(targets[end.target])
    if LOSS in values and (count := len(values[LOSS].array)) > 1:
        if count != rows:
            raise InputError(f"{dump.source}: loss has {count:,} values; dump one, or one for each row")
        values[ROW_LOSS] = values.pop(LOSS)
    for name in (name for name in scored if entries[name].kind == "parameter"):
        if (count := len(values[name].array)) not in (1, rows):
            raise InputError(
                f"{dump.source}: {name} has {count:,} times its {values[name].array.shape[1]:,} value(s); "
                "dump it once, summed over all rows, or once for each row"
            )
    if scored != [LOSS]:
        values[ROW_COUNT] = _exact(np.full(rows, float(rows)))
    return values, rows


def _exact(rows: Array) -> Values:
    return Values(rows.reshape(len(rows), -1), is_given=True)


def _differences(port: Values, x: Array, unit: float) -> tuple[Array, Array, Array]:
    """The port's input, the given one, and how far apart they may be."""
    own, given = port.rows(slice(None)), x.reshape(len(x), -1).astype(np.float64)
    return own, given, port.radius(own) + unit * np.abs(given)


def _is_recorded(port: Values | None, x: Array | None) -> bool:
    if port is None or x is None or len(port.array) != len(x) or port.array.size != x.size:
        return False
    own, given, allowed = _differences(port, x, 2.0**-23)
    return bool((distance(own, given) <= allowed).all())


def other_input(name: str, port: Values, x: Array, dtype: DType, tolerance: float | None) -> Finding | None:
    own, given, allowed = _differences(port, x, float(np.finfo(dtype).eps))
    allowed = np.maximum(allowed, (tolerance or 0) * np.maximum(1, np.abs(given)))
    excess = np.nan_to_num(distance(own, given) - allowed, nan=np.inf).max(axis=1)
    if excess.max() <= 0:
        return None
    row = int(excess.argmax())
    facts = worst(name, Mismatch(row, own[row], given[row], np.nan_to_num(allowed[row])), x.shape[1:])
    return Finding(name, UNKNOWN, worst_text(facts), facts)
