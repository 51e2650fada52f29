"""Folding any operator by running its layers, so that a constant has the same bits on every machine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.onnx.node import Node
from nnspec.importers.onnx.values import Constant, Flow
from nnspec.importers.onnx.whole_numbers import is_whole, reach, require_exact
from nnspec.ir.steps import operations, work
from nnspec.network import BaseNetwork
from nnspec.spec import ModelSpec

_OPERATIONS, _SETTING_UP = 32, 10_000
"""Time counts against the limit too: so many operations as one constant, and a network as so many."""


def evaluated(node: Node, operator: Callable[[Node, list[Any]], Any], inputs: list[Any]) -> Constant:
    """The operator's first result, from a network whose input is the first of the constants."""
    if not inputs or inputs[0] is None:
        raise spec_error("damaged: it lacks its first input")
    first: Constant = inputs[0]
    draft = Draft(np.float32 if first.dtype == np.float32 else np.float64, "onnx")
    inner = Node(node.proto, replace(node.scope, draft=draft, rows=1))
    inner.traced, values = None, inner.scope.real(first)
    source = draft.reshape(draft.add_input(first.shape or [1]), first.shape)
    found = operator(inner, [Flow(source, None, first.dtype, reach(first)), *inputs[1:]])
    result: Flow = found[0] if isinstance(found, list) else found
    if is_whole(result):
        require_exact(reach(result), draft.dtype)
    node.scope.computed_cells = inner.scope.computed_cells
    for entry in draft.entries:
        node.scope.reserve(entry.shape)
    network = BaseNetwork(ModelSpec.from_data(draft.data(result.value)), engine="numpy")
    cost = sum(work(step) for step in operations(network.graph.steps))
    node.scope.reserve([_SETTING_UP + cost // _OPERATIONS])
    cells = np.asarray(network(values.reshape(1, *draft.inputs[0].shape)))
    return cells.reshape(result.shape).astype(result.dtype)
