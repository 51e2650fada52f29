"""Calls that repeat an earlier one but for their values.

Most of a small call's time would go to finding out what it was given. That follows from the shapes and dtypes
alone, so once a call has passed the long way, the next one like it goes straight to the native code.
"""

from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from nnspec.arrays import rounded
from nnspec.backends import Runner
from nnspec.rows.ends import Part, shared_out
from nnspec.rows.tokens import is_token
from nnspec.typing import Array, DType

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_MOST_CONVERTED = 1 << 16


class Repeats:
    def __init__(self, dtype: DType, most: int) -> None:
        """`dtype` is that of the first input, and `most` is how many kinds of call are remembered."""
        self._dtype, self._most = dtype, most
        self._calls: dict[Hashable, Callable[[Any], Any]] = {}

    def run(self, x: Any) -> Any:
        """`None` unless the call is like one that has been learned."""
        if type(x) is ndarray and x.dtype is self._dtype:
            call = self._calls.get(x.shape)
        elif self._calls:
            kind, x = self._kind(x)
            call = self._calls.get(kind)
        else:
            return None
        return call and call(x)

    def _kind(self, x: Any) -> tuple[Hashable, Any]:
        """What calls have in common that go the same way, if anything; and the array or the list of them."""
        if type(x) is dict or type(x) is tuple:
            keys, arrays = (tuple(x), list(x.values())) if type(x) is dict else (None, list(x))
            if not arrays or not all(type(each) is ndarray for each in arrays):
                return None, x
            return (keys, *[(each.shape, each.dtype) for each in arrays]), arrays if arrays[1:] else arrays[0]
        if type(x) is not ndarray or x.dtype != self._dtype:
            x = _converted(x, self._dtype)
        return (None if x is None else x.shape), x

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
            if len(self._calls) >= self._most:
                self._calls.clear()
            self._calls[kind] = _wrapped(call, counts, finish) if tokens or finish else call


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


def _converted(x: Any, dtype: DType) -> Array | None:
    """A flat list of numbers, or floats of the other width. All else needs the checks of the long way."""
    if dtype not in _FLOATS:
        return None
    if type(x) is list and x and type(x[0]) in (float, int):
        try:
            return np.frombuffer(array(dtype.char, x), dtype)
        except (TypeError, OverflowError):
            return None
    if type(x) is not ndarray or x.dtype not in _FLOATS or x.size > _MOST_CONVERTED:
        return None
    if x.ndim == 1 and x.size < 64:  # Unlike NumPy, this does not warn of a number that becomes infinite.
        return np.frombuffer(array(dtype.char, x.tolist()), dtype)
    return rounded(x, dtype)
