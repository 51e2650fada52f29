"""The format once more, written from the manual. It imports nothing from nnspec.

It takes valid specs with their parameters in them, a row at a time. NumPy serves for indexing and for +, −, ×, ÷ and
sqrt alone.
"""

from collections import defaultdict
from functools import reduce

import numpy as np
from conformance import integers, sequences
from conformance.cells import activate, call, choice, total
from conformance.layers import Layer
from conformance.wiring import inputs, resolved, wiring


def loss(name, activation, x, y, t, s):
    """One row's loss and its gradient for the output y, then that for x where the loss goes round y."""
    n, every, e = y.size, range(y.ndim), y - t
    if name == "mse":
        return total(e * e, every) / n, s / n * (e + e), None
    if name == "half_sse":
        return total(e * e, every) * 0.5, s * 0.5 * (e + e), None
    if name == "mae":
        return total(abs(e), every) / n, s / n * np.sign(e), None
    if name == "binary_cross_entropy":
        cells = t * call("softplus", -x) + (1 - t) * call("softplus", x)
        a = np.where(t == 1, 0, (1 - t) * (1 + call("exp", x)))
        b = np.where(t == 0, 0, t * (1 + call("exp", -x)))
        return total(cells, every) / n, s / n * (a - b), s / n * (call("sigmoid", x) - t)
    logs, back = activate(activation | {"type": "log_softmax"}, x)
    dy = np.where(t == 0, 0, -(s * t * call("exp", -logs))) if activation["type"] == "softmax" else -(s * t)
    return total(np.where(t == 0, 0, -(t * logs)), every), dy, back(-(s * t))


class Row:
    def __init__(self, spec, given):
        self.spec, self.values, self.dtype = spec, dict(given), np.dtype(spec.get("dtype", "float64"))
        self.scales = {
            name: integers.scale_of(entry["quantized"])
            for name, entry in inputs(spec).items()
            if isinstance(entry, dict) and "quantized" in entry
        }
        self.parameters, self.ties, self.tape, self.entropies = {}, {}, [], {}
        self.shares = defaultdict(list)
        """For each value and parameter, the share of each layer that reads it in their order, and the losses'."""
        self.shown = defaultdict(list)
        """The shares of an output that an entropy goes round."""
        layers, self.outputs = wiring(spec)
        for placed in layers:
            is_integer = "quantized" in placed.entry or any(name in self.scales for name in placed.sources)
            (self.on_integers if is_integer else self.on_reals)(*placed)
        self.values |= {f"output{key}": self.values[source] for key, source, _ in self.outputs}

    def on_integers(self, name, kind, entry, sources, scope):
        xs, scales = [self.values[n] for n in sources], [self.scales.get(n) for n in sources]
        if kind == "dequantize":
            self.activated(name, kind, entry, integers.real(*xs, *scales, self.dtype))
            return
        layer = integers.IntegerLayer(self.spec, entry, xs, scales)
        self.values[f"{name}.out"], self.scales[f"{name}.out"] = layer.result(), layer.to
        if layer.sums is not None:
            self.values[f"{name}.sum"] = layer.sums

    def on_reals(self, name, kind, entry, sources, scope):
        entry = {field: self.untied(f"{name}.{field}", given, scope) for field, given in entry.items()}
        if own := entry.get("parameters"):
            entry["parameters"] = {n: self.untied(f"{name}.{n}", given, scope) for n, given in own.items()}
        layer = Layer(self.spec, entry, name, self.shares)
        pre, back = getattr(layer, kind)(*(self.values[source] for source in sources))
        self.values |= {f"{name}.{part}": value for part, value in layer.parts.items()}
        self.parameters |= {f"{name}.{field}": value for field, value in layer.parameters.items()}
        self.entropies[f"{name}.out"] = (
            entry.get("activation"),
            sources[0] if kind == "activation" else f"{name}.pre",
        )
        self.tape.append((layer, sources, back, self.activated(name, kind, entry, pre)))

    def activated(self, name, kind, entry, pre):
        """A recurrent layer's activation is its cell's own."""
        activation = choice("identity" if kind in sequences.GATES else entry.get("activation", "identity"))
        self.values[f"{name}.out"], back = activate(activation, pre)
        if kind != "activation" and activation["type"] != "identity":
            self.values[f"{name}.pre"] = pre
        return back

    def untied(self, name, given, scope):
        """A shared parameter as if it were written out."""
        if not isinstance(given, dict) or "same_as" not in given:
            return given
        other, is_swapped = resolved(given["same_as"], scope), given.get("transpose", False)
        first, was_swapped = self.ties.get(other, (other, False))
        self.ties[name] = first, is_swapped != was_swapped
        return swapped(self.parameters[other], is_swapped).tolist()

    def score(self, rows):
        s, losses, shares = self.dtype.type(1) / self.dtype.type(rows), [], defaultdict(list)
        for key, source, name in self.outputs:
            if name:
                activation, x = self.entropies.get(source, (None, None))
                t = self.values[f"target{key}"]
                own, dy, dx = loss(name, choice(activation), self.values.get(x), self.values[source], t, s)
                losses.append(own.reshape(()))
                (shares if dx is None else self.shown)[source].append(dy)
                shares[x] += [] if dx is None else [dx]
        if losses:
            self.values["loss"] = reduce(np.add, losses)
        else:
            shares[source].append(np.ones_like(self.values[source]))
        self.shares |= {name: [reduce(np.add, own)] for name, own in shares.items() if own}

    def go_back(self):
        values, trained = self.values, []
        for layer, sources, back, back_through_activation in reversed(self.tape):
            out, pre = f"{layer.name}.out", f"{layer.name}.pre"
            dy = layer.gradient("out", np.zeros_like(values[out]))
            values[f"{out}.grad"] = reduce(np.add, self.shown[out], dy)
            dy = back_through_activation(dy)
            if pre in values and "pre" not in layer.parts:
                dy = values[f"{pre}.grad"] = layer.gradient("pre", dy)
            own = [
                share if isinstance(share, tuple) else (place, share) for place, share in enumerate(back(dy))
            ]
            values |= {f"{layer.name}.{part}.grad": d + 0 for part, d in layer.part_gradients.items()}
            found = [(sources[place], dx) for place, dx in own]
            for field in layer.parameters:
                if field in layer.gradients and layer.get(field) is not False:
                    name = f"{layer.name}.{field}"
                    trained += [] if name in self.ties or layer.get("type") == "scale" else [name]
                    name, is_swapped = self.ties.get(name, (name, False))
                    found.append((name, swapped(layer.gradients[field], is_swapped)))
            for name in dict(found):
                self.shares[name].insert(0, reduce(np.add, [d for n, d in found if n == name]))
        for name in (*inputs(self.spec), *trained):
            values[f"{name}.grad"] = reduce(
                np.add, self.shares[name], np.zeros_like((self.parameters | values)[name])
            )


def swapped(array, is_swapped):
    return array.swapaxes(0, 1) if is_swapped else array


def trace(spec, x, target=None):
    """All the names of a trace, with gradients unless it has integers. Named inputs and targets come in dicts."""
    given = {}
    for role, arrays in (("input", x), ("target", {} if target is None else target)):
        given |= (
            {f"{role}.{key}": a for key, a in arrays.items()} if isinstance(arrays, dict) else {role: arrays}
        )
    with np.errstate(all="ignore"):
        rows = [Row(spec, zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
        for row in () if "rounding" in spec else rows:
            row.score(len(rows))
            row.go_back()
    found = {name: np.stack([row.values[name] for row in rows]) for name in rows[0].values}
    for name, values in found.items():
        if name == "loss" or name.removesuffix(".grad") in rows[0].parameters:
            summed = total(values.astype(np.float64), [0])[0]
            found[name] = np.asarray(summed / len(rows) if name == "loss" else summed).astype(values.dtype)
    return found
