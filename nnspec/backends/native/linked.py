"""Compiled calls for one size of tile, and the memory in which threads run them."""

import ctypes
from collections.abc import Callable, Mapping

from nnspec.backends.native.calls import Calls, address_of, aligned_bytes
from nnspec.backends.native.control import STOP
from nnspec.backends.native.target import Target
from nnspec.backends.threads import lend
from nnspec.typing import Array

_DRIVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_READ_AHEAD = 512
"""The bytes that `Skipping` may read past the last block."""


class Linked:
    def __init__(self, calls: Calls, target: Target) -> None:
        self.calls, self.code = calls, calls.link(target)
        self.driver = _DRIVER(self.code.driver)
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
        self.address = address_of(self._array)
        self.driver: Callable[..., None] = linked.driver
        """Takes `address`, the first row and the number of rows."""
        if code.helper:
            self.driver = _with_helpers(linked, code.helper, self._array, self._scratch)

    def point_at(self, addresses: Mapping[str, int]) -> None:
        if addresses is not self._addresses:
            self._addresses = addresses
            for name, place, offset in self._places:
                self._arguments[place] = offset + addresses[name]

    def stop(self) -> None:
        """Make the kernels that run in it give up."""
        self._array[STOP] = 1


def _with_helpers(linked: Linked, helper: int, arguments: Array, scratch: Array) -> Callable[..., None]:
    driver, kernel, address = linked.driver, _DRIVER(helper), address_of(arguments)

    def help_out(alive: object = (linked.calls, arguments, scratch)) -> None:
        kernel(address, 0, 0)

    count = linked.calls.most_parts - 1

    def run(*own: object) -> None:
        lend(help_out, count)
        driver(*own)

    return run
