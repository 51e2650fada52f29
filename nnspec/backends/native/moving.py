"""The kernels that move values and compute nothing."""

from dataclasses import dataclass

from nnspec.backends.native.code import Code, Operand, Vector
from nnspec.backends.native.control import TILE


@dataclass(frozen=True)
class Copy:
    """Moves rows from a tile in which they lie one after another to an array.

    Arguments: the array's address; how far one row on moves it; the tile's address; the bytes of a row.
    """

    def write(self, code: Code) -> None:
        array, advance, tile, size = (code.argument(kind) for kind in ("ptr", "i64") * 2)
        _copy(code, tile, code.at(array, "%row", advance), code.times(size, "%rows"))


@dataclass(frozen=True)
class Borrow:
    """Has later calls read a whole tile's rows in the array itself. Fewer rows are copied, as the calls read on.

    Arguments: the array's address; the tile's; the bytes of a row; the length and address of a table of the
    arguments that point into the tile, and how far.
    """

    def write(self, code: Code) -> None:
        array, tile, size, count, table = map(code.argument, ("ptr", "ptr", "i64", "i64", "ptr"))
        array, is_whole = code.at(array, "%row", size), code(f"icmp eq i64 %rows, {code.word('%stop', TILE)}")
        _copy(code, array, tile, code(f"select i1 {is_whole}, i64 0, i64 {code.times(size, '%rows')}"))
        rows = code(f"select i1 {is_whole}, ptr {array}, ptr {tile}")
        with code.each(0, count) as index:
            place, offset = code.entry(table, index, 2)
            code.do(f"store ptr {code.at(rows, offset)}, ptr {code.at('%stop', place, 8)}")


def _copy(code: Code, source: str, target: str, size: str) -> None:
    done: Operand = 0
    for length in (64, 4, 1):
        stop, piece = code(f"and i64 {size}, {-length}"), Vector(length, 1, is_whole=True)
        with code.each(done, stop, length) as place:
            code.store(piece, code.load(piece, code.at(source, place)), code.at(target, place))
        done = stop


@dataclass(frozen=True)
class Transfer:
    """Moves values between an array of rows and a tile, where the rows of each value lie side by side.

    Arguments: the array's address; how far one row on moves it; the tile's address; the bytes of one value's rows
    in the tile; the values of a row.
    """

    vector: Vector
    inwards: bool
    narrow: int | None
    """The values of a row, where they are fewer than the lanes."""

    def write(self, code: Code) -> None:
        lanes, itemsize, _ = self.vector
        array, advance, tile = code.argument("ptr"), code.argument(), code.argument("ptr")
        pitch, values = code.argument(), code.argument()
        array, row_bytes = code.at(array, "%row", advance), code.times(values, itemsize)

        def move(vector: Vector, row: str, value: str | int) -> None:
            in_array = code.at(code.at(array, row, row_bytes), value, itemsize)
            in_tile = code.at(code.at(tile, row, itemsize), value, pitch)
            count = self.narrow if self.narrow and vector.lanes > 1 else vector.lanes
            columns = [(vector, code.at(in_tile, i, pitch)) for i in range(count)]
            if count < vector.lanes:
                rows = [(self.vector._replace(lanes=count * lanes), in_array)]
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
            move(self.vector._replace(lanes=1), row, value)

    def _regroup(self, code: Code, vectors: list[str]) -> list[str]:
        """Narrow rows are one stretch of memory; each value is every `narrow`th cell of it."""
        assert self.narrow
        lanes, count = self.vector.lanes, self.narrow
        if self.inwards:
            stretch = self.vector._replace(lanes=count * lanes)
            return [
                code.shuffle(stretch, range(value, count * lanes, count), vectors[0])
                for value in range(count)
            ]
        part = self.vector
        while len(vectors) > 1:
            pairs = zip(vectors[::2], [*vectors[1::2], "poison"], strict=False)
            vectors = [code.shuffle(part, range(2 * part.lanes), *pair) for pair in pairs]
            part = part._replace(lanes=2 * part.lanes)
        by_rows = [value * lanes + row for row in range(lanes) for value in range(count)]
        return [code.shuffle(part, by_rows, vectors[0])]


@dataclass(frozen=True)
class Transpose:
    """Copies matrices that lie the other way round, a square of vectors at a time.

    Arguments: the number of matrices; their rows and columns, at least a vector of each; the table of matrices;
    and for the result and the source its address and its strides along rows and columns.
    """

    vector: Vector

    def write(self, code: Code) -> None:
        vector, (lanes, itemsize, _) = self.vector, self.vector
        count, rows, columns, table = code.argument(), code.argument(), code.argument(), code.argument("ptr")
        (targets, pitch, _), (sources, _, gap) = (
            (code.argument("ptr"), code.argument(), code.argument()) for _ in range(2)
        )
        with code.each(0, count) as matrix:
            target, source = map(code.at, (targets, sources), code.entry(table, matrix, 2))
            with code.each(0, rows, lanes) as down, code.each(0, columns, lanes) as across:
                row = code.least(down, code.minus(rows, lanes))
                column = code.least(across, code.minus(columns, lanes))
                start = code.at(code.at(source, column, gap), row, itemsize)
                end = code.at(code.at(target, row, pitch), column, itemsize)
                loaded = [code.load(vector, code.at(start, i, gap)) for i in range(lanes)]
                for i, turned in enumerate(_transpose(code, vector, loaded)):
                    code.store(vector, turned, code.at(end, i, pitch))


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
