"""Recurrent layers: as ONNX's own RNN, LSTM and GRU where those can say it, and else as a Scan of plain nodes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnspec.exporters.onnx.functions import OPERATORS, activate
from nnspec.exporters.onnx.nodes import Nodes
from nnspec.ir.names import OUT, PRE, qualified
from nnspec.layers.activation import Activation
from nnspec.typing import Array

_GATES = {"rnn": "h", "lstm": "iofg", "gru": "zrn"}
"""In ONNX's order. A plain cell counts as one gate."""
_CELL_ACTIVATIONS = ("tanh", "sigmoid", "relu", "softsign", "leaky_relu", "elu", "hard_sigmoid")
_STATE = "state"


def recurrent(nodes: Nodes) -> str:
    layer, node = nodes.layer, nodes.node
    result = _STATE if layer.keep == "all" else layer.states[_STATE]
    read = [part for part in node.parts if qualified(node.name, part) in nodes.export.read]
    wanted = [part for part in dict.fromkeys([*read, result]) if part != OUT]
    is_usual = (
        len(nodes.shapes[0]) == 2
        and not layer.mask
        and set(wanted) <= {_STATE, *layer.states.values()}
        and all(each.type in _CELL_ACTIVATIONS for each in _activations(layer))
        and not any(map(nodes.is_shared, node.slots))
    )
    found = (_operator if is_usual else _scan)(nodes, wanted)
    found |= {part: nodes.traced(found[part], part) for part in wanted if part in read}
    return found[result]


def _activations(layer: Any) -> list[Activation]:
    """In ONNX's order: the gates', the candidate's, and for an LSTM the cell's."""
    if layer.type == "rnn":
        return [layer.activation]
    return [layer.gate_activation, *[layer.activation] * len(layer.states)]


def _order(layer: Any) -> str:
    return getattr(layer, "gates", _GATES["rnn"])


def _starts(nodes: Nodes) -> tuple[str, ...]:
    return nodes.sources[1 : 1 + len(nodes.layer.starts)]


# ONNX's own operators


def _operator(nodes: Nodes, wanted: list[str]) -> dict[str, str]:
    layer, dtype = nodes.layer, nodes.export.net.dtype
    stacks = {field: _restacked(nodes, field) for field in nodes.node.slots}
    inputs = [nodes.option(field, stacks.pop(field), dtype) for field in ("weights", "recurrent_weights")]
    zeros = np.zeros((1, layer.gate_count * layer.units))
    biases = np.hstack([stacks.get(field, zeros) for field in ("bias", "recurrent_bias")])
    inputs += [nodes.option("bias", biases, dtype) if stacks else "", ""]
    inputs += [nodes.add("Reshape", x, nodes.unnamed([1, -1, layer.units], np.int64)) for x in _starts(nodes)]

    attributes = {"hidden_size": layer.units, "direction": "reverse" if layer.reverse else "forward"}
    if layer.type == "gru":
        attributes["linear_before_reset"] = int(layer.reset_after)
    attributes |= _activation_attributes(_activations(layer))
    # ONNX Runtime takes only the layout with the steps first.
    x = nodes.add("Transpose", nodes.sources[0], perm=[1, 0, 2])
    every, *finals = nodes.add_several(layer.type.upper(), 1 + len(layer.states), x, *inputs, **attributes)
    lasts = zip(layer.states.values(), finals, strict=True)
    found = {part: nodes.squeezed(final, [0]) for part, final in lasts if part in wanted}
    if _STATE in wanted:
        found[_STATE] = nodes.add("Transpose", nodes.squeezed(every, [1]), perm=[1, 0, 2])
    return found


def _restacked(nodes: Nodes, field: str) -> Array:
    """With ONNX's order of gates, and its axis of directions."""
    values, order = nodes.node.slots[field].by_neuron(nodes.values(field)), _order(nodes.layer)
    by_gate = dict(zip(order, np.split(values, len(order)), strict=True))
    return np.concatenate([by_gate[gate] for gate in _GATES[nodes.layer.type]])[None]


def _activation_attributes(activations: list[Activation]) -> dict[str, Any]:
    """Each list of options has an entry for each activation that takes one."""
    found = {
        "activations": [OPERATORS[each.type] for each in activations],
        "activation_alpha": [float(option) for each in activations for option in each.options.values()],
        "activation_beta": [0.5 for each in activations if each.type == "hard_sigmoid"],
    }
    return {key: values for key, values in found.items() if values}


# A scan


def _scan(nodes: Nodes, wanted: list[str]) -> dict[str, str]:
    layer, x, axis = nodes.layer, nodes.sources[0], len(nodes.shapes[0]) - 1
    order = _order(layer)

    def by_gate(stacked: str) -> dict[str, str]:
        parts = nodes.add_several("Split", len(order), stacked, axis=-1, num_outputs=len(order))
        return dict(zip(order, parts, strict=True))

    def shape(kept_axes: int, width: int) -> str:
        first = nodes.add("Shape", x, end=kept_axes)
        return nodes.add("Concat", first, nodes.unnamed([width], np.int64), axis=0)

    scanned = list(by_gate(nodes.linear(x, "weights", "bias")).values())
    if layer.mask:
        mask = nodes.add("Reshape", nodes.sources[-1], shape(axis + 1, 1))
        scanned.append(nodes.add("Equal", mask, nodes.unnamed(0)))
    weights = by_gate(nodes.matrix("recurrent_weights", by_neuron=False))
    biases = by_gate(nodes.parameter("recurrent_bias")) if "recurrent_bias" in nodes.node.slots else {}
    one = shape(axis, layer.units)
    starts = [nodes.add("Reshape", start, one) for start in _starts(nodes)]
    starts = starts or [nodes.add("Expand", nodes.unnamed(0), one)] * len(layer.states)

    def recur(gate: str, h: str) -> str:
        product = nodes.add("MatMul", h, weights[gate])
        return nodes.add("Add", product, biases[gate]) if biases else product

    kept = [part for part in wanted if part not in layer.states.values()]
    before = {state: f"{nodes.node.name}/{state}_before" for state in layer.states}
    driven = {gate: f"{nodes.node.name}/driven_{gate}" for gate in order}
    skipped = [f"{nodes.node.name}/is_skipped"] if layer.mask else []
    with nodes.subgraph([*before.values(), *driven.values()], truths=skipped) as body:
        values = _step(nodes, before, driven, recur)
        if skipped:
            values |= {state: nodes.add("Where", *skipped, before[state], values[state]) for state in before}
        body.output.extend(
            nodes.export.typed(nodes.add("Identity", values[part])) for part in (*before, *kept)
        )

    directions = {"scan_input_axes": [axis] * len(scanned)}
    directions["scan_input_directions"] = [int(layer.reverse)] * len(scanned)
    if kept:
        directions["scan_output_axes"] = [axis] * len(kept)
        directions["scan_output_directions"] = [int(layer.reverse)] * len(kept)
    parts = [*layer.states.values(), *kept]
    results = nodes.add_several(
        "Scan", len(parts), *starts, *scanned, body=body, num_scan_inputs=len(scanned), **directions
    )
    return dict(zip(parts, results, strict=True))


def _step(
    nodes: Nodes, before: Mapping[str, str], driven: Mapping[str, str], recur: Callable[[str, str], str]
) -> dict[str, str]:
    """The values of one step, by their parts' names in a trace."""
    layer, add, h = nodes.layer, nodes.add, before[_STATE]

    def total(gate: str, state: str = h) -> str:
        return add("Add", recur(gate, state), driven[gate])

    def own(x: str) -> str:
        return activate(nodes, layer.activation, x)

    if layer.type == "rnn":
        return {PRE: (z := total("h")), _STATE: own(z)}
    if layer.type == "lstm":
        i, f, o = (activate(nodes, layer.gate_activation, total(gate)) for gate in "ifo")
        g = own(total("g"))
        c = add("Add", add("Mul", f, before["cell"]), add("Mul", i, g))
        gates = {"input_gate": i, "forget_gate": f, "candidate": g, "output_gate": o}
        return gates | {"cell": c, _STATE: add("Mul", o, own(c))}
    r, z = (activate(nodes, layer.gate_activation, total(gate)) for gate in "rz")
    if layer.reset_after:
        n = own(add("Add", add("Mul", r, recur("n", h)), driven["n"]))
    else:
        n = own(total("n", add("Mul", r, h)))
    blend = add("Add", add("Mul", add("Sub", nodes.unnamed(1), z), n), add("Mul", z, h))
    return {"reset_gate": r, "update_gate": z, "candidate": n, _STATE: blend}
