"""Operations that compute: cell by cell, along axes, and products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers import composites
from nnspec.importers.functions import COMPARISONS, OF_ONE, OF_TWO
from nnspec.importers.keras import activations, integers, merging, norms
from nnspec.importers.keras.einsum import einsum
from nnspec.importers.keras.operations.operation import Operation, axes, axis, operand, value, values
from nnspec.importers.keras.site import Site, Tensor
from nnspec.importers.value import Value

_UNARY = OF_ONE | {"exp": "exp(x)", "sin": "sin(x)", "absolute": "abs(x)"}
_BINARY = OF_TWO | {"true_divide": "x / y", "divide_no_nan": "where(y == 0, 0, x / y)"}
_ACTIVATIONS = (
    *("relu6", "selu", "silu", "sigmoid", "tanh", "softplus", "softsign"),
    *("hard_sigmoid", "hard_silu", "log_sigmoid", "hard_tanh", "tanh_shrink"),
)


def _class(function: str) -> str:
    return "".join(word.capitalize() for word in function.split("_"))


def _in_rows(site: Site, *keys: str) -> dict[str, Any]:
    """Operands that broadcast against each other with the batch's axis left where it is."""
    found = {key: operand(site, key) for key in keys}
    ranks = {len(x.shape) for x in found.values() if isinstance(x, Value)}
    if not ranks:
        raise spec_error("it is given only constants, which is not supported")
    rank = ranks.pop()
    for key, x in found.items():
        if isinstance(x, np.ndarray) and x.ndim == rank + 1 and len(x) == 1:
            x = found[key] = x[0]
        if len(x.shape) > rank or ranks:
            raise spec_error("its operands broadcast along the batch's axis, which mixes its rows")
    return found


def _cellwise(text: str, signature: str) -> Operation:
    def convert(site: Site) -> Value:
        site.options.choice("decimals", 0)
        operands = _in_rows(site, *signature.split())
        given = [site.options.get(key) for key in operands]
        has_float = any(np.asarray(c).dtype.kind == "f" for c in given if not isinstance(c, Tensor))
        if text != "x / y":
            integers.check_floats(site.tensors, converts=has_float and site.version >= (3, 0))
        if text in ("x + y", "x * y") and len(site.tensors) == 2:
            return merging.joined(site, "add" if text == "x + y" else "multiply", site.inputs, site.name)
        return site.draft.formula(text, site.name, **operands)

    return Operation(convert, signature)


def _test(text: str, signature: str = "x y") -> Operation:
    def convert(site: Site) -> Tensor:
        plain = text.replace(" != 0", "") if {x.integer for x in site.tensors} == {"bool"} else text
        formula = plain if len(site.tensors) == 2 else text
        return Tensor(site.draft.formula(formula, site.name, **_in_rows(site, *signature.split())), "bool")

    return Operation(convert, signature)


def _where(site: Site) -> Tensor:
    y = site.draft.formula("where(condition, x, y)", site.name, **_in_rows(site, "condition", "x", "y"))
    sides = [site.options.get(key) for key in ("x", "y")]
    whole = all(x.integer if isinstance(x, Tensor) else np.asarray(x).dtype.kind != "f" for x in sides)
    return Tensor(y, "int32" if whole else None)


def _clip(site: Site) -> Value:
    x, low, high = _in_rows(site, "x", "x_min", "x_max").values()
    if isinstance(x, Value) and not (low.shape or high.shape or site.tensors[1:]):
        return site.draft.cellwise("clip", x, site.name, min=low, max=high)
    return site.draft.formula("min(max(x, low), high)", site.name, x=x, low=low, high=high)


def _cast(site: Site) -> Tensor:
    value(site)
    x, dtype = site.tensors[0], site.options.get("dtype")
    if dtype in (
        None,
        x.integer or site.draft.dtype.name,
    ):  # Keras hands back the very tensor, with its mask.
        return x
    if dtype in ("float32", site.draft.dtype.name):
        return Tensor(x.value)
    if dtype == "bool":
        return Tensor(site.draft.formula("x != 0", site.name, x=x.value), "bool")
    if dtype in ("int32", "int64") and x.integer not in ("uint32", "int64", "uint64"):
        whole = x.value if x.integer else site.draft.formula(OF_ONE["trunc"], site.name, x=x.value)
        return Tensor(whole, dtype)
    raise site.options.unsupported("dtype")


def _filled(number: int) -> Operation:
    def convert(site: Site) -> Tensor:
        y = site.filled(value(site).shape, number, site.name)
        dtype = site.options.get("dtype", site.tensors[0].integer)
        return Tensor(y, dtype if integers.INTEGER.fullmatch(str(dtype)) else None)

    return Operation(convert)


def _on_floats(convert: Callable[[Site], Any], signature: str = "x") -> Operation:
    def checked(site: Site) -> Any:
        site.options.pass_over("x")
        integers.check_floats(site.tensors)
        return convert(site)

    return Operation(checked, signature)


def _add_all(site: Site) -> Value | Tensor:
    terms = values(site)
    return merging.joined(site, "add", terms, site.name) if terms[1:] else site.tensors[0]


def _gelu(site: Site) -> Value:
    approximate = site.options.flag("approximate", site.version >= (3, 0))
    return site.draft.activate(site.x, "gelu_tanh" if approximate else "gelu", site.name)


def _softmax(type: str, site: Site) -> Value:
    # To Keras 3 an axis of None is every axis, the batch's too. To TensorFlow it is the last.
    if site.version >= (3, 0) and site.options.given.get("axis", -1) is None:
        raise site.options.unsupported("axis")
    return site.draft.activate(
        site.x, {"type": type, "axis": site.options.axis("axis", len(site.x.shape))}, site.name
    )


def _named(activation: str, site: Site) -> Value:
    return activations.by_name(site, site.x, activation, site.name)


def _reduced(by: str, site: Site, x: Value | None = None, name: str | None = None) -> Value:
    """`x`, or the operand, along the operation's axes."""
    given = x or value(site)
    keep = site.options.flag("keepdims", False)
    return site.draft.reduce(given, by, axes(site, len(given.shape)), keep, name if x else site.name)


def _any_or_all(by: str, site: Site) -> Tensor:
    x = value(site)
    x = x if site.tensors[0].integer == "bool" else site.draft.formula("x != 0", x=x)
    return Tensor(_reduced(by, site, x, site.name), "bool")


def _variance(site: Site) -> Value:
    return _reduced("mean", site, norms.squared_deviations(site, axes(site, len(site.x.shape))), site.name)


def _logsumexp(site: Site) -> Value:
    peak = site.draft.reduce(site.x, "max", axes(site, len(site.x.shape)), True)
    total = _reduced("sum", site, site.draft.formula("exp(x - peak)", x=site.x, peak=peak))
    return site.draft.formula(
        "log(total) + peak", site.name, total=total, peak=site.draft.reshape(peak, total.shape)
    )


def _norm(site: Site) -> Value:
    axis(site, len(site.x.shape))  # Over two axes, the orders are those of matrices.
    if site.options.choice("ord", 2, "euclidean", 1) == 1:
        return _reduced("sum", site, site.draft.formula("abs(x)", x=site.x), site.name)
    total = _reduced("sum", site, site.draft.formula("x ** 2", x=site.x))
    return site.draft.formula("sqrt(x)", site.name, x=total)


def _normalize(site: Site) -> Value:
    site.options.choice("order", 2)
    epsilon = site.options.number("epsilon", 1e-7 if site.version >= (3, 0) else 1e-12)
    least = epsilon * epsilon if site.version >= (3, 0) else epsilon
    return norms.unit_length(site, site.x, axes(site, len(site.x.shape)), least, site.name)


def _rms_norm(site: Site) -> Value:
    chosen, epsilon = axes(site, len(site.x.shape)), site.options.number("epsilon", 1e-7)
    return norms.root_mean_square(site, chosen, epsilon, site.options.array("scale", 1.0))


def _einsum(site: Site) -> Value:
    if site.version < (3, 0):
        raise spec_error("Keras 2 does not save the operands of an einsum; use matmul")
    return einsum(site, site.options.get("subscripts"), operand(site, "x"), operand(site, "y"))


def _matmul(site: Site) -> Value:
    a, b = operand(site, "x"), operand(site, "y")
    ranks = [len(x.shape) + isinstance(x, Value) for x in (a, b)]
    if site.layer.kind == "Dot" and ranks[1] > 2:
        raise spec_error("it mixes the rows of a batch; use matmul")
    flags = [site.options.flag(f"transpose_{side}", False) for side in "ab"]
    left, right = "...ji" if flags[0] else "...ij", "...kj" if flags[1] else "...jk"
    return einsum(site, f"{left},{right}->...ik" if ranks[1] > 1 else "...j,j->...", a, b)


OPERATIONS = {
    **{_class(name): _cellwise(text, "x") for name, text in _UNARY.items()},
    **{_class(name): _cellwise(text, "x y") for name, text in _BINARY.items()},
    **{_class(name): _test(text) for name, text in COMPARISONS.items()},
    **{_class(name): _on_floats(partial(_named, name)) for name in _ACTIVATIONS},
    "LogicalNot": _test("x == 0", "x"),
    "Where": Operation(_where, "condition x y"),
    "Clip": Operation(_clip, "x x_min x_max", selects=True),
    "Cast": Operation(_cast),
    "ConvertToTensor": Operation(_cast),
    "OnesLike": _filled(1),
    "ZerosLike": _filled(0),
    "AddN": _on_floats(_add_all, "*xs"),
    **dict.fromkeys(("ReLU", "Relu"), _on_floats(activations.LAYERS["ReLU"])),
    "Elu": _on_floats(activations.LAYERS["ELU"]),
    "LeakyRelu": _on_floats(partial(activations.leaky_relu, default=0.2)),
    "Gelu": _on_floats(_gelu),
    "Glu": _on_floats(
        lambda site: composites.gated(site.draft, site.x, site.name, axis(site, len(site.x.shape)))
    ),
    "Softmax": _on_floats(partial(_softmax, "softmax")),
    "LogSoftmax": _on_floats(partial(_softmax, "log_softmax")),
    "Sum": _on_floats(partial(_reduced, "sum"), "x axis"),
    **dict.fromkeys(("Mean", "Average"), _on_floats(partial(_reduced, "mean"), "x axis")),
    **dict.fromkeys(("Max", "Amax"), Operation(partial(_reduced, "max"), "x axis", selects=True)),
    **dict.fromkeys(("Min", "Amin"), Operation(partial(_reduced, "min"), "x axis", selects=True)),
    "Any": Operation(partial(_any_or_all, "max"), "x axis"),
    "All": Operation(partial(_any_or_all, "min"), "x axis"),
    "Var": _on_floats(_variance),
    "Std": _on_floats(lambda site: site.draft.formula("sqrt(x)", site.name, x=_variance(site))),
    "Logsumexp": _on_floats(_logsumexp),
    "Norm": _on_floats(_norm),
    "Normalize": _on_floats(_normalize),
    "RMSNorm": _on_floats(_rms_norm),
    **dict.fromkeys(("Matmul", "Dot"), _on_floats(_matmul, "x y")),
    "Einsum": _on_floats(_einsum, "x y"),
}
