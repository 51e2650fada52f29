"""TensorFlow Lite models, read with the format's own schema package. No runtime is needed."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nnspec import limits
from nnspec.errors import SpecError, quoted, spec_error
from nnspec.files import unpacking
from nnspec.formats.stored import Selection, Stored
from nnspec.importers.budget import Budget
from nnspec.importers.draft import Draft, blaming
from nnspec.importers.tflite import casts, ends, maths, moving, naming, recurrent, weighted
from nnspec.importers.tflite.model import Model, Operator, Tensor, damaged, parsed
from nnspec.importers.tflite.site import READERS, Graph, Operand, Site, without_batch
from nnspec.importers.value import Value
from nnspec.ir.names import OUTPUT

__all__ = ["casts", "maths", "moving", "read_selected", "recurrent", "weighted"]  # Importing fills READERS.

_INPUT_TYPES = ("float32", "int8", "uint8", "int32", "int64")
_WITH_WEIGHTS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D")


def read_selected(path: Path, wanted: Selection) -> Stored:
    with unpacking(path, "TensorFlow Lite", limits.ARRAY_BYTES) as plain, blaming(path):
        limits.ARRAY_BYTES.check(size := plain.stat().st_size, "the file")
        with np.errstate(all="ignore"):
            return Stored(_spec(parsed(plain.read_bytes()), size, wanted), is_selected=True)


def _spec(model: Model, size: int, wanted: Selection) -> dict[str, object]:
    outputs = ends.chosen_outputs(model, wanted.outputs)
    operators, readers = _needed(model, list(outputs.values()))
    _check_supported(model, operators, outputs)
    graph = Graph(model, Draft("float32", "tflite_micro"), Budget(size), readers)
    inputs = [number for number in model.inputs if wanted.outputs is None or number in readers]
    if not readers.keys() & inputs:
        raise spec_error("its outputs do not depend on any input")
    is_as_declared = True
    for number, shape in zip(inputs, ends.input_shapes(model, inputs, wanted.shapes), strict=True):
        tensor = model.tensors[number]
        if tensor.type not in _INPUT_TYPES:
            raise spec_error(f"its input {quoted(tensor.name)} holds {tensor.type}, which is not supported")
        x = graph.draft.add_input(without_batch(shape), ends.end_name(model, number), tensor.quantization())
        graph.known[number] = graph.draft.reshape(x, shape)
        is_as_declared &= shape == tensor.shape
    for operator in operators:
        try:
            _read(graph, operator, is_as_declared)
        except SpecError as error:
            raise spec_error(f"{_described(model, operator)}: {error}") from None
    return graph.draft.data({name: _output(graph, number) for name, number in outputs.items()})


def _described(model: Model, operator: Operator) -> str:
    return f"{operator.kind} (for {model.tensors[operator.outputs[0]]})"


def _needed(model: Model, outputs: Sequence[int]) -> tuple[list[Operator], dict[int, set[str]]]:
    """The operators that these tensors depend on, and the kinds that read each tensor."""
    operators, readers = [], defaultdict(set, {number: {OUTPUT} for number in outputs})
    for operator in reversed(model.operators):
        if any(number in readers for number in operator.outputs):
            operators.append(operator)
            for number in operator.inputs:
                readers[number].add(operator.kind)
    return operators[::-1], dict(readers)


def _check_supported(model: Model, operators: list[Operator], outputs: dict[str, int]) -> None:
    """One message names all the operators that are missing."""
    missing: dict[str, None] = {}
    spoiled: set[int] = set()
    for operator in operators:
        if operator.kind not in READERS:
            missing[operator.kind] = None
        if operator.kind not in READERS or spoiled.intersection(operator.inputs):
            spoiled.update(operator.outputs)
    if missing:
        cause = f"{', '.join(list(missing)[:12])} {'are' if len(missing) > 1 else 'is'} not supported"
        if sound := [name for name, number in outputs.items() if number not in spoiled]:
            cause += f"; the output {quoted(sound[0])} does not need that, and --only-output keeps it alone"
        raise spec_error(cause)


def _read(graph: Graph, operator: Operator, is_as_declared: bool) -> None:
    tensors = graph.model.tensors
    reader, types = READERS[operator.kind]
    parameters = operator.inputs[1:3] if operator.kind in _WITH_WEIGHTS else ()
    name = naming.layer_name(
        tensors[operator.outputs[0]].name, [tensors[n].name for n in parameters if n >= 0]
    )
    site = Site(graph, operator, name)
    if types and site.result.type not in types:
        raise spec_error(f"it is supported in {' and '.join(types)}, and not in {site.result.type}")
    if types and site.result.type in ("int8", "uint8") and not site.is_quantized:
        raise spec_error("its integers have no scale")
    found = reader(site)
    results = [found] if isinstance(found, Value | np.ndarray | np.generic) else found
    if len(results) != len(operator.outputs):
        raise damaged(f"it has {len(operator.outputs)} results, and not {len(results)}")
    for number, y in zip(operator.outputs, results, strict=True):
        _check_result(graph.draft, tensors[number], y, is_as_declared)
        graph.known[number] = y if isinstance(y, Value) else np.asarray(y)


def _check_result(draft: Draft, tensor: Tensor, y: Operand, is_as_declared: bool) -> None:
    """Runtimes differ where a result is not what the file says: some go by the one, and some by the other."""
    limits.AXES.check(len(y.shape) - 1, tensor)
    if is_as_declared and tensor.shape and not tensor.free and math.prod(tensor.shape) != y.size:
        raise damaged(f"its result has the shape {list(y.shape)}, but the file says {list(tensor.shape)}")
    if isinstance(y, Value):
        how = draft.quantization(y)
        own = {"scale": how.step, "zero_point": how.zero_point, "dtype": how.dtype} if how else None
        if own != (declared := tensor.quantization()):
            raise spec_error(f"its result is in {_scale(own)}, but the file says {_scale(declared)}")


def _scale(how: Mapping[str, object] | None) -> str:
    return (
        "{dtype} with scale {scale:.9g} and zero point {zero_point}".format_map(how)
        if how
        else "real numbers"
    )


def _output(graph: Graph, number: int) -> Value:
    y = graph.operand(number)
    if not isinstance(y, Value):
        tensor = graph.model.tensors[number]
        y = graph.draft.layer("constant", value=np.atleast_1d(y), quantized=tensor.quantization())
    return graph.draft.reshape(y, without_batch(y.shape))
