"""Taking attention's scores apart into a scaled product, masks and offsets."""

from typing import Any

import numpy as np

from nnspec.importers.draft import Draft
from nnspec.importers.entries import Entry
from nnspec.importers.origins import Index, cellwise, is_all_of, origin, places, plain_entry, unscaled, whole
from nnspec.layers.formulas.tree import Call, Name, Number, Term
from nnspec.typing import Array

_HOPELESS = -1e9
"""A score at or below this has the weight 0 beside any usual one."""
_DEEPEST = 8
"""How many sums and masks between a product and its softmax are looked through."""
_ON_CONSTANTS: dict[str, Any] = {"/": np.divide, "where": np.where}
"""All that it takes to write a mask's infinities."""


class Scores:
    """All that is done to the scores between their product and the softmax."""

    def __init__(self, draft: Draft, finds_product: bool, key_axis: int = -1, causal: bool = False) -> None:
        self.draft, self.finds_product, self.key_axis, self.causal = draft, finds_product, key_axis, causal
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
        return bool(has_key.all()) and not (self.masks or self.offsets or self.causal)

    def add(self, source: int, index: Index, depth: int = 0) -> None:
        source, index = origin(self.draft, source, index)
        inner, cells, scale = unscaled(self.draft, source, index)
        product = plain_entry(self.draft, inner, "matmul")
        is_wanted = self.finds_product and not self.product
        if is_wanted and product and is_all_of(cells.swapaxes(self.key_axis, -1), product.shape):
            self.product = product, scale
            return
        if (constant := plain_entry(self.draft, source, "constant")) and not np.any(
            vars(constant.layer)["value"]
        ):
            return  # PyTorch adds a padding mask to zeros.
        entry = plain_entry(self.draft, source, "add", "formula", "scale") if depth < _DEEPEST else None
        if entry and entry.layer.type == "add":
            for place in range(len(entry.sources)):
                self.add(*self._read(entry, place, index), depth + 1)
        elif not entry or not self._add_formula(entry, index, depth + 1):
            self.offsets.append((source, index))

    def _add_formula(self, entry: Entry, index: Index, depth: int) -> bool:
        tree, parameters = cellwise(self.draft, entry)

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
        if entry := plain_entry(self.draft, source, "formula"):
            tree, parameters = cellwise(self.draft, entry)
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
        x = whole(self.draft, entry.sources[place])
        return x.source, np.broadcast_to(places(x), entry.shape).reshape(-1)[index]

    def hidden(self) -> Array:
        """Where the fixed offsets leave a key no weight."""
        return np.asarray(self.fixed <= (_HOPELESS if self.is_decided() else -np.inf))


def _is_test(draft: Draft, source: int, index: Index) -> bool:
    """Whether these cells are the 0s and 1s of a comparison."""
    entry = plain_entry(draft, origin(draft, source, index)[0], "formula")
    tree = entry and cellwise(draft, entry).tree
    return isinstance(tree, Call) and tree.function in ("==", "!=")
