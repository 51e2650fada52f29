"""The kernels. Each is a small key that says how it is specialized, and reads all else from its call's arguments.

Offsets and strides in arguments and tables are in bytes. Where a length is no multiple of a vector, the last
vector is moved back to overlap the one before, so that nothing is written past the end.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from nnspec.backends.native.code import Code, Vector
from nnspec.backends.native.formulas import Formulas, Held
from nnspec.backends.native.integers import INT32, Integer, Span
from nnspec.numerics.formula import Formula
from nnspec.typing import DType


class Kernel(Protocol):
    def write(self, code: Code) -> None: ...


Action = Literal["map", "fold", "gather", "add", "add_at", "add_rows"]
"""What becomes of a formula's values: a `Map`, a `Fold`, a `Gather`, a `Scatter` without and with indices, or a
`RowSum`. Indices are the last operand."""


@dataclass(frozen=True)
class Cellwise:
    """A formula over strided cells, in three nested loops: a table, a stride, and a run of vectors.

    Arguments: the lengths of the three loops; the outer table; the window's length and table, or the length and
    stride of the axis that indices choose from; and for the result and each operand its address, its middle
    stride and its stride in the run.
    """

    vectors: tuple[Vector, ...]
    """Where values are added, no cell may be done twice, so each narrower one takes what the last has left."""
    formula: Formula
    strides: tuple[int | None, ...]
    """How many values apart each operand's lanes are, or `None` for lanes that are loaded one by one."""
    dtypes: tuple[DType, ...]
    """Of the result and of each operand."""
    spans: tuple[Span | None, ...]
    """Of each operand that holds integers."""
    steady: tuple[bool, ...]
    """Whether a whole run shares each operand. Loaded before it, those let work on them alone leave the loop."""
    is_across: bool
    """Whether the lanes lie across the run, which then takes a whole vector at each of its cells."""
    action: Action = "map"
    start: float = 0.0

    def write(self, code: Code) -> None:
        views, widest = 1 + len(self.strides), self.vectors[0]
        outer_count, middle_count, run = (code.argument() for _ in range(3))
        outer_table, count = code.argument("ptr"), code.argument()
        inner = code.argument("i64" if self.action in ("gather", "add_at") else "ptr")
        bases, middle_strides, run_strides = zip(
            *((code.argument("ptr"), code.argument(), code.argument()) for _ in range(views)), strict=True
        )
        if widest.lanes > 1 and not self.is_across:
            known = zip((1, *self.strides), self.dtypes, run_strides, strict=True)
            run_strides = tuple(given if n is None else n * dtype.itemsize for n, dtype, given in known)
        lasts = [code.minus(run, vector.lanes) for vector in self.vectors]
        adds = self.action.startswith("add")
        stops = [code(f"and i64 {run}, {-vector.lanes}") if adds else run for vector in self.vectors]
        with code.each(0, outer_count) as outer:
            code.heed_stop()
            starts = list(map(code.at, bases, code.entry(outer_table, outer, views)))
            with code.each(0, middle_count) as middle:
                if adds:
                    code.heed_stop()
                runs = [code.at(a, middle, stride) for a, stride in zip(starts, middle_strides, strict=True)]
                for vector, first, stop, last in zip(self.vectors, ["0", *stops], stops, lasts, strict=False):
                    steady = self._steady(code, vector, runs[1:])
                    with code.each(first, stop, 1 if self.is_across else vector.lanes) as index:
                        always_fits = adds or vector.lanes == 1 or self.is_across
                        cell = index if always_fits else code.least(index, last)
                        places = [code.at(a, cell, by) for a, by in zip(runs, run_strides, strict=True)]
                        self._write_cell(code, vector, places, steady, run_strides[1:], count, inner)

    def _steady(self, code: Code, vector: Vector, operands: list[str]) -> dict[int, Held]:
        return {
            at: Formulas(code, vector).read(self.dtypes[1 + at], self.spans[at], place, self.strides[at] or 0)
            for at, place in enumerate(operands)
            if self.steady[at]
        }

    def _write_cell(
        self,
        code: Code,
        vector: Vector,
        views: list[str],
        steady: dict[int, Held],
        gaps: Sequence[str],
        count: str,
        inner: str,
    ) -> None:
        out, *operands = views
        formulas, wide, result = Formulas(code, vector), Vector(vector.lanes, 8), self.dtypes[0]
        stored = vector.holding(result)

        def load(places: list[str]) -> list[Held]:
            strides = self.strides if vector.lanes > 1 else (1,) * len(places)
            own = enumerate(zip(self.dtypes[1:], self.spans, places, strides, gaps, strict=False))
            return [
                steady.get(at) or formulas.read(dtype, span, place, gap if n is None else n)
                for at, (dtype, span, place, n, gap) in own
            ]

        def in_window(index: str) -> list[Held]:
            return load(list(map(code.at, operands, code.entry(inner, index, len(operands)))))

        def add_row(index: str, total: list[str]) -> list[str]:
            term = formulas.apply(self.formula, in_window(index))
            widened = term if vector == wide else code(f"fpext {vector} {term} to {wide}")
            return [code(f"fadd {wide} {total[0]}, {widened}")]

        match self.action:
            case "map":
                code.store(stored, formulas.stored(formulas.apply(self.formula, load(operands)), result), out)
            case "fold":
                code.heed_stop()
                code.store(stored, formulas.stored(self._fold(code, vector, count, in_window), result), out)
            case "add_rows":
                code.store(wide, code.accumulate("%rows", wide, [code.load(wide, out)], add_row)[0], out)
            case "add":
                _add(code, vector, formulas.apply(self.formula, load(operands)), out)
            case "gather":
                place, is_valid = _checked_index(code, self.dtypes[-1], operands[-1], count)
                found = formulas.stored(load([code.at(operands[0], place, inner)])[0], result)
                neither = "zeroinitializer" if stored.is_whole else vector.constant(math.nan)
                code.store(stored, code(f"select i1 {is_valid}, {stored} {found}, {stored} {neither}"), out)
            case "add_at":
                place, is_valid = _checked_index(code, self.dtypes[-1], operands[-1], count)
                term, nothing = formulas.apply(self.formula, load(operands[:-1])), vector.constant(-0.0)
                term = code(f"select i1 {is_valid}, {vector} {term}, {vector} {nothing}")
                _add(code, vector, term, code.at(out, place, inner))

    def _fold(self, code: Code, vector: Vector, count: str, in_window: Callable[[str], list[Held]]) -> Held:
        formulas, is_real = Formulas(code, vector), self.dtypes[0].kind == "f"
        dtype = self.dtypes[0] if is_real else np.dtype(np.int32)

        def held(total: str) -> Held:
            return total if is_real else Integer(total, INT32)

        def fold(index: str, total: list[str]) -> list[str]:
            return [formulas.stored(formulas.apply(self.formula, [held(total[0]), *in_window(index)]), dtype)]

        start = vector.constant(self.start) if is_real else Integer.literal(int(self.start))
        return held(code.accumulate(count, vector.holding(dtype), [formulas.stored(start, dtype)], fold)[0])


def _add(code: Code, vector: Vector, term: str, out: str) -> None:
    code.store(vector, code(f"fadd {vector} {code.load(vector, out)}, {term}"), out)


def _checked_index(code: Code, dtype: DType, pointer: str, count: str) -> tuple[str, str]:
    """The value at `pointer` as a whole number below `count`, or 0 if it is none; and whether it is one."""
    if dtype.kind != "f":
        stored, widen = f"i{8 * dtype.itemsize}", "zext" if dtype.kind == "u" else "sext"
        index = code(f"{widen} {stored} {code(f'load {stored}, ptr {pointer}')} to i64")
        is_valid = code(f"icmp ult i64 {index}, {count}")
        return code(f"select i1 {is_valid}, i64 {index}, i64 0"), is_valid
    real = Vector(1, dtype.itemsize).scalar
    index = code(f"load {real}, ptr {pointer}")
    in_range = code(
        f"and i1 {code(f'fcmp oge {real} {index}, 0.0')}, "
        f"{code(f'fcmp olt {real} {index}, ' + code(f'sitofp i64 {count} to {real}'))}"
    )
    place = code(f"fptosi {real} {code(f'select i1 {in_range}, {real} {index}, {real} 0.0')} to i64")
    return place, code(f"fcmp oeq {real} {code(f'sitofp i64 {place} to {real}')}, {index}")
