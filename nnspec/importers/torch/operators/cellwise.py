"""Operators that work cell by cell: arithmetic, comparisons and casts."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnspec.errors import spec_error
from nnspec.importers.functions import FORMULAS, OF_ONE, truncated
from nnspec.importers.torch.ledger import Flow
from nnspec.importers.torch.site import Site, converts, rewrites
from nnspec.importers.value import Value
from nnspec.ir.check import exact_integers
from nnspec.layers.formulas.functions import FUNCTIONS
from nnspec.layers.formulas.parser import parse
from nnspec.layers.formulas.tree import call

_NUMPY_NAMES = {
    **{
        "lt": "less",
        "le": "less_equal",
        "gt": "greater",
        "ge": "greater_equal",
        "eq": "equal",
        "ne": "not_equal",
    },
    **{"neg": "negative", "sgn": "sign", "pow": "power", "remainder": "mod"},
}
_FORMULAS = {
    **OF_ONE,
    **{name: FORMULAS[name] for name in ("floor_divide", "fmod", "maximum", "minimum", "hypot")},
    **{f"logical_{name}": FORMULAS[f"logical_{name}"] for name in ("and", "or", "xor")},
    **{name: FORMULAS[other] for name, other in _NUMPY_NAMES.items()},
    "erfc": "1 - erf(x)",
    "lerp": "x + z * (y - x)",
    "isnan": "x != x",
    "isinf": "abs(x) == 1 / 0",
    "masked_fill": "where(y, z, x)",
    "logical_not": "x == 0",
    "hardshrink": "where(abs(x) <= y, 0, x)",
}
"""The operands are x, y and z, in order."""
_ON_TRUTH = {
    "bitwise_not": "1 - x",
    "bitwise_and": "x * y",
    "bitwise_or": "max(x, y)",
    "bitwise_xor": "x != y",
}
_NO_PARAMETER = {"pre", "out", "grad", "x", "pi", *FUNCTIONS}


def formula(site: Site, text: str, **operands: Any) -> Flow:
    """A formula on tensors and numbers. Its parameters are called what the module calls them."""
    rows, batch = site.operands(*operands.values())
    given: dict[str, Any] = {}
    meant: dict[str, Any] = {}
    for (key, operand), row in zip(operands.items(), rows, strict=True):
        name = site.names.of_tensor(operand) if isinstance(row, np.ndarray) else None
        if not name or not re.fullmatch(r"[A-Za-z]\w*", name) or name in {*_NO_PARAMETER, *operands, *given}:
            name = key
        given[name], meant[key] = row, name
        if isinstance(row, np.ndarray) and row.size > 1 and not np.isfinite(row).all():
            # A file holds finite numbers only, and 1/0, -1/0 and 0/0 are the others.
            given[name], given[f"{name}_finite"] = np.nan_to_num(row, posinf=1, neginf=-1), np.isfinite(row)
            meant[key] = call("/", name, f"{name}_finite")
    return Flow(site.draft.formula(parse(text).substituted(meant), **given), batch)


def _by_formula(text: str, needs: torch.dtype | None = None) -> Callable[..., Flow]:
    def convert(site: Site, *operands: Any) -> Flow:
        if needs not in (None, site.result.dtype):
            raise spec_error("computing with the bits of integers is not supported")
        return formula(site, text, **dict(zip("xyz", operands, strict=False)))

    return convert


converts |= {name: _by_formula(text) for name, text in _FORMULAS.items()}
converts |= {name: _by_formula(text, torch.bool) for name, text in _ON_TRUTH.items()}


def _remainder(text: str, site: Site, x: Any, y: Any) -> Flow:
    """An integer that the network's floats have rounded, as in a hash, has lost its remainder. It gives NaN."""
    if not site.result.is_floating_point():
        text = f"where(abs(x) < {exact_integers(site.draft.dtype)}, {text}, 0 / 0)"
    return formula(site, text, x=x, y=y)


converts |= {name: partial(_remainder, _FORMULAS[name]) for name in ("remainder", "fmod")}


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
    text = {None: "a / divisor", "floor": "floor(a / divisor)", "trunc": truncated("a / divisor")}[
        rounding_mode
    ]
    return formula(site, text, a=x, divisor=y)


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
    return site.applied(x, lambda value: site.draft.cellwise("clip", value, **bounds) if bounds else value)


@converts("clamp_max")
def clamp_max(site: Site, x: Tensor, high: Any) -> Flow:
    return clamp(site, x, None, high)


@converts("_to_copy")
def cast(site: Site, x: Tensor, **_: Any) -> Flow:
    if site.result.dtype == torch.bool and x.dtype != torch.bool:
        return formula(site, "x != 0", x=x)
    if x.is_floating_point() and not site.result.is_floating_point():
        return formula(site, truncated("x"), x=x)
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
