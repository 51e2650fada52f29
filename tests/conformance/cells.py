"""The second implementation's sums, and its way to apply the functions of docs/functions.md to arrays."""

from functools import reduce

import numpy as np
from conformance.definitions import definitions

OPTIONS = {"leaky_relu": {"slope": 0.01}, "elu": {"alpha": 1}, "hard_sigmoid": {"slope": 1 / 6}}


def total(values, axes=(-1,)):
    """The sum from +0, in row-major order over `axes`, which keep a length of 1."""
    axes = sorted(axis % values.ndim for axis in axes)
    shape = [1 if axis in axes else n for axis, n in enumerate(values.shape)]
    terms = np.moveaxis(values, axes, range(len(axes))).reshape(-1, *shape)
    return reduce(np.add, terms, np.zeros(shape, values.dtype))


def total_except(values, axis):
    return total(values, set(range(values.ndim)) - {axis % values.ndim}).ravel()


def times(matrix, x):
    return total(matrix * x[..., None, :])[..., 0]


def unstretched(d, x):
    """The gradient of x, from that of its stretched copy."""
    shape = (1,) * (d.ndim - x.ndim) + x.shape
    return total(d, [axis for axis, n in enumerate(shape) if n == 1]).reshape(x.shape)


def cell_by_cell(function, *arrays):
    real = definitions(arrays[0].dtype.name)["real"]
    return np.vectorize(lambda *cells: float(function(*map(real, cells))), [arrays[0].dtype])(*arrays)


def call(name, x, *options):
    page = definitions(x.dtype.name)
    return cell_by_cell({"abs": abs, "round": page["round_even"]}.get(name) or page[name], x, *options)


def choice(given):
    return given if isinstance(given, dict) else {"type": given}


def activate(given, x):
    name = given["type"]
    if not name.endswith("softmax"):
        options = [given.get(key, default) for key, default in OPTIONS.get(name, {}).items()]
        y, rule = call(name, x, *options), definitions(x.dtype.name)["GRADIENTS"][name]
        return y, lambda dy: cell_by_cell(rule, dy, y, x, *options)
    axis = given.get("axis", -1)
    shifted = x - np.take_along_axis(x, x.argmax(axis, keepdims=True), axis)
    p = call("exp", shifted)
    t = total(p, [axis])
    if name == "log_softmax":
        return shifted - call("log", t), lambda dy: total(-dy, [axis]) / t * p + dy
    return p / t, lambda dy: (total(-(dy / t * (p / t)), [axis]) + dy / t) * p
