"""The types of a spec's simple fields, and the functions that read their spellings."""

import math
import re
import unicodedata
from typing import Annotated, Any, Literal

import numpy as np

from nnspec import limits
from nnspec.arrays import first_index, frozen, shape_text
from nnspec.errors import quoted
from nnspec.layers.model import Invalid, Parsed, expected, one_of
from nnspec.typing import Array, Shape

LONGEST_NAME = 200

_NUMBER_TYPES = {int, float, np.float64, np.float32, np.int64, np.int32}
_DIGITS = r"[0-9]{1,40}(?:\.[0-9]{1,40})?"
_FRACTION = re.compile(rf"[-+−]?{_DIGITS} */ *{_DIGITS}")
_LARGEST_INTEGER = 2**63 - 1


def integer(value: Any, least: int = -_LARGEST_INTEGER, most: int = _LARGEST_INTEGER, at: Shape = ()) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise expected("a whole number", value, *at)
    if not least <= value <= most:
        raise Invalid(f"must be at least {least}" if value < least else f"must be at most {most}", *at)
    return int(value)


def integers(value: Any, least: int) -> tuple[int, ...]:
    """A list of whole numbers, or one alone."""
    if not isinstance(value, list | tuple):
        return (integer(value, least),)
    if not 0 < len(value) <= limits.AXES.most:
        raise Invalid(f"has {len(value)} axes; give from 1 to {limits.AXES.most}, the limit")
    return tuple(integer(item, least, at=(index,)) for index, item in enumerate(value))


def is_fraction(value: Any) -> bool:
    return isinstance(value, str) and bool(_FRACTION.fullmatch(value))


def number(value: Any, *at: int) -> float:
    if is_fraction(value):
        from fractions import Fraction

        above, below = (Fraction(part.strip()) for part in value.replace("−", "-").split("/"))
        if not below:
            raise Invalid(f"{value} divides by zero", *at)
        return float(above / below)
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise expected("a number", value, *at)
    if not -math.inf < value < math.inf or (isinstance(value, int) and value.bit_length() > 1023):
        raise Invalid("not a finite number; files hold finite numbers only", *at)
    return float(value)


def numbers(value: Any) -> Array:
    """Nested lists or an array as a read-only float array of its own, with one message for the first fault."""
    if not isinstance(value, np.ndarray):
        _shape_of(value, ())
        try:
            value = np.array(value, np.float64)
        except ValueError:  # Then it holds fractions.
            value = np.asarray(np.frompyfunc(number, 1, 1)(np.array(value, object)), np.float64)
    elif value.dtype.kind not in "fiu":
        raise Invalid(f"expected real numbers, not an array of {value.dtype.name}")
    elif value.dtype not in (np.float32, np.float64):
        with np.errstate(over="ignore"):
            value = value.astype(np.float64)
    elif value.flags.writeable or not value.flags.owndata:
        value = np.array(value, order="C")
    if not value.size:
        raise Invalid("holds no numbers")
    if not np.isfinite(value).all():
        index = first_index(~np.isfinite(value))
        number(value[index], *index)
    return frozen(value)


def _shape_of(value: Any, at: Shape) -> Shape:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        return tuple(value.shape)
    if not isinstance(value, list | tuple):
        number(value, *at)
        return ()
    if len(at) > limits.AXES.most:
        raise Invalid(f"nested too deeply; the limit is {limits.AXES.most} axes")
    types = set(map(type, value))
    if types <= _NUMBER_TYPES and (int not in types or max(map(abs, value)) < 1e308):
        return (len(value),)
    first = _shape_of(value[0], (*at, 0))
    for index in range(1, len(value)):
        if (shape := _shape_of(value[index], (*at, index))) != first:
            found, usual = (f"{shape_text(s)} value(s)" if s else "a bare number" for s in (shape, first))
            raise Invalid(f"has {found}, but the first row has {usual}; make them alike", *at, index)
    return (len(value), *first)


def text(value: Any, *at: int) -> str:
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        raise expected("text", value, *at)
    if any("\ud800" <= character <= "\udfff" for character in set(value)):
        raise Invalid("holds half of a surrogate pair, which is no character", *at)
    return str(value)


def name(value: Any, *at: int) -> str:
    """A layer's name, in NFC. Marks count as letters, since many scripts cannot be written without them."""
    found = unicodedata.normalize("NFC", text(value, *at))
    if not found or not all(c in "_-" or unicodedata.category(c)[0] in "LM" or c.isdecimal() for c in found):
        raise Invalid(f"{quoted(found)} is not a name; use only letters, digits, _ and -", *at)
    if len(found) > LONGEST_NAME:
        raise Invalid(f"a name has at most {LONGEST_NAME} characters", *at)
    return found


def choice(what: str, *known: str) -> Parsed:
    return Parsed(lambda value: one_of(value, known, what), lambda: Literal[known])


def _extent(value: Any) -> int | Shape:
    found = integers(value, 1)
    return found if isinstance(value, list | tuple) else found[0]


def _not_negative(value: Any) -> float:
    if (found := number(value)) < 0:
        raise Invalid(f"must not be negative, but is {found}")
    return found


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise expected("true or false", value)
    return value


Integer = Annotated[int, Parsed(integer, lambda: int)]
Count = Annotated[int, Parsed(lambda value: integer(value, 1), lambda: int)]
Number = Annotated[float, Parsed(number, lambda: float)]
NotNegative = Annotated[float, Parsed(_not_negative, lambda: float)]
Flag = Annotated[bool, Parsed(_flag, lambda: bool)]
Text = Annotated[str, Parsed(text, lambda: str | float | bool)]
Name = Annotated[str, Parsed(name, lambda: str | int)]
Numbers = Annotated[Array, Parsed(numbers, lambda: float | list[Any])]
Extent = Annotated[int | Shape, Parsed(_extent, lambda: int | list[int])]
"""One size for every spatial axis, or a size for each."""
Layout = Literal["out_in", "in_out"]
