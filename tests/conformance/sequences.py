"""The second implementation's embeddings, recurrent layers and attention, from docs/arithmetic.md.

Each takes the `Layer` and what it reads. Its way back gives pairs of a place among those and a share.
"""

import math

import numpy as np
from conformance.cells import activate, call, choice, times, total, total_except, unstretched

GATES = {
    "rnn": {"h": "pre"},
    "lstm": {"i": "input_gate", "f": "forget_gate", "g": "candidate", "o": "output_gate"},
    "gru": {"r": "reset_gate", "z": "update_gate", "n": "candidate"},
}


def embedding(layer, x):
    shape = np.shape(layer.get("weights")) or (layer.get("tokens"), layer.get("units"))
    table = layer.parameter("weights", shape, "glorot_uniform", shape)
    rows = np.arange(len(x)) if layer.get("of") == "positions" else x.astype(int)

    def back(dy):
        layer.gradients = {"weights": np.zeros(shape, x.dtype)}
        for place in np.ndindex(rows.shape):
            layer.gradients["weights"][rows[place]] += dy[place]
        return []

    return table[rows], back


class Cell:
    """The steps of the three kinds, each of which gives its values and a way back. `keep` applies the mask.

    The way back adds to the gradients `d` of those values, and to those of the `earlier` state. It gives the
    gradient of what drove the gates, that of the sums over U, and what U multiplied.
    """

    def __init__(self, layer, u, late_bias):
        self.u, self.late_bias = u, late_bias
        order = layer.get("gates", "".join(GATES[layer.get("type")]))
        order = order.translate(str.maketrans("ch", "gn")) if order[1:] else order
        self.at = {gate: slice(n * u.shape[1], (n + 1) * u.shape[1]) for n, gate in enumerate(order)}
        self.own = lambda x: activate(choice(layer.get("activation", "tanh")), x)
        self.gate = lambda x: activate(choice(layer.get("gate_activation", "sigmoid")), x)

    def rnn(self, driven, before, keep):
        z = times(self.u, before["state"]) + driven
        new, through = self.own(z)

        def back(d, earlier, unmask):
            d["pre"] += through(unmask("state"))
            earlier["state"] += times(self.u.T, d["pre"])
            return d["pre"], d["pre"], before["state"][..., None, :]

        return {"pre": z, "state": keep("state", new)}, back

    def lstm(self, driven, before, keep):
        z, names = times(self.u, before["state"]) + driven, GATES["lstm"]
        gates = {gate: (self.own if gate == "g" else self.gate)(z[..., self.at[gate]]) for gate in names}
        i, f, g, o = (value for value, _ in gates.values())
        c = keep("cell", f * before["cell"] + i * g)
        shown, through = self.own(c)

        def back(d, earlier, unmask):
            dh = unmask("state")
            d["cell"] += through(dh * o)
            dc, dz = unmask("cell"), np.zeros_like(z)
            earlier["cell"] += dc * f
            for gate, share in zip(names, (dc * g, dc * before["cell"], dc * i, dh * shown), strict=True):
                d[names[gate]] += share
                dz[..., self.at[gate]] = gates[gate][1](d[names[gate]])
            earlier["state"] += times(self.u.T, dz)
            return dz, dz, before["state"][..., None, :]

        values = dict(zip(names.values(), (i, f, g, o), strict=True))
        return values | {"cell": c, "state": keep("state", o * shown)}, back

    def gru(self, driven, before, keep):
        h, u, at, is_after = before["state"], self.u, self.at, self.late_bias is not None
        (r, through_r), (z, through_z) = (self.gate(times(u[at[g]], h) + driven[..., at[g]]) for g in "rz")
        recurred = times(u[at["n"]], h) + self.late_bias[at["n"]] if is_after else times(u[at["n"]], r * h)
        n, through_n = self.own((r * recurred if is_after else recurred) + driven[..., at["n"]])

        def back(d, earlier, unmask):
            dh, dz = unmask("state"), np.zeros_like(driven)
            earlier["state"] += dh * z
            d["candidate"] += dh * (1 - z)
            d["update_gate"] += dh * (h - n)
            dn = dz[..., at["n"]] = through_n(d["candidate"])
            inner = times(u[at["n"]].T, dn * r if is_after else dn)
            earlier["state"] += inner if is_after else inner * r
            d["reset_gate"] += dn * recurred if is_after else inner * h
            for gate, through in (("z", through_z), ("r", through_r)):
                dz[..., at[gate]] = through(d[GATES["gru"][gate]])
                earlier["state"] += times(u[at[gate]].T, dz[..., at[gate]])
            du, read = dz.copy(), np.repeat(h[..., None, :], len(u), -2)
            if is_after:
                du[..., at["n"]] = dn * r
            else:
                read[..., at["n"], :] = (r * h)[..., None, :]
            return dz, du, read

        gates = {"reset_gate": r, "update_gate": z, "candidate": n}
        return gates | {"state": keep("state", (1 - z) * n + z * h)}, back


def recurrent(layer, x, *others):
    kind, steps = layer.get("type"), x.shape[-2]
    lasts = {"state": "last", "cell": "last_cell"} if kind == "lstm" else {"state": "last"}
    w = layer.matrix("weights", layer.get("units", 0) * len(GATES[kind]), x.shape[-1])
    units = len(w) // len(GATES[kind])
    u, one = layer.matrix("recurrent_weights", len(w), units), (*x.shape[:-2], units)
    driven, late = layer.with_bias(times(w, x), -1, w.shape[::-1]), None
    bias = layer.parameter("recurrent_bias", [len(w)], 0, w.shape[::-1])  # False counts as 0.
    cell = Cell(layer, u, bias if kind == "gru" and layer.get("reset_after", True) else None)
    if layer.get("recurrent_bias", False) is not False:
        late = np.zeros(len(w), bool)
        late[cell.at["n"] if cell.late_bias is not None else []] = True
        driven = np.where(late, driven, driven + bias)
    mask = others[-1].reshape(*x.shape[:-1], 1) != 0 if layer.get("mask") else np.ones((steps, 1), bool)
    starts = others[: len(lasts)] if layer.get("state") else [np.zeros(one, x.dtype)] * len(lasts)
    state = {name: start.reshape(one) for name, start in zip(lasts, starts, strict=True)}
    turns, values, backs = range(steps)[:: -1 if layer.get("reverse") else 1], {}, {}
    for t in turns:

        def keep(name, new, t=t, before=state):
            return np.where(mask[..., t, :], new, before[name])

        state, backs[t] = getattr(cell, kind)(driven[..., t, :], state, keep)
        values[t] = state
    parts = {name: np.stack([values[t][name] for t in range(steps)], -2) for name in state}
    layer.parts = parts | {last: state[name] for name, last in lasts.items()}
    y = state["state"] if layer.get("keep") == "last" else layer.parts.pop("state")

    def back(dy):
        d, is_last = {}, layer.get("keep") == "last"
        own = {name: np.zeros_like(part) for name, part in parts.items()}
        for name, last in lasts.items():
            d[last] = layer.gradient(last, dy if is_last and name == "state" else np.zeros_like(state[name]))
            own[name][..., turns[-1], :] = d[last]
        for name in parts:
            d[name] = layer.gradient(name if name in layer.parts else "out", own[name])
        earlier, dz, du, read = (
            {name: np.zeros(one, x.dtype) for name in lasts},
            np.zeros_like(driven),
            [],
            [],
        )
        for t in reversed(turns):
            here, later = {name: d[name][..., t, :] for name in parts}, earlier
            earlier = {name: np.zeros(one, x.dtype) for name in lasts}

            def unmask(name, t=t, here=here, later=later, earlier=earlier):
                here[name] += later[name]
                earlier[name] += np.where(mask[..., t, :], 0, here[name])
                return np.where(mask[..., t, :], here[name], 0)

            dz[..., t, :], share, factor = backs[t](here, earlier, unmask)
            du, read = [share, *du], [factor, *read]
        du = np.stack(du)
        by_weight = total(du[..., None] * np.stack(read), range(du.ndim - 1)).reshape(u.shape)
        dx = layer.back_through_matrix("", w, x, dz)
        layer.gradients["recurrent_weights"] = layer.in_layout(by_weight)
        if late is not None:
            layer.gradients["recurrent_bias"] = total_except(du, -1)
        layer.part_gradients = {name if name in layer.parts else "out": each for name, each in d.items()}
        given = enumerate(zip(earlier.values(), starts, strict=True), 1) if layer.get("state") else ()
        return [*((place, share.reshape(start.shape)) for place, (share, start) in given), (0, dx)]

    return y, back


def attention(layer, *xs):
    named = dict(zip([f for f in ("offsets", "mask") if layer.get(f)], reversed(xs), strict=False))
    count, heads, matrices = len(xs) - len(named), layer.get("heads", 1), {}
    places = {"query": 0, "key": min(1, count - 1), "value": count - 1}

    def project(name, x, units):
        if layer.get(f"{name}_weights") is False:
            return x
        w = matrices[name] = layer.matrix(f"{name}_weights", units, x.shape[1])
        return layer.with_bias(times(w, x), -1, w.shape[::-1], f"{name}_bias")

    def unproject(name, x, d):
        return layer.back_through_matrix(f"{name}_", matrices[name], x, d) if name in matrices else d

    def by_head(x):
        return x.reshape(len(x), heads, -1).swapaxes(0, 1)

    def side_by_side(x):
        return x.swapaxes(0, 1).reshape(x.shape[1], -1)

    units, parts = layer.get("units", xs[0].shape[1]), layer.parts
    for name, place in places.items():
        parts[name] = project(name, xs[place], layer.get("value_units", units) if name == "value" else units)
        units = parts[name].shape[1]
    q, k, v = (by_head(parts[name]) for name in places)
    scale = layer.dtype.type(layer.get("scale", 1 / math.sqrt(q.shape[2])))
    s = times(k[:, None], q) * scale
    s = s + named["offsets"] if "offsets" in named else s
    kept = np.broadcast_to(named.get("mask", 1) != 0, s.shape)
    kept = np.tril(kept) if layer.get("causal") else kept
    p = np.where(
        kept, call("exp", np.where(kept, s - np.where(kept, s, -np.inf).max(2, keepdims=True), 0)), 0
    )
    t = total(p)
    a = np.where(t == 0, 0, p / t)
    parts |= {"scores": s, "attention": a}
    mixed = side_by_side(times(v.swapaxes(1, 2)[:, None], a))

    def back(dy):
        d, dm = layer.part_gradients, by_head(unproject("output", mixed, dy))
        da = d["attention"] = layer.gradient("attention", times(v[:, None], dm))
        ds = d["scores"] = layer.gradient("scores", np.where(kept, (total(-(da / t * a)) + da / t) * p, 0))
        own = {
            "query": times(k.swapaxes(1, 2)[:, None], ds * scale),
            "key": times(q.swapaxes(1, 2)[:, None], (ds * scale).swapaxes(1, 2)),
            "value": times(dm.swapaxes(1, 2)[:, None], a.swapaxes(1, 2)),
        }
        d |= {name: layer.gradient(name, side_by_side(own[name])) for name in places}
        shares = [(place, unproject(name, xs[place], d[name])) for name, place in places.items()]
        return [*shares, (len(xs) - 1, unstretched(ds, xs[-1]))] if "offsets" in named else shares

    return project("output", mixed, layer.get("output_units", xs[0].shape[1])), back
