"""Whether the arrays that a spec gives fit the layers that they are for."""

from collections.abc import Iterable

import numpy as np

from nnspec.compiler.graph import Node
from nnspec.compiler.problems import Problems
from nnspec.errors import spec_error
from nnspec.layers.fields import Layout
from nnspec.layers.layer import Slot
from nnspec.layers.parameter import FileReference, SameAs, serves_as
from nnspec.spec.model_spec import ModelSpec
from nnspec.typing import Shape


def check_parameters(node: Node, layout: Layout, problems: Problems) -> None:
    written, arrays = node.given.given_parameters(), node.layer.given_parameters()
    any_filed = any(isinstance(given, FileReference) for given in written.values())
    for field, slot in node.slots.items():
        place, values = node.given.parameter_location(field), arrays.get(field)
        if any_filed and (values is None or place[0] not in node.given.model_fields_set):
            with problems.at(*node.location, layer=node.name):
                none = f", or `{field}: false` for none" if field.endswith("bias") else ""
                raise spec_error(f"a layer with a parameter in a file must state them all; add {field}{none}")
        is_tie = isinstance(written.get(field), SameAs)
        if isinstance(values, np.ndarray) and not (
            values.shape == slot.shape if is_tie else serves_as(values.shape, slot.shape)
        ):
            with problems.at(*node.location, *place, layer=node.name):
                raise spec_error(_misfit(values.shape, slot, node, layout, is_tie))


def _misfit(given: Shape, slot: Slot, node: Node, layout: Layout, is_tie: bool) -> str:
    needed, follows_layout = slot.shape, slot.follows_layout
    cause = f"has shape {list(given)}, but the layer needs {list(needed)}"
    if is_tie and given[1::-1] + given[2:] == needed:
        return f"{cause}; it fits the other way round, so change `transpose`"
    if node.layer.type != "dense" and follows_layout and given == needed[::-1]:
        return f"{cause}; it fits when transposed, so transpose it or change `layout`"
    if node.layer.type != "dense" or len(needed) != 2:
        return cause + (f" for its input of shape {list(node.inputs[0].shape)}" if node.inputs else "")
    rows = "a row for each neuron" if layout == "out_in" else "a row for each input"
    if given != needed[::-1]:
        return f"{cause}: {node.shape[-1]} neurons and {node.inputs[0].shape[-1]} inputs, with {rows}"
    other = "in_out" if layout == "out_in" else "out_in"
    return f"{cause}, with {rows}; it fits when transposed, so transpose it or set `layout: {other}`"


def check_layout(spec: ModelSpec, nodes: Iterable[Node]) -> None:
    if spec.layout is not None:
        return
    shapes = [
        slot.shape
        for node in nodes
        for field, slot in node.own_slots.items()
        if slot.follows_layout and isinstance(node.layer.given_parameters()[field], np.ndarray)
    ]
    if shapes and all(rows == columns for rows, columns in shapes):
        raise spec_error(
            "every matrix is square, so it could be meant either way round; add `layout: out_in` for "
            "a row for each neuron (W·x), or `layout: in_out` for a row for each input (x·W)"
        )
