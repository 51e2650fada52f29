"""A layer's options, each checked as it is read. Any that is set but never read is refused."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from nnspec import limits
from nnspec.errors import SpecError, quoted, spec_error
from nnspec.importers.keras.calls import mapped
from nnspec.layers import fields
from nnspec.layers.model import Invalid
from nnspec.typing import Array

T = TypeVar("T")

_NO_EFFECT_ON_OUTPUTS = re.compile(
    r".*(initializer|regularizer|constraint|init)|(batch_)?(input_)?shape|input_(dtype|dim|length)"
    r"|name|trainable|dtype|autocast|dynamic|seed|lora_(rank|alpha)"
    r"|momentum|renorm.*|synchronized|fused|virtual_batch_size|adjustment"
)


class Options:
    def __init__(self, given: dict[str, Any], outer_axes: int = 0) -> None:
        """`outer_axes` are the first axes of a row, which the layer does not see: a TimeDistributed's steps."""
        self.given, self.outer_axes = given, outer_axes
        self._read: set[str] = set()

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return default if self.given.get(key) is None else self.given[key]

    def pass_over(self, *keys: str) -> None:
        self._read.update(keys or self.given)

    def refuse_unread(self, off: tuple[Any, ...] = (None, False, "", [], {})) -> None:
        """`off` are the values with which an option that is not known does nothing."""
        for key, value in self.given.items():
            if value not in off and key not in self._read and not _NO_EFFECT_ON_OUTPUTS.fullmatch(key):
                raise self.unsupported(key)

    def unsupported(self, key: str) -> SpecError:
        return spec_error(f"the option {quoted(key)} = {quoted(self.given.get(key))} is not supported")

    def choice(self, key: str, *known: Any) -> Any:
        """One of the known values, of which the first is the default."""
        if (value := self.get(key, known[0])) not in known:
            raise self.unsupported(key)
        return value

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.choice(key, default, not default))

    def number(self, key: str, default: float | None = None) -> float:
        return self._parsed(key, default, fields.number)

    def count(self, key: str, default: int | None = None) -> int:
        return self._parsed(key, default, lambda value: fields.integer(value, 1))

    def integers(self, key: str, default: Any = None, least: int = 1) -> tuple[int, ...]:
        return self._parsed(key, default, lambda value: fields.integers(value, least))

    def array(self, key: str, default: float | None = None) -> Array:
        return self._parsed(key, default, fields.numbers)

    def constant(self, key: str) -> Array:
        """An array that may hold truth values too."""
        return self._parsed(key, None, lambda value: fields.numbers(mapped(_as_number, value)))

    def per_axis(self, key: str, rank: int, default: Any = None, least: int = 1) -> tuple[int, ...]:
        found = self.integers(key, default, least)
        if len(found) not in (1, rank):
            raise self.unsupported(key)
        return found * (rank // len(found))

    def axes(self, key: str, rank: int, default: Any = -1) -> list[int]:
        """Axes of a row with `rank` of them, in rising order. Keras counts the batch's axis too."""
        given = self.integers(key, default, least=-limits.AXES.most)
        found = sorted({axis - 1 + self.outer_axes if axis >= 0 else axis + rank for axis in given})
        if len(found) < len(given) or not self.outer_axes <= found[0] <= found[-1] < rank:
            raise spec_error(
                f"{key} = {list(given)} must name axes of one row, not the batch's, and each once"
            )
        return found

    def axis(self, key: str, rank: int) -> int:
        first, *others = self.axes(key, rank)
        if others:
            raise self.unsupported(key)
        return first

    def _parsed(self, key: str, default: Any, parse: Callable[[Any], T]) -> T:
        try:
            return parse(self.get(key, default))
        except Invalid as error:
            raise spec_error(str(error), key) from None


def _as_number(item: Any) -> Any:
    return int(item) if isinstance(item, bool) else item
