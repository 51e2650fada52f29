"""A spec's record, checked against its graph and brought to the shapes of a trace."""

import numpy as np

from nnspec.arrays import rounded
from nnspec.compiler.graph import Graph
from nnspec.compiler.problems import Problems
from nnspec.errors import InputError, spec_error, suggestion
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
    if name == "input":
        return as_rows(given, graph.input.shape, graph.dtype)[0]
    if name == "target":
        names = spec.output.names if spec.output else None
        return as_target(given, rows, graph.target.shape, graph.dtype, names, spec.loss)

    view = graph.values.get(name) or graph.gradient_shapes.get(name)
    if view is None and name != "loss":
        if name.endswith(".pre") and f"{name[:-4]}.out" in graph.values:
            raise spec_error(f"that layer has no values before an activation; use {name[:-4]}.out")
        raise spec_error(
            f"a trace has no such name; {suggestion(name, [*graph.values, 'loss', 'tolerance'][-500:])}"
        )
    if name not in graph.values and (spec.record.target is None or spec.loss is None):
        raise spec_error("needs `target` in the record and `loss` in the spec")

    # Figures with a tolerance come from elsewhere, and keep the digits that they were typed with.
    dtype = graph.dtype if spec.record.tolerance is None else np.dtype(np.float64)
    if view is None or view.buffer.shared:
        shape = view.shape if view else ()
        if given.shape != shape:
            raise spec_error(
                f"must have shape {list(shape)}, not {list(given.shape)}" if shape else "must be one number"
            )
        return rounded(given, dtype)
    column = view.size == 1 and given.ndim == 1
    values, _ = as_rows(given.reshape(-1, 1) if column else given, view.shape, dtype, "value")
    if len(values) != rows:
        raise spec_error(f"has {len(values)} row(s), but the input has {rows}")
    return values
