"""A spec's record, checked against its graph and brought to the shapes of a trace."""

import math
from typing import Any

import numpy as np

from nnspec.arrays import rounded
from nnspec.compiler.graph import Graph
from nnspec.compiler.problems import Problems
from nnspec.errors import InputError, spec_error, suggestion
from nnspec.ir.names import INPUT, LOSS, OUT, PRE, Entry, Spelling, qualified
from nnspec.rows import as_rows, as_target, settled_shape
from nnspec.spec import ModelSpec
from nnspec.spec.record import Record
from nnspec.typing import Array, Shape


def recorded_shapes(spec: ModelSpec, record: Record) -> list[Shape]:
    """Those of the inputs, with any free lengths as the record has them."""
    problems, values, shapes = Problems(), record.values, []
    for key, given in spec.every_input.items():
        with problems.at("record", name := qualified(INPUT, key)):
            if name not in values:
                raise spec_error("this key is required; add it")
            try:
                shapes.append(settled_shape(np.shape(values[name]), given.row_shape, name))
            except InputError as error:
                raise spec_error(str(error)) from None
    problems.raise_any()
    return shapes


def read_record(record: Record, graph: Graph) -> dict[str, Array]:
    problems, given = Problems(), record.values
    inputs = [each.name for each in graph.names.inputs]
    found: dict[str, Array] = {}
    for name in dict.fromkeys([*inputs, *given]):
        if name == inputs[0] or found:
            with problems.at("record", name):
                try:
                    values = _values(record, graph, name, len(found[inputs[0]]) if found else None)
                except InputError as error:
                    raise spec_error(str(error)) from None
                if not np.isfinite(values).all():
                    raise spec_error(f"holds a number that is too large for {graph.dtype}")
                found[name] = values
    problems.raise_any()
    return found


def _values(record: Record, graph: Graph, name: str, rows: int | None) -> Array:
    entry = _entry(record, graph, name)
    given: Any = record.values[name]
    if entry.is_given and entry.kind == "target":
        (output,) = (output for output in graph.names.outputs if output.target == name)
        return as_target(given, rows or 0, output, graph.dtype)
    if isinstance(given, tuple):
        raise spec_error("expected numbers; only a target may be given as names")

    # Figures with a tolerance come from elsewhere, and keep the digits that they were typed with.
    dtype, shape = (
        entry.dtype if record.tolerance is None or entry.is_given else np.dtype(np.float64),
        entry.shape,
    )
    if not entry.has_rows:
        if given.shape != shape:
            raise spec_error(
                f"must have shape {list(shape)}, not {list(given.shape)}" if shape else "must be one number"
            )
        return rounded(given, dtype)
    column = math.prod(shape) == 1 and given.ndim == 1 and name != INPUT
    values, _ = as_rows(
        given.reshape(-1, 1) if column else given, shape, dtype, name if entry.is_given else "value"
    )
    if rows is not None and len(values) != rows:
        raise spec_error(f"has {len(values)} row(s), but the input has {rows}")
    return values


def _entry(record: Record, graph: Graph, name: str) -> Entry:
    names, entry = graph.names, graph.names.get(name)
    if entry is None and name != LOSS:
        if (spelled := Spelling.of(name)).part == PRE and spelled.owner in graph.nodes:
            raise spec_error(
                f"that layer has no values before an activation; use {qualified(spelled.owner, OUT)}"
            )
        known = [*names.forward, *names.targets, LOSS, "tolerance"]
        raise spec_error(f"a trace has no such name; {suggestion(name, known[-500:])}")
    if entry and entry.kind == "parameter" and not entry.gradient_of:
        raise spec_error("a parameter is no part of a trace; give it in its layer")
    has_targets = all(target in record.values for target in names.targets)
    if entry is None or (entry.needs_loss and not (names.objective and has_targets)):
        targets = " and ".join(
            f"`{target}`" for target in names.targets or [o.target for o in names.outputs[:1]]
        )
        raise spec_error(f"needs {targets} in the record and `loss` in the spec")
    return entry
