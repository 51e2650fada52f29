"""Functions and statements as C.

The text relies on a few definitions before it: the types `nn_real` and `nn_bits`, `NN_APART` to mark a function
that is not to be inlined, `NN_RESTRICT`, `NN_FLASH` and `NN_READ(array, i)` to store and read constants, and
`NN_ROUNDED(x)` round each product, which must not be fused with a sum.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import assert_never

import numpy as np

from nnspec.backends.source.c import text
from nnspec.backends.source.c.formulas import Formulas
from nnspec.backends.source.spans import Span, span_of
from nnspec.backends.source.spelling import Spelling
from nnspec.backends.source.tree import (
    Add,
    Assign,
    Cell,
    Declare,
    Expression,
    Function,
    Local,
    Loop,
    Parameter,
    Routine,
    Select,
    Statement,
    Title,
    Variable,
    Within,
)
from nnspec.typing import DType


class Printer:
    """Prints one file, and defines each constant and formula before the first function that needs it."""

    def __init__(self, real: DType | None, taken: Iterable[str]) -> None:
        """`real` is the dtype of the file's reals, if any. `taken` are the names that the rest of it uses."""
        self.names = text.Names([*taken, "work", "state"])
        self.dtype, self.has_reals = real or np.dtype(np.float32), real is not None
        self._formulas = Formulas(self.dtype, self.names)
        self._value = Spelling(self._cell, self._formulas.number, self._formulas.apply)
        self._identifiers: dict[Variable, str] = {}
        self._undefined: list[Variable] = []
        self._used: set[Variable] = set()
        self._namesakes: defaultdict[Title, list[str]] = defaultdict(list)
        self._counts: Counter[tuple[object, Title]] = Counter()

    def name(self, variable: Variable) -> str:
        if variable not in self._identifiers:
            wanted = "_".join(map(text.identifier, variable.title))
            if variable.values is None:
                self._identifiers[variable] = self._local_name(variable, wanted)
            else:
                self._identifiers[variable] = self.names.new(wanted)
                self._undefined.append(variable)
        return self._identifiers[variable]

    def _local_name(self, variable: Variable, wanted: str) -> str:
        """Variables of different scopes never meet in a function, so each scope has the same names to choose from."""
        namesakes, key = self._namesakes[variable.title], (variable.scope, variable.title)
        self._counts[key] += 1
        if len(namesakes) < self._counts[key]:
            namesakes.append(self.names.new(wanted))
        return namesakes[self._counts[key] - 1]

    def type(self, dtype: DType) -> str:
        return "nn_real" if dtype == self.dtype else type_name(dtype)

    def address(self, variable: Variable, routine: Routine, work: str = "work") -> str:
        """Where the state is called `state`. What the caller holds has its own name."""
        if variable in routine.state:
            return f"state + {routine.state[variable]}"
        if variable not in routine.offsets:
            return self.name(routine.lent.get(variable, variable))
        array = f"{work}->{variable.dtype.name}" if has_integers(routine) else work
        return f"{array} + {routine.offsets[variable]}"

    def call(self, name: str, function: Function, routine: Routine, work: str = "work") -> str:
        addresses = (self.address(each.variable, routine, work) for each in function.parameters)
        return f"{name}({', '.join(addresses)});"

    def function(self, name: str, comment: str, function: Function, is_apart: bool) -> Iterator[str]:
        self._used.clear()
        parameters = [self._parameter(each) for each in function.parameters]
        body = list(self._lines(function.body))
        unused = (each.variable for each in function.parameters if each.variable not in self._used)
        body += [f"(void){self.name(variable)}; /* Nothing needs to be done to it. */" for variable in unused]

        yield self._formulas.definitions()
        yield f"\n/* {text.in_comment(comment)} */\n"
        while self._undefined:
            yield from self._constant(self._undefined.pop(0))
        signature = text.signature(f"{'NN_APART ' * is_apart}static void {name}", parameters)
        yield f"{signature} {{\n" + "".join(text.wrapped(f"    {line}") for line in body) + "}\n"

    def _parameter(self, parameter: Parameter) -> str:
        variable, is_written, replaces = parameter
        declaration = (
            f"{'' if is_written else 'const '}{self.type(variable.dtype)} *NN_RESTRICT {self.name(variable)}"
        )
        return f"{declaration} /* {self.name(replaces)} on entry */" if replaces else declaration

    def _constant(self, variable: Variable) -> Iterator[str]:
        assert variable.values is not None
        if variable.is_transposed:
            yield "/* Transposed, with a row for each term of the sums. */\n"
        if not np.isfinite(variable.values).all():
            yield "#include <math.h> /* For INFINITY and NAN alone. */\n"
        values = variable.values.reshape(variable.values.shape or -1)
        yield from text.array(self.type(variable.dtype), self.name(variable), values, "NN_FLASH")

    def _lines(self, statements: Sequence[Statement]) -> Iterator[str]:
        for statement in statements:
            match statement:
                case Declare(local, value):
                    yield f"{self.type(local.dtype)} {local.name} = {self._stored(value, local)};"
                case Assign(target, value):
                    yield f"{self._value(target)} = {self._stored(value, target)};"
                case Add(Cell(variable) as target, value) if variable.dtype != self.dtype:
                    yield f"{self._value(target)} += ({self.type(variable.dtype)})({self._value(value)});"
                case Add(target, value):
                    yield f"{self._value(target)} += {self._value(value)};"
                case Loop((name, length), body):
                    yield from _block(
                        f"for (long {name} = 0; {name} < {length}; {name}++)", self._lines(body), body
                    )
                case Within(body=body, otherwise=otherwise):
                    head = f"if ({statement.condition})"
                    if otherwise:
                        yield from (f"{head} {{", *text.indented(self._lines(body)), "} else {")
                        yield from (*text.indented(self._lines(otherwise)), "}")
                    else:
                        yield from _block(head, self._lines(body), body)
                case Select((name, length), value, body):
                    x, lines = self._value(value), list(self._lines(body))
                    is_named = any(re.search(rf"\b{name}\b", line) for line in lines)
                    lines.insert(0, f"const long {name} = (long){x};" if is_named else f"(void){x};")
                    test = is_place(x, length, span_of(value))
                    yield from (f"if ({test}) {{" if test else "{", *text.indented(lines), "}")
                case _:
                    assert_never(statement)

    def _stored(self, value: Expression, target: Cell | Local) -> str:
        """Compilers may warn of an integer that is narrowed without a cast."""
        dtype, found = target.variable.dtype if isinstance(target, Cell) else target.dtype, self._value(value)
        if dtype.kind == "f":
            return found
        span = span_of(value) or Span.of(np.dtype(np.int32))
        if Span.around((*span, *Span.of(dtype))) == Span.of(dtype):
            return found
        is_call = found.endswith(")") and re.match(r"nn_\w+\(", found)
        return f"({self.type(dtype)})" + (found if is_call else f"({found})")

    def _cell(self, cell: Cell) -> str:
        self._used.add(cell.variable)
        name, index = self.name(cell.variable), str(cell.place)
        return f"{name}[{index}]" if cell.variable.values is None else f"NN_READ({name}, {index})"


def type_name(dtype: DType) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"{dtype.name}_t")


def has_integers(routine: Routine) -> bool:
    """Then its workspace is a struct with an array for each dtype, and else just an array."""
    return any(dtype.kind != "f" for dtype in routine.workspace)


def is_place(x: str, length: int, span: Span | None = None) -> str:
    """Whether a value is one of 0 to `length` − 1, unless its span says so. A real is cast only once that is safe."""
    if not span:
        return f"{x} >= 0 && {x} < {length} && {x} == (nn_real)(long){x}"
    return " && ".join([f"{x} >= 0"] * (span.low < 0) + [f"{x} < {length}"] * (span.high >= length))


def _block(head: str, lines: Iterable[str], statements: Sized) -> Iterator[str]:
    yield f"{head} {{" if len(statements) != 1 else head
    yield from text.indented(lines)
    if len(statements) != 1:
        yield "}"
