"""Calls that repeat an earlier one but for their values.

Most of a small call's time would go to finding out what it was given. That follows from the shapes and dtypes
alone, so once a call has passed the long way, the next one like it goes straight to the native code.
"""

import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import frombuffer, ndarray

from nnspec.arrays import rounded
from nnspec.backends import Runner
from nnspec.rows.ends import Part, shared_out
from nnspec.rows.tokens import is_token
from nnspec.typing import Array, DType

_OTHER_WIDTH: dict[DType, DType] = {np.dtype(a): np.dtype(b) for a, b in ("fd", "df")}
_PLAIN_NUMBERS = frozenset((float, int))
_MOST_CONVERTED = 1 << 16
"""Floats of the other width take the long way in a larger array, where that costs nothing."""


class Repeats:
    def __init__(self, dtype: DType, most: int) -> None:
        """`dtype` is that of the first input, and `most` is how many kinds of call are remembered."""
        self.dtype, self._is_real, self._most = dtype, dtype.kind == "f", most
        self._other_width = _OTHER_WIDTH.get(dtype)
        self.by_kind: dict[Hashable, Callable[[Any], Any]] = {}
        """The kind of an array of `dtype` is its shape."""

    def run(self, x: Any) -> Any:
        """`None` unless the call is like one that has been learned."""
        kind, x = self._kind(x) if self.by_kind else (None, x)
        call = self.by_kind.get(kind)
        return call and call(x)

    def _kind(self, x: Any) -> tuple[Hashable, Any]:
        """What calls have in common that go the same way, if anything; and the array or the list of them."""
        form, dtype = type(x), self.dtype
        if form is ndarray:
            if x.dtype is not self._other_width or x.size > _MOST_CONVERTED:
                return (x.shape if x.dtype == dtype else None), x
            if x.ndim != 1 or x.size > 64:
                return x.shape, rounded(x, dtype)
            form, x = list, x.tolist()
        if form is list and self._is_real and _PLAIN_NUMBERS.issuperset(map(type, x)):
            try:
                return (len(x),), frombuffer(_packer(len(x), dtype.char)(*x), dtype)
            except (OverflowError, struct.error):
                return None, x
        if form is dict or form is tuple:
            keys, arrays = (tuple(x), list(x.values())) if form is dict else (None, list(x))
            if arrays and all(type(each) is ndarray for each in arrays):
                return (keys, *[(a.shape, a.dtype) for a in arrays]), arrays if arrays[1:] else arrays[0]
        return None, x

    def learn(
        self,
        x: Any,
        parts: Sequence[Part],
        given: Mapping[str, Array],
        runner: Runner,
        wanted: Sequence[str],
        is_one: bool,
        tokens: Mapping[str, int],
        finish: Callable[[Any], Any] | None,
    ) -> None:
        """That `x` stood for `given`. `finish` makes the caller's result of the arrays of `wanted`."""
        kind, plain = self._kind(x)
        if not runner.native or kind is None or not tokens.keys() <= given.keys():
            return
        arrays = plain if isinstance(plain, list) else [plain]
        names = _names(x, parts)
        rows = len(next(iter(given.values())))
        pairs = list(zip(names, arrays, strict=False))
        is_same = all((own.size, own.dtype) == (given[name].size, given[name].dtype) for name, own in pairs)
        if not (rows and is_same and len(names) == len(arrays) == len(parts)):
            return
        if call := runner.native.shortcut({name: own.shape for name, own in pairs}, rows, wanted, is_one):
            counts = [tokens.get(name) for name in names]
            if len(self.by_kind) >= self._most:
                self.by_kind.clear()
            self.by_kind[kind] = _wrapped(call, counts, finish) if tokens or finish else call


@lru_cache
def _packer(count: int, char: str) -> Callable[..., bytes]:
    """For so many numbers. Unlike NumPy, it does not warn of one that becomes infinite."""
    return struct.Struct(f"{count}{char}").pack


def _names(x: Any, parts: Sequence[Part]) -> list[str]:
    """Of the inputs, in the order that `x` has them. None if it has them in pieces, such as columns or rows."""
    if type(x) is not dict:
        return [] if type(x) is tuple and len(parts) == 1 else [part.name for part in parts]
    places = shared_out({key: place for place, key in enumerate(x)}, parts, "input")
    if not all(isinstance(place, int) for place in places):
        return []
    return [parts[places.index(place)].name for place in sorted(places)]


def _wrapped(
    call: Callable[[Any], Any], counts: Sequence[int | None], finish: Callable[[Any], Any] | None
) -> Callable[[Any], Any]:
    limited = [(place, count) for place, count in enumerate(counts) if count]

    def wrapped(x: Any) -> Any:
        for place, count in limited:
            if not is_token(x[place] if counts[1:] else x, count).all():
                return None  # The long way says why.
        return finish(call(x)) if finish else call(x)

    return wrapped
