"""Formulas as C functions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.backends.source.c.text import Names, in_ascii, in_comment, integer, literals
from nnspec.backends.source.spans import Narrowed, Span
from nnspec.numerics import basic
from nnspec.numerics.expression import Value, unsigned
from nnspec.numerics.formula import Formula
from nnspec.typing import DType

_TYPES = {"real": "nn_real", "bits": "nn_bits", "truth": "int"}
_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
}
_LOGICAL = {"and": "&&", "or": "||", "xor": "!="}
_SIGNS = {basic.add: "+", basic.subtract: "-", basic.multiply: "*"}
_LONGEST_EXPRESSION = 48

# How loosely an expression binds. Compilers ask for brackets wherever operations on bits meet others.
_ATOM, _PRODUCT, _SUM, _COMPARISON, _BITS, _CHOICE = range(6)
_LEVELS = {"*": _PRODUCT, "/": _PRODUCT, "+": _SUM, "-": _SUM}
_LEVELS |= dict.fromkeys(("<", "<=", ">", ">=", "=="), _COMPARISON)

# The rest of the operation set: what each needs, and its definition.
_PRIMITIVES = {
    "to_bits": (
        (),
        """
static inline nn_bits nn_to_bits(nn_real x) {
    union { nn_real real; nn_bits bits; } both;
    both.real = x;
    return both.bits;
}
""",
    ),
    "from_bits": (
        (),
        """
static inline nn_real nn_from_bits(nn_bits bits) {
    union { nn_real real; nn_bits bits; } both;
    both.bits = bits;
    return both.real;
}
""",
    ),
    "is_nan": ((), "\nstatic inline int nn_is_nan(nn_real x) { return x != x; }\n"),
    "abs": (
        ("to_bits", "from_bits"),
        "\nstatic inline nn_real nn_abs(nn_real x) { return nn_from_bits(nn_to_bits(x) << 1 >> 1); }\n",
    ),
    "sqrt": (
        ("to_bits", "from_bits"),
        """
/* The correctly rounded square root, one bit at a time, so that no maths library is needed. */
static nn_real nn_sqrt(nn_real x) {
    const nn_bits one = (nn_bits)1 << FRACTION_BITS;
    nn_bits rest = nn_to_bits(x) & (one - 1), root = 0;
    int exponent = (int)(nn_to_bits(x) >> FRACTION_BITS);
    if (x < 0) return (x - x) / (x - x);
    if (!(x > 0) || exponent > 2 * EXPONENT_BIAS) return x;
    if (exponent > 0) rest |= one;
    else for (exponent = 1; rest < one; exponent--) rest <<= 1;
    exponent += EXPONENT_BIAS;
    rest <<= 1 + exponent % 2;
    for (nn_bits bit = 2 * one; bit > 0; bit >>= 1, rest <<= 1) {
        if (2 * root + bit <= rest) {
            rest -= 2 * root + bit;
            root += bit;
        }
    }
    return nn_from_bits((nn_bits)(exponent / 2 - 1) * one + (root + 1) / 2);
}
""",
    ),
}


class _Expression(NamedTuple):
    text: str
    level: int = _ATOM

    def within(self, level: int) -> str:
        """As an operand that may bind no more loosely than `level`."""
        return f"({self.text})" if self.level > level else self.text


def _width(span: Span) -> int:
    return 32 if span.fits(32) else 64


def _cast(x: _Expression, width: int) -> _Expression:
    return _Expression(f"(int{width}_t){x.within(_ATOM)}")


class Formulas:
    """Defines each function at its first use, since C compilers warn of any that is unused."""

    def __init__(self, dtype: DType, names: Names) -> None:
        self._dtype, self._names = dtype, names
        self._defined: dict[object, str] = {}
        self._by_text: dict[tuple[str, str], str] = {}
        self._definitions: list[str] = []
        for name in (
            *_PRIMITIVES,
            "real",
            "bits",
            "mode",
            "get_mode",
            "set_mode",
            "enter",
            "leave",
            "rounded",
        ):
            names.new(f"nn_{name}")

    def definitions(self) -> str:
        """Those that have come to be needed since the last call."""
        found, self._definitions = self._definitions, []
        return "".join(found)

    def call(self, function: Formula | str, *arguments: str, spans: Sequence[Span | None] = ()) -> str:
        spans = tuple(spans) or (None,) * len(arguments)
        key = function if isinstance(function, str) else (function, spans)
        if key not in self._defined:
            self._defined[key] = (
                self._primitive(function) if isinstance(function, str) else self._define(function, spans)
            )
        return f"{self._defined[key]}({', '.join(arguments)})"

    def apply(self, formula: Formula, arguments: Sequence[str], spans: Sequence[Span | None]) -> str:
        """A formula of one operation on one or two values is written out, and any other is called.

        An argument is a name, a cell, a number or a call, and so needs no brackets. An integer result is stored,
        so it fits the int32_t that it is given as.
        """
        if all(spans) and formula.general in _SIGNS:
            cast = "" if Span.of(np.dtype(np.int32)) in spans else "(int32_t)"  # An int may have 16 bits.
            return f"{cast}{arguments[0]} {_SIGNS[formula.general]} {arguments[1]}"
        if any(spans) or formula.operations(self._dtype) > 1 or len(arguments) > 2:
            return self.call(formula, *arguments, spans=spans)
        return formula.replay(self._dtype, list(map(_Expression, arguments)), self._expression).text

    def number(self, value: float) -> str:
        if isinstance(value, int):
            return integer(value)
        scalar = np.array(value, self._dtype)
        if math.isfinite(value):
            return literals(scalar)[0]
        return self.call("from_bits", f"0x{int(scalar.view(unsigned(self._dtype))):x}u") + f" /* {value} */"

    def _primitive(self, name: str) -> str:
        needs, definition = _PRIMITIVES[name]
        for other in needs:
            self.call(other)
        info = np.finfo(self._dtype)
        definition = definition.replace("FRACTION_BITS", str(info.nmant))
        self._definitions.append(definition.replace("EXPONENT_BIAS", str(info.maxexp - 1)))
        return f"nn_{name}"

    def _define(self, formula: Formula, given: Sequence[Span | None]) -> str:
        """Spans that lead to the same text share a function."""
        narrowed = Narrowed(formula, self._dtype, given)
        order, spans = narrowed.order, narrowed.spans
        uses = Counter(operand for node in order for operand in node.operands)
        lines = [f"(void){node.detail};" for node in narrowed.arguments if node not in order]
        known, first = {node: _Expression(node.detail) for node in narrowed.arguments}, len(lines)

        def kind(node: Value) -> str:
            return f"int{_width(spans[node])}_t" if node.kind == "integer" else _TYPES[node.kind]

        for node in (node for node in order if node not in known):
            operands = [known[operand] for operand in node.operands]
            known[node] = found = (
                self._integer(node, operands, spans)
                if node.kind == "integer"
                else self._expression(node, operands)
            )
            is_long = uses[node] and len(found.text) > _LONGEST_EXPRESSION
            if node.operation != "constant" and (uses[node] > 1 or is_long):
                known[node] = _Expression(f"v{len(lines) - first + 1}")
                lines.append(f"const {kind(node)} {known[node].text} = {found.text};")

        result, returned = known[narrowed.result], kind(narrowed.result)
        if returned == "int64_t":
            result, returned = _cast(result, 32), "int32_t"
        body = "".join(f"    {line}\n" for line in (*lines, f"return {result.text};"))
        rest = f"({', '.join(f'{kind(node)} {node.detail}' for node in narrowed.arguments)}) {{\n{body}}}\n"
        if (formula.name, rest) not in self._by_text:
            name = self._by_text[formula.name, rest] = self._names.new(f"nn_{formula.name}")
            summary = in_comment(in_ascii((formula.__doc__ or "").partition("\n")[0]))
            comment = f"/* {summary} */\n" if summary else ""
            self._definitions.append(f"\n{comment}static inline {returned} {name}{rest}")
        return self._by_text[formula.name, rest]

    def _integer(self, node: Value, operands: list[_Expression], spans: Mapping[Value, Span]) -> _Expression:
        """It has the type that its span needs. A constant's may be narrower, since an int may have 16 bits."""
        operation, own = node.operation, _width(spans[node])
        if operation == "constant":
            return _Expression(integer(int(node.detail)))
        if operation == "to_integer":
            return _cast(operands[0], own)
        sides = node.operands[operation == "where" :]
        width = max(own, *(_width(spans[side]) for side in sides))
        if operation.startswith("shift"):
            width, sides = 64 if spans[sides[1]].high > 30 else width, sides[:1]
        if not any(side.operation != "constant" and _width(spans[side]) == width for side in sides):
            at = node.operands.index(sides[0], operation == "where")
            operands[at] = _cast(operands[at], width)

        x = operands[0].within(_ATOM)
        if operation == "abs":
            found = _Expression(f"{x} < 0 ? -({x}) : {x}", _CHOICE)
        elif operation == "shift_left" and spans[sides[0]].low < 0:  # C does not define that.
            found = _Expression(f"{x} * ((int{width}_t)1 << {operands[1].within(_ATOM)})", _PRODUCT)
        else:
            found = self._expression(node, operands)
        return found if width == own else _cast(found, own)

    def _expression(self, node: Value, operands: list[_Expression]) -> _Expression:
        match node.operation:
            case "constant" if node.kind == "bits":
                number = int(node.detail)
                return _Expression(f"{number}u" if number < 4096 else f"0x{number:x}u")
            case "constant":
                return _Expression(self.number(float(node.detail)))
            case "to_real":
                return _Expression(f"(nn_real){operands[0].within(_ATOM)}")
            case "negate":
                text = operands[0].within(_ATOM)
                return _Expression(f"-({text})" if text.startswith("-") else f"-{text}")
            case "where":
                return _Expression("{} ? {} : {}".format(*(x.within(_COMPARISON) for x in operands)), _CHOICE)
            case operation if operation in _OPERATORS:
                sign = (_LOGICAL if node.operands[0].kind == "truth" else _OPERATORS)[operation]
                level = _LEVELS.get(sign, _BITS)
                # A sum on the right keeps its brackets, which fix the order of rounding.
                left, right = (min(level, _SUM), level - 1) if level < _BITS else (_ATOM, _ATOM)
                text = f"{operands[0].within(left)} {sign} {operands[1].within(right)}"
                is_product = level == _PRODUCT and node.kind == "real"
                return _Expression(f"NN_ROUNDED({text})") if is_product else _Expression(text, level)
        function = node.detail if node.operation == "call" else node.operation
        return _Expression(self.call(function, *(operand.text for operand in operands)))
