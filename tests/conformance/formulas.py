"""The second implementation's formulas, from docs/arithmetic.md. Python's own parser reads them."""

import ast
import math
import re

import numpy as np
from conformance.cells import OPTIONS, call, cell_by_cell, unstretched
from conformance.definitions import definitions


def winner(beats):
    def share(d, a, b):
        return np.where(a == b, 0.5 * d, np.where(beats(a, b), d, 0))

    return lambda a, b: np.where(beats(b, a), b, a), lambda d, y, a, b: [share(d, a, b), share(d, b, a)]


def comparison(holds):
    return lambda a, b: holds(a, b).astype(a.dtype), lambda d, y, a, b: []


OPERATIONS = {
    # The value, and each argument's gradient as far as there is one.
    "Add": (np.add, lambda d, y, a, b: [d, d]),
    "Sub": (np.subtract, lambda d, y, a, b: [d, -d]),
    "USub": (np.negative, lambda d, y, b: [-d]),
    "Mult": (np.multiply, lambda d, y, a, b: [d * b, d * a]),
    "Div": (np.divide, lambda d, y, a, b: [d / b, -(d / b * y)]),
    "square": (np.square, lambda d, y, a: [d * (a + a)]),
    "sqrt": (np.sqrt, lambda d, y, a: [d / (y + y)]),
    "max": winner(np.greater),
    "min": winner(np.less),
    "where": (np.where, lambda d, y, c, a, b: [None, np.where(c, d, 0), np.where(c, 0, d)]),
    "Lt": comparison(np.less),
    "LtE": comparison(np.less_equal),
    "Gt": comparison(np.greater),
    "GtE": comparison(np.greater_equal),
    "Eq": comparison(np.equal),
    "NotEq": comparison(np.not_equal),
}


def operation(name, dtype):
    page = definitions(dtype.name)
    rules = [page[table][name] for table in ("GRADIENTS", "SECOND_GRADIENTS") if name in page[table]]
    rules = [] if name in ("step", "sign", "floor", "round") else rules
    function = lambda *xs: call(name, *xs), lambda *arrays: [cell_by_cell(rule, *arrays) for rule in rules]
    return OPERATIONS.get(name, function)


def parse(text):
    """Names become strings, since not all of them are Python's."""
    name = r"`([^`]+)`|\b([^\W\d][\w.]*+)(?!\()"
    return ast.parse(re.sub(name, lambda found: repr(found[1] or found[2]), text), mode="eval").body


def formula_names(entry):
    """Those of the layers and inputs that it reads."""
    leaves = (node.value for node in ast.walk(parse(entry["formula"])) if isinstance(node, ast.Constant))
    names = {leaf for leaf in leaves if isinstance(leaf, str)}
    return sorted(names - {"pi", *entry.get("parameters", {})})


def evaluate(text, named, dtype):
    """Its values, and a function from their gradient to each name's shares, in the order of the operations."""
    values, tape = dict(named), []

    def number(value):
        values[key := len(values)] = np.array([value], dtype)
        return key

    def apply(name, *keys):
        values[key := len(values)] = operation(name, dtype)[0](*(values[k] for k in keys))
        tape.append((name, keys, key))
        return key

    def power(x, exponent):
        try:
            p = ast.literal_eval(exponent) + 0
        except (ValueError, TypeError):
            p = 0
        if p == 0.5:
            return apply("sqrt", x)
        if abs(p) not in range(1, 65):
            return apply("power", x, visit(exponent))
        y = x
        for digit in bin(abs(int(p)))[3:]:
            y = apply("Mult", apply("square", y), x) if digit == "1" else apply("square", y)
        return y if p > 0 else apply("Div", number(1), y)

    def visit(node):
        match node:
            case ast.Constant(str(name)):
                return name if name in named else number(math.pi)
            case ast.Constant(value):
                return number(value)
            case ast.BinOp(left, ast.Pow(), right):
                return power(visit(left), right)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return apply(type(op).__name__, visit(left), visit(right))
            case ast.UnaryOp(op, operand):
                return apply(type(op).__name__, visit(operand))
        name, keys = node.func.id, [visit(argument) for argument in node.args]
        while name in ("min", "max") and len(keys) > 2:
            keys[:2] = [apply(name, *keys[:2])]
        return apply(name, *keys, *map(number, list(OPTIONS.get(name, {}).values())[len(keys) - 1 :]))

    def back(dy):
        shares = [(result, dy)]
        for name, keys, key in reversed(tape):
            if found := [d for k, d in shares if k == key]:
                ds = operation(name, dtype)[1](sum(found), values[key], *(values[k] for k in keys))
                shares[:0] = [
                    (k, unstretched(d, values[k])) for k, d in zip(keys, ds, strict=False) if d is not None
                ]
        return [(key, d) for key, d in shares if key in named]

    result = visit(parse(text))
    return values[result], back
