"""The kernel for sums of products. Its inner loop is bound by how many instructions it has, so each one counts."""

from dataclasses import dataclass
from typing import NamedTuple

from nnspec.backends.native.code import Code, Vector
from nnspec.backends.native.formulas import Formulas
from nnspec.numerics.formula import Formula


class Table(NamedTuple):
    length: str
    address: str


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
    steps: tuple[int | None, int | None]
    """The bytes from one term of each factor to the next, where that spares the table."""
    is_adjacent: bool
    """Whether the vectors of a block's columns lie side by side."""
    bias: Varies
    shares_broadcasts: bool
    at_once: int = 1
    """How many terms one turn of the loop takes. It divides their number."""
    finish: Formula | None = None
    """What each sum goes through before it is stored."""
    in_pairs: bool = False
    """Whether each lane of a factor holds two terms of 16 bits."""
    is_narrow: bool = False
    """Whether the columns' terms are stored in 8 bits all the same."""

    @property
    def column_bytes(self) -> int:
        return self.vector.bytes // (2 if self.is_narrow else 1)

    def write(self, code: Code) -> None:
        bases = [code.argument("ptr") for _ in range(4)]
        matrices, lines, columns, terms = (Table(code.argument(), code.argument("ptr")) for _ in range(4))
        with code.each(0, matrices.length) as matrix:
            starts = map(code.at, bases, code.entry(matrices.address, matrix, 4))
            by_line, by_column, out, bias = starts
            with code.each(0, columns.length, self.width) as column:
                code.heed_stop()
                own_columns = code.at(columns.address, column, 24)
                rights = [code.at(by_column, code.word(own_columns, 3 * i)) for i in range(self.width)]
                if self.is_adjacent:
                    rights = [code.at(rights[0], i * self.column_bytes) for i in range(self.width)]
                with code.each(0, lines.length, self.height) as line:
                    own_lines = code.at(lines.address, line, 24)
                    lefts = [code.at(by_line, code.word(own_lines, 3 * i)) for i in range(self.height)]
                    sums = self._sum(code, lefts, rights, *terms)
                    self.store(code, sums, out, bias, own_lines, own_columns)

    def _sum(self, code: Code, lines: list[str], columns: list[str], count: str, table: str) -> list[str]:
        vector, plus = self.vector, "add" if self.vector.is_whole else "fadd"

        def add_term(term: str, sums: list[str]) -> list[str]:
            listed = zip(code.entry(table, term, 2), self.steps, strict=True)
            in_line, in_column = (
                offset if step is None else code.times(term, step) for offset, step in listed
            )
            rights = [self._right(code, code.at(start, in_column)) for start in columns]
            updated: list[str] = []
            for start in lines:
                for right in rights:
                    if not self.shares_broadcasts:
                        code.barrier()
                    left = code.load(vector, code.at(start, in_line), self.strides[0])
                    product = self._product(code, left, right)
                    updated.append(code(f"{plus} {vector} {sums[len(updated)]}, {product}"))
            return updated

        def add_terms(turn: str, sums: list[str]) -> list[str]:
            for within in range(self.at_once):
                sums = add_term(code.plus(code.times(turn, self.at_once), within), sums)
            return sums

        turns = code(f"udiv i64 {count}, {self.at_once}")
        return code.accumulate(turns, vector, ["zeroinitializer"] * (self.height * self.width), add_terms)

    def _right(self, code: Code, place: str) -> str:
        if not self.is_narrow:
            return code.load(self.vector, place, self.strides[1])
        stored, halves = (Vector(2 * self.vector.lanes, size, is_whole=True) for size in (1, 2))
        widened = code(f"sext {stored} {code.load(stored, place)} to {halves}")
        return code(f"bitcast {halves} {widened} to {self.vector}")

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

    def store(self, code: Code, sums: list[str], out: str, bias: str, lines: str, table: str) -> None:
        vector, biases, plus = self.vector, {}, "add" if self.vector.is_whole else "fadd"
        columns = [code.entry(table, j, 3) for j in range(self.width)]
        for i in range(self.height):
            _, line_out, line_bias = code.entry(lines, i, 3)
            start = code.at(out, line_out)
            for j, (_, column_out, column_bias) in enumerate(columns):
                if (key := (i * self.bias.by_line, j * self.bias.by_column)) not in biases:
                    place = code.at(bias, line_bias) if self.bias.by_line else bias
                    place = code.at(place, column_bias) if self.bias.by_column else place
                    biases[key] = code.load(vector, place, int(self.bias.by_lane))
                total = code(f"{plus} {vector} {sums[i * self.width + j]}, {biases[key]}")
                total = Formulas(code, vector).apply(self.finish, [total]) if self.finish else total
                code.store(vector, total, code.at(start, column_out))
