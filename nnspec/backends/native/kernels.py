"""The kernels. Each is a small key that says how it is specialized, and reads all else from its call's words.

Offsets and strides in words and tables are in bytes. Where a length is no multiple of a vector, the last vector
is moved back to overlap the one before, so that nothing is written past the end.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

from nnspec.backends.native.code import Code, Vector
from nnspec.numerics.formula import Formula


class Kernel(Protocol):
    def write(self, code: Code) -> None: ...


@dataclass(frozen=True)
class Driver:
    """Runs every call for one tile of rows after another.

    Words: the rows of a tile, the number of calls, and for each call its kernel, its length and its words.
    """

    def write(self, code: Code) -> None:
        tile, calls = code.argument(), code.argument()
        first, end = code.at("%words", 16), code.plus("%row", "%rows")
        with code.each("%row", end, tile) as row:
            rows = code.least(tile, code.minus(end, row))

            def call(_: str, carried: list[str]) -> list[str]:
                (words,) = carried
                code.do(
                    f"call void {code.word(words, 0, 'ptr')}(ptr {code.at(words, 16)}, i64 {row}, i64 {rows})"
                )
                return [code.at(words, code.word(words, 1), 8)]

            code.accumulate(calls, "ptr", [first], call)


@dataclass(frozen=True)
class Sums:
    """Weighted sums, a block of `height` × `width` vectors at a time, all held in registers.

    One factor of each product is broadcast and belongs to a line of the block; the other is a vector and
    belongs to a column. Words: the addresses of those two factors, of the result and of the bias; then the
    length and address of the tables of lines, of columns (offsets of factor, result and bias) and of terms
    (offsets of both factors).
    """

    vector: Vector
    height: int
    width: int
    bias_in_lanes: bool
    shares_broadcasts: bool

    def write(self, code: Code) -> None:
        vector = self.vector
        scalars, vectors, out, bias = (code.argument("ptr") for _ in range(4))
        (line_count, line_table), (column_count, column_table), (term_count, term_table) = (
            (code.argument(), code.argument("ptr")) for _ in range(3)
        )
        with code.each(0, column_count, self.width) as column, code.each(0, line_count, self.height) as line:
            lines = [code.plus(line, i) for i in range(self.height)]
            columns = [code.plus(column, i) for i in range(self.width)]
            line_starts = [code.at(scalars, code.entry(line_table, i, 3)[0]) for i in lines]
            column_starts = [code.at(vectors, code.entry(column_table, i, 3)[0]) for i in columns]

            def add_term(term: str, sums: list[str]) -> list[str]:
                scalar_offset, vector_offset = code.entry(term_table, term, 2)
                rights = [code.load(vector, code.at(start, vector_offset)) for start in column_starts]
                updated: list[str] = []
                for start in line_starts:
                    for right in rights:
                        if not self.shares_broadcasts:
                            code.barrier()
                        left = code.load(vector, code.at(start, scalar_offset), stride=0)
                        product = code(f"fmul {vector} {left}, {right}")
                        updated.append(code(f"fadd {vector} {sums[len(updated)]}, {product}"))
                return updated

            zeros = ["zeroinitializer"] * (self.height * self.width)
            sums = iter(code.accumulate(term_count, vector, zeros, add_term))
            places = [code.entry(column_table, i, 3) for i in columns]
            if self.bias_in_lanes:
                biases = [code.load(vector, code.at(bias, place[2])) for place in places]
            for i in lines:
                _, out_offset, bias_offset = code.entry(line_table, i, 3)
                if not self.bias_in_lanes:
                    biases = [code.load(vector, code.at(bias, bias_offset), stride=0)] * self.width
                start = code.at(out, out_offset)
                for place, addend in zip(places, biases, strict=True):
                    code.store(
                        vector, code(f"fadd {vector} {next(sums)}, {addend}"), code.at(start, place[1])
                    )


@dataclass(frozen=True)
class Cells:
    """A formula over strided cells, in three nested loops: a table, a stride, and a run of vectors.

    Words: the lengths of the three loops; the outer table; the window's length and table; and for the result
    and each operand its address, its middle stride and its stride in the run.
    """

    vector: Vector
    formula: Formula
    strides: tuple[int, ...]
    """How many values apart each operand's lanes are."""
    over: Literal["cell", "window", "rows"] = "cell"
    start: float = 0.0

    def write(self, code: Code) -> None:
        vector, views = self.vector, 1 + len(self.strides)
        outer_count, middle_count, run = (code.argument() for _ in range(3))
        outer_table, window_count, window_table = code.argument("ptr"), code.argument(), code.argument("ptr")
        bases, middle_strides, run_strides = zip(
            *((code.argument("ptr"), code.argument(), code.argument()) for _ in range(views)), strict=True
        )
        if vector.lanes > 1:
            out_stride = 8 if self.over == "rows" else vector.itemsize
            run_strides = (out_stride, *(stride * vector.itemsize for stride in self.strides))
        last = code.minus(run, vector.lanes)
        with code.each(0, outer_count) as outer:
            offsets = code.entry(outer_table, outer, views)
            starts = [code.at(base, offset) for base, offset in zip(bases, offsets, strict=True)]
            with code.each(0, middle_count) as middle:
                runs = [code.at(a, middle, stride) for a, stride in zip(starts, middle_strides, strict=True)]
                with code.each(0, run, vector.lanes) as index:
                    cell = code.least(index, last) if vector.lanes > 1 else index
                    out, *operands = (
                        code.at(a, cell, stride) for a, stride in zip(runs, run_strides, strict=True)
                    )
                    self._write_cell(code, out, operands, window_count, window_table)

    def _write_cell(
        self, code: Code, out: str, operands: list[str], window_count: str, window_table: str
    ) -> None:
        vector, wide = self.vector, Vector(self.vector.lanes, 8)

        def load(index: str | None = None) -> list[str]:
            places = operands
            if index:
                offsets = code.entry(window_table, index, len(operands))
                places = [code.at(operand, offset) for operand, offset in zip(operands, offsets, strict=True)]
            return [
                code.load(vector, place, stride) for place, stride in zip(places, self.strides, strict=True)
            ]

        def fold(index: str, total: list[str]) -> list[str]:
            return [code.apply(self.formula, vector, total + load(index))]

        def add_row(index: str, total: list[str]) -> list[str]:
            term = code.apply(self.formula, vector, load(index))
            widened = term if vector == wide else code(f"fpext {vector} {term} to {wide}")
            return [code(f"fadd {wide} {total[0]}, {widened}")]

        if self.over == "cell":
            code.store(vector, code.apply(self.formula, vector, load()), out)
        elif self.over == "window":
            code.store(
                vector, code.accumulate(window_count, vector, [vector.constant(self.start)], fold)[0], out
            )
        else:
            code.store(wide, code.accumulate("%rows", wide, [code.load(wide, out)], add_row)[0], out)


@dataclass(frozen=True)
class Transfer:
    """Moves values between an array of rows and a tile, where the rows of each value lie side by side.

    Words: the array's address; how far one row on moves it; the tile's address; the bytes of one value's rows
    in the tile; the values of a row.
    """

    vector: Vector
    inwards: bool
    narrow: int | None
    """The values of a row, where they are fewer than the lanes."""

    def write(self, code: Code) -> None:
        lanes, itemsize = self.vector
        array, advance, tile = code.argument("ptr"), code.argument(), code.argument("ptr")
        pitch, values = code.argument(), code.argument()
        array, row_bytes = code.at(array, "%row", advance), code.times(values, itemsize)

        def move(vector: Vector, row: str, value: str | int) -> None:
            in_array = code.at(code.at(array, row, row_bytes), value, itemsize)
            in_tile = code.at(code.at(tile, row, itemsize), value, pitch)
            count = self.narrow if self.narrow and vector.lanes > 1 else vector.lanes
            columns = [(vector, code.at(in_tile, i, pitch)) for i in range(count)]
            if count < vector.lanes:
                rows = [(Vector(count * lanes, itemsize), in_array)]
            else:
                rows = [(vector, code.at(in_array, i, row_bytes)) for i in range(count)]
            sources, targets = (rows, columns) if self.inwards else (columns, rows)
            loaded = [code.load(*source) for source in sources]
            moved = self._regroup(code, loaded) if count < vector.lanes else _transpose(code, vector, loaded)
            for (kind, place), result in zip(targets, moved, strict=True):
                code.store(kind, result, place)

        whole = code(f"and i64 %rows, {-lanes}") if lanes > 1 else 0
        if lanes > 1:
            with code.each(0, whole, lanes) as row:
                if self.narrow:
                    move(self.vector, row, 0)
                else:
                    with code.each(0, values, lanes) as value:
                        move(self.vector, row, code.least(value, code.minus(values, lanes)))
        with code.each(whole, "%rows") as row, code.each(0, values) as value:
            move(Vector(1, itemsize), row, value)

    def _regroup(self, code: Code, vectors: list[str]) -> list[str]:
        """Narrow rows are one stretch of memory; each value is every `narrow`th cell of it."""
        assert self.narrow
        (lanes, itemsize), count = self.vector, self.narrow
        if self.inwards:
            stretch = Vector(count * lanes, itemsize)
            return [
                code.shuffle(stretch, range(value, count * lanes, count), vectors[0])
                for value in range(count)
            ]
        part = self.vector
        while len(vectors) > 1:
            pairs = zip(vectors[::2], [*vectors[1::2], "poison"], strict=False)
            vectors = [code.shuffle(part, range(2 * part.lanes), *pair) for pair in pairs]
            part = Vector(2 * part.lanes, itemsize)
        return [
            code.shuffle(
                part, [value * lanes + row for row in range(lanes) for value in range(count)], vectors[0]
            )
        ]


def _transpose(code: Code, vector: Vector, rows: list[str]) -> list[str]:
    """Transpose a square of vectors by swapping ever smaller blocks across its diagonal."""
    lanes, block = vector.lanes, vector.lanes // 2
    while block:
        low = [lane if not lane & block else lanes + lane - block for lane in range(lanes)]
        high = [pick + block for pick in low]
        pairs = [(rows[i & ~block], rows[i | block]) for i in range(lanes)]
        rows = [code.shuffle(vector, high if i & block else low, *pair) for i, pair in enumerate(pairs)]
        block //= 2
    return rows
