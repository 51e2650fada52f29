"""One `attention` layer from what a framework spells as many operations.

The layer takes over the work of earlier entries of the draft, which drop out if nothing else reads them.
Queries, keys, values and results are (..., steps, size), and all the axes before those count as heads.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from nnspec.importers.arranging import Index, arranged, origin, places
from nnspec.importers.draft import Draft
from nnspec.importers.entries import Entry
from nnspec.importers.fusing import Cellwise, as_formula
from nnspec.importers.value import Value
from nnspec.layers.formulas.tree import Call, Name, Number, Term
from nnspec.typing import Array, Shape

_HOPELESS = -1e9
"""A score at or below this has the weight 0 beside any usual one."""
_DEEPEST = 8
"""How many sums and masks between a product and its softmax are looked through."""
_ON_CONSTANTS: dict[str, Any] = {"/": np.divide, "where": np.where}
"""All that it takes to write a mask's infinities."""


def attention(
    draft: Draft,
    q: Value,
    k: Value,
    v: Value,
    scale: float,
    name: str | None,
    causal: bool = False,
    mask: Value | Array | None = None,
    offsets: Value | Array | None = None,
) -> Value:
    """softmax(q·kᵀ·scale + offsets)·v, without the keys where `mask` is 0 or an offset is −∞."""
    bias = _Bias(draft, finds_product=False)
    if isinstance(mask, Value):
        bias.masks.append((mask.source, places(mask), False))
    elif mask is not None:
        bias.fixed = np.where(mask, 0, -np.inf)
    if isinstance(offsets, Value):
        bias.add(offsets.source, places(offsets))
    elif offsets is not None:
        bias.fixed = bias.fixed + offsets
    return _layer(draft, q, k, v, scale, name, causal, bias)


def recognised(draft: Draft, weights: Value, v: Value, name: str | None) -> Value | None:
    """`weights`·v as attention, if the weights are the softmax of a product that was only scaled and masked."""
    source, index = origin(draft, weights.source, places(weights))
    layer = _entry(draft, source, "activation")
    if not layer or layer.layer.activation.type != "softmax" or min(len(v.shape), len(weights.shape)) < 2:
        return None
    # Keras multiplies the keys by the queries, and transposes the weights afterwards.
    axis = layer.layer.activation.softmax_axis(layer.shape) - len(layer.shape)
    if axis < -2 or not _is_whole(index.swapaxes(axis, -1), layer.shape):
        return None
    if axis == -2 and index.shape[-1] != layer.shape[-2]:
        return None
    bias = _Bias(draft, finds_product=True, key_axis=axis)
    bias.add(layer.sources[0], index)
    if not bias.product or (bias.replaces and not bias.is_decided()):
        return None
    product, scale = bias.product
    q, k = (_whole(draft, source) for source in product.sources)
    if min(len(q.shape), len(k.shape)) < 2 or product.shape[-2:] != index.swapaxes(axis, -1).shape[-2:]:
        return None
    k = k if product.layer.options()["transpose"] else k.moved(-1, -2)
    q, k = (q, k) if axis == -1 else (k, q)
    q, k = (
        draft.reshape(_stretched(draft, x, product.shape[:-2]), weights.shape[:-2] + x.shape[-2:])
        for x in (q, k)
    )
    return _layer(draft, q, k, v, scale, name, False, bias)


def projected(draft: Draft, x: Value, weights: Array, bias: Any) -> Value | None:
    """A dense layer on `x` as the output projection of the attention that gave it, if that has none."""
    entry = _entry(draft, x.source, "attention")
    if not entry or not x.in_order or x.shape[-1] != entry.shape[-1]:
        return None
    layer: Any = entry.layer
    if layer.output_weights is not False:
        return None
    read = [_whole(draft, source) for source in entry.sources]
    count = len(read) - entry.named_sources
    fields = {"heads": layer.heads, "causal": layer.causal, "scale": layer.scale, **layer.given_parameters()}
    fields |= zip(
        (field for field in layer.reference_fields if getattr(layer, field)), read[count:], strict=True
    )
    fields |= {"output_weights": weights, "output_bias": bias}
    y = draft.layer("attention", *read[:count], name=entry.name, **fields)
    return draft.reshape(y, (*x.shape[:-1], len(weights)))


class _Bias:
    """All that is done to the scores between their product and the softmax. Cells are given by their places."""

    def __init__(self, draft: Draft, finds_product: bool, key_axis: int = -1) -> None:
        self.draft, self.finds_product, self.key_axis = draft, finds_product, key_axis
        self.product: tuple[Entry, float] | None = None
        self.fixed: Array = np.zeros(())
        self.offsets: list[tuple[int, Index]] = []
        self.masks: list[tuple[int, Index, bool]] = []
        """Each with whether it marks the keys to leave out, and not those to keep."""
        self.replaces = False
        """Whether a hopeless number stands in place of some scores, and so is no mere offset."""

    def is_decided(self) -> bool:
        """Whether each query is sure to have a key that leaves the hopeless ones no weight."""
        has_key = (np.atleast_1d(self.fixed) > _HOPELESS / 1000).any(-1)
        return bool(has_key.all()) and not self.masks and not self.offsets

    def add(self, source: int, index: Index, depth: int = 0) -> None:
        source, index = origin(self.draft, source, index)
        inner, cells, scale = _unscaled(self.draft, source, index)
        product = _entry(self.draft, inner, "matmul")
        is_wanted = self.finds_product and not self.product
        if is_wanted and product and _is_whole(cells.swapaxes(self.key_axis, -1), product.shape):
            self.product = product, scale
            return
        if (constant := _entry(self.draft, source, "constant")) and not np.any(vars(constant.layer)["value"]):
            return  # PyTorch adds a padding mask to zeros.
        entry = _entry(self.draft, source, "add", "formula", "scale") if depth < _DEEPEST else None
        if entry and entry.layer.type == "add":
            for place in range(len(entry.sources)):
                self.add(*self._read(entry, place, index), depth + 1)
        elif not entry or not self._add_formula(entry, index, depth + 1):
            self.offsets.append((source, index))

    def _add_formula(self, entry: Entry, index: Index, depth: int) -> bool:
        tree, parameters = _cellwise(self.draft, entry)

        def operand(part: Term) -> Any:
            """A constant's values, a source and places in it, or else `None`."""
            match part:
                case Number(value):
                    return np.array(value)
                case Name(name) if name in parameters:
                    return np.broadcast_to(parameters[name], entry.shape).reshape(-1)[index]
                case Name(name) if name[1:].isdecimal():
                    return self._read(entry, int(name[1:]), index)
                case Call(function, parts) if function in _ON_CONSTANTS:
                    arrays = list(map(operand, parts))
                    if all(isinstance(array, np.ndarray) for array in arrays):
                        with np.errstate(all="ignore"):
                            return np.asarray(_ON_CONSTANTS[function](*arrays))
            return None

        if not isinstance(tree, Call) or tree.function not in ("+", "where"):
            return False
        terms = [operand(part) for part in tree.arguments]
        if any(term is None for term in terms):
            return False
        if tree.function == "where":
            condition, *terms = terms
            fills = [isinstance(x, np.ndarray) and not x.ndim and bool(x <= _HOPELESS) for x in terms]
            if sum(fills) != 1:
                return False
            fill = terms.pop(fills.index(True))
            if np.isfinite(fill) and not (self.finds_product and isinstance(condition, np.ndarray)):
                return False
            if isinstance(condition, np.ndarray):
                terms.append(np.where((condition != 0) == fills[0], fill, 0))
                self.replaces |= bool(np.isfinite(fill))
            else:
                self._add_mask(condition[0], condition[1], fills[0])
        for term in terms:
            if isinstance(term, np.ndarray):
                self.fixed = self.fixed + term
            else:
                self.add(term[0], term[1], depth)
        return True

    def _add_mask(self, source: int, index: Index, hides: bool) -> None:
        """One that joins a constant mask, such as a causal one, with another is taken apart."""
        source, index = origin(self.draft, source, index)
        if entry := _entry(self.draft, source, "formula"):
            tree, parameters = _cellwise(self.draft, entry)
            match tree:
                case Call("==", (Name("_0"), Number(0))):
                    return self._add_mask(*self._read(entry, 0, index), not hides)
                case Call("max", (Name(own), Name("_0"))) if hides and own in parameters:
                    hidden = np.broadcast_to(parameters[own], entry.shape).reshape(-1)[index]
                    if np.isin(hidden, (0, 1)).all() and _is_test(self.draft, *self._read(entry, 0, index)):
                        self.fixed = self.fixed + np.where(hidden, -np.inf, 0)
                        return self._add_mask(*self._read(entry, 0, index), hides)
        return self.masks.append((source, index, hides))

    def _read(self, entry: Entry, place: int, index: Index) -> tuple[int, Index]:
        x = _whole(self.draft, entry.sources[place])
        return x.source, np.broadcast_to(places(x), entry.shape).reshape(-1)[index]

    def fields(self, shape: Shape, causal: bool) -> dict[str, Any]:
        """The layer's `causal`, `mask` and `offsets`, for scores of this shape."""
        draft = self.draft

        def cells(source: int, index: Index) -> Value:
            source, index = origin(draft, source, index)
            return arranged(draft, _whole(draft, source), _by_head(index, shape))

        hidden = self.fixed <= (_HOPELESS if self.is_decided() else -np.inf)
        fixed, hidden = _by_head(np.where(hidden, 0, self.fixed), shape), _by_head(hidden, shape)
        later = np.triu(np.ones(shape[-2:], bool), 1)
        if later.any() and (hidden >= later).all():
            causal, hidden = True, hidden & ~later
        masks = [
            draft.formula("x == 0", x=cells(source, index)) if hides else cells(source, index)
            for source, index, hides in self.masks
        ]
        masks += [draft.constant(~hidden)] if hidden.any() else []
        offsets = [cells(*found) for found in self.offsets]
        if not self.finds_product:
            masks += [draft.formula("x != -1 / 0", x=x) for x in offsets]
            offsets = [draft.formula("where(x == -1 / 0, 0, x)", x=x) for x in offsets]
        offsets += [draft.constant(fixed.astype(draft.dtype))] if fixed.any() else []
        found: dict[str, Any] = {"causal": causal}
        for field, text, values in (("mask", "a * b", masks), ("offsets", "a + b", offsets)):
            if values:
                found[field] = reduce(lambda a, b, text=text: draft.formula(text, a=a, b=b), values)  # type: ignore[misc]
        return found


def _layer(
    draft: Draft, q: Value, k: Value, v: Value, scale: float, name: str | None, causal: bool, bias: _Bias
) -> Value:
    lead = np.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v)))
    heads, steps = math.prod(lead), q.shape[-2]
    # Each becomes the places of (steps, heads · size) cells.
    sides = [
        (
            x.source,
            np.moveaxis(np.broadcast_to(places(x), lead + x.shape[-2:]), -2, 0).reshape(x.shape[-2], -1),
        )
        for x in (q, k, v)
    ]
    sides = [origin(draft, *side) for side in sides]
    for place in (0, 1):
        source, index, factor = _unscaled(draft, *sides[place])
        sides[place], scale = (source, index), scale * factor
    projections: list[tuple[Value, Any, Any]] = [
        found for side in sides if (found := _projection(draft, *side))
    ]
    if len(projections) < 3:
        projections = [
            (arranged(draft, _whole(draft, source), index), False, False) for source, index in sides
        ]
    fields = bias.fields((*lead, steps, k.shape[-2]), causal) | {"output_weights": False}
    for role, (_, weights, own_bias) in zip(("query", "key", "value"), projections, strict=True):
        fields |= {f"{role}_weights": weights} | ({} if weights is False else {f"{role}_bias": own_bias})
    read = [x for x, _, _ in projections]
    read = read if read[1] != read[2] else read[:2] if read[0] != read[1] else read[:1]
    usual = 1 / math.sqrt(q.shape[-1])
    scale = usual if math.isclose(scale, usual, rel_tol=2 * float(np.finfo(draft.dtype).eps)) else scale
    y = draft.layer("attention", *read, name=name, heads=heads, scale=scale, **fields)
    return draft.reshape(y, (steps, *lead, v.shape[-1])).moved(0, -2)


def _projection(draft: Draft, source: int, index: Index) -> tuple[Value, Array, Any] | None:
    """The input, weights and bias, if each step has the same neurons of a dense layer on that step."""
    source, index, shift = _unshifted(draft, source, index)
    if not (entry := _entry(draft, source, "dense")):
        return None
    steps, neurons = np.divmod(index, entry.shape[-1])
    if (steps != steps[:, :1]).any() or (neurons != neurons[0]).any():
        return None
    rows: Any = neurons[0]
    rows = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows  # A view stays tied.
    given, source = entry.layer.given_parameters(), entry.sources[0]
    width = draft.shape_of(source)[-1]
    while reshaped := _entry(draft, source, "reshape"):
        source = reshaped.sources[0]
    x = _whole(draft, source)
    x = draft.take(draft.reshape(x, [x.size // width, width]), steps[:, 0], 0)
    if not all(isinstance(given[field], np.ndarray | bool) for field in ("weights", "bias")):
        return None
    if shift is None:
        return x, given["weights"][rows], given["bias"] is not False and given["bias"][rows]
    return (x, given["weights"][rows], shift) if given["bias"] is False else None


def _unshifted(draft: Draft, source: int, index: Index) -> tuple[int, Index, Array | None]:
    """The cells before a bias was added that is the same for each step, and that bias."""
    if entry := _entry(draft, source, "formula", "scale"):
        tree, parameters = _cellwise(draft, entry)
        shift: Any = None
        match tree:
            case Call("+", (Name("_0"), Name(own))) if own in parameters:
                shift = parameters[own]
            case Call("+" | "-" as sign, (Name("_0"), Number(number))):
                shift = np.array(number if sign == "+" else -number, draft.dtype)
            case Name("_0"):
                shift = np.zeros((), draft.dtype)
        if shift is not None and draft.shape_of(entry.sources[0]) == entry.shape:
            cells = np.broadcast_to(shift, entry.shape).reshape(-1)[index]
            if (cells == cells[0]).all():
                return *origin(draft, entry.sources[0], index), cells[0].copy()
    return source, index, None


def _unscaled(draft: Draft, source: int, index: Index) -> tuple[int, Index, float]:
    """The cells that were multiplied by a number to give these, and that number."""
    scale = 1.0
    while entry := _entry(draft, source, "formula", "scale", "normalize"):
        match _cellwise(draft, entry).tree:
            case Call("*", (Name("_0"), Number(factor)) | (Number(factor), Name("_0"))):
                scale *= factor
            case Call("/", (Name("_0"), Number(divisor))) if divisor:
                scale /= divisor
            case _:
                break
        source, index = origin(draft, entry.sources[0], index)
    return source, index, scale


def _cellwise(draft: Draft, entry: Entry) -> Cellwise:
    found = as_formula(entry, draft.dtype)
    assert found
    return found


def _is_test(draft: Draft, source: int, index: Index) -> bool:
    """Whether these cells are the 0s and 1s of a comparison."""
    entry = _entry(draft, origin(draft, source, index)[0], "formula")
    tree = entry and _cellwise(draft, entry).tree
    return isinstance(tree, Call) and tree.function in ("==", "!=")


def _by_head(array: Any, shape: Shape) -> Any:
    """As (heads, queries, keys), with one cell along an axis where all are alike, and no leading ones."""
    array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    array = np.broadcast_to(array, shape[:-2] + array.shape[-2:]).reshape(-1, *array.shape[-2:])
    for axis in range(3):
        array = first if (array == (first := array.take([0], axis))).all() else array
    while array.ndim > 1 and len(array) == 1:
        array = array[0]
    return array


def _stretched(draft: Draft, x: Value, lead: Shape) -> Value:
    return arranged(draft, x, np.broadcast_to(np.arange(x.size).reshape(x.shape), lead + x.shape[-2:]))


def _entry(draft: Draft, source: int, *types: str) -> Entry | None:
    """The entry, if it is of such a type and has no activation besides."""
    entry = draft.entries[source] if source >= 0 else None
    if not entry or entry.part or entry.layer.type not in types:
        return None
    return entry if entry.layer.type == "activation" or entry.layer.activation.is_identity else None


def _whole(draft: Draft, source: int) -> Value:
    return Value.of(source, draft.shape_of(source))


def _is_whole(index: Index, shape: Shape) -> bool:
    """Whether these are all the cells of that shape in order, in rows of the same length."""
    is_all = index.size == math.prod(shape) and index.shape[-1:] == shape[-1:]
    return is_all and bool((index.ravel() == np.arange(index.size)).all())
