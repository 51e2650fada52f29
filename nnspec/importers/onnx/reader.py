"""An ONNX file as a spec: finding the batch axis and the dtype, and putting the network between its ends."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from nnspec.errors import quoted, spec_error
from nnspec.formats.stored import Selection, Stored
from nnspec.importers.draft import Draft, blaming
from nnspec.importers.onnx import EXPORTED_FIELDS, classes, ends
from nnspec.importers.onnx.merging import MERGES
from nnspec.importers.onnx.model import needed_for, open_model, opsets
from nnspec.importers.onnx.node import Scope
from nnspec.importers.onnx.values import Batch, Flow, Length, MixesRows, NeedsOneRow, OtherType, Refused
from nnspec.importers.onnx.walk import lookup, walk
from nnspec.importers.value import Value
from nnspec.ir.names import INPUT, OUTPUT, Spelling
from nnspec.typing import DType

Outcome = dict[str, Any] | Refused

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def read_selected(path: Path, wanted: Selection) -> Stored:
    with blaming(path):
        return Stored(_Reading(path, wanted).spec(), is_selected=True)


class _Reading:
    def __init__(self, path: Path, wanted: Selection) -> None:
        self.path, self.wanted, self.model = path, wanted, open_model(path)
        graph = self.model.graph
        self.labels = classes.labels(graph)
        self.keys = {output.name: self._key(output.name, OUTPUT) for output in graph.output}
        self.outputs = [name for name in self.keys if name not in self.labels]
        if wanted.outputs is not None:
            lone = {name: self.keys[name] for name in self.outputs} if wanted.outputs == (OUTPUT,) else None
            self.outputs = ends.chosen_outputs(lone or self.keys, wanted.outputs)
        lists = [label.classes for label in self.labels.values() if label.classes]
        self.needed = needed_for(graph, [*self.outputs, *lists])
        inputs = ends.fed_inputs(graph, self.needed)
        self.sources = self._sources(inputs)
        self.named: set[str] = set()
        """The ends at which a lone tensor keeps its name, since the whole file has several."""
        if wanted.outputs is not None and len(self.keys) - len(self.labels) > 1:
            self.named = {INPUT, OUTPUT} if inputs[1:] else {OUTPUT}

    def spec(self) -> dict[str, Any]:
        """The first axis is taken for the batch, until the graph shows that it is none."""
        rows = _shared_batch(self.sources)
        found = self._in_either_dtype(rows)
        if isinstance(found, Refused) and isinstance(found.cause, MixesRows):
            if isinstance(rows, int):
                found = self._in_either_dtype(None)
            elif isinstance(found.cause, NeedsOneRow) or self.wanted.shapes:
                found = self._in_either_dtype(1)
            else:
                raise spec_error(f"{found.error}; to run it on whole tensors, give their shapes with --shape")
        if isinstance(found, Refused):
            raise found.error
        return found

    def _key(self, tensor: str, end: str) -> str:
        """What the network calls an input or an output. An export of ours has its name in the trace."""
        name = Spelling.of(str(tensor))
        is_ours = self.model.producer_name == "nnspec" and name.owner == end
        return (name.part if is_ours else None) or str(tensor)

    def _sources(self, every: list[ValueInfoProto]) -> list[ends.Source]:
        shapes = self.wanted.shapes
        kept = [source for source in every if source.name in self.needed]
        if not kept:
            raise spec_error(f"its output {quoted(self.outputs[0])} does not depend on any input")
        if self.wanted.outputs is None and len(kept) + len(self.outputs) > 2:
            kept = every  # Callers pass them by position, so one that nothing reads keeps its place.
        if shapes is not None and len(shapes) == len(every) > len(kept):
            shapes = tuple(shape for x, shape in zip(every, shapes, strict=True) if x.name in self.needed)
        return ends.sources(kept, shapes)

    def _in_either_dtype(self, rows: Length | None) -> Outcome:
        """A cast of the inputs says what the network computes in; rows are rounded to that anyway."""
        is_wide = any(source.dtype == np.float64 for source in self.sources)
        found = self._attempt(rows, _FLOATS[is_wide])
        if isinstance(found, Refused) and isinstance(found.cause, OtherType):
            other = self._attempt(rows, _FLOATS[not is_wide])
            if not (isinstance(other, Refused) and isinstance(other.cause, OtherType)):
                return other
        return found

    def _attempt(self, rows: Length | None, dtype: DType) -> Outcome:
        """The spec, if the inputs are a batch of `rows` rows, or else a single row without such an axis."""
        draft = Draft(dtype)
        scope = Scope(draft, rows or 1, opsets(self.model), self.path)
        for source in self.sources:
            is_batch = rows is not None and (rows != 1 or source.rows in (0, 1))
            row = source.shape[is_batch:]
            x = draft.reshape(
                draft.add_input(row or [1], self._key(source.name, INPUT)), (1,) * is_batch + row
            )
            scope.tensors[source.name] = Flow(x, None if rows in (None, 1) else 0, source.dtype)
        walk(self.model.graph, scope, self.needed)
        found = {name: _output(scope, name, has_batch=rows is not None) for name in self.outputs}
        outputs = {name: x for name, x in found.items() if isinstance(x, Value)}
        if refusals := [x for x in found.values() if isinstance(x, Refused)]:
            return _with_way_out(refusals[0], [self.keys[name] for name in outputs])
        if not any(isinstance(scope.tensors[name], Flow) for name in outputs):
            raise spec_error(
                f"its output {quoted(self.outputs[0])} does not depend on the values of its input"
            )
        data = draft.data({self.keys[name]: x for name, x in outputs.items()}, MERGES, named=self.named)
        names = [self._class_names(scope, name) for name in outputs]
        return self._labelled(data, draft.inputs, list(outputs.values()), names)

    def _class_names(self, scope: Scope, output: str) -> list[str] | None:
        x = scope.tensors[output]
        lists = [scope.tensors.get(to.classes or "") for to in self.labels.values() if to.scores == output]
        for cells in lists:
            if isinstance(cells, np.ndarray) and cells.dtype.kind != "f":
                return classes.class_names(cells.reshape(-1).tolist())
        return scope.classes.get(x.value) if isinstance(x, Flow) else None

    def _labelled(
        self, data: dict[str, Any], inputs: list[Value], outputs: list[Value], names: list[list[str] | None]
    ) -> dict[str, Any]:
        """With names for the network and for the values at its ends, where they are known and still fit."""
        text = next(
            (entry.value for entry in self.model.metadata_props if entry.key == EXPORTED_FIELDS), "{}"
        )
        try:
            noted = dict(json.loads(text))
        except (ValueError, TypeError, RecursionError):
            raise spec_error(f"damaged: its metadata entry {EXPORTED_FIELDS} is not a JSON object") from None
        data |= {key: noted[key] for key in ("name", "description", "source", "license") if key in noted}
        if "input" in data and _fits(given := noted.get("input_names"), inputs[0]):
            data["input"] = {"shape": list(inputs[0].shape), "names": given}
        for key, x in zip(data.get("inputs", ()), inputs, strict=False):
            if _fits(given := _noted_names(noted.get("inputs"), key), x):
                data["inputs"][key] = {"shape": list(x.shape), "names": given}
        if "outputs" not in data and _fits(given := noted.get("output_names", names[0]), outputs[0]):
            data["output"] = {"names": given}
        for key, x, own in zip(data.get("outputs", ()), outputs, names, strict=False):
            if _fits(given := _noted_names(noted.get("outputs"), key) or own, x):
                data["outputs"][key] = {"from": data["outputs"][key], "names": given}
        return data


def _shared_batch(sources: Sequence[ends.Source]) -> Length | None:
    """Where the inputs' first axes differ, the graph is run on one row at a time."""
    lengths = {source.rows for source in sources}
    if len(lengths) > 1:
        return 1 if lengths & {0, 1} else None
    return Batch(1) if lengths == {0} else lengths.pop()


def _output(scope: Scope, name: str, has_batch: bool) -> Value | Refused:
    """One row of an output."""
    x, draft = lookup(scope, name), scope.draft
    if isinstance(x, Refused):
        return x
    if not isinstance(x, Flow):
        if x.dtype.kind not in "fiub" or not x.size or not np.isfinite(x).all():
            return Refused(spec_error(f"its output {quoted(name)} is a constant that a network cannot hold"))
        return draft.constant(x.reshape(x.shape[has_batch and x.shape[:1] == (1,) :] or [1]))
    if x.dtype.kind == "f" and x.dtype.itemsize < draft.dtype.itemsize:
        error = spec_error(f"its output {quoted(name)} is {x.dtype}, and a network gives float32 or float64")
        return Refused(error, OtherType())
    axis, row = x.batch or 0, list(x.shape)
    if math.prod(row[:axis]) > 1:
        error = spec_error(f"its output {quoted(name)} does not have the batch as its first axis")
        return Refused(error, MixesRows())
    if has_batch and row[axis : axis + 1] == [1]:
        del row[axis]
    return draft.reshape(x.value, row or [1])


def _with_way_out(refusal: Refused, sound: list[str]) -> Refused:
    if not sound:
        return refusal
    way_out = f"the output {quoted(sound[0])} does not need that, and --only-output keeps it alone"
    return replace(refusal, error=spec_error(f"{refusal.error}; {way_out}"))


def _noted_names(ends: Any, key: str) -> Any:
    end = ends.get(key) if isinstance(ends, dict) else None
    return end.get("names") if isinstance(end, dict) else None


def _fits(names: Any, x: Value) -> bool:
    return isinstance(names, list) and len(names) == x.size
