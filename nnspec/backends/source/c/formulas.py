"""Formulas as C functions."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from nnspec.backends.source.c.text import Names, in_comment, literals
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


class Formulas:
    """Defines each function at its first use, since C compilers warn of any that is unused."""

    def __init__(self, dtype: DType, names: Names) -> None:
        self._dtype, self._names = dtype, names
        self._defined: dict[Formula | str, str] = {}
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

    def call(self, function: Formula | str, *arguments: str) -> str:
        if function not in self._defined:
            self._defined[function] = (
                self._primitive(function) if isinstance(function, str) else self._define(function)
            )
        return f"{self._defined[function]}({', '.join(arguments)})"

    def apply(self, formula: Formula, *arguments: str) -> str:
        """A formula of one operation on one or two values is written out, and any other is called.

        An argument is a name, a cell, a number or a call, and so needs no brackets.
        """
        if formula.operations(self._dtype) > 1 or len(arguments) > 2:
            return self.call(formula, *arguments)
        return formula.replay(self._dtype, list(map(_Expression, arguments)), self._expression).text

    def number(self, value: float) -> str:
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

    def _define(self, formula: Formula) -> str:
        uses: Counter[Value] = Counter()
        formula.replay(
            self._dtype, [None] * len(formula.arguments), lambda node, _: uses.update(node.operands)
        )
        read = {node.detail for node in uses if node.operation == "argument"}
        lines: list[str] = []

        def apply(node: Value, operands: list[_Expression]) -> _Expression:
            found = self._expression(node, operands)
            is_long = uses[node] and len(found.text) > _LONGEST_EXPRESSION
            if node.operation == "constant" or not (uses[node] > 1 or is_long):
                return found
            lines.append(f"const {_TYPES[node.kind]} v{len(lines) + 1} = {found.text};")
            return _Expression(f"v{len(lines)}")

        result = formula.replay(self._dtype, [_Expression(name) for name in formula.arguments], apply)
        unread = [f"(void){name};" for name in formula.arguments if name not in {*read, result.text}]
        body = "".join(f"    {line}\n" for line in (*unread, *lines, f"return {result.text};"))
        name = self._names.new(f"nn_{formula.name}")
        summary = in_comment((formula.__doc__ or "").partition("\n")[0])
        comment = f"/* {summary} */\n" if summary else ""
        parameters = ", ".join(f"nn_real {argument}" for argument in formula.arguments)
        self._definitions.append(f"\n{comment}static inline nn_real {name}({parameters}) {{\n{body}}}\n")
        return name

    def _expression(self, node: Value, operands: list[_Expression]) -> _Expression:
        match node.operation:
            case "constant" if node.kind == "bits":
                number = int(node.detail)
                return _Expression(f"{number}u" if number < 4096 else f"0x{number:x}u")
            case "constant":
                return _Expression(self.number(float(node.detail)))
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
