"""Inputs that the self-test makes up, and digests of long results, each in C and in NumPy.

With these a test without a record has the same size at any length.
"""

import math
from typing import NamedTuple

import numpy as np

from nnspec.compiler.graph import Graph
from nnspec.numerics.expression import unsigned
from nnspec.typing import Array, DType, Shape

MAKE_UP = """
/* Scattered numbers from -1 to 1, or whole ones below `tokens`. */
NN_APART static void make_up(nn_real *values, long size, uint32_t seed, uint32_t tokens) {
    for (long i = 0; i < size; i++) {
        uint32_t h = ((uint32_t)i + seed * 0x9e3779b9u) * 0x85ebca6bu;
        h = (uint32_t)((h ^ h >> 15) * 0xc2b2ae35u) >> 8;
        values[i] = tokens ? (nn_real)(h % tokens) : (nn_real)h / 8388608 - 1;
    }
}
"""
DIGEST = """
/* One number that depends on every bit of many. All NaNs count as the same. */
NN_APART static nn_real digest(const nn_real *values, long size) {
    uint64_t total = 0;
    for (long i = 0; i < size; i++) {
        nn_bits bits = 1;
        if (values[i] == values[i]) memcpy(&bits, values + i, sizeof bits);
        total += (bits ^ (uint64_t)bits >> 32) * (2 * (uint64_t)i + 1);
    }
    return (nn_real)(uint32_t)(total * 0x9e3779b97f4a7c15u >> 40);
}
"""


class MadeUp(NamedTuple):
    """One input. Its values in a row follow from the seed `first + apart · row`."""

    shape: Shape
    tokens: int
    first: int
    apart: int

    def rows(self, count: int, dtype: DType) -> Array:
        seeds = self.first + self.apart * np.arange(count, dtype=np.uint32)[:, None]
        h = (np.arange(math.prod(self.shape), dtype=np.uint32) + seeds * 0x9E3779B9) * 0x85EBCA6B
        h = (h ^ h >> 15) * 0xC2B2AE35 >> 8
        values: Array = h % self.tokens if self.tokens else h / 8388608 - 1
        return values.astype(dtype).reshape(count, *self.shape)

    def call(self, array: str) -> str:
        seed = f"{self.first} + {self.apart} * (uint32_t)row" if self.apart else self.first
        return f"make_up({array}, {math.prod(self.shape)}, {seed}, {self.tokens});"


def made_up_inputs(graph: Graph) -> dict[str, MadeUp]:
    """Where a layer computes tokens, whole numbers in any input have the best chance of giving some."""
    inputs = graph.names.inputs
    fewest = min((count for name, count in graph.tokens.items() if not graph.names[name].is_given), default=0)
    return {
        each.name: MadeUp(each.shape, graph.tokens.get(each.name, fewest), seed, len(inputs))
        for seed, each in enumerate(inputs, 1)
    }


def digests(rows: Array) -> Array:
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    bits = np.where(np.isnan(flat), 1, flat.view(unsigned(flat.dtype))).astype(np.uint64)
    terms = (bits ^ bits >> 32) * (2 * np.arange(flat.shape[1], dtype=np.uint64) + 1)
    found: Array = terms.sum(axis=1, keepdims=True) * 0x9E3779B97F4A7C15 >> 40
    return found.astype(rows.dtype)
