"""The fused LSTM. Each row starts from a state of zeros, as in a new interpreter."""

import numpy as np

from nnspec import limits
from nnspec.errors import spec_error
from nnspec.importers.tflite.model import damaged
from nnspec.importers.tflite.site import REALS, Site, reads
from nnspec.importers.value import Value
from nnspec.typing import Array

_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _STATES = range(1, 5), range(5, 9), range(12, 16), (18, 19)
_EXTRAS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalization": range(20, 24)}
_GATES = {"input_gate": "sigmoid", "forget_gate": "sigmoid", "candidate": "tanh", "output_gate": "sigmoid"}
_TANH = 4


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", types=REALS)
def _lstm(site: Site) -> Value:
    site.require(FusedActivationFunction=_TANH, DiagonalRecurrentTensors=False)
    for extra, places in _EXTRAS.items():
        if any(map(site.has, places)):
            raise spec_error(f"an LSTM with {extra} is not supported")
    if not site.has(_WEIGHTS[0]):
        raise spec_error("an LSTM without an input gate is not supported")
    if not all(site.tensor(place).is_state for place in _STATES):
        raise spec_error("an LSTM that does not start from zeros is not supported")
    given, batch_axis = site.value(0), int(site.option("TimeMajor"))
    if len(given.shape) != 3 or given.shape[batch_axis] != 1:
        raise spec_error(f"its input has shape {list(given.shape)}, and only one sequence is supported")
    steps, features = given.shape[1 - batch_axis], given.shape[2]
    x, units = site.draft.reshape(given, [steps, features]), len(site.constant(_BIASES[0], axes=1))
    weights = _stacked(site, _WEIGHTS, (units, features))
    recurrent, bias = _stacked(site, _RECURRENT_WEIGHTS, (units, units)), _stacked(site, _BIASES, (units,))
    # A cell grows by at most 1 in a step, so a short sequence never reaches the bound.
    if 0 < (bound := site.option("CellClip")) < steps:
        y = _step_by_step(site, x, np.concatenate([weights, recurrent], axis=1), bias, bound)
    else:
        fields = {"weights": weights, "recurrent_weights": recurrent, "bias": bias}
        y = site.draft.layer("lstm", x, name=site.name, gates="ifgo", **fields)
    return site.draft.reshape(y, (*given.shape[:2], units))


def _stacked(site: Site, places: range, shape: tuple[int, ...]) -> Array:
    for place in places:
        site.check_type(place, "float32")
        if site.constant(place).shape != shape:
            raise damaged(f"{site.tensor(place)} does not have the shape {list(shape)}")
    site.budget.constants([len(places), *shape])
    return np.concatenate([site.constant(place) for place in places])


def _step_by_step(site: Site, x: Value, weights: Array, bias: Array, bound: float) -> Value:
    """The `lstm` kind does not bound its cell, so each step is spelled out, with shared weights."""
    limits.LAYERS.check(8 * x.shape[0], "its steps, spelled out because it bounds its cell")
    draft, name, states = site.draft, site.name or "lstm", []
    gates = list(zip(_GATES.items(), np.split(weights, 4), np.split(bias, 4), strict=True))
    h = c = draft.constant(np.zeros(len(bias) // 4, np.float32), f"{name}_start")
    for step in range(x.shape[0]):
        frame = draft.layer("take", x, name=f"{name}_x{step}", indices=step)
        both = draft.layer("concat", frame, h, name=f"{name}_xh{step}")
        i, f, g, o = (
            draft.layer("dense", both, name=f"{name}_{gate}{step}", weights=w, bias=b, activation=activation)
            for (gate, activation), w, b in gates
        )
        held = "min(max(f * c + i * g, -bound), bound)"
        c = draft.formula(held, f"{name}_cell{step}", f=f, c=c, i=i, g=g, bound=bound)
        h = draft.formula("o * tanh(c)", f"{name}_h{step}", o=o, c=c)
        states.append(h)
    return draft.layer("concat", *states, name=name) if states[1:] else h
