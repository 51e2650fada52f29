"""Formulas as JavaScript functions.

JavaScript computes in float64. That has more than twice float32's digits, so rounding each result again gives
just what float32 arithmetic gives. An integer is a number while it fits 32 bits, and a BigInt beyond.
"""

from collections.abc import Mapping, Sequence

from nnspec.backends.source.names import Names, in_comment
from nnspec.backends.source.spans import Narrowed, Span
from nnspec.numerics import basic
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.typing import DType

_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negate": "-({})",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} === {}",
    "where": "{} ? {} : {}",
    "abs": "Math.abs({})",
    "sqrt": "Math.sqrt({})",
    "is_nan": "Number.isNaN({})",
    "to_bits": "toBits({})",
    "from_bits": "fromBits({})",
}
_ROUNDED = {"add", "subtract", "multiply", "divide", "sqrt"}
_ON_TRUTHS = _OPERATORS | {"and": "{} && {}", "or": "{} || {}", "xor": "{} !== {}"}
_ON_32_BITS = _OPERATORS | {"multiply": "Math.imul({}, {})", "shift_right": "{} >>> {}"}
# The side of a `where` that is not taken is computed too, and must not throw.
_ON_BIGINTS = _OPERATORS | {
    "abs": "{0} < 0n ? -({0}) : {0}",
    "divide": "{1} ? {0} / {1} : 0n",
    "shift_left": "{} << ({} & 63n)",
    "shift_right": "{} >> ({} & 63n)",
}
_PLAIN = {basic.add: "add", basic.subtract: "subtract", basic.multiply: "multiply"}

_PRELUDE = """
const asReal = new Float{width}Array(1), asBits = new {bits}Array(asReal.buffer);
const toBits = x => (asReal[0] = x, asBits[0]);
const fromBits = bits => (asBits[0] = bits, asReal[0]);
const toBigInt = x => Number.isFinite(x) ? BigInt(Math.trunc(x)) : 0n;
"""
_FOR_FLOAT32 = """\
const { fround } = Math;
/* Bits that float64 would drop are gathered in one that it keeps, so that only fround rounds. */
const fromBigInt = x => fround(Number(BigInt.asIntN(54, x) === x || !(x & 2047n) ? x : x & ~2047n | 2048n));
"""


def number(value: float) -> str:
    return repr(value).replace("inf", "Infinity").replace("nan", "NaN")


class Formulas:
    """Defines each function at its first use."""

    def __init__(self, dtype: DType, names: Names) -> None:
        self._dtype, self._names, self._is_single = dtype, names, dtype.itemsize == 4
        self._defined: dict[object, str] = {}
        self._by_text: dict[tuple[str, str], str] = {}
        self.definitions = [
            _PRELUDE.format(width=32, bits="Uint32") + _FOR_FLOAT32
            if self._is_single
            else _PRELUDE.format(width=64, bits="BigUint64") + "const fromBigInt = Number;\n"
        ]

    def rounded(self, text: str) -> str:
        return f"fround({text})" if self._is_single else f"({text})"

    def apply(self, formula: Formula, arguments: Sequence[str], spans: Sequence[Span | None]) -> str:
        """It needs no brackets, and nor must the arguments. An integer result is stored, and so fits 32 bits."""
        if formula.general in _PLAIN:
            text = _OPERATORS[_PLAIN[formula.general]].format(*arguments)
            return f"({text} | 0)" if all(spans) else self.rounded(text)
        if (key := (formula, tuple(spans))) not in self._defined:
            self._defined[key] = self._define(formula, spans)
        return f"{self._defined[key]}({', '.join(arguments)})"

    def _define(self, formula: Formula, given: Sequence[Span | None]) -> str:
        """Spans that lead to the same text share a function."""
        narrowed = Narrowed(formula, self._dtype, given)
        spans, lines = narrowed.spans, list[str]()
        parameters = [f"x{place}" for place in range(len(given))]
        known = {
            node: _converted(name, False, _is_big(node, spans))
            for node, name in zip(narrowed.arguments, parameters, strict=True)
        }
        for node in (node for node in narrowed.order if node not in known):
            if node.operation == "constant":
                is_big = _is_big(node, spans) or (node.kind == "bits" and not self._is_single)
                known[node] = number(node.detail.item()) + "n" * is_big
            else:
                text = self._operation(node, [known[operand] for operand in node.operands], spans)
                known[node] = f"v{len(lines) + 1}"
                lines.append(f"  const {known[node]} = {text};\n")
        result = _converted(known[narrowed.result], _is_big(narrowed.result, spans), False)
        rest = f"({', '.join(parameters)}) {{\n{''.join(lines)}  return {result};\n}}\n"
        if (formula.name, rest) not in self._by_text:
            name = self._by_text[formula.name, rest] = self._names.new(f"nn_{formula.name}")
            summary = in_comment((formula.__doc__ or "").partition("\n")[0])
            comment = f"/* {summary} */\n" if summary else ""
            self.definitions.append(f"\n{comment}function {name}{rest}")
        return self._by_text[formula.name, rest]

    def _operation(self, node: Value, operands: list[str], spans: Mapping[Value, Span]) -> str:
        operation, last = node.operation, node.operands[-1]
        if operation == "call":
            return self.apply(node.detail, operands, [None] * len(operands))
        if operation == "to_real":
            return f"fromBigInt({operands[0]})" if _is_big(last, spans) else self.rounded(operands[0])
        if operation == "to_integer":
            return _converted(f"toBigInt({operands[0]})", True, _is_big(node, spans))
        if last.kind == "integer":
            return _on_integers(node, operands, spans)
        if node.kind == last.kind == "bits":
            if self._is_single:
                return f"({_ON_32_BITS[operation].format(*operands)}) >>> 0"
            return f"BigInt.asUintN(64, {_ON_BIGINTS[operation].format(*operands)})"
        text = (_ON_TRUTHS if last.kind == "truth" else _OPERATORS)[operation].format(*operands)
        return self.rounded(text) if operation in _ROUNDED and self._is_single else text


def _on_integers(node: Value, operands: list[str], spans: Mapping[Value, Span]) -> str:
    is_far = node.operation.startswith("shift") and spans[node.operands[1]].high > 31
    is_big = is_far or any(_is_big(each, spans) for each in (node, *node.operands))
    sides = [
        _converted(text, _is_big(operand, spans), is_big) if operand.kind == "integer" else text
        for operand, text in zip(node.operands, operands, strict=True)
    ]
    text = (_ON_BIGINTS if is_big else _OPERATORS)[node.operation].format(*sides)
    if node.kind == "truth":
        return text
    # `| 0` cuts a quotient towards zero, and turns −0 into 0.
    return _converted(text, True, _is_big(node, spans)) if is_big else f"({text}) | 0"


def _is_big(node: Value, spans: Mapping[Value, Span]) -> bool:
    return node.kind == "integer" and not spans[node].fits(32)


def _converted(text: str, is_big: bool, wanted_big: bool) -> str:
    if is_big == wanted_big:
        return text
    if is_big:
        return f"Number({text})"
    return f"{text}n" if text.lstrip("-").isdigit() else f"BigInt({text})"
