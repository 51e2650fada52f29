"""Functions that frameworks have and formulas lack or spell otherwise, by NumPy's names. They take x, and then y."""

_COSH = "(exp(x) + exp(-x)) / 2"


def truncated(x: str) -> str:
    return f"sign({x}) * floor(abs({x}))"


def _log1p(x: str) -> str:
    """The second term takes back what rounding 1 + x has added."""
    return f"(log(1 + {x}) - where(abs({x}) < 0.5, (1 + {x} - 1 - {x}) / (1 + {x}), 0))"


OF_ONE = {
    **{name: f"{name}(x)" for name in ("sqrt", "log", "cos", "erf", "sign", "floor", "round")},
    "negative": "-x",
    "square": "x ** 2",
    "reciprocal": "1 / x",
    "rsqrt": "1 / sqrt(x)",
    "ceil": "-floor(-x)",
    "trunc": truncated("x"),
    "tan": "sin(x) / cos(x)",
    "cosh": _COSH,
    "exp2": "2 ** x",
    "log2": "log(x) / log(2)",
    "log10": "log(x) / log(10)",
    # These keep the digits of a small x, which their textbook forms lose.
    "log1p": _log1p("x"),
    "expm1": "tanh(x / 2) * (exp(x) + 1)",
    "sinh": f"tanh(x) * {_COSH}",
    "atanh": f"({_log1p('x')} - {_log1p('-x')}) / 2",
}
OF_TWO = {
    "add": "x + y",
    "subtract": "x - y",
    "multiply": "x * y",
    "divide": "x / y",
    "floor_divide": "floor(x / y)",
    "mod": "x - floor(x / y) * y",
    "fmod": f"x - {truncated('x / y')} * y",
    "power": "x ** y",
    "maximum": "max(x, y)",
    "minimum": "min(x, y)",
    "hypot": "sqrt(x ** 2 + y ** 2)",
    "squared_difference": "(x - y) ** 2",
}
COMPARISONS = {
    "less": "x < y",
    "less_equal": "x <= y",
    "greater": "x > y",
    "greater_equal": "x >= y",
    "equal": "x == y",
    "not_equal": "x != y",
    "logical_and": "min(x != 0, y != 0)",
    "logical_or": "max(x != 0, y != 0)",
    "logical_xor": "(x != 0) != (y != 0)",
}
FORMULAS = OF_ONE | OF_TWO | COMPARISONS
