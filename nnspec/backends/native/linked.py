"""Compiled calls for one size of tile, and the memory in which threads run them."""

import ctypes
from collections.abc import Callable, Mapping
from functools import partial

from nnspec.backends.native.calls import Calls, address_of, aligned_bytes
from nnspec.backends.native.control import STOP
from nnspec.backends.native.target import Target
from nnspec.backends.threads import lend
from nnspec.typing import Array

_READ_AHEAD = 512
"""The bytes that `Skipping` may read past the last block."""


class Linked:
    def __init__(self, calls: Calls, target: Target) -> None:
        self.calls, self.code = calls, calls.link(target)
        self.driver = _function(self.code.driver)
        self.idle: list[Workspace] = []

    def workspace(self) -> "Workspace":
        """One that is not in use. It goes back to `idle` unless it has been stopped."""
        try:
            return self.idle.pop()
        except IndexError:
            return Workspace(self)


class Workspace:
    """Scratch memory, and arguments that point into it. It serves one call at a time."""

    def __init__(self, linked: Linked) -> None:
        code = linked.code
        self._scratch = aligned_bytes(code.scratch_bytes + _READ_AHEAD)
        self._array = code.arguments.copy()
        self._array[code.in_scratch] += address_of(self._scratch)
        self._arguments = self._array.data
        self._places = [
            (name, place, int(code.arguments[place])) for name, own in code.in_arrays.items() for place in own
        ]
        self._addresses: Mapping[str, int] | None = None
        self._address = address_of(self._array)
        self._driver = linked.driver
        self._call_helpers = code.helper and _calling_helpers(linked, code.helper, self._array, self._scratch)

    def run(self, first: int, rows: int) -> None:
        self.bound(first, rows)()

    def bound(self, first: int, rows: int) -> Callable[[], None]:
        """`run` with its arguments converted once, which saves a small call a tenth of its time."""
        run, call_helpers = partial(self._driver, *_converted(self._address, first, rows)), self._call_helpers
        if not call_helpers:
            return run

        def with_helpers() -> None:
            call_helpers()
            run()

        return with_helpers

    def point_at(self, addresses: Mapping[str, int]) -> None:
        if addresses is not self._addresses:
            self._addresses = addresses
            for name, place, offset in self._places:
                self._arguments[place] = offset + addresses[name]

    def stop(self) -> None:
        """Make the kernels that run in it give up."""
        self._array[STOP] = 1


def _calling_helpers(linked: Linked, helper: int, arguments: Array, scratch: Array) -> Callable[[], None]:
    kernel, own = _function(helper), _converted(address_of(arguments), 0, 0)

    def help_out(alive: object = (linked.calls, arguments, scratch)) -> None:
        kernel(*own)

    return partial(lend, help_out, linked.calls.most_parts - 1)


def _function(address: int) -> Callable[..., None]:
    """It takes `_converted` arguments, and does not check them."""
    function = ctypes.CFUNCTYPE(None)(address)
    function.argtypes = None  # type: ignore[assignment]
    return function


def _converted(arguments: int, first: int, rows: int) -> tuple[object, ...]:
    return ctypes.c_void_p.from_param(arguments), *map(ctypes.c_int64.from_param, (first, rows))
