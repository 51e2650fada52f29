"""Arithmetic, activations and reductions."""

import math
from functools import partial
from typing import Any

import numpy as np

from nnspec.importers.functions import FORMULAS
from nnspec.importers.tflite.model import damaged
from nnspec.importers.tflite.site import (
    REALS,
    REALS_OR_INT8,
    WHOLE,
    Operand,
    Site,
    axis_of,
    reads,
    without_batch,
)
from nnspec.importers.value import Value
from nnspec.layers.formulas.parser import parse
from nnspec.typing import Array, Shape

_JOINS = {"ADD": ("add", np.add), "SUB": (None, np.subtract), "MUL": ("multiply", np.multiply)}
_NUMPY_NAMES = {
    "ADD": "add",
    "SUB": "subtract",
    "MUL": "multiply",
    "DIV": "divide",
    "POW": "power",
    "NEG": "negative",
}
_ALIKE = "maximum minimum squared_difference square rsqrt ceil sqrt log cos floor round sign"
_FORMULAS = {
    **{kind: FORMULAS[name] for kind, name in _NUMPY_NAMES.items()},
    **{name.upper(): FORMULAS[name] for name in _ALIKE.split()},
    "PRELU": "leaky_relu(x, y)",
}
_ON_INTEGERS = {"LOGISTIC": "sigmoid"} | {n.upper(): n for n in ("relu", "leaky_relu", "tanh", "hard_swish")}
_ON_REALS = {name.upper(): name for name in ("elu", "gelu", "exp", "sin", "abs")}
_CLIPS = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}


def _stretched(site: Site, operands: list[Any]) -> tuple[list[Any], Shape]:
    """With as many axes as each other, less the batch's, and the shape of the result with it."""
    try:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
    except ValueError:
        raise damaged(
            f"cannot join the shapes {' and '.join(str(list(x.shape)) for x in operands)}"
        ) from None
    rank = len(without_batch(shape))
    shapes = [((1,) * rank + x.shape)[-rank:] for x in operands]
    pairs = zip(operands, shapes, strict=True)
    return [site.draft.reshape(x, own) if isinstance(x, Value) else x.reshape(own) for x, own in pairs], shape


@reads(*_FORMULAS.keys() - _JOINS.keys(), types=REALS)
def _formula(site: Site) -> Value:
    formula = parse(_FORMULAS[site.operator.kind])
    places = range(len(formula.names))
    for place in places:
        site.check_type(place, "float32")
    operands, shape = _stretched(site, [site.operand(place) for place in places])
    given = dict(zip("xy", operands, strict=False))

    def make(name: str | None, activation: str = "identity", **_: Any) -> Value:
        y = site.draft.formula(formula, name, **given)
        return site.draft.activate(y, activation)

    return site.draft.reshape(site.fused(make), shape)


@reads(*_JOINS, types=(*REALS_OR_INT8, *WHOLE))
def _join(site: Site) -> Operand:
    type, function = _JOINS[site.operator.kind]
    if site.result.type in WHOLE:  # Arithmetic on shapes.
        site.require(FusedActivationFunction=0)
        site.check_type(0, site.result.type)
        site.check_type(1, site.result.type)
        constants, shape = _stretched(site, [site.constant(0), site.constant(1)])
        site.budget.constants(shape)
        return np.reshape(function(*constants), shape)
    if not site.is_quantized and not (type and all(isinstance(site.operand(n), Value) for n in (0, 1))):
        return _formula(site)
    values, shape = _stretched(site, [site.value(0), site.value(1)])
    fields: dict[str, Any] = {} if type else {"formula": "_0 - _1"}
    return site.draft.reshape(
        site.fused(partial(site.draft.along, type or "formula", *values, **fields)), shape
    )


@reads(*_ON_INTEGERS, types=REALS_OR_INT8)
@reads(*_ON_REALS, types=REALS)
def _activation(site: Site) -> Value:
    activation: Any = (_ON_INTEGERS | _ON_REALS)[site.operator.kind]
    if activation == "leaky_relu":
        activation = {"type": activation, "slope": site.option("Alpha")}
    elif activation == "gelu" and site.option("Approximate", False):
        activation = "gelu_tanh"
    how = None if activation in ("sigmoid", "tanh") else site.result.quantization()
    return site.draft.along("activation", site.value(0), name=site.name, activation=activation, quantized=how)


@reads(*_CLIPS, types=REALS_OR_INT8)
def _clip(site: Site) -> Value:
    low, high = _CLIPS[site.operator.kind]
    return site.draft.cellwise("clip", site.value(0), site.name, min=low, max=high)


@reads("SOFTMAX", types=REALS_OR_INT8)
@reads("LOG_SOFTMAX", types=REALS)
def _softmax(site: Site) -> Value:
    given = site.value(0)
    x = site.row(given)
    if site.is_quantized:
        site.require(Beta=1.0)
    elif (beta := site.option("Beta", 1.0)) != 1:
        x = site.draft.cellwise("scale", x, factor=beta)
    return site.draft.reshape(site.draft.activate(x, site.operator.kind.lower(), site.name), given.shape)


@reads("L2_NORMALIZATION", types=REALS)
def _unit_length(site: Site) -> Value:
    site.require(FusedActivationFunction=0)
    draft, given = site.draft, site.value(0)
    x = site.row(given)
    squares = draft.reduce(draft.formula("x ** 2", x=x), "sum", [-1], keep=True)
    return draft.reshape(draft.formula("x / max(sqrt(s), 1e-6)", site.name, x=x, s=squares), given.shape)


@reads(*_REDUCTIONS, types=REALS_OR_INT8)
def _reduce(site: Site) -> Value:
    draft, given, by = site.draft, site.value(0), _REDUCTIONS[site.operator.kind]
    axes = {axis_of(axis, len(given.shape)) for axis in site.integers(1)}
    keeps = site.option("KeepDims", False)
    shape = [1 if axis in axes else n for axis, n in enumerate(given.shape) if keeps or axis not in axes]
    x = given if axes == {0} else site.row(given)
    lost = len(given.shape) - len(x.shape)
    if not (inner := sorted(x.axes[axis - lost] for axis in axes if axis >= lost)):
        return given
    how = site.result.quantization() if by in ("mean", "sum") else None
    y = draft.layer("reduce", Value.of(x.source, x.view), name=site.name, by=by, axes=inner, quantized=how)
    kept = draft.reshape(y, [1 if axis in inner else n for axis, n in enumerate(x.view)])
    return draft.reshape(kept.transposed(x.axes), shape)


@reads("REDUCE_PROD", types=WHOLE)
def _size(site: Site) -> Array:
    site.constant(0, axes=1)
    site.integers(1, count=1)
    return np.asarray(
        np.prod(site.integers(0), dtype=site.result.type, keepdims=site.option("KeepDims", False))
    )


@reads("BATCH_MATMUL", types=REALS)
def _matmul(site: Site) -> Value:
    draft, a, b = site.draft, site.value(0), site.operand(1)
    site.check_type(1, "float32")
    if min(len(a.shape), len(b.shape)) < 2:
        raise damaged("it needs two matrices")
    rank, swaps = max(len(a.shape), len(b.shape)), site.option("AdjY", False)
    a = a.moved(-1, -2) if site.option("AdjX", False) else a
    if not isinstance(b, Value) and math.prod(b.shape[:-2]) == 1:
        matrix = b.reshape(b.shape[-2:])
        y = draft.layer(
            "dense", site.row(a), name=site.name, weights=matrix if swaps else matrix.T, bias=False
        )
    else:
        b = site.value(1).moved(-1, -2) if swaps else site.value(1)
        left, right = (site.row(x) if len(x.shape) > 2 else x for x in (a, b))
        y = draft.matmul(left, right, site.name)
    return draft.reshape(y, (1,) * (rank - len(y.shape)) + y.shape)
