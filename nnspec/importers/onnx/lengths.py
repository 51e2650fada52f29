"""Keeping a sequence's length free. The graph is read at two lengths, and must give the same layers at both.

Two trials could agree by chance, as for a slice that ends beyond both. So whatever follows a length must be
of a kind that treats all lengths alike.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, ValueInfoProto

from nnspec.errors import LimitError, SpecError, spec_error
from nnspec.importers.lengths import with_free_lengths
from nnspec.importers.onnx.operators.selection import ENDLESS, cuts
from nnspec.importers.onnx.scope import Scope
from nnspec.importers.onnx.values import Flow, Refused
from nnspec.ir.names import Spelling
from nnspec.typing import Shape

TRIALS = ((11, 23), (101, 211))
"""The first pair fits a small table of positions, and the second a wide kernel."""
TINY = (3, 4)
"""Too short to tell much, but the layers of an export of ours are known not to follow the length."""
_REGULAR = frozenset(
    "Add And Concat ConstantOfShape Expand Identity Mul Neg Not Or ReduceProd Reshape Shape Size Split Squeeze "  # noqa: SIM905
    "Sub Tile Transpose Unsqueeze Where".split()
)
_COMPARING = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


class Drafted(NamedTuple):
    """A graph as it was read at one set of shapes."""

    data: dict[str, Any]
    scope: Scope
    outputs: dict[str, Any]


def for_any_length(
    inputs: Sequence[ValueInfoProto], read: Callable[[list[Shape]], Drafted], pairs: Sequence[tuple[int, int]]
) -> Drafted | None:
    """A trial whose spec has `null` for each free length, if the graph allows that."""
    for pair in pairs:
        for shapes in _shapes(inputs, pair):
            try:
                short, long = map(read, shapes)
            except (SpecError, LimitError):
                continue
            try:
                return short._replace(data=_common(short, long))
            except SpecError:
                break
    return None


def _shapes(inputs: Sequence[ValueInfoProto], pair: tuple[int, int]) -> Iterator[list[list[Shape]]]:
    """Both trials' shapes: with a length for each name, and then with one for all, as tokens and their mask need."""
    axes = [x.type.tensor_type.shape.dim for x in inputs]
    batches = {own[0].dim_param for own in axes if own} - {""}
    names = [
        {at: n.dim_param or place for at, n in enumerate(own) if at and n.dim_value < 1}
        for place, own in enumerate(axes)
    ]
    names = [{at: name for at, name in own.items() if name not in batches} for own in names]
    every = list(dict.fromkeys(name for own in names for name in own.values()))
    is_empty = any(n.HasField("dim_value") and not n.dim_value for own in axes for n in own)
    if not every or is_empty or any(len(own) > 1 for own in names):
        return
    for gap in (6, 0) if every[1:] else (0,):
        yield [
            [
                tuple(
                    length + gap * every.index(free[at]) if at in free else max(n.dim_value, 1)
                    for at, n in enumerate(own)
                )
                for own, free in zip(axes, names, strict=True)
            ]
            for length in pair
        ]


def _common(short: Drafted, long: Drafted) -> dict[str, Any]:
    a, b = short.scope, long.scope
    if a.makers.keys() != b.makers.keys() or not all(_is_regular(node, a, b) for node in a.makers.values()):
        raise spec_error("its layers depend on the lengths")
    sliced = [_sliced_lengths(scope) for scope in (a, b)]
    for layers in zip(short.data["layers"], long.data["layers"], strict=False):
        if all(layer["name"] in own for layer, own in zip(layers, sliced, strict=True)):
            for bound in [key for key in ("start", "stop") if layers[0].get(key) != layers[1].get(key)]:
                for layer, own in zip(layers, sliced, strict=True):  # It may be the same from the end.
                    if from_end := layer.pop(bound, 0) - own[layer["name"]]:
                        layer[bound] = from_end
    shapes = [
        tuple(n if n == m else None for n, m in zip(x.shape, y.shape, strict=True))
        for x, y in zip(a.draft.inputs, b.draft.inputs, strict=True)
    ]
    data = with_free_lengths(short.data, long.data, shapes)
    if len(shapes) > 1:  # An input without a free length stays as it was written.
        for key, shape in zip(data["inputs"], shapes, strict=True):
            if None not in shape:
                data["inputs"][key] = short.data["inputs"][key]
    return data


def _sliced_lengths(scope: Scope) -> dict[str, int]:
    """For each `slice` layer, the length of the axis that it cuts."""
    draft, found = scope.draft, {}
    for number, name in draft.trace_names.items():
        entry: Any = draft.entries[number]
        if entry.layer.type == "slice":
            found[Spelling.of(name).owner] = draft.shape_of(entry.sources[0])[entry.layer.axis]
    return found


def _is_regular(node: NodeProto, short: Scope, long: Scope) -> bool:
    """Whether the node would do at any length what it did at these two."""
    given: list[Any] = [short.tensors.get(name) for name in node.input]
    other: list[Any] = [long.tensors.get(name) for name in node.input]
    varies = list(map(_differs, given, other))
    if not any(varies):
        return True
    options, operator = {a.name: a for a in node.attribute}, node.op_type
    results: list[Any] = [scope.tensors[node.output[0]] for scope in (short, long)]
    if (
        operator == "Slice"
        and varies[0]
        and (Refused in map(type, results) or not _cuts_alike(node, given, other))
    ):
        return False
    if any(isinstance(x, Flow) for x in given):
        strided = "strides" in options and max(options["strides"].ints, default=1) > 1
        same = "auto_pad" in options and options["auto_pad"].s.startswith(b"SAME")
        follows_remainder = strided and (same or ("ceil_mode" in options and options["ceil_mode"].i))
        # Long strides can shrink both trials to one length, and then the layers after them seem not to follow it.
        ends_alike = strided and not _differs(*results)
        return not (follows_remainder or ends_alike or operator in ("Resize", "Upsample", "Trilu"))
    result = results[0]
    if operator in _REGULAR:
        return True
    if operator in _COMPARING:
        return _compares_alike(operator, given, other)
    if not isinstance(result, np.ndarray):
        return False
    match operator:
        case "Range":
            return not varies[2] and given[0].item() in (0, 1)
        case "Cast" | "CastLike":
            return bool((result == given[0]).all()) or _values(given[0]) == _values(other[0])
        case "Div":
            return all(np.all(a // b * b == a) for a, b in (given, other) if object not in (a.dtype, b.dtype))
        case "Trilu":
            return all(k is None or abs(k.item()) <= 1 for k in given[1:]) and not any(varies[1:])
        case "Gather" | "Slice":
            # Past the trials, a stored array may hold anything. A table of positions is taken over whole.
            is_table = short.positions(result) is not None and len(_values(result)) > 1
            return not any(varies[1:]) or is_table or _counts(given[0])
    return False


def _differs(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a is not b and not np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
    return bool(a.shape != b.shape) if isinstance(a, Flow) and isinstance(b, Flow) else type(a) is not type(b)


def _cuts_alike(node: NodeProto, given: list[Any], other: list[Any]) -> bool:
    """A bound beyond a trial's length may lie inside a longer one, and a step may pass over both trials' ends."""
    for inputs in (given, other):
        options = {a.name: list(a.ints) for a in node.attribute}
        lists = zip(("starts", "ends", "axes", "steps"), inputs[1:], strict=False)
        options |= {key: x.ravel().tolist() for key, x in lists if isinstance(x, np.ndarray)}
        for axis, *bounds, step in cuts(
            options["starts"], options["ends"], *map(options.get, ("axes", "steps"))
        ):
            if given[0].shape[axis] == other[0].shape[axis]:
                continue
            if step != 1 or any(
                isinstance(n, int) and inputs[0].shape[axis] < abs(n) < ENDLESS for n in bounds
            ):
                return False
    return True


def _compares_alike(operator: str, given: list[Any], other: list[Any]) -> bool:
    """Steps with steps for a causal mask, a mask with a number, or a shape with −1 for PyTorch's `expand`."""
    if operator == "Equal" and any(_values(x) == {-1} for x in given):
        return True
    if all(_values(a) == _values(b) for a, b in zip(given, other, strict=True)):
        return True
    return all(x.dtype.kind in "if" and x.size > 1 and (_counts(x) or _counts(x - 1)) for x in given)


def _values(x: Any) -> set[Any]:
    return set(x.ravel().tolist())


def _counts(x: Any) -> bool:
    return bool(np.array_equal(x.ravel(), np.arange(x.size)))
