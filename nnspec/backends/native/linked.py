"""Compiled calls for one size of tile, and the memory in which threads run them."""

import ctypes
from collections.abc import Mapping

from nnspec.backends.native.calls import Calls, address_of, aligned_bytes
from nnspec.backends.native.target import Target

_DRIVER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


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
        self._stages, code = linked.calls.stages, linked.code
        self._scratch = aligned_bytes(code.scratch_bytes)
        self._array = code.arguments.copy()
        self._array[code.in_scratch] += address_of(self._scratch)
        self._arguments = self._array.data
        self._places = [
            (name, place, int(code.arguments[place])) for name, own in code.in_arrays.items() for place in own
        ]
        self._addresses: Mapping[str, int] | None = None
        self.address = address_of(self._array)

    def point_at(self, addresses: Mapping[str, int]) -> None:
        if addresses is not self._addresses:
            self._addresses = addresses
            for name, place, offset in self._places:
                self._arguments[place] = offset + addresses[name]

    def stop(self) -> None:
        """Make the kernels that run in it give up."""
        self._array[[start for stage in self._stages for start in stage]] = 1
