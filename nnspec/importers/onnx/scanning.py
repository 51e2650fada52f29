"""Scan, with its body written out once for each step. The steps share their parameters."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np
from onnx import GraphProto

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.importers.onnx.model import needed_for, nested
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.operators.indexing import gather
from nnspec.importers.onnx.operators.selection import concat
from nnspec.importers.onnx.operators.shapes import unsqueeze
from nnspec.importers.onnx.scope import Scope
from nnspec.importers.onnx.values import Flow, Refused, Tensor

Walk = Callable[[GraphProto, Scope, Container[str]], None]


def unrolled(node: Node, inputs: list[Any], attributes: dict[str, Any], walk: Walk) -> list[Tensor]:
    if node.opset < 9:
        raise spec_error("this operator is not supported before opset 9")
    body, count = attributes.get("body"), attributes.get("num_scan_inputs", 0)
    held, scope = len(inputs) - count, node.scope
    if not body or not 0 <= held < len(inputs) == len(body.input) or any(x is None for x in inputs):
        raise spec_error("damaged: its body does not fit its inputs")
    states, scanned, kept = inputs[:held], inputs[held:], len(body.output) - held
    if not all(isinstance(x, Flow) for x in scanned):
        raise spec_error("a scan over a constant is not supported")
    axes, backwards = _options(attributes, "scan_input", count)
    lengths = {x.shape[x.inner_axis(axis)] for x, axis in zip(scanned, axes, strict=True)}
    if len(lengths) > 1 or kept < 0:
        raise spec_error("damaged: its inputs differ in length, or its body lacks a state")
    steps, ends = lengths.pop(), [output.name for output in body.output]
    scope.unrolled_nodes += steps * (1 + len(list(nested(body.node))))
    limits.LAYERS.check(scope.unrolled_nodes, "the model with one for each node of each step")

    needed, results = needed_for(body, ends), []
    tensors, makers = scope.tensors, scope.makers
    stored = {tensor.name: scope.stored(tensor) for tensor in body.initializer if tensor.name in needed}
    outer = {name: tensors[name] for name in needed - {x.name for x in body.input} if name in tensors}
    try:
        for step in range(steps):
            frames = [
                gather(node, x, np.array(steps - 1 - step if backward else step), axis=axis)
                for x, axis, backward in zip(scanned, axes, backwards, strict=True)
            ]
            given = dict(zip((x.name for x in body.input), (*states, *frames), strict=True))
            scope.tensors, scope.makers = outer | stored | given, {}
            walk(body, scope, needed - stored.keys())
            found = [scope.lookup(name) for name in ends]
            if refused := next((x for x in found if isinstance(x, Refused)), None):
                return [refused] * len(ends)
            states = found[:held]
            results.append(found[held:])
    finally:
        scope.tensors, scope.makers = tensors, makers
    each = zip(zip(*results, strict=True), *_options(attributes, "scan_output", kept), strict=True)
    return [*states, *(_stacked(node, xs[::-1] if backward else xs, axis) for xs, axis, backward in each)]


def _options(attributes: dict[str, Any], side: str, count: int) -> list[list[int]]:
    """The axis and the direction of each input, or of each output."""
    found = [attributes.get(f"{side}_{option}", [0] * count) for option in ("axes", "directions")]
    if any(len(each) != count for each in found):
        raise spec_error(f"damaged: it needs {count} {side}_axes and {side}_directions")
    return found


def _stacked(node: Node, steps: tuple[Any, ...], axis: int) -> Flow:
    if not all(isinstance(x, Flow) for x in steps):
        raise spec_error("a scan that gives a constant is not supported")
    return concat(node, *(unsqueeze(node, x, [axis]) for x in steps), axis=axis)
