"""Gathering a spec's mistakes, so that its author sees them all at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nnspec.errors import LimitError, Problem, SpecError


class Problems:
    def __init__(self) -> None:
        self._found: list[Problem] = []

    @contextmanager
    def at(self, *location: str | int, layer: str | None = None) -> Iterator[None]:
        """Note what the block raises as lying within `location`, and go on after the block."""
        try:
            yield
        except SpecError as error:
            self._found += [
                replace(p, location=(*location, *p.location), layer=layer) for p in error.problems
            ]
        except LimitError as error:
            raise LimitError(f"layer {layer}: {error}" if layer else str(error)) from None

    def raise_any(self) -> None:
        if self._found:
            raise SpecError(*self._found)
