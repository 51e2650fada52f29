"""The kernels. Each is a small key that says how it is specialized, and reads all else from its call's arguments.

Offsets and strides in arguments and tables are in bytes. Where a length is no multiple of a vector, the last
vector is moved back to overlap the one before, so that nothing is written past the end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from nnspec.backends.native.code import Code, Operand, Vector
from nnspec.numerics.expression import kind_of
from nnspec.numerics.formula import Formula
from nnspec.typing import DType


class Kernel(Protocol):
    def write(self, code: Code) -> None: ...


@dataclass(frozen=True)
class Driver:
    """Runs every call for one tile of rows after another.

    Arguments: the word that stops all kernels, the rows of a tile, and the calls. Those are their number, and
    for each its kernel, its length and its own arguments.
    """

    def write(self, code: Code) -> None:
        code.parameters.remove("ptr %stop")
        tile, end = code.word("%arguments", 1), code.plus("%row", "%rows")
        with code.each("%row", end, tile) as row:
            _run_calls(code, 2, row, code.least(tile, code.minus(end, row)), "%arguments")


@dataclass(frozen=True)
class Repeat:
    """Runs some calls again and again, and moves their addresses on in between.

    Arguments: the turns; the length and address of a table of the arguments that move, and how far; the calls.
    """

    def write(self, code: Code) -> None:
        turns, count, table = code.argument(), code.argument(), code.argument("ptr")

        def move(times: Operand) -> None:
            with code.each(0, count) as index:
                place, distance = code.entry(table, index, 2)
                argument = code.at("%arguments", place)
                moved = code.plus(code.word(argument, 0), code.times(distance, times))
                code.do(f"store i64 {moved}, ptr {argument}")

        with code.each(0, turns):
            code.heed_stop()
            _run_calls(code, 3, "%row", "%rows", "%stop")
            move(1)
        move(code.minus(0, turns))


def _run_calls(code: Code, first: int, row: str, rows: str, stop: str) -> None:
    def call(_: str, carried: list[str]) -> list[str]:
        (head,) = carried
        kernel, own = code.word(head, 0, "ptr"), code.at(head, 16)
        code.do(f"call void {kernel}(ptr {own}, i64 {row}, i64 {rows}, ptr {stop})")
        return [code.at(head, code.word(head, 1), 8)]

    code.accumulate(code.word("%arguments", first), "ptr", [code.at("%arguments", 8 * first + 8)], call)


class Varies(NamedTuple):
    """Where within a block of sums an operand has different values."""

    by_line: bool
    by_column: bool
    by_lane: bool


@dataclass(frozen=True)
class Sums:
    """Sums of products, a block of `height` × `width` vectors at a time, all held in registers.

    One factor of each product belongs to a line of the block, and is mostly one value for all lanes; the other
    belongs to a column. Arguments: the addresses of those two factors, of the result and of the bias; then the
    length and address of the tables of matrices (offsets of all four), of lines and of columns (offsets of
    factor, result and bias) and of terms (offsets of both factors).
    """

    vector: Vector
    height: int
    width: int
    strides: tuple[int, int]
    """How many values apart the lanes of each factor are: 0, 1 or 2."""
    bias: Varies
    shares_broadcasts: bool
    finish: Formula | None = None
    """What each sum goes through before it is stored."""
    in_pairs: bool = False
    """Whether each lane of a factor holds two terms of 16 bits."""

    def write(self, code: Code) -> None:
        bases = [code.argument("ptr") for _ in range(4)]
        matrices, lines, columns, terms = ((code.argument(), code.argument("ptr")) for _ in range(4))
        with code.each(0, matrices[0]) as matrix:
            starts = map(code.at, bases, code.entry(matrices[1], matrix, 4))
            by_line, by_column, out, bias = starts
            with code.each(0, columns[0], self.width) as column:
                code.heed_stop()
                with code.each(0, lines[0], self.height) as line:
                    own_lines = [code.plus(line, i) for i in range(self.height)]
                    own_columns = [code.plus(column, i) for i in range(self.width)]
                    sums = self._sum(
                        code,
                        [code.at(by_line, code.entry(lines[1], i, 3)[0]) for i in own_lines],
                        [code.at(by_column, code.entry(columns[1], i, 3)[0]) for i in own_columns],
                        *terms,
                    )
                    places = [code.entry(columns[1], i, 3) for i in own_columns]
                    self._store(code, sums, out, bias, [(lines[1], i) for i in own_lines], places)

    def _sum(self, code: Code, lines: list[str], columns: list[str], count: str, table: str) -> list[str]:
        vector, plus = self.vector, "add" if self.vector.is_whole else "fadd"

        def add_term(term: str, sums: list[str]) -> list[str]:
            in_line, in_column = code.entry(table, term, 2)
            rights = [code.load(vector, code.at(start, in_column), self.strides[1]) for start in columns]
            updated: list[str] = []
            for start in lines:
                for right in rights:
                    if not self.shares_broadcasts:
                        code.barrier()
                    left = code.load(vector, code.at(start, in_line), self.strides[0])
                    product = self._product(code, left, right)
                    updated.append(code(f"{plus} {vector} {sums[len(updated)]}, {product}"))
            return updated

        return code.accumulate(count, vector, ["zeroinitializer"] * (self.height * self.width), add_term)

    def _product(self, code: Code, left: str, right: str) -> str:
        vector = self.vector
        if not self.in_pairs:
            return code(f"{'mul' if vector.is_whole else 'fmul'} {vector} {left}, {right}")
        # LLVM knows this as one instruction.
        terms = vector._replace(lanes=2 * vector.lanes)
        halves = terms._replace(itemsize=2)
        left, right = (
            code(f"sext {halves} {code(f'bitcast {vector} {words} to {halves}')} to {terms}")
            for words in (left, right)
        )
        both = code(f"mul {terms} {left}, {right}")
        even, odd = (code.shuffle(terms, range(first, terms.lanes, 2), both) for first in (0, 1))
        return code(f"add {vector} {even}, {odd}")

    def _store(
        self,
        code: Code,
        sums: list[str],
        out: str,
        bias: str,
        lines: list[tuple[str, str]],
        columns: list[list[str]],
    ) -> None:
        vector, biases, plus = self.vector, {}, "add" if self.vector.is_whole else "fadd"
        for i, (table, index) in enumerate(lines):
            _, line_out, line_bias = code.entry(table, index, 3)
            start = code.at(out, line_out)
            for j, (_, column_out, column_bias) in enumerate(columns):
                if (key := (i * self.bias.by_line, j * self.bias.by_column)) not in biases:
                    place = code.at(bias, line_bias) if self.bias.by_line else bias
                    place = code.at(place, column_bias) if self.bias.by_column else place
                    biases[key] = code.load(vector, place, int(self.bias.by_lane))
                total = code(f"{plus} {vector} {sums[i * self.width + j]}, {biases[key]}")
                total = code.apply(self.finish, vector, [total]) if self.finish else total
                code.store(vector, total, code.at(start, column_out))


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
        if widest.lanes > 1:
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
                    with code.each(first, stop, vector.lanes) as index:
                        cell = index if adds or vector.lanes == 1 else code.least(index, last)
                        places = [code.at(a, cell, by) for a, by in zip(runs, run_strides, strict=True)]
                        self._write_cell(code, vector, places, steady, run_strides[1:], count, inner)

    def _steady(self, code: Code, vector: Vector, operands: list[str]) -> dict[int, str]:
        """The operands that a whole run shares. Loaded before it, they let work on them alone leave the loop."""
        own = enumerate(zip(self.dtypes[1:], operands, self.strides, strict=True))
        if self.action != "map":
            return {}
        return {at: code.read(vector, dtype, place, 0) for at, (dtype, place, n) in own if n == 0}

    def _write_cell(
        self,
        code: Code,
        vector: Vector,
        views: list[str],
        steady: dict[int, str],
        gaps: Sequence[str],
        count: str,
        inner: str,
    ) -> None:
        out, *operands = views
        wide, result, kind = Vector(vector.lanes, 8), self.dtypes[0], kind_of(self.dtypes[0])

        def load(places: list[str]) -> list[str]:
            strides = self.strides if vector.lanes > 1 else (1,) * len(places)
            own = enumerate(zip(self.dtypes[1:], places, strides, gaps, strict=False))
            return [
                steady.get(at) or code.read(vector, dtype, place, gap if n is None else n)
                for at, (dtype, place, n, gap) in own
            ]

        def in_window(index: str) -> list[str]:
            return load(list(map(code.at, operands, code.entry(inner, index, len(operands)))))

        def add_row(index: str, total: list[str]) -> list[str]:
            term = code.apply(self.formula, vector, in_window(index))
            widened = term if vector == wide else code(f"fpext {vector} {term} to {wide}")
            return [code(f"fadd {wide} {total[0]}, {widened}")]

        def fold(index: str, total: list[str]) -> list[str]:
            return [code.apply(self.formula, vector, total + in_window(index))]

        match self.action:
            case "map":
                code.write(vector, result, code.apply(self.formula, vector, load(operands)), out)
            case "fold":
                code.heed_stop()
                (total,) = code.accumulate(count, vector.of(kind), [vector.constant(self.start, kind)], fold)
                code.write(vector, result, total, out)
            case "add_rows":
                code.store(wide, code.accumulate("%rows", wide, [code.load(wide, out)], add_row)[0], out)
            case "add":
                _add(code, vector, code.apply(self.formula, vector, load(operands)), out)
            case "gather":
                place, is_valid = _checked_index(code, self.dtypes[-1], operands[-1], count)
                (found,) = load([code.at(operands[0], place, inner)])
                own, neither = vector.of(kind), vector.constant(math.nan if kind == "real" else 0, kind)
                code.write(vector, result, code(f"select i1 {is_valid}, {own} {found}, {own} {neither}"), out)
            case "add_at":
                place, is_valid = _checked_index(code, self.dtypes[-1], operands[-1], count)
                term, nothing = code.apply(self.formula, vector, load(operands[:-1])), vector.constant(-0.0)
                term = code(f"select i1 {is_valid}, {vector} {term}, {vector} {nothing}")
                _add(code, vector, term, code.at(out, place, inner))


def _add(code: Code, vector: Vector, term: str, out: str) -> None:
    code.store(vector, code(f"fadd {vector} {code.load(vector, out)}, {term}"), out)


def _checked_index(code: Code, dtype: DType, pointer: str, count: str) -> tuple[str, str]:
    """The value at `pointer` as a whole number below `count`, or 0 if it is none; and whether it is one."""
    if dtype.kind != "f":
        index = code(f"extractelement <1 x i64> {code.read(Vector(1, 4), dtype, pointer)}, i64 0")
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
