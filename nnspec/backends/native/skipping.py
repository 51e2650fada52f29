"""Sums that leave out the terms whose value is zero, as about half are after a ReLU.

That keeps the bits: a weight is finite, so such a product is ±0, and a sum that begins at +0 is never −0.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from nnspec.backends.native.code import Code, Vector
from nnspec.backends.native.products import Sums, Table
from nnspec.ir.memory import Buffer
from nnspec.ir.program import Program
from nnspec.ir.steps import Fold, Map
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula

LINES = 64
"""How many lines take their turn while one piece of the weights is in the nearest cache."""
_WIDEST_BYTES = 384
"""The most that a block may take of each term's weights, for such a piece to fit."""
_CACHE_LINE = 64
_AFTER_A_RELU, _AFTER_POOLING = 4, 8


def rectified(program: Program) -> dict[Buffer, int]:
    """The buffers that are likely to hold many zeros, each with the vectors of neurons that repay skipping them."""
    found: dict[Buffer, int] = {}
    for step in program.steps:
        if isinstance(step, Fold) and step.formula is basic.maximum and step.operands[0].buffer in found:
            found[step.out.buffer] = _AFTER_POOLING
        elif isinstance(step, Map) and "integer" not in step.formula.kinds:
            first, *others = step.operands
            if first.buffer.role == "row" and all(view.buffer.role == "constant" for view in others):
                settings = (float(program.constants[view.buffer].flat[0]) for view in others)
                of_negative, of_zero = _gives_zero(step.formula, *settings)
                if vectors := _AFTER_A_RELU if of_negative else of_zero and found.get(first.buffer):
                    found[step.out.buffer] = vectors
    return found


@lru_cache(256)
def _gives_zero(formula: Formula, *settings: float) -> list[bool]:
    return [bool(result == 0) for result in formula.evaluate(np.array([-0.5, 0.0]), *settings)]


def skipping_width(columns: int, vector: Vector, registers: int) -> int:
    """The vectors of a block: enough to keep the adders busy, with little padding."""
    vectors = math.ceil(columns / vector.lanes)
    widths = range(1, min(_WIDEST_BYTES // vector.bytes, registers - 4) + 1)
    return min(widths, key=lambda width: math.ceil(vectors / width) * (max(width, 5) + 2))


class Marks(NamedTuple):
    """The terms that one word of 64 bits marks: those of some channels, each with all cells of the window."""

    channels: int
    window: int

    @staticmethod
    def of(channels: int, window: int) -> "Marks | None":
        """`None` where a word would mark too few."""
        if window == 1 and channels >= 32:
            return Marks(min(64, math.ceil(channels / 16) * 16), 1)
        return Marks(64 // window, window) if 9 <= window <= 32 and channels >= 4 else None


@dataclass(frozen=True)
class Skipping:
    """Like `block`, with a height of 1 and packed weights, for terms that are channels side by side, times a window.

    For some lines, it first marks the terms that are not zero. It then takes them a word of marks at a time, and
    keeps the sums so far in scratch memory, whose address is its last argument. It may read, and ignore, up to
    64 values past the end of the left factor.
    """

    block: Sums
    marks: Marks

    def scratch_bytes(self, terms: int) -> int:
        return LINES * (self._line_bytes + 8 * math.ceil(terms / self._terms))

    @property
    def _line_bytes(self) -> int:
        return self.block.width * self.block.vector.bytes

    @property
    def _terms(self) -> int:
        return self.marks.channels * self.marks.window

    def write(self, code: Code) -> None:
        left, right, out, bias = (code.argument("ptr") for _ in range(4))
        _, lines, columns, terms = (Table(code.argument(), code.argument("ptr")) for _ in range(4))
        so_far = code.argument("ptr")
        marks, vector = code.at(so_far, LINES * self._line_bytes), self.block.vector
        words = code(f"udiv i64 {code.plus(terms.length, self._terms - 1)}, {self._terms}")
        with code.each(0, lines.length, LINES) as first:
            own = Table(code.least(LINES, code.minus(lines.length, first)), code.at(lines.address, first, 24))
            with code.each(0, words) as word:
                code.heed_stop()
                start = code.at(left, word, self.marks.channels * vector.itemsize)
                self._mark(code, start, own, terms, word, code.at(marks, word, 8 * LINES))
            with code.each(0, columns.length, self.block.width) as column:
                own_columns = code.at(columns.address, column, 24)
                weights = code.at(right, code.word(own_columns, 0))
                with code.each(0, own.length) as line:
                    for place in self._vectors(code, so_far, line):
                        code.store(vector, "zeroinitializer", place)
                with code.each(0, words) as word:
                    code.heed_stop()
                    start = code.at(left, word, self.marks.channels * vector.itemsize)
                    piece = code.at(weights, word, self._terms * self._line_bytes)
                    self._add_terms(code, start, own, terms, piece, code.at(marks, word, 8 * LINES), so_far)
                with code.each(0, own.length) as line:
                    sums = [code.load(vector, place) for place in self._vectors(code, so_far, line)]
                    self.block.store(code, sums, out, bias, code.at(own.address, line, 24), own_columns)

    def _vectors(self, code: Code, start: str, line: str) -> list[str]:
        start = code.at(start, line, self._line_bytes)
        return [code.at(start, i * self.block.vector.bytes) for i in range(self.block.width)]

    def _mark(self, code: Code, left: str, lines: Table, terms: Table, word: str, marks: str) -> None:
        """Bit `channel` · `window` + `cell` is set where that term is not zero."""
        channels, window = self.marks
        values = Vector(max(8, channels), self.block.vector.itemsize)
        cells = [code.word(terms.address, 2 * cell) for cell in range(window)]
        remaining = code.least(self._terms, code.minus(terms.length, code.times(word, self._terms)))
        wanted = code(f"lshr i64 -1, {code.minus(64, remaining)}")
        # Copy i of the bits is window − 1 places on from the last, so its bit i falls on place i · window.
        copies, places = (sum(1 << i * gap for i in range(channels)) for gap in (window - 1, window))
        with code.each(0, lines.length) as line:
            start, found = code.at(left, code.entry(lines.address, line, 3)[0]), "0"
            for cell, offset in enumerate(cells):
                bits = _not_zero(code, values, code.at(start, offset))
                if window > 1:
                    bits = code(f"shl i64 {code(f'and i64 {code.times(bits, copies)}, {places}')}, {cell}")
                found = code(f"or i64 {found}, {bits}")
            code.do(f"store i64 {code(f'and i64 {found}, {wanted}')}, ptr {code.at(marks, line, 8)}")

    def _add_terms(
        self, code: Code, left: str, lines: Table, terms: Table, weights: str, marks: str, so_far: str
    ) -> None:
        vector = self.block.vector

        def add_term(start: str, term: str, sums: list[str]) -> list[str]:
            listed, even = code.entry(terms.address, term, 2)[0], code.times(term, vector.itemsize)
            value = code.load(vector, code.at(start, listed if self.marks.window > 1 else even), 0)
            rights = (code.load(vector, place) for place in self._vectors(code, weights, term))
            products = (code(f"fmul {vector} {value}, {right}") for right in rights)
            return [code(f"fadd {vector} {a}, {b}") for a, b in zip(sums, products, strict=True)]

        with code.each(0, lines.length) as line:
            # Each line fetches a little of the next piece, which no processor would foresee.
            coming = code.at(weights, code.plus(line, self._terms), self._line_bytes)
            for offset in range(0, self._line_bytes, _CACHE_LINE):
                code.prefetch(code.at(coming, offset))
            start = code.at(left, code.entry(lines.address, line, 3)[0])
            places = self._vectors(code, so_far, line)
            before = [code.load(vector, place) for place in places]
            sums = code.for_each_bit(code.word(marks, line), vector, before, partial(add_term, start))
            for total, place in zip(sums, places, strict=True):
                code.store(vector, total, place)


def _not_zero(code: Code, values: Vector, place: str) -> str:
    """A word with a bit for each of the values."""
    truths = code(f"fcmp une {values} {code.load(values, place)}, zeroinitializer")
    bits = code(f"bitcast {values.of('truth')} {truths} to i{values.lanes}")
    return bits if values.lanes == 64 else code(f"zext i{values.lanes} {bits} to i64")
