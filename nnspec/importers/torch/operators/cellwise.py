"""Operators that work cell by cell: arithmetic, comparisons, casts and activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.torch.ledger import Flow
from nnspec.importers.torch.site import Site, converts, require, rewrites
from nnspec.importers.value import Value
from nnspec.layers.formulas.functions import FUNCTIONS
from nnspec.layers.formulas.parser import parse
from nnspec.layers.formulas.tree import call

_ACTIVATIONS = {
    **{name: name for name in ("relu", "sigmoid", "tanh", "selu", "silu", "exp", "sin", "abs")},
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
}
_TRUNCATED = "sign({0}) * floor(abs({0}))"
_FORMULAS = {
    **{name: f"{name}(a)" for name in ("sqrt", "log", "cos", "erf", "sign", "floor")},
    **{"lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b", "eq": "a == b", "ne": "a != b"},
    "neg": "-a",
    "sgn": "sign(a)",
    "pow": "a ** b",
    "reciprocal": "1 / a",
    "rsqrt": "1 / sqrt(a)",
    "ceil": "-floor(-a)",
    "trunc": _TRUNCATED.format("a"),
    "tan": "sin(a) / cos(a)",
    "sinh": "(exp(a) - exp(-a)) / 2",
    "cosh": "(exp(a) + exp(-a)) / 2",
    "atanh": "log((1 + a) / (1 - a)) / 2",
    "exp2": "2 ** a",
    "log2": "log(a) / log(2)",
    "log10": "log(a) / log(10)",
    # As they stand, log(1 + a) and exp(a) - 1 would lose the digits of a small a.
    "log1p": "where(1 + a == 1, a, log(1 + a) * a / (1 + a - 1 + (1 + a == 1)))",
    "expm1": "tanh(a / 2) * (exp(a) + 1)",
    "remainder": "a - floor(a / b) * b",
    "fmod": f"a - {_TRUNCATED.format('a / b')} * b",
    "hypot": "sqrt(a ** 2 + b ** 2)",
    "erfc": "1 - erf(a)",
    "floor_divide": "floor(a / b)",
    "maximum": "max(a, b)",
    "minimum": "min(a, b)",
    "lerp": "a + c * (b - a)",
    "isnan": "a != a",
    "isinf": "abs(a) == 1 / 0",
    "masked_fill": "where(b, c, a)",
    "logical_not": "a == 0",
    "logical_and": "(a != 0) * (b != 0)",
    "logical_or": "max(a != 0, b != 0)",
    "logical_xor": "(a != 0) != (b != 0)",
    "hardshrink": "where(abs(a) <= b, 0, a)",
}
"""The operands are a, b and c, in order."""
_ON_TRUTH = {
    "bitwise_not": "1 - a",
    "bitwise_and": "a * b",
    "bitwise_or": "max(a, b)",
    "bitwise_xor": "a != b",
}
_NO_PARAMETER = {"pre", "out", "grad", "x", "pi", *FUNCTIONS}


def formula(site: Site, text: str, **operands: Any) -> Flow:
    """A formula on tensors and numbers. Its parameters are called what the module calls them."""
    rows, batch = site.operands(*operands.values())
    given: dict[str, Any] = {}
    meant: dict[str, Any] = {}
    for (key, operand), row in zip(operands.items(), rows, strict=True):
        name = site.names.of_tensor(operand) if isinstance(row, np.ndarray) else None
        if (
            not name
            or not name.isidentifier()
            or name in {*_NO_PARAMETER, *operands, *given}
            or name[0] == "_"
        ):
            name = key
        given[name], meant[key] = row, name
        if isinstance(row, np.ndarray) and row.size > 1 and not np.isfinite(row).all():
            # A file holds finite numbers only, and 1/0, -1/0 and 0/0 are the others.
            given[name], given[f"{name}_finite"] = np.nan_to_num(row, posinf=1, neginf=-1), np.isfinite(row)
            meant[key] = call("/", name, f"{name}_finite")
    return Flow(site.draft.formula(parse(text).substituted(meant), **given), batch)


def activated(site: Site, x: Tensor, type: str, **options: Any) -> Flow:
    return _applied(site, x, lambda value: site.draft.activate(value, {"type": type, **options}))


def _applied(site: Site, x: Tensor, layer: Callable[[Value], Value]) -> Flow:
    flow = site.flow(x)
    return flow.holding(layer(flow.value))


def _by_formula(text: str, needs: torch.dtype | None = None) -> Callable[..., Flow]:
    def convert(site: Site, *operands: Any) -> Flow:
        if needs not in (None, site.result.dtype):
            raise spec_error("computing with the bits of integers is not supported")
        return formula(site, text, **dict(zip("abc", operands, strict=False)))

    return convert


def _by_composite(type: str) -> Callable[..., Flow]:
    return lambda site, x: _applied(site, x, lambda x: composites.ACTIVATIONS[type](site.draft, x, None))


converts |= {name: _by_formula(text) for name, text in _FORMULAS.items()}
converts |= {name: _by_formula(text, torch.bool) for name, text in _ON_TRUTH.items()}
converts |= {name: _by_composite(name) for name in ("relu6", "mish", "log_sigmoid")}
converts |= {name: lambda site, x, type=type: activated(site, x, type) for name, type in _ACTIVATIONS.items()}


def _joined(site: Site, type: str, text: str, x: Any, y: Any, constant: str) -> Flow:
    """An `add` or `multiply` of two flows, or else a formula."""
    if not site.ledger.depends(y):
        return formula(site, text.format("x", constant), x=x, **{constant: y})
    if not site.ledger.depends(x):
        return formula(site, text.format(constant, "x"), x=y, **{constant: x})
    values, batch = site.operands(x, y)
    rank = max(1, *(len(value.shape) for value in values))
    padded = [site.draft.reshape(value, (1,) * (rank - len(value.shape)) + value.shape) for value in values]
    return Flow(site.draft.along(type, *padded), batch)


@converts("add")
def add(site: Site, x: Any, y: Any, alpha: float = 1) -> Flow:
    if site.result.dtype == torch.bool:
        return formula(site, "max(a, b)", a=x, b=y)
    if alpha != 1:
        return formula(site, "a + alpha * b", a=x, b=y, alpha=alpha)
    flow, other = (x, y) if site.ledger.depends(x) else (y, x)
    is_constant = isinstance(other, Tensor) and not site.ledger.depends(other)
    known = is_constant and (_with_bias(site, flow, other) or _with_positions(site, flow, other))
    return known or _joined(site, "add", "{} + {}", x, y, "shift")


def _with_positions(site: Site, x: Tensor, rows: Tensor) -> Flow | None:
    """`x + embedding(arange(steps))` keeps its whole table, and so can be streamed."""
    if not (found := site.ledger.tables.get(rows.untyped_storage())):
        return None
    (value, array), batch = site.operands(x, rows)
    table = site.ledger.array(found[0])
    if len(value.shape) != 2 or array.shape != value.shape or not np.array_equal(array, table[: len(array)]):
        return None
    positions = site.draft.layer("embedding", value, name=found[1], of="positions", weights=table)
    return Flow(site.draft.along("add", value, positions), batch)


def _with_bias(site: Site, x: Tensor, bias: Tensor) -> Flow | None:
    """`x @ w + b` is one dense layer."""
    flow, draft = site.flow(x), site.draft
    entry = draft.entries[flow.value.source] if flow.value.source >= 0 else None
    if not entry or entry.layer.type != "dense" or entry.name or flow.batch.axis == -1:
        return None
    given, is_plain = entry.layer.given_parameters(), flow.value == Value.of(flow.value.source, entry.shape)
    if (
        not is_plain
        or given["bias"] is not False
        or not (bias.numel(),) == bias.shape[-1:] == entry.shape[-1:]
    ):
        return None
    source = Value.of(entry.sources[0], draft.shape_of(entry.sources[0]))
    array = site.ledger.array(bias).reshape(-1)
    return (
        flow.holding(draft.layer("dense", source, weights=given["weights"], bias=array))
        if np.isfinite(array).all()
        else None
    )


@converts("sub")
def subtract(site: Site, x: Any, y: Any, alpha: float = 1) -> Flow:
    return formula(site, "a - shift" if alpha == 1 else "a - alpha * shift", a=x, shift=y, alpha=alpha)


@converts("rsub")
def subtract_from(site: Site, x: Any, y: Any, alpha: float = 1) -> Flow:
    return subtract(site, y, x, alpha)


@converts("mul")
def multiply(site: Site, x: Any, y: Any) -> Flow:
    return _joined(site, "multiply", "{} * {}", x, y, "factor")


@converts("div")
def divide(site: Site, x: Any, y: Any, *, rounding_mode: str | None = None) -> Flow:
    text = {None: "{0}", "floor": "floor({0})", "trunc": _TRUNCATED}[rounding_mode]
    return formula(site, text.format("a / divisor"), a=x, divisor=y)


@converts("round")
def nearest(site: Site, x: Tensor, *, decimals: int = 0) -> Flow:
    return formula(site, "round(x * by) / by" if decimals else "round(x)", x=x, by=10.0**decimals)


@converts("where")
def where(site: Site, condition: Tensor, *sides: Any) -> Any:
    return (
        formula(site, "where(mask, a, b)", mask=condition, a=sides[0], b=sides[1])
        if sides
        else NotImplemented
    )


@converts("clamp", "hardtanh", "clamp_min")
def clamp(site: Site, x: Tensor, low: Any = None, high: Any = None) -> Flow:
    if any(isinstance(bound, Tensor) for bound in (low, high)):
        text = "x" if low is None else "max(x, low)"
        bounds = {key: bound for key, bound in (("low", low), ("high", high)) if bound is not None}
        return formula(site, text if high is None else f"min({text}, high)", x=x, **bounds)
    sides = (("min", low, -math.inf), ("max", high, math.inf))
    bounds = {key: float(bound) for key, bound, idle in sides if bound not in (None, idle)}
    if bounds.get("min", -math.inf) > bounds.get("max", math.inf):
        bounds["min"] = bounds["max"]
    return _applied(site, x, lambda value: site.draft.cellwise("clip", value, **bounds) if bounds else value)


@converts("clamp_max")
def clamp_max(site: Site, x: Tensor, high: Any) -> Flow:
    return clamp(site, x, None, high)


@converts("_to_copy")
def cast(site: Site, x: Tensor, **_: Any) -> Flow:
    if site.result.dtype == torch.bool and x.dtype != torch.bool:
        return formula(site, "x != 0", x=x)
    if x.is_floating_point() and not site.result.is_floating_point():
        return formula(site, _TRUNCATED.format("x"), x=x)
    return site.flow(x)


@rewrites("index_put")
def assign_where(x: Tensor, indices: list[Any], values: Tensor, accumulate: bool) -> Any:
    """`x[mask] = number`"""
    if accumulate or indices[1:] or indices[0].dtype != torch.bool or values.ndim:
        return NotImplemented
    return torch.where(indices[0].reshape(*indices[0].shape, *[1] * (x.ndim - indices[0].ndim)), values, x)


@rewrites("fill")
def fill(x: Tensor, value: Tensor) -> Tensor:
    return value.to(x.dtype).expand_as(x)


@converts("leaky_relu")
def leaky_relu(site: Site, x: Tensor, slope: float) -> Flow:
    return activated(site, x, "leaky_relu", slope=slope)


@converts("rrelu")
def rrelu(site: Site, x: Tensor, lower: float, upper: float, training: bool, generator: Any) -> Flow:
    if training:
        raise site.names.training_refusal()
    return leaky_relu(site, x, (lower + upper) / 2)


@converts("prelu")
def prelu(site: Site, x: Tensor, weight: Tensor) -> Flow:
    site.arrays(slopes=weight)
    (value, slopes), batch = site.operands(x, weight.reshape(-1, *[1] * (x.ndim - 2)))
    return Flow(composites.prelu(site.draft, value, slopes, None), batch)


@converts("elu")
def elu(site: Site, x: Tensor, alpha: float, scale: float, input_scale: float) -> Flow:
    require("scale", [scale, input_scale], 1)
    return activated(site, x, "elu", alpha=alpha)


@converts("celu")
def celu(site: Site, x: Tensor, alpha: float) -> Flow:
    if alpha < 0:  # Stretching by it would swap the two sides of zero.
        require("alpha", alpha, 1)
    return (
        activated(site, x, "elu") if alpha == 1 else formula(site, "alpha * elu(x / alpha)", x=x, alpha=alpha)
    )


@converts("gelu")
def gelu(site: Site, x: Tensor, *, approximate: str) -> Flow:
    return activated(site, x, "gelu_tanh" if approximate == "tanh" else "gelu")


@converts("softplus")
def softplus(site: Site, x: Tensor, beta: float, threshold: float) -> Flow:
    if threshold < 20:  # From there on, the x that PyTorch returns is within 1e-10 of it.
        text = "where(x * beta > threshold, x, softplus(x * beta) / beta)"
        return formula(site, text, x=x, beta=beta, threshold=threshold)
    return (
        activated(site, x, "softplus")
        if beta == 1
        else formula(site, "softplus(x * beta) / beta", x=x, beta=beta)
    )


@converts("softshrink")
def soft_shrink(site: Site, x: Tensor, margin: float) -> Flow:
    return _applied(site, x, lambda value: composites.soft_shrink(site.draft, value, None, margin))


@converts("threshold")
def threshold(site: Site, x: Tensor, limit: float, value: float) -> Flow:
    if limit == value == 0:
        return activated(site, x, "relu")
    return formula(site, "where(x <= limit, value, x)", x=x, limit=limit, value=value)


@converts("glu")
def glu(site: Site, x: Tensor, dim: int) -> Flow:
    return _applied(site, x, lambda value: composites.gated(site.draft, value, None, site.flow(x).axis(dim)))


@converts("softmax", "_softmax")
def softmax(site: Site, x: Tensor, dim: int, _: Any = None) -> Flow:
    return activated(site, x, "softmax", axis=site.flow(x).axis(dim))


@converts("log_softmax", "_log_softmax")
def log_softmax(site: Site, x: Tensor, dim: int, _: Any = None) -> Flow:
    return activated(site, x, "log_softmax", axis=site.flow(x).axis(dim))
