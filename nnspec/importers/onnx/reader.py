"""An ONNX file as a spec: finding the batch axis and the dtype, and putting the network between its ends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from nnspec.errors import FreeShapes, quoted, spec_error
from nnspec.formats.stored import Selection, Stored
from nnspec.importers import freezing
from nnspec.importers.draft import Draft, blaming
from nnspec.importers.onnx import classes, ends, metadata
from nnspec.importers.onnx.lengths import TINY, TRIALS, Drafted, for_any_length
from nnspec.importers.onnx.merging import MERGES
from nnspec.importers.onnx.model import needed_for, open_model, opsets
from nnspec.importers.onnx.scope import Scope
from nnspec.importers.onnx.tensors import Store
from nnspec.importers.onnx.values import Batch, Flow, Length, MixesRows, NeedsOneRow, OtherType, Refused
from nnspec.importers.onnx.walk import walk
from nnspec.importers.value import Value
from nnspec.ir.names import INPUT, OUTPUT, Spelling
from nnspec.typing import DType, Shape

Outcome = Drafted | Refused

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def read_selected(path: Path, wanted: Selection) -> Stored:
    with blaming(path):
        return Stored(_Reading(path, wanted).spec(), is_selected=True)


class _Reading:
    def __init__(self, path: Path, wanted: Selection) -> None:
        self.store, self.wanted, self.model = Store(path), wanted, open_model(path)
        graph, self.is_ours = self.model.graph, self.model.producer_name == "nnspec"
        self.labels = classes.labels(graph)
        self.keys = {output.name: self._key(output.name, OUTPUT) for output in graph.output}
        self.outputs = [name for name in self.keys if name not in self.labels]
        if wanted.outputs is not None:
            lone = {name: self.keys[name] for name in self.outputs} if wanted.outputs == (OUTPUT,) else None
            self.outputs = ends.chosen_outputs(lone or self.keys, wanted.outputs)
        lists = [label.classes for label in self.labels.values() if label.classes]
        self.needed = needed_for(graph, [*self.outputs, *lists])
        inputs = ends.fed_inputs(graph, self.needed)
        self.inputs, self.shapes = self._kept(inputs)
        self.named: set[str] = set()
        """The ends at which a lone tensor keeps its name, since the whole file has several."""
        if wanted.outputs is not None and len(self.keys) - len(self.labels) > 1:
            self.named = {INPUT, OUTPUT} if inputs[1:] else {OUTPUT}

    def spec(self) -> dict[str, Any]:
        try:
            sources = ends.sources(self.inputs, self.shapes)
        except FreeShapes:
            if not (found := for_any_length(self.inputs, self._trial, TRIALS + (TINY,) * self.is_ours)):
                raise
        else:
            found = self._drafted(sources, is_trial=False)
        data, scope, outputs = found
        names = [self._class_names(scope, name) for name in outputs]
        labelled = metadata.labelled(self.model, data, scope.draft.inputs, list(outputs.values()), names)
        if "rounding" in data:  # A quantized network does not train.
            return labelled
        return labelled | freezing.recipe(scope.draft, data, _learned(scope))

    def _trial(self, shapes: list[Shape]) -> Drafted:
        return self._drafted(ends.sources(self.inputs, shapes), is_trial=True)

    def _drafted(self, sources: list[ends.Source], is_trial: bool) -> Drafted:
        """The first axis is taken for the batch, until the graph shows that it is none."""
        attempt, rows = partial(self._in_either_dtype, sources, is_trial), _shared_batch(sources)
        found = attempt(rows)
        if isinstance(found, Refused) and isinstance(found.cause, MixesRows):
            if isinstance(rows, int):
                found = attempt(None)
            elif isinstance(found.cause, NeedsOneRow) or self.shapes:
                found = attempt(1)
            else:
                raise spec_error(f"{found.error}; to run it on whole tensors, give their shapes with --shape")
        if isinstance(found, Refused):
            raise found.error
        return found

    def _key(self, tensor: str, end: str) -> str:
        """What the network calls an input or an output. An export of ours has its name in the trace."""
        name = Spelling.of(str(tensor))
        return (name.part if self.is_ours and name.owner == end else None) or str(tensor)

    def _kept(self, every: list[ValueInfoProto]) -> tuple[list[ValueInfoProto], Sequence[Shape] | None]:
        """The network's inputs, and the caller's shapes for them."""
        shapes = self.wanted.shapes
        kept = [source for source in every if source.name in self.needed]
        if not kept:
            raise spec_error(f"its output {quoted(self.outputs[0])} does not depend on any input")
        if self.wanted.outputs is None:
            kept = every  # Callers pass them by position, so one that nothing reads keeps its place.
        if shapes is not None and len(shapes) == len(every) > len(kept):
            shapes = tuple(shape for x, shape in zip(every, shapes, strict=True) if x.name in self.needed)
        return kept, shapes

    def _in_either_dtype(self, sources: list[ends.Source], is_trial: bool, rows: Length | None) -> Outcome:
        """A cast of the inputs says what the network computes in; rows are rounded to that anyway."""
        is_wide = any(source.dtype == np.float64 for source in sources)
        found = self._attempt(sources, is_trial, rows, _FLOATS[is_wide])
        if isinstance(found, Refused) and isinstance(found.cause, OtherType):
            other = self._attempt(sources, is_trial, rows, _FLOATS[not is_wide])
            if not (isinstance(other, Refused) and isinstance(other.cause, OtherType)):
                return other
        return found

    def _attempt(
        self, sources: list[ends.Source], is_trial: bool, rows: Length | None, dtype: DType
    ) -> Outcome:
        """The spec, if the inputs are a batch of `rows` rows, or else a single row without such an axis."""
        draft = Draft(dtype, "onnx")
        scope = Scope(
            draft, rows or 1, opsets(self.model), self.store, finds_positions=is_trial or self.is_ours
        )
        for source in sources:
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
        return Drafted(data, scope, outputs)

    def _class_names(self, scope: Scope, output: str) -> list[str] | None:
        x = scope.tensors[output]
        lists = [scope.tensors.get(to.classes or "") for to in self.labels.values() if to.scores == output]
        for cells in lists:
            if isinstance(cells, np.ndarray):
                return classes.class_names(cells.reshape(-1).tolist())
        return scope.classes.get(x.value) if isinstance(x, Flow) else None


def _learned(scope: Scope) -> Callable[[Any], bool]:
    """Tells the file's own floats, and what is computed from them, from the constants that operators make up."""

    def owner(array: Any) -> int:
        return owner(array.base) if isinstance(array.base, np.ndarray) else id(array)

    filled = {name for name, node in scope.makers.items() if node.op_type == "ConstantOfShape"}
    floats = {
        name: x for name, x in scope.tensors.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    }
    owners = {owner(x) for x in floats.values()} - {owner(floats[name]) for name in filled & floats.keys()}
    return lambda array: isinstance(array, np.ndarray) and owner(array) in owners


def _shared_batch(sources: Sequence[ends.Source]) -> Length | None:
    """Where the inputs' first axes differ, the graph is run on one row at a time."""
    lengths = {source.rows for source in sources}
    if len(lengths) > 1:
        return 1 if lengths & {0, 1} else None
    return Batch(1) if lengths == {0} else lengths.pop()


def _output(scope: Scope, name: str, has_batch: bool) -> Value | Refused:
    """One row of an output."""
    x, draft = scope.lookup(name), scope.draft
    if isinstance(x, Refused):
        return x
    if not isinstance(x, Flow):
        if x.dtype.kind not in "fiub" or not x.size or not np.isfinite(x).all():
            return Refused(spec_error(f"its output {quoted(name)} is a constant that a network cannot hold"))
        return draft.constant(scope.real(x).reshape(x.shape[has_batch and x.shape[:1] == (1,) :] or [1]))
    if x.dtype.kind == "f" and x.dtype.itemsize < draft.dtype.itemsize:
        error = spec_error(f"its output {quoted(name)} is {x.dtype}, and a network gives float32 or float64")
        return Refused(error, OtherType())
    axis, row = x.batch or 0, list(x.shape)
    if math.prod(row[:axis]) * x.outer > 1:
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
