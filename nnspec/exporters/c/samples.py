"""Inputs that the self-test makes up, and digests of long results, each in C and in NumPy.

With these a test without a record has the same size at any length.
"""

import math
from typing import NamedTuple

import numpy as np

from nnspec.backends.source.c.printer import type_name
from nnspec.compiler.graph import Graph
from nnspec.numerics.expression import unsigned
from nnspec.typing import Array, DType, Shape

_MAKE_UP = """
/* Scattered numbers {about}. */
NN_APART static void make_up{suffix}({type} *values, long size, uint32_t seed{more}) {{
    for (long i = 0; i < size; i++) {{
        uint32_t h = ((uint32_t)i + seed * 0x9e3779b9u) * 0x85ebca6bu;
        h = (uint32_t)((h ^ h >> 15) * 0xc2b2ae35u) >> 8;
        values[i] = {value};
    }}
}}
"""
_DIGEST = """
/* One number that depends on every bit of many.{remark} */
NN_APART static {result} digest{suffix}(const {type} *values, long size) {{
    uint64_t total = 0;
    for (long i = 0; i < size; i++) {{
        {bits}
        total += (bits ^ (uint64_t)bits >> 32) * (2 * (uint64_t)i + 1);
    }}
    return ({result})(uint32_t)(total * 0x9e3779b97f4a7c15u >> 40);
}}
"""


def suffix(dtype: DType) -> str:
    """What sets the test's functions for a dtype apart from those for others."""
    return "" if dtype.kind == "f" else f"_{dtype.name}"


def make_up(dtype: DType) -> str:
    if dtype.kind == "f":
        about, value = (
            "from -1 to 1, or whole ones below `tokens`",
            "tokens ? (nn_real)(h % tokens) : (nn_real)h / 8388608 - 1",
        )
        return _MAKE_UP.format(about=about, suffix="", type="nn_real", more=", uint32_t tokens", value=value)
    kind = type_name(dtype)
    value = f"({kind})((int)(h % 256) + {kind[:-2].upper()}_MAX - 255)"
    return _MAKE_UP.format(about="of 8 bits", suffix=suffix(dtype), type=kind, more="", value=value)


def digest(dtype: DType) -> str:
    if dtype.kind == "f":
        bits = (
            "nn_bits bits = 1;\n        if (values[i] == values[i]) memcpy(&bits, values + i, sizeof bits);"
        )
        return _DIGEST.format(
            remark=" All NaNs count as the same.", result="nn_real", suffix="", type="nn_real", bits=bits
        )
    bits = "const uint32_t bits = (uint32_t)values[i];"
    return _DIGEST.format(remark="", result="int32_t", suffix=suffix(dtype), type=type_name(dtype), bits=bits)


class MadeUp(NamedTuple):
    """One input. Its values in a row follow from the seed `first + apart · row`."""

    shape: Shape
    dtype: DType
    tokens: int
    first: int
    apart: int

    def rows(self, count: int) -> Array:
        seeds = self.first + self.apart * np.arange(count, dtype=np.uint32)[:, None]
        h = (np.arange(math.prod(self.shape), dtype=np.uint32) + seeds * 0x9E3779B9) * 0x85EBCA6B
        h = (h ^ h >> 15) * 0xC2B2AE35 >> 8
        values: Array = h % self.tokens if self.tokens else h / 8388608 - 1
        if self.dtype.kind != "f":
            values = (h % 256).astype(np.int32) + np.iinfo(self.dtype).min
        return values.astype(self.dtype).reshape(count, *self.shape)

    def call(self, array: str) -> str:
        seed = f"{self.first} + {self.apart} * (uint32_t)row" if self.apart else self.first
        tokens = f", {self.tokens}" if self.dtype.kind == "f" else ""
        return f"make_up{suffix(self.dtype)}({array}, {math.prod(self.shape)}, {seed}{tokens});"


def made_up_inputs(graph: Graph) -> dict[str, MadeUp]:
    """Where a layer computes tokens, whole numbers in any input have the best chance of giving some."""
    inputs = graph.names.inputs
    fewest = min((count for name, count in graph.tokens.items() if not graph.names[name].is_given), default=0)
    return {
        each.name: MadeUp(
            each.shape, graph.names[each.name].dtype, graph.tokens.get(each.name, fewest), seed, len(inputs)
        )
        for seed, each in enumerate(inputs, 1)
    }


def digests(rows: Array) -> Array:
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    is_real = flat.dtype.kind == "f"
    own = np.where(np.isnan(flat), 1, flat.view(unsigned(flat.dtype))) if is_real else flat.astype(np.uint32)
    bits = own.astype(np.uint64)
    terms = (bits ^ bits >> 32) * (2 * np.arange(flat.shape[1], dtype=np.uint64) + 1)
    found: Array = terms.sum(axis=1, keepdims=True) * 0x9E3779B97F4A7C15 >> 40
    return found.astype(rows.dtype if is_real else np.int32)
