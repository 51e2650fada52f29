"""RNN, LSTM and GRU. Each direction is one layer."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.onnx.node import Node, require_aligned
from nnspec.importers.onnx.operators.activations import PLAIN
from nnspec.importers.onnx.operators.selection import as_flows
from nnspec.importers.onnx.registry import layers
from nnspec.importers.onnx.values import Constant, Floats, Flow, Operand
from nnspec.importers.origins import constant_cells
from nnspec.importers.value import Value

_GATES = {"RNN": "h", "LSTM": "iofg", "GRU": "zrn"}
_USUAL = {"RNN": ["Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"]}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_TYPES = {name.lower(): PLAIN[name] for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")}
_WITH_ALPHA = {
    "leakyrelu": ("leaky_relu", "slope", 0.01),
    "elu": ("elu", "alpha", 1.0),
    "hardsigmoid": ("hard_sigmoid", "slope", 0.2),
}


@layers(*_GATES, whole=True)
def recurrent(
    node: Node,
    X: Operand,
    W: Floats,
    R: Floats,
    B: Floats | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    initial_c: Operand | None = None,
    P: Floats | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: bool = False,
    activations: Any = None,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    linear_before_reset: int = 0,
    input_forget: bool = False,
    output_sequence: bool = False,
    clip: float | None = None,
) -> list[Flow | None]:
    lacking = {"peepholes": P is not None and P.any(), "input_forget": input_forget, "clip": clip is not None}
    if used := [option for option, is_used in lacking.items() if is_used]:
        raise spec_error(f"a cell with {used[0]} is not supported")
    if direction not in _REVERSED or len(X.shape) != 3 or R.ndim != 3:
        raise spec_error("damaged: it needs a direction, and three axes for its input and its weights")
    node.require_dtype(W.dtype)
    sides, units, kind = len(_REVERSED[direction]), R.shape[-1], node.operator
    stack = (sides, len(_GATES[kind]) * units)
    fits = W.shape[:-1] == R.shape[:-1] == stack and (B is None or B.shape == (sides, 2 * stack[1]))
    if not fits or hidden_size not in (None, units):
        raise spec_error(f"damaged: its weights do not fit {sides} direction(s) of {units} units")

    starts = [initial_h, initial_c][: 1 + (kind == "LSTM")]
    if all(state is None or _is_throughout(node, state, 0) for state in starts):
        starts = []
    steps = X.shape[layout]
    if sequence_lens is not None and _is_throughout(node, sequence_lens, steps):
        sequence_lens = None
    x, states, lengths = _by_sequence(node, X, starts, sequence_lens, layout, (sides, units))

    draft, name = node.draft, node.layer_name()
    lead = x.shape[:1] if x.shape[0] > 1 else ()
    sequence, common = draft.reshape(x.value, lead + x.shape[1:]), dict[str, Any]()
    if lengths:
        length = draft.reshape(lengths.value, (*lead, 1))
        common["mask"] = draft.formula("step < length", step=node.counting(steps), length=length)
    if kind != "RNN":
        common["gates"] = _GATES[kind]
    if kind == "GRU":
        common["reset_after"] = bool(linear_before_reset)
    common["keep"] = "all" if node.is_read(0) else "last"
    functions = _activations(kind, sides, activations, activation_alpha, activation_beta)
    halves = []
    for side, reverse in enumerate(_REVERSED[direction]):
        bias, recurrent_bias = (False, False) if B is None else np.split(B[side], 2)
        fields = common | functions[side] | {"weights": W[side], "recurrent_weights": R[side], "bias": bias}
        # PyTorch has two biases and Keras one, for which an exporter writes zeros.
        fields["recurrent_bias"] = recurrent_bias if np.any(recurrent_bias) else False
        if states:
            fields["state"] = [draft.reshape(draft.take(s.value, side, 1), (*lead, units)) for s in states]
        own = name and name + "_reverse" * side
        halves.append(draft.layer(kind.lower(), sequence, name=own, reverse=reverse, **fields))

    def joined(values: list[Value]) -> Value:
        return draft.along("concat", *values, axis=-1) if values[1:] else values[0]

    def every() -> Flow:
        y = joined(halves)
        if lengths:
            y = draft.formula("where(m, y, 0)", y=y, m=draft.reshape(common["mask"], (*lead, steps, 1)))
        found = x.holding(draft.reshape(y, (x.shape[0], steps, sides, units)))
        return found if layout else found.transpose([1, 2, 0, 3])

    def final(part: str) -> Flow:
        is_result = part == common["keep"]
        y = joined([half if is_result else draft.part(half, part) for half in halves])
        if lengths and states:  # An empty sequence ends in zeros, whatever it starts from.
            y = draft.formula("where(length, y, 0)", y=y, length=length)
        found = x.holding(draft.reshape(y, (x.shape[0], sides, units)))
        return found if layout else found.transpose([1, 0, 2])

    parts = enumerate(("last", "last_cell")[: 1 + (kind == "LSTM")], 1)
    return [every() if node.is_read(0) else None, *(final(p) if node.is_read(n) else None for n, p in parts)]


def _is_throughout(node: Node, x: Operand, number: int) -> bool:
    """A constant that is repeated for each row of a free batch is a layer by now."""
    cells = constant_cells(node.draft, x.value) if isinstance(x, Flow) else x
    return cells is not None and bool((cells == number).all())


def _by_sequence(
    node: Node,
    x: Operand,
    starts: list[Operand | None],
    lengths: Operand | None,
    layout: bool,
    state_shape: tuple[int, int],
) -> tuple[Flow, list[Flow], Flow | None]:
    """The input, the states and the lengths as layers, each with three axes of which the sequences are first."""
    order = [0, 1, 2] if layout else [1, 0, 2]
    if any(len(state.shape) != 3 for state in starts if state is not None):
        raise spec_error("damaged: an initial state needs three axes")
    given = [each if each is None else each.transpose(order) for each in (x, *starts)]
    if lengths is not None:
        given.append(node.reshape_any(lengths, [*node.lengths(lengths), 1, 1]))
    flows = as_flows(node, [each for each in given if each is not None])
    first = flows[0]
    first.inner_axis(1), first.inner_axis(2)
    require_aligned(flows)
    found = flows.pop() if lengths is not None else None
    zeros: Constant = np.zeros((first.shape[0], *state_shape), node.draft.dtype)
    others = iter(flows[1:])
    states = [node.constant(zeros, first.batch) if state is None else next(others) for state in starts]
    if any(state.shape != zeros.shape for state in states):
        raise spec_error("damaged: an initial state does not fit its input and its units")
    return replace(first, dtype=node.draft.dtype), states, found


def _activations(kind: str, sides: int, names: Any, alphas: Any, betas: Any) -> list[dict[str, Any]]:
    """The fields for each direction. Each function that takes an alpha or a beta takes the next of its list."""
    count = len(_USUAL[kind])
    names = [name.decode(errors="replace") for name in names] if names else _USUAL[kind] * sides
    if len(names) < count * sides:
        raise spec_error(f"damaged: it needs {count * sides} activations")
    alphas, betas, found = iter(alphas), iter(betas), list[Any]()
    for name in names[: count * sides]:
        if (key := name.lower()) in _TYPES:
            found.append(_TYPES[key])
        elif key == "affine" and (next(alphas, None), next(betas, None)) == (1, 0):
            found.append("identity")
        elif key in _WITH_ALPHA and (key != "hardsigmoid" or next(betas, 0.5) == 0.5):
            type, option, default = _WITH_ALPHA[key]
            found.append({"type": type, option: next(alphas, default)})
        else:
            raise spec_error(f"the activation {quoted(name)} is not supported in a cell as it is given")
    each = [found[start : start + count] for start in range(0, len(found), count)]
    if kind == "LSTM" and any(candidate != cell for _, candidate, cell in each):
        raise spec_error("different activations for the candidate and for the cell are not supported")
    return [{"activation": own[-1]} | ({"gate_activation": own[0]} if own[1:] else {}) for own in each]
