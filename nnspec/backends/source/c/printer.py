"""Functions and statements as C.

The text relies on a few definitions before it: the types `nn_real` and `nn_bits`, `NN_APART` to mark a function
that is not to be inlined, and `NN_ROUNDED(x)` round each product, which must not be fused with a sum.
"""

import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import assert_never

import numpy as np

from nnspec.backends.source.c import text
from nnspec.backends.source.c.formulas import Formulas
from nnspec.backends.source.tree import (
    Add,
    Apply,
    Assign,
    Cell,
    Declare,
    Expression,
    Function,
    Index,
    Local,
    Loop,
    Number,
    Parameter,
    Routine,
    Select,
    Statement,
    Variable,
    Within,
)
from nnspec.typing import DType


class Printer:
    """Prints one file, and defines each constant and formula before the first function that needs it."""

    def __init__(self, dtype: DType, taken: Iterable[str]) -> None:
        """`taken` are the names that the rest of the file uses."""
        self.names = text.Names([*taken, "work"])
        self._dtype, self._formulas = dtype, Formulas(dtype, self.names)
        self._identifiers: dict[Variable, str] = {}
        self._undefined: list[Variable] = []
        self._used: set[Variable] = set()

    def name(self, variable: Variable) -> str:
        if variable not in self._identifiers:
            self._identifiers[variable] = self.names.new("_".join(map(text.identifier, variable.title)))
            if variable.values is not None:
                self._undefined.append(variable)
        return self._identifiers[variable]

    def type(self, variable: Variable) -> str:
        return "nn_real" if variable.dtype == self._dtype else "double"

    def address(self, variable: Variable, routine: Routine) -> str:
        """Where the workspace is called `work`, and the inputs and totals have their own names."""
        return f"work + {routine.offsets[variable]}" if variable in routine.offsets else self.name(variable)

    def call(self, name: str, function: Function, routine: Routine) -> str:
        return f"{name}({', '.join(self.address(each.variable, routine) for each in function.parameters)});"

    def function(self, name: str, comment: str, function: Function) -> Iterator[str]:
        self._used.clear()
        parameters = [self._parameter(each) for each in function.parameters]
        body = list(self._lines(function.body))
        unused = (each.variable for each in function.parameters if each.variable not in self._used)
        body += [f"(void){self.name(variable)}; /* Nothing needs to be done to it. */" for variable in unused]

        yield self._formulas.definitions()
        yield f"\n/* {text.in_comment(comment)} */\n"
        while self._undefined:
            yield from self._constant(self._undefined.pop(0))
        signature = text.signature(f"NN_APART static void {name}", parameters)
        yield f"{signature} {{\n" + "".join(text.wrapped(f"    {line}") for line in body) + "}\n"

    def _parameter(self, parameter: Parameter) -> str:
        variable, is_written, replaces = parameter
        declaration = f"{'' if is_written else 'const '}{self.type(variable)} *restrict {self.name(variable)}"
        return f"{declaration} /* {self.name(replaces)} on entry */" if replaces else declaration

    def _constant(self, variable: Variable) -> Iterator[str]:
        assert variable.values is not None
        if variable.is_transposed:
            yield "/* Transposed, with a row for each term of the sums. */\n"
        if not np.isfinite(variable.values).all():
            yield "#include <math.h> /* For INFINITY and NAN alone. */\n"
        values = variable.values.reshape(variable.values.shape or -1)
        yield from text.array(self.type(variable), self.name(variable), values)

    def _lines(self, statements: Sequence[Statement]) -> Iterator[str]:
        for statement in statements:
            match statement:
                case Declare(local, value):
                    yield f"nn_real {local.name} = {self._value(value)};"
                case Assign(target, value):
                    yield f"{self._value(target)} = {self._value(value)};"
                case Add(Cell(variable) as target, value) if variable.dtype != self._dtype:
                    yield f"{self._value(target)} += ({self.type(variable)})({self._value(value)});"
                case Add(target, value):
                    yield f"{self._value(target)} += {self._value(value)};"
                case Loop((name, length), body):
                    yield from _block(
                        f"for (long {name} = 0; {name} < {length}; {name}++)", self._lines(body), body
                    )
                case Within(start, place, stop, body):
                    tests = [
                        f"{_index(place)} {sign} {n}"
                        for sign, n in ((">=", start), ("<", stop))
                        if n is not None
                    ]
                    yield from _block(f"if ({' && '.join(tests)})", self._lines(body), body)
                case Select((name, length), value, body):
                    x, lines = self._value(value), list(self._lines(body))
                    if any(re.search(rf"\b{name}\b", line) for line in lines):
                        lines.insert(0, f"const long {name} = (long){x};")
                    yield from _block(
                        f"if ({x} >= 0 && {x} < {length} && {x} == (nn_real)(long){x})", lines, lines
                    )
                case _:
                    assert_never(statement)

    def _value(self, expression: Expression) -> str:
        match expression:
            case Cell(variable, place):
                self._used.add(variable)
                return f"{self.name(variable)}[{_index(place)}]"
            case Local(name):
                return name
            case Number(value):
                return self._formulas.number(value)
            case Apply(formula, arguments):
                return self._formulas.apply(formula, *map(self._value, arguments))
            case _:
                assert_never(expression)


def _block(head: str, lines: Iterable[str], statements: Sized) -> Iterator[str]:
    yield f"{head} {{" if len(statements) != 1 else head
    yield from (f"    {line}" for line in lines)
    if len(statements) != 1:
        yield "}"


def _index(index: Index) -> str:
    terms = [{1: name, -1: f"-{name}"}.get(stride, f"{stride} * {name}") for (name, _), stride in index.terms]
    if index.offset or not terms:
        terms.append(str(index.offset))
    return " + ".join(terms).replace("+ -", "- ")
