"""Writing one LLVM function as text."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from nnspec.numerics.expression import Kind
from nnspec.typing import DType

Operand = str | int
"""A register's name, or a whole number."""


class Vector(NamedTuple):
    """A vector type. LLVM splits one that is wider than a register, which interleaves the parts' work."""

    lanes: int
    itemsize: int
    is_whole: bool = False
    """Whether it holds integers."""

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.scalar}>"

    @property
    def scalar(self) -> str:
        return f"i{8 * self.itemsize}" if self.is_whole else "float" if self.itemsize == 4 else "double"

    @property
    def bytes(self) -> int:
        return self.lanes * self.itemsize

    def of(self, kind: Kind) -> str:
        return f"<{self.lanes} x {self.element(kind)}>"

    def element(self, kind: Kind) -> str:
        return {"real": self.scalar, "bits": f"i{8 * self.itemsize}", "truth": "i1"}[kind]

    def holding(self, dtype: DType) -> "Vector":
        return Vector(self.lanes, dtype.itemsize, dtype.kind != "f")

    def constant(self, number: float, kind: Kind = "real") -> str:
        text = f"0x{struct.pack('>d', number).hex()}" if kind == "real" else str(int(number))
        return f"splat ({self.element(kind)} {text})"


class Code:
    """The body of `void kernel(ptr %arguments, i64 %row, i64 %rows, ptr %stop)`.

    It works on `rows` rows from `row` on, and gives up soon after another thread has set the word at `stop`.
    """

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._lines = ["entry:"]
        self._block = "%entry"
        self._names = 0
        self._arguments = 0
        self.parameters = ["ptr %arguments", "i64 %row", "i64 %rows", "ptr %stop"]

    def function(self, name: str) -> str:
        body = "\n".join(self._lines)
        head = f'define void @{name}({", ".join(self.parameters)}) nounwind "prefer-vector-width"="512"'
        return f"{head} {{\n{body}\nret void\nstopped:\nret void\n}}"

    def __call__(self, instruction: str) -> str:
        name = self._new_name()
        self._lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def intrinsic(self, result: object, name: str, *arguments: tuple[object, str]) -> str:
        """Each argument is a type and a value."""
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(str(t) for t, _ in arguments)})")
        return self(f"call {result} @llvm.{name}({', '.join(f'{t} {value}' for t, value in arguments)})")

    def prefetch(self, pointer: str) -> None:
        """Into the second cache. Any address will do."""
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")

    def barrier(self) -> None:
        """Make the compiler read memory anew. It costs no instruction."""
        self.do('fence syncscope("singlethread") seq_cst')

    def heed_stop(self, stop: str = "%stop") -> None:
        self._leave_if("%stopped", self(f"icmp ne i64 {self(f'load volatile i64, ptr {stop}')}, 0"))

    def _new_name(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def _start_block(self, label: str) -> None:
        self._lines.append(f"{label[1:]}:")
        self._block = label

    # Words and addresses

    def argument(self, kind: str = "i64") -> str:
        """The call's next one."""
        self._arguments += 1
        return self.word("%arguments", self._arguments - 1, kind)

    def word(self, table: str, index: Operand, kind: str = "i64") -> str:
        return self(f"load {kind}, ptr {self(f'getelementptr i64, ptr {table}, i64 {index}')}")

    def entry(self, table: str, index: Operand, width: int) -> list[str]:
        """The words of one line of a table."""
        line = self(f"getelementptr [{width} x i64], ptr {table}, i64 {index}")
        return [self.word(line, column) for column in range(width)]

    def at(self, pointer: str, offset: Operand, times: Operand = 1) -> str:
        """The address `offset` · `times` bytes on."""
        distance = offset if times == 1 else self.times(offset, times)
        return self(f"getelementptr i8, ptr {pointer}, i64 {distance}")

    def plus(self, a: Operand, b: Operand) -> str:
        return self(f"add i64 {a}, {b}")

    def minus(self, a: Operand, b: Operand) -> str:
        return self(f"sub i64 {a}, {b}")

    def times(self, a: Operand, b: Operand) -> str:
        return self(f"mul i64 {a}, {b}")

    def least(self, a: Operand, b: Operand) -> str:
        return self(f"select i1 {self(f'icmp slt i64 {a}, {b}')}, i64 {a}, i64 {b}")

    # Loops

    @contextmanager
    def each(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[str]:
        before, (body, after, index, following) = self._block, (self._new_name() for _ in range(4))
        self.do(f"br i1 {self(f'icmp slt i64 {start}, {stop}')}, label {body}, label {after}")
        self._start_block(body)
        header = len(self._lines)
        yield index
        self._lines.insert(header, f"{index} = phi i64 [{start}, {before}], [{following}, {self._block}]")
        self.do(f"{following} = add i64 {index}, {step}")
        self.do(f"br i1 {self(f'icmp slt i64 {following}, {stop}')}, label {body}, label {after}")
        self._start_block(after)

    @contextmanager
    def forever(self) -> Iterator[Callable[[str], None]]:
        """It gives the way out: a function of a condition."""
        body, after = self._new_name(), self._new_name()
        self.do(f"br label {body}")
        self._start_block(body)
        yield partial(self._leave_if, after)
        self.do(f"br label {body}")
        self._start_block(after)

    def _leave_if(self, target: str, condition: str) -> None:
        self.do(f"br i1 {condition}, label {target}, label {(label := self._new_name())}")
        self._start_block(label)

    def accumulate(
        self,
        count: Operand,
        kind: object,
        initial: Sequence[str],
        update: Callable[[str, list[str]], list[str]],
    ) -> list[str]:
        """Pass values of one type through `update(index, values)` `count` times, which is at least once."""
        before, (body, after, index) = self._block, (self._new_name() for _ in range(3))
        carried = [self._new_name() for _ in initial]
        self.do(f"br label {body}")
        self._start_block(body)
        header = len(self._lines)
        updated, following = update(index, carried), self.plus(index, 1)
        phis = [
            (index, "i64", "0", following),
            *zip(carried, [kind] * len(carried), initial, updated, strict=True),
        ]
        self._lines[header:header] = [
            f"{n} = phi {t} [{a}, {before}], [{b}, {self._block}]" for n, t, a, b in phis
        ]
        self.do(f"br i1 {self(f'icmp eq i64 {following}, {count}')}, label {after}, label {body}")
        self._start_block(after)
        return updated

    def for_each_bit(
        self, bits: str, kind: object, initial: Sequence[str], update: Callable[[str, list[str]], list[str]]
    ) -> list[str]:
        """Pass values of one type through `update(place, values)` for each bit that is set, from the lowest."""
        before, (body, after, left) = self._block, (self._new_name() for _ in range(3))
        carried = [self._new_name() for _ in initial]
        self.do(f"br i1 {self(f'icmp eq i64 {bits}, 0')}, label {after}, label {body}")
        self._start_block(body)
        header = len(self._lines)
        updated = update(self.intrinsic("i64", "cttz.i64", ("i64", left), ("i1", "true")), carried)
        rest = self(f"and i64 {left}, {self.minus(left, 1)}")
        phis = [f"phi {kind} [{a}, {before}], [{b}, {body}]" for a, b in zip(initial, updated, strict=True)]
        self._lines[header:header] = [
            f"{left} = phi i64 [{bits}, {before}], [{rest}, {body}]",
            *(f"{name} = {phi}" for name, phi in zip(carried, phis, strict=True)),
        ]
        self.do(f"br i1 {self(f'icmp eq i64 {rest}, 0')}, label {after}, label {body}")
        self._start_block(after)
        return list(map(self, phis))

    # Vectors

    def load(self, vector: Vector, pointer: str, stride: Operand = 1) -> str:
        """Lanes that are `stride` values apart in memory: 0 repeats one value. A register gives it in bytes."""
        lanes, itemsize, _ = vector
        if isinstance(stride, str):
            loaded = "poison"
            for lane in range(lanes):
                value = self(f"load {vector.scalar}, ptr {self.at(pointer, stride, lane)}")
                loaded = self(f"insertelement {vector} {loaded}, {vector.scalar} {value}, i32 {lane}")
            return loaded
        if stride == 1 or lanes == 1:
            return self(f"load {vector}, ptr {pointer}, align {itemsize}")
        if stride == 0:
            one = vector._replace(lanes=1)
            return self.shuffle(one, [0] * lanes, self.load(one, pointer))
        # Two vectors that overlap by one value, so that nothing past the last lane is read.
        halves = (self.load(vector, place) for place in (pointer, self.at(pointer, (lanes - 1) * itemsize)))
        return self.shuffle(vector, [2 * lane + (2 * lane >= lanes) for lane in range(lanes)], *halves)

    def store(self, vector: Vector, value: str, pointer: str) -> None:
        self.do(f"store {vector} {value}, ptr {pointer}, align {vector.itemsize}")

    def shuffle(self, vector: object, picks: Sequence[int], first: str, second: str = "poison") -> str:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self(f"shufflevector {vector} {first}, {vector} {second}, <{len(picks)} x i32> <{mask}>")
