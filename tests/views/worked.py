"""Reading an explanation back, and redoing its arithmetic with Python's own."""

import math
import re

import pytest


def sigmoid(x):
    return math.exp(min(x, 0)) / (1 + math.exp(-abs(x)))


FUNCTIONS = {
    "exp": math.exp,
    "ln": math.log,
    "sqrt": math.sqrt,
    "erf": math.erf,
    "abs": abs,
    "min": lambda *values: min(values),
    "sin": math.sin,
    "cos": math.cos,
    "pow": math.pow,
    "where": lambda condition, a, b: a if condition else b,
    "max": lambda *values: max(values),
    "sign": lambda x: (x > 0) - (x < 0),
    "sigmoid": sigmoid,
    "tanh": math.tanh,
    "step": lambda x: float(x > 0),
    "relu": lambda x: max(x, 0),
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: math.log1p(math.exp(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "inf": math.inf,
}
_SIGNS = {"−": "-", "·": "*", "²": "**2", "³": "**3", "∞": "inf", "π": repr(math.pi), ", else": " else"}


def as_python(side):
    side = re.sub(r"\|([^|]*)\|", r"abs(\1)", side.replace("\\_", "_"))
    side = re.sub(r"e\^(−?z)", r"exp(\1)", re.sub(r"√(\d+)", r"√(\1)", side)).replace("√", "sqrt")
    side = re.sub(r"(sin|cos) z", r"\1(z)", side).replace("^", "**")
    side = side.translate(str.maketrans({"≤": "<=", "≥": ">=", "≠": "!="}))
    for sign, python in _SIGNS.items():
        side = side.replace(sign, python)
    return re.sub(r"(?<=\d)…", "", side)


def evaluate(side, **symbols):
    return eval(as_python(side), {"__builtins__": {}}, FUNCTIONS | symbols)


def is_arithmetic(side):
    """Whether it holds only numbers and functions that are known here."""
    words = re.findall(r"(?<![\d.])[^\W\d]\w*", as_python(side))
    return not re.search(r"[…\[′∂]", side) and set(words) <= set(FUNCTIONS)


def equations(explanation):
    """Each equation's section, its neuron's label, and its sides. Markdown has one on a line."""
    section = label = None
    for line in explanation.markdown().split("\n"):
        if line.startswith("#"):
            section = line.lstrip("# ")
        if found := re.match(r"- \*\*(.*?)\*\*:?(.*)", line):
            label, line = found.groups()
        elif not line.startswith("  - "):
            label = None
        if " = " in line and "\\begin" not in line:
            yield section, label, line.strip().removeprefix("- ").split(" = ")


def redone_sums(explanation, precision):
    """Every sum adds up. Returns how many were redone."""
    redone = 0
    for _, _, sides in equations(explanation):
        *workings, result = sides[1:]
        for working in filter(is_arithmetic, workings):
            # Where terms cancel, the rounding of the largest is what remains.
            largest = max(float(n.replace("−", "-")) for n in re.findall(r"\d[\d.]*(?:e−?\d+)?", working))
            assert evaluate(working) == pytest.approx(evaluate(result), precision, precision * largest), sides
            redone += 1
    return redone
