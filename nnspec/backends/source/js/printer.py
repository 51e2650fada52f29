"""A routine as JavaScript: a typed array for each variable, and a function for each layer."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from typing import assert_never

from nnspec.backends.source.js.formulas import Formulas, number
from nnspec.backends.source.names import Names, identifier, in_comment
from nnspec.backends.source.spelling import Spelling
from nnspec.backends.source.tree import (
    Add,
    Assign,
    Cell,
    Declare,
    Local,
    Loop,
    Routine,
    Select,
    Statement,
    Variable,
    Within,
)
from nnspec.ir.steps import Origin
from nnspec.numerics.text import shortest
from nnspec.typing import DType

_MOST_LITERALS = 256
"""A larger constant is written as its bytes, which are shorter and quicker to read."""
_DECODE = """
function decode(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes.buffer;
}
"""


class Printer:
    """Its text defines `compute()`, which reads the arrays of the routine's inputs and fills those of its outputs."""

    def __init__(self, routine: Routine, real: DType) -> None:
        self._routine, self._real = routine, real
        self._names = Names(f"work_{dtype.name}" for dtype in routine.workspace)
        self._formulas = Formulas(real, self._names)
        self._value = Spelling(self._cell, self._number, self._formulas.apply)
        self._identifiers: dict[Variable, str] = {}
        for variable in (*routine.inputs.values(), *routine.outputs.values()):
            self.name(variable)

    def name(self, variable: Variable) -> str:
        """Each has an underscore, which no word of the language has, and no name in the text round it."""
        if variable not in self._identifiers:
            words = variable.title if len(variable.title) > 1 else (*variable.title, "values")
            self._identifiers[variable] = self._names.new("_".join(map(identifier, words)))
        return self._identifiers[variable]

    def pieces(self, describe: Callable[[Origin], str]) -> Iterator[str]:
        functions, calls = [], []
        for function in self._routine.functions:
            name = self._names.new(f"layer_{identifier(function.origin.layer)}")
            lines = "\n".join(self._block(f"function {name}()", function.body))
            functions.append(f"\n/* {in_comment(describe(function.origin))} */\n{lines}\n")
            calls.append(f"  {name}();\n")
        yield from self._formulas.definitions
        yield _DECODE + "\n"
        for dtype, size in self._routine.workspace.items():
            yield f"const work_{dtype.name} = new {_array_type(dtype)}({size});\n"
        for variable, name in self._identifiers.items():
            remark = " /* Transposed, with a row for each term of the sums. */" * variable.is_transposed
            yield f"const {name} = {self._array(variable)};{remark}\n"
        yield from functions
        yield f"\nfunction compute() {{\n{''.join(calls)}}}\n"

    def _array(self, variable: Variable) -> str:
        if (start := self._routine.offsets.get(variable)) is not None:
            return f"work_{variable.dtype.name}.subarray({start}, {start + variable.size})"
        if (values := variable.values) is None:
            content = str(variable.size)
        elif values.size <= _MOST_LITERALS:
            content = f"[{', '.join(map(number, shortest(values).reshape(-1).tolist()))}]"
        else:
            little_endian = values.astype(values.dtype.newbyteorder("<"))
            content = f'decode("{b64encode(little_endian.tobytes()).decode()}")'
        return f"new {_array_type(variable.dtype)}({content})"

    def _block(self, head: str, statements: Sequence[Statement]) -> list[str]:
        return [f"{head} {{", *(f"  {line}" for line in self._lines(statements)), "}"]

    def _lines(self, statements: Sequence[Statement]) -> Iterator[str]:
        for statement in statements:
            match statement:
                case Declare(local, value):
                    yield f"let {local.name} = {self._value(value)};"
                case Assign(target, value):
                    yield f"{self._value(target)} = {self._value(value)};"
                case Add(Local(name, dtype), value) if dtype.name == "float32":
                    yield f"{name} = fround({name} + {self._value(value)});"
                case Add(target, value):  # A typed array rounds what it is given.
                    yield f"{self._value(target)} += {self._value(value)};"
                case Loop((name, length), body):
                    yield from self._block(f"for (let {name} = 0; {name} < {length}; {name}++)", body)
                case Within(body=body, otherwise=otherwise):
                    *lines, end = self._block(f"if ({statement.condition})", body)
                    yield from lines + (self._block(f"{end} else", otherwise) if otherwise else [end])
                case Select((name, length), value, body):
                    lines = self._block(f"if ({name} >>> 0 === {name} && {name} < {length})", body)
                    yield from ("{", f"  const {name} = {self._value(value)};")
                    yield from (*(f"  {line}" for line in lines), "}")
                case _:
                    assert_never(statement)

    def _cell(self, cell: Cell) -> str:
        return f"{self.name(cell.variable)}[{cell.place}]"

    def _number(self, value: float) -> str:
        return number(value if isinstance(value, int) else float(self._real.type(value)))


def _array_type(dtype: DType) -> str:
    return f"{dtype.name.capitalize()}Array"
