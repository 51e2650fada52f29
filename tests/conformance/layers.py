"""The second implementation's layers, for one row.

Each layer and activation returns its values, and a function from their gradient to that of what it read.
"""

import itertools
import math
from functools import reduce

import numpy as np
from conformance import sequences
from conformance.cells import choice, times, total, total_except, unstretched
from conformance.definitions import definitions
from conformance.formulas import evaluate, formula_names


class Layer:
    embedding, attention = sequences.embedding, sequences.attention
    rnn = lstm = gru = sequences.recurrent

    def __init__(self, spec, entry, name, shares=None):
        self.spec, self.entry, self.name, self.shares = spec, entry, name, shares
        self.get, self.dtype = entry.get, np.dtype(spec.get("dtype", "float64"))
        self.parameters = {}
        """In the order of their use, and in the spec's layout."""
        self.gradients = {}
        """Those of its parameters, for the last row that went back through it."""
        self.parts, self.part_gradients = {}, {}
        """What else it adds to a trace."""
        self.in_layout = np.transpose if spec.get("layout") == "in_out" else np.asarray

    def gradient(self, part, own):
        """That of one of its values: the layer's own share, and then those of the later layers."""
        return reduce(np.add, self.shares.get(f"{self.name}.{part}", []), own + 0)

    def parameter(self, field, shape, default=None, fans=None):
        usual = field if field == "recurrent_bias" else field.rpartition("_")[2]
        given = self.get(field, self.spec.get("init", {}).get(usual, default))
        return self.filled(field, given, shape, fans)

    def filled(self, field, given, shape, fans=None):
        self.parameters[field] = self.drawn(field, given, shape, fans)
        return self.parameters[field]

    def drawn(self, field, given, shape, fans):
        if not isinstance(given, str | dict):
            return np.broadcast_to(np.array(given, self.dtype), shape)
        page, given = definitions(), choice(given)
        rule, _, name = given["type"].rpartition("_")
        if name in ("zeros", "ones"):
            return np.full(shape, name == "ones", self.dtype)
        options = given.get("low", -1), given.get("high", 1)
        if name == "normal":
            options = given.get("mean", 0), given.get("std", 1)
        if rule:
            v = {"glorot": 2 / sum(fans), "he": 2 / fans[0], "lecun": 1 / fans[0]}[rule]
            options = (0, math.sqrt(v)) if name == "normal" else (-math.sqrt(3 * v), math.sqrt(3 * v))
        stream = page[name](page["stream_key"](self.spec["seed"], f"{self.name}.{field}"), *options)
        draws = list(itertools.islice(stream, math.prod(shape)))
        if "decimals" in given:
            draws = [round(draw * 10 ** given["decimals"]) / 10 ** given["decimals"] for draw in draws]
        return np.array(draws).astype(self.dtype).reshape(shape)

    def along(self, field, x, default=None):
        if np.ndim(self.get(field)) > 1:
            return self.parameter(field, x.shape)
        shape = [n if axis == self.get("axis", 0) % x.ndim else 1 for axis, n in enumerate(x.shape)]
        return self.parameter(field, [math.prod(shape)], default).reshape(shape)

    def matrix(self, field, units, inputs):
        if isinstance(self.get(field), list):
            w = self.in_layout(np.array(self.get(field), self.dtype))
        else:
            w = self.parameter(field, (units, inputs), "glorot_uniform", (inputs, units))
        self.parameters[field] = self.in_layout(w)
        return w

    def back_through_matrix(self, prefix, w, x, dy):
        by_weight = total(dy[..., None] * x[..., None, :], range(x.ndim - 1)).reshape(w.shape)
        self.gradients |= {
            f"{prefix}weights": self.in_layout(by_weight),
            f"{prefix}bias": total_except(dy, -1),
        }
        return times(w.T, dy)

    def with_bias(self, sums, axis, fans, field="bias"):
        if self.get(field) is False:
            return sums
        bias = self.parameter(field, [sums.shape[axis]], "zeros", fans)
        return (sums.swapaxes(axis, -1) + bias).swapaxes(axis, -1)

    def windows(self, x, size, stride, dilation, fill):
        """(channels, cell of the window, *positions), and the way back from a gradient of that shape."""
        size, stride, dilation = (np.broadcast_to(n, x.ndim - 1) for n in (size, stride, dilation))
        space, span, padding = np.array(x.shape[1:]), (size - 1) * dilation + 1, self.get("padding", 0)
        if padding == "same":
            padding = [
                [n // 2, n - n // 2] for n in np.maximum((space - 1) // stride * stride + span - space, 0)
            ]
        padded, inner = pad(x, padding, fill)
        counts = (padded.shape[1:] - span) // stride + 1
        cells = [
            (..., *map(slice, cell * dilation, cell * dilation + (counts - 1) * stride + 1, stride))
            for cell in np.ndindex(*size)
        ]

        def back(shares):
            dx = np.zeros_like(padded)
            for number, cell in enumerate(cells):
                dx[cell] += shares[:, number]
            return dx[inner]

        return np.stack([padded[cell] for cell in cells], 1), back

    def dense(self, x):
        w = self.matrix("weights", self.get("units"), x.shape[-1])
        return self.with_bias(times(w, x), -1, w.shape[::-1]), lambda dy: [
            self.back_through_matrix("", w, x, dy)
        ]

    def conv(self, x):
        groups, given = self.get("groups", 1), np.shape(self.get("weights"))
        kernel = np.broadcast_to(self.get("kernel", given[2:]), x.ndim - 1)
        shape = given or (self.get("filters"), len(x) // groups, *kernel)
        fans = (math.prod(shape[1:]), shape[0] * math.prod(kernel))
        windows, scatter = self.windows(x, kernel, self.get("stride", 1), self.get("dilation", 1), 0)
        # The axes are group, filter, term and position.
        w = self.parameter("weights", shape, "glorot_uniform", fans).reshape(groups, -1, fans[0], 1)
        v = windows.reshape(groups, 1, fans[0], -1)

        def back(dy):
            d = dy.reshape(groups, -1, 1, v.shape[3])
            self.gradients = {"weights": total(d * v).reshape(shape), "bias": total_except(dy, 0)}
            return [scatter(total(w * d, [1]).reshape(windows.shape))]

        return self.with_bias(total(w * v, [2]).reshape(-1, *windows.shape[2:]), 0, fans), back

    def conv_transpose(self, x):
        groups, given, rank = self.get("groups", 1), np.shape(self.get("weights")), x.ndim - 1
        defaults = {"kernel": given[2:], "stride": 1, "dilation": 1, "output_padding": 0}
        kernel, stride, dilation, extra = (
            np.broadcast_to(self.get(*item), rank) for item in defaults.items()
        )
        shape = given or (len(x), self.get("filters") // groups, *kernel)
        fans = (len(x) // groups * math.prod(kernel), shape[1] * groups * math.prod(kernel))
        span, padding = (kernel - 1) * dilation + 1, self.get("padding", 0)
        if padding == "same":
            padding = [[n // 2, n - n // 2] for n in np.maximum(span - stride, 0).tolist()]
            extra = np.maximum(stride - span, 0)
        reach = (np.array(x.shape[1:]) - 1) * stride + 1
        # The axes are group, channel, filter, and then those of space.
        w = self.parameter("weights", shape, "glorot_uniform", fans).reshape(
            groups, -1, *shape[1:], *[1] * rank
        )
        v = x.reshape(groups, -1, 1, *x.shape[1:])
        whole = np.zeros((groups, 1, shape[1], *(reach + span - 1 + extra)), x.dtype)
        places = {
            tap: (..., *map(slice, tap * dilation, tap * dilation + reach, stride))
            for tap in np.ndindex(*kernel)
        }
        for channel, tap in itertools.product(range(v.shape[1]), places):
            whole[places[tap]] += (w[:, :, :, *tap] * v)[:, [channel]]
        cuts = [
            np.broadcast_to(cut, 2) for cut in (padding if isinstance(padding, list) else [padding] * rank)
        ]
        kept = (..., *(slice(a, n - b) for (a, b), n in zip(cuts, whole.shape[3:], strict=True)))

        def back(dy):
            d, dx, period = np.zeros_like(whole), 0, stride // np.gcd(stride, dilation)
            d[kept] = dy.reshape(d[kept].shape)
            by_tap = [total(d[place] * v, range(3, v.ndim)) for place in places.values()]
            self.gradients = {"weights": np.stack(by_tap, -1).reshape(shape), "bias": total_except(dy, 0)}
            for run in itertools.product(*map(runs, kernel, stride, dilation)):
                share = 0
                for turn in np.ndindex(
                    *(len(range(r[0], k, m)) for r, k, m in zip(run, kernel, period, strict=True))
                ):
                    taps = [tuple(phase + turn * period) for phase in itertools.product(*run)]
                    share += total(np.stack([w[:, :, :, *tap] * d[places[tap]] for tap in taps], 3), [2, 3])
                dx += share
            return [dx.reshape(x.shape)]

        return self.with_bias(whole[kept].reshape(-1, *whole[kept].shape[3:]), 0, fans), back

    def matmul(self, a, b):
        turn = (lambda m: m) if self.get("transpose") or b.ndim == 1 else (lambda m: m.swapaxes(-1, -2))
        left, right = (a[..., None, :], turn(b)[..., None, :, :]) if min(a.ndim, b.ndim) > 1 else (a, turn(b))
        sums = total(left * right)

        def back(dy):
            d = dy.reshape(sums.shape)
            da, db = unstretched(d * right, left), unstretched(d * left, right)
            return [da.reshape(a.shape), turn(db.reshape(turn(b).shape))]

        return np.atleast_1d(sums[..., 0]), back

    def reduce(self, x):
        axes, by = sorted(np.atleast_1d(self.get("axes", range(x.ndim))) % x.ndim), self.get("by", "sum")
        moved = np.moveaxis(x, axes, range(len(axes)))
        cells = moved.reshape(-1, *moved.shape[len(axes) :] or [1])
        n = len(cells) if by == "mean" else 1
        if by in ("max", "min"):
            winner = getattr(cells, f"arg{by}")(0, keepdims=True)
            y, counts = np.take_along_axis(cells, winner, 0), np.indices(cells.shape)[0] == winner
        else:
            y, counts = total(cells, [0]) / n, np.ones(cells.shape, bool)

        def back(dy):
            shares = np.where(counts, dy.reshape(y.shape) / n, 0).reshape(moved.shape)
            return [np.moveaxis(shares, range(len(axes)), axes)]

        return y.reshape(total(x, axes).shape) if self.get("keep_axes") else y[0], back

    def take(self, x):
        places = np.atleast_1d(
            np.arange(x.size).reshape(x.shape).take(self.get("indices"), self.get("axis", 0))
        )

        def back(dy):
            dx = np.zeros(x.size, x.dtype)
            for place, share in zip(places.flat, dy.flat, strict=True):
                dx[place] += share
            return [dx.reshape(x.shape)]

        return x.ravel()[places], back

    def pool_windows(self, x, fill):
        if "size" not in self.entry:
            return x.reshape(len(x), -1), lambda shares: shares.reshape(x.shape)
        return self.windows(x, self.get("size"), self.get("stride", self.get("size")), 1, fill)

    def max_pool(self, x):
        windows, scatter = self.pool_windows(x, -np.inf)
        winner = windows.argmax(1, keepdims=True)
        wins = (np.indices(windows.shape)[1] == winner).astype(self.dtype)
        return np.take_along_axis(windows, winner, 1)[:, 0], lambda dy: [scatter(wins * dy[:, None])]

    def avg_pool(self, x):
        windows, scatter = self.pool_windows(x, 0)
        counts = total(self.pool_windows(np.ones_like(x), self.get("count_padding", 0))[0], [1])
        return (total(windows, [1]) / counts)[:, 0], lambda dy: [
            scatter(np.broadcast_to(dy[:, None] / counts, windows.shape))
        ]

    def activation(self, x):
        return x, lambda dy: [dy]

    def normalize(self, x):
        std = self.along("std", x)
        return (x - self.along("mean", x)) / std, lambda dy: [dy / std]

    def scale(self, x):
        own = {"factor": self.along("factor", x, 1), "shift": self.along("shift", x, 0)}

        def back(dy):
            for field, d in (("factor", dy * x), ("shift", dy)):
                self.gradients[field] = unstretched(d, own[field]).reshape(self.parameters[field].shape)
            return [dy * own["factor"]]

        return x * own["factor"] + own["shift"], back

    def clip(self, x):
        low, high = self.along("min", x, -np.inf), self.along("max", x, np.inf)
        return np.where(x < low, low, np.where(x > high, high, x)), lambda dy: [
            dy * ((low <= x) & (x <= high))
        ]

    def batchnorm(self, x):
        std = np.sqrt(self.along("variance", x, 1) + self.dtype.type(self.get("epsilon", 1e-5)))
        z, gamma = (x - self.along("mean", x, 0)) / std, self.along("gamma", x, 1)

        def back(dy):
            self.gradients = {"gamma": total_except(dy * z, 0), "beta": total_except(dy, 0)}
            return [dy * gamma / std]

        return z * gamma + self.along("beta", x, 0), back

    def layernorm(self, x):
        n, gamma = x.shape[-1], self.parameter("gamma", x.shape[-1:], 1)
        c = x - total(x) / n
        std = np.sqrt(total(c * c) / n + self.dtype.type(self.get("epsilon", 1e-5)))
        z = c / std

        def back(dy):
            self.gradients = {"gamma": total_except(dy * z, -1), "beta": total_except(dy, -1)}
            u = dy * gamma / std
            dc = total(-(u * z)) / (std + std) / n * (c + c) + u
            return [total(-dc) / n + dc]

        return z * gamma + self.parameter("beta", [n], 0), back

    def rmsnorm(self, x):
        n, gamma = x.shape[-1], self.parameter("gamma", x.shape[-1:], 1)
        r = np.sqrt(total(x * x) / n + self.dtype.type(self.get("epsilon", np.finfo(x.dtype).eps)))
        z = x / r

        def back(dy):
            self.gradients = {"gamma": total_except(dy * z, -1)}
            u = dy * gamma / r
            return [total(-(u * z)) / (r + r) / n * (x + x) + u]

        return z * gamma, back

    def constant(self):
        def back(dy):
            self.gradients = {"value": dy}
            return []

        return self.parameter("value", self.get("shape", np.shape(self.get("value")) or [1])), back

    def formula(self, *xs):
        own = {}
        for name, given in self.get("parameters", {}).items():
            entry = given if isinstance(given, dict) and "value" in given else {"value": given}
            shape = entry.get("shape", np.shape(entry["value"]) or [1])
            own[name] = self.filled(name, entry["value"], shape)
        names = formula_names(self.entry)
        y, back_to_names = evaluate(self.get("formula"), own | dict(zip(names, xs, strict=True)), self.dtype)

        def back(dy):
            shares = back_to_names(dy)
            self.gradients = {
                name: reduce(np.add, [d for n, d in shares if n == name], np.zeros_like(own[name]))
                for name in own
            }
            return [(names.index(name), d) for name, d in shares if name in names]

        return y, back

    def flatten(self, x):
        return x.ravel(), lambda dy: [dy.reshape(x.shape)]

    def reshape(self, x):
        return x.reshape(self.get("shape")), lambda dy: [dy.reshape(x.shape)]

    def transpose(self, x):
        return x.transpose(self.get("axes")), lambda dy: [dy.transpose(np.argsort(self.get("axes")))]

    def pad(self, x):
        padded, inner = pad(x, self.get("padding"), 0)
        return padded, lambda dy: [dy[inner]]

    def slice(self, x):
        part = (slice(None),) * (self.get("axis", 0) % x.ndim) + (slice(self.get("start"), self.get("stop")),)

        def back(dy):
            dx = np.zeros_like(x)
            dx[part] = dy
            return [dx]

        return x[part], back

    def concat(self, *xs):
        axis = self.get("axis", 0)
        return np.concatenate(xs, axis), lambda dy: np.split(
            dy, np.cumsum([x.shape[axis] for x in xs])[:-1], axis
        )

    def add(self, *xs, multiply=False):
        if len(xs) == 1:
            return xs[0], lambda dy: [dy]
        (a, earlier), b = self.add(*xs[:-1], multiply=multiply), xs[-1]

        def back(dy):
            da, db = (dy * b, dy * a) if multiply else (dy, dy)
            da, db = unstretched(da, a), unstretched(db, b)
            return [*earlier(da), db]

        return a * b if multiply else a + b, back

    def multiply(self, *xs):
        return self.add(*xs, multiply=True)


def runs(kernel, stride, dilation):
    """The phases of a transposed convolution along one axis, in their runs."""
    period, found = stride // math.gcd(stride, dilation), [[0]]
    for phase in range(1, min(period, kernel)):
        first = found[-1][0]
        alike = len(range(phase, kernel, period)) == len(range(first, kernel, period))
        if alike and (phase - first) * dilation < stride:
            found[-1].append(phase)
        else:
            found.append([phase])
    return found


def pad(x, padding, fill):
    entries = padding if isinstance(padding, list) else [padding] * max(x.ndim - 1, 1)
    pairs = [[0, 0]] * (x.ndim > 1) + [entry if isinstance(entry, list) else [entry] * 2 for entry in entries]
    inner = tuple(slice(before, before + n) for (before, _), n in zip(pairs, x.shape, strict=True))
    return np.pad(x, pairs, constant_values=fill), inner
