"""A spec's record, checked against its graph and brought to the shapes of a trace."""

import math

import numpy as np

from nnspec.arrays import rounded
from nnspec.compiler.graph import Graph
from nnspec.compiler.problems import Problems
from nnspec.errors import InputError, spec_error, suggestion
from nnspec.ir.names import LOSS, OUT, PRE, Spelling, qualified
from nnspec.rows import as_rows, as_target
from nnspec.spec import ModelSpec
from nnspec.typing import Array


def read_record(spec: ModelSpec, graph: Graph) -> dict[str, Array] | None:
    if spec.record is None:
        return None
    problems = Problems()
    found: dict[str, Array] = {}
    for name, given in spec.record.written().items():
        if name != "tolerance" and (name == "input" or "input" in found):
            with problems.at("record", name):
                try:
                    values = _values(spec, graph, name, given, len(found.get("input", ())))
                except InputError as error:
                    raise spec_error(str(error)) from None
                if not np.isfinite(values).all():
                    raise spec_error(f"holds a number that is too large for {graph.dtype}")
                found[name] = values
    problems.raise_any()
    return found


def _values(spec: ModelSpec, graph: Graph, name: str, given: Array, rows: int) -> Array:
    assert spec.record
    names = graph.names
    if (entry := names.get(name)) is None:
        if (spelled := Spelling.of(name)).part == PRE and spelled.owner in graph.nodes:
            fix = f"use {qualified(spelled.owner, OUT)}"
            raise spec_error(f"that layer has no values before an activation; {fix}")
        if name != LOSS:
            raise spec_error(
                f"a trace has no such name; {suggestion(name, [*names.forward, LOSS, 'tolerance'][-500:])}"
            )
    elif entry.kind == "parameter" and not entry.gradient_of:
        raise spec_error("a parameter is no part of a trace; give it in its layer")
    elif entry.is_given:
        if entry.kind == "input":
            return as_rows(given, entry.shape, graph.dtype)[0]
        (output,) = (output for output in names.outputs if output.target == name)
        return as_target(given, rows, entry.shape, graph.dtype, output.labels, output.loss)
    if entry is None or (entry.needs_loss and (spec.record.target is None or spec.loss is None)):
        raise spec_error("needs `target` in the record and `loss` in the spec")

    # Figures with a tolerance come from elsewhere, and keep the digits that they were typed with.
    dtype, shape = graph.dtype if spec.record.tolerance is None else np.dtype(np.float64), entry.shape
    if not entry.has_rows:
        if given.shape != shape:
            raise spec_error(
                f"must have shape {list(shape)}, not {list(given.shape)}" if shape else "must be one number"
            )
        return rounded(given, dtype)
    column = math.prod(shape) == 1 and given.ndim == 1
    values, _ = as_rows(given.reshape(-1, 1) if column else given, shape, dtype, "value")
    if len(values) != rows:
        raise spec_error(f"has {len(values)} row(s), but the input has {rows}")
    return values
