"""Finding integer layers in a draft whose real layers stand between `dequantize` and `quantize`.

A layer is drafted on reals first. Once its result is quantized, it is drafted again on the integers behind its
inputs, and the first one is dropped with all else that no output reads. What has no integer form stays as it is.
"""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import SpecError
from nnspec.importers.draft import Draft
from nnspec.importers.entries import Entry, placeholder
from nnspec.importers.value import Value
from nnspec.layers.integers.fields import Quantization
from nnspec.numerics import fixed_point
from nnspec.typing import Array

_FURTHEST = 12
"""How many layers that only move values may stand between a layer and its `quantize` or `dequantize`."""
_JOINS = [f"{placeholder(a)} {sign} {placeholder(b)}" for sign in "+-*" for a, b in ((0, 1), (1, 0), (0, 0))]


class StoredIntegers(NamedTuple):
    """A quantized constant, with a scale and a zero point for each cell."""

    values: Array
    scales: Array
    zeros: Array

    @property
    def reals(self) -> Array:
        return np.asarray((self.values.astype(np.int64) - self.zeros).astype(np.float32) * self.scales)


class Integers:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._stored: dict[bytes, StoredIntegers] = {}
        self._reals: dict[int, int] = {}
        self._behind: dict[int, int | None] = {}
        self._rounded: dict[tuple[Any, ...], int | None] = {}

    def dequantized_constant(self, stored: StoredIntegers) -> Array:
        """Its real values, by which `origin` finds it again in any shape, and a matrix in either order."""
        reals = stored.reals
        if reals.ndim == 2:
            self._stored[_digest(reals.T)] = StoredIntegers(*(array.T for array in stored))
        self._stored[_digest(reals)] = stored
        return reals

    def origin(self, reals: Array) -> StoredIntegers | None:
        found = self._stored.get(_digest(reals)) if self._stored else None
        return found and StoredIntegers(*(array.reshape(reals.shape) for array in found))

    def dequantize(self, x: Value) -> Value:
        if x.source not in self._reals:
            self._reals[x.source] = self._layer("dequantize", x.source)
        return replace(x, source=self._reals[x.source])

    def quantize(self, x: Value, to: Quantization) -> Value:
        found = self._rounding(x.source, to, False, _FURTHEST)
        if found is None:
            found = self._layer("quantize", x.source, quantized=to.written())
            self._rounded[x.source, str(to), False] = found
        return replace(x, source=found)

    def is_dequantized(self, x: Value) -> bool:
        return bool(self._reals) and self._integers_behind(x.source, _FURTHEST) is not None

    def _integers_behind(self, source: int, depth: int) -> int | None:
        """The entry whose integers stand for exactly these reals."""
        if source < 0:
            return None
        entry = self._draft.entries[source]
        if entry.layer.type == "dequantize":
            return entry.sources[0]
        if source not in self._behind and depth and _is_open(entry) and _moves(entry):
            sources = _all([self._integers_behind(each, depth - 1) for each in entry.sources])
            # The bounds of a clip may lie between two steps.
            keeps = sources and entry.layer.type != "clip" and len({str(self._how(s)) for s in sources}) == 1
            self._behind[source] = self._draft.again(entry, sources) if sources and keeps else None
        return self._behind.get(source)

    def _rounding(self, source: int, to: Quantization, rectifies: bool, depth: int) -> int | None:
        """An entry that gives these reals, after a relu if it `rectifies`, in `to`. It reads only integers."""
        key = (source, str(to), rectifies)
        if key not in self._rounded and source >= 0 and depth:
            try:
                self._rounded[key] = self._redrafted(source, to, rectifies, depth)
            except SpecError:  # Such as sums that could overflow, which reals can hold.
                self._rounded[key] = None
        return self._rounded.get(key)

    def _redrafted(self, source: int, to: Quantization, rectifies: bool, depth: int) -> int | None:
        entry = self._draft.entries[source]
        layer: Any = entry.layer
        fields: dict[str, Any] = {"quantized": to.written()} | ({"activation": "relu"} if rectifies else {})
        if layer.type == "dequantize":
            (read,) = entry.sources
            return (
                read if self._how(read) == to and not rectifies else self._layer("quantize", read, **fields)
            )
        if not _is_open(entry):
            return None
        if layer.type == "constant":
            value = nearest(np.broadcast_to(layer.value, entry.shape), to).astype(np.float32)
            return self._draft.again(entry, [], value=value, **fields)
        behind = [self._integers_behind(each, _FURTHEST) for each in entry.sources]
        if _moves(entry):  # Rounding keeps the order of values, so it may as well come first.
            if layer.type == "activation" and behind == [None]:
                return self._rounding(entry.sources[0], to, True, depth - 1)
            pairs = zip(entry.sources, behind, strict=True)
            behind = [self._rounding(s, to, False, depth - 1) if b is None else b for s, b in pairs]
        elif layer.type in ("dense", "conv", "scale"):
            return self._weighted(entry, fields)
        elif not _computes(entry) or (rectifies and layer.type == "activation"):
            return None
        if not (sources := _all(behind)):
            return None
        if (_moves(entry) or layer.integer_form == "mixes") and self._how(sources[0]) == to:
            del fields["quantized"]
        return self._draft.again(entry, sources, **fields)

    def _weighted(self, entry: Entry, fields: dict[str, Any]) -> int | None:
        """A `dense` or a `conv`; or a `scale` that adds the bias of the `dense` before it."""
        layer: Any = entry.layer
        bias = getattr(layer, "bias", False)
        if layer.type == "scale":
            bias, (read,) = layer.shift, entry.sources
            is_bias = np.ndim(bias) == 0 or (np.ndim(bias) == 1 and layer.axis == len(entry.shape) - 1)
            if read < 0 or not is_bias or np.any(layer.factor != 1):
                return None
            entry = self._draft.entries[read]
            layer = entry.layer
            if not _is_open(entry) or layer.type != "dense" or layer.bias is not False:
                return None
        source, stored = self._integers_behind(entry.sources[0], _FURTHEST), self.origin(layer.weights)
        if source is None or stored is None or stored.values.itemsize != 1:
            return None
        values, scales, zeros = (array.reshape(len(array), -1) for array in stored)
        if (scales != scales[:, :1]).any() or (zeros != zeros[:, :1]).any():
            return None
        if bias is not False:
            steps = scales[:, 0] * np.float32(self._how(source).step)
            if (bias := self._bias(np.broadcast_to(bias, len(values)), steps)) is None:
                return None
        middle = 128 if values.dtype == np.uint8 else 0
        own = {
            "weights": stored.values.astype(np.float32) - middle,
            "weight_scale": scales[:, 0].copy(),
            "weight_zero_point": zeros[:, 0].astype(np.float32) - middle if (zeros != middle).any() else None,
        }
        return self._draft.again(entry, [source], bias=bias, **own, **fields)

    def _bias(self, reals: Array, steps: Array) -> Array | None:
        """Its integers, if they count in the steps of the sums, as nearly as a product of scales can."""
        stored = self.origin(reals)
        if stored is None or not np.allclose(stored.scales, steps, rtol=1e-6, atol=0):
            return None
        return np.asarray(stored.values.astype(np.float64) - stored.zeros)

    def _how(self, source: int) -> Quantization:
        how = self._draft.quantization(Value.of(source, ()))
        assert how
        return how

    def _layer(self, type: str, source: int, **fields: Any) -> int:
        return self._draft.layer(type, Value.of(source, self._draft.shape_of(source)), **fields).source


def nearest(reals: Array, to: Quantization) -> Array:
    ends = (np.int32(n) for n in (to.zero_point, to.low, to.high))
    return fixed_point.quantize_ties_even.apply(np.asarray(reals, np.float32), np.float32(to.step), *ends)


def _is_open(entry: Entry) -> bool:
    """Whether it is a layer on reals that no name holds in place."""
    return not (entry.sealed or entry.part or entry.is_quantized)


def _moves(entry: Entry) -> bool:
    return entry.layer.integer_form == "moves" and entry.layer.activation.type in ("identity", "relu")


def _computes(entry: Entry) -> bool:
    """Whether it has an integer form that needs no parameters."""
    layer: Any = entry.layer
    if layer.type == "formula":
        return layer.formula in _JOINS
    return layer.integer_form in ("moves", "mixes", "joins") and len(entry.sources) <= 2


def _all(sources: list[int | None]) -> list[int] | None:
    found = [source for source in sources if source is not None]
    return found if len(found) == len(sources) else None


def _digest(reals: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(reals, np.float32).tobytes()).digest()
