"""Users' text and numbers as C: identifiers, comments, strings and literals."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nnspec.backends.source.names import Names as Names
from nnspec.backends.source.names import identifier as identifier
from nnspec.backends.source.names import in_comment as in_comment
from nnspec.numerics.text import shortest
from nnspec.typing import Array

WIDTH = 110
_NUMBERS_AT_ONCE = 1 << 16
_NOT_FINITE = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
_SIGNS = {"×": "x", "·": "*", "−": "-", "²": "^2", "³": "^3", "≤": "<=", "≥": ">=", "…": "..."}
_ASCII = str.maketrans(_SIGNS | {"√": "sqrt ", "π": "pi", "∞": "inf", "∫": "integral"})


def in_ascii(text: str) -> str:
    """For our own words. MSVC reads a file in the system's code page, and warns of bytes that are not in it."""
    return text.translate(_ASCII).encode("ascii", "replace").decode()


def comment_lines(text: str) -> list[str]:
    return [in_comment(line) for line in textwrap.wrap(in_comment(text), 100)]


def wrapped(statement: str) -> str:
    """A long assignment goes on under itself: after its sign and, if need be, before each further operand."""
    head, sign, value = statement.partition("= ")
    if len(statement) <= WIDTH or statement.lstrip().startswith("if "):
        return f"{statement}\n"
    indent = " " * (len(statement) - len(statement.lstrip()) + 4)
    if len(indent + value) > WIDTH:
        value = re.sub(r"(?<=[\])]) (?=[-+*/] )|(?<=[\])],) |(?<=,) (?=NN_READ)", f"\n{indent}    ", value)
    return f"{head}{sign.rstrip()}\n{indent}{value}\n"


def signature(head: str, parameters: Sequence[str]) -> str:
    """On one line if it fits, and else with a line for each parameter."""
    whole = f"{head}({', '.join(parameters)})"
    return whole if len(whole) <= WIDTH - 2 else f"{head}(\n    " + ",\n    ".join(parameters) + "\n)"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def function(signature: str, lines: Iterable[str]) -> str:
    return f"\n{signature} {{\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def string(text: str) -> str:
    plain = (
        chr(byte) if re.fullmatch(rb"[\w .-]", bytes([byte])) else f"\\{byte:03o}"
        for byte in text[:200].encode()
    )
    return f'"{"".join(plain)}"'


def integer(number: int) -> str:
    """To C a minus is an operator. And MSVC takes a number past 31 bits as unsigned, unless it has a suffix."""
    if number in (-(2**31), -(2**63)):
        return f"({integer(number + 1)} - 1)"
    return str(number) + "LL" * (abs(number) >= 2**31)


def literals(values: Array) -> list[str]:
    """The shortest decimal literals that a compiler reads back as the same bits."""
    flat = values.reshape(-1)
    if values.dtype.kind != "f":
        return list(map(integer, flat.tolist()))
    wide, suffix = shortest(flat), "f" if values.dtype == np.float32 else ""
    if suffix:
        # C rounds text straight to float. By way of double, as `shortest` goes, a tie may fall the other way.
        may_tie = (wide.view(np.uint64) % np.uint64(1 << 28) == 0) & (wide != flat)
        wide[may_tie] = flat[may_tie]
    texts = list(map(repr, wide.tolist()))
    return [_NOT_FINITE.get(text) or text + suffix for text in texts]


def array(kind: str, name: str, values: Array, attribute: str = "") -> Iterator[str]:
    """A constant array's definition. Short rows get a line each."""
    opening = f"static const {kind} {name}[{values.size}]{attribute and ' '}{attribute} = {{"
    if values.size <= 4 and values.size == values.shape[-1]:
        yield f"{opening}{', '.join(literals(values))}}};\n"
        return
    width = values.shape[-1] if 1 < values.shape[-1] <= 8 else 16 if values.itemsize == 1 else 6
    flat, at_once = values.reshape(-1), width * _NUMBERS_AT_ONCE
    yield f"{opening}\n"
    for start in range(0, flat.size, at_once):
        texts = literals(flat[start : start + at_once])
        yield "".join(f"    {', '.join(texts[i : i + width])},\n" for i in range(0, len(texts), width))
    yield "};\n"
