"""How far a dumped number may lie from the port's own, and in which float type the port computes."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

import numpy as np

from nnspec.typing import Array, DType

SAMPLE = 400
"""How many of a name's numbers are looked at. Looking at fewer can only loosen a bound."""

HALVES = {"bfloat16": 8, "float16": 11}
"""The float types of 16 bits, and how many of those are significant."""

_DECIMAL = re.compile(r"[-+]?(\d*)\.?(\d*)(?:e([-+]?\d{1,4}))?", re.IGNORECASE)
_FULL_LENGTH = 15


class Digits(NamedTuple):
    """The most places after the point, and the most significant digits, that some numbers were printed with.

    `%.3f` limits the first and `%g` the second. Which it was need not be known: the coarser one holds.
    """

    places: int
    significant: int

    def radius(self, values: Array) -> Array:
        decade = np.floor(np.log10(np.abs(values)) + 1e-12)
        return np.asarray(0.5 * 10.0 ** np.maximum(decade + 1 - self.significant, -self.places))


@dataclass(frozen=True)
class Values:
    """One name's values, as (rows, size)."""

    array: Array
    digits: tuple[Digits, ...] = ()
    """One for each notation that they were printed in, and none if they are exact."""
    padded: bool = False
    """Whether a number such as 0.50 shows that they were printed to a fixed length."""
    is_given: bool = False
    """Whether the port was given them, and did not compute them."""
    is_discrete: bool = False
    """Whether they are tokens or a mask, which rounding leaves alone."""
    slack: float = 0.0
    """How far off they may be beside that, if they were worked out from others."""
    last: str = ""
    """The last one as it was printed, if the log ends there without a line break."""

    def rows(self, rows: Array | slice) -> Array:
        return np.asarray(self.array[rows], np.float64)

    def radius(self, values: Array) -> Array | float:
        """How much printing may have changed these, some of the values."""
        radii = [digits.radius(values) for digits in self.digits]
        return np.asarray(np.maximum.reduce(radii)) if radii else self.slack


class _Style(NamedTuple):
    digits: tuple[Digits, ...]
    padded: bool
    """Whether a number ends in a zero that says nothing but the precision."""
    uneven: bool
    whole: bool

    @property
    def significant(self) -> int:
        return max((digits.significant for digits in self.digits), default=17)


def shortest_texts(array: Array) -> list[str]:
    """Stand-ins for the texts that an array may have been read from. Narrow floats are taken as exact."""
    if array.dtype != np.float64:
        return []
    flat = array.reshape(-1)[: 20 * SAMPLE]
    return list(map(repr, flat[flat != 0][:SAMPLE].tolist() or [0.0]))


def is_padded(texts: list[str]) -> bool:
    return _style(texts).padded


def printed_digits(
    texts: Mapping[str, list[str]], verbatim: bool, given: Container[str] = ()
) -> dict[str, tuple[Digits, ...]]:
    """Each name's precision. Names such as `input: 0.5 1`, too short to show one, take that of the others."""
    styles = {name: _style(own) for name, own in texts.items()}
    computed = [style for name, style in styles.items() if name not in given and not style.whole]
    telling = [style for style in computed if style.padded or style.significant > 2] or computed
    typical = median_low([(style.significant, style.digits) for style in telling] or [(17, ())])

    def is_short(name: str, style: _Style) -> bool:
        is_brief = style.significant <= 2 and (style.uneven or name in given)
        return not style.padded and (style.whole or is_brief or (typical[0] >= _FULL_LENGTH and not verbatim))

    def digits(name: str, style: _Style) -> tuple[Digits, ...]:
        if not is_short(name, style):
            return style.digits
        if not typical[1] or not style.digits or typical[0] >= _FULL_LENGTH:
            return ()
        own, usual = style.digits[0], typical[1][0]
        return (Digits(max(own.places, usual.places), max(own.significant, usual.significant)),)

    return {name: digits(name, style) for name, style in styles.items()}


def _style(texts: Iterable[str]) -> _Style:
    # NumPy prints some rows with exponents and others without, each to a precision of its own.
    plain: list[Digits] = []
    scientific: list[Digits] = []
    padded, whole = False, True
    for text in set(texts):
        if match := _DECIMAL.fullmatch(text):
            before, after, exponent = match.groups()
            digits = Digits(len(after) - int(exponent or 0), len((before + after).lstrip("0")))
            (scientific if exponent else plain).append(digits)
            padded |= len(after) > 1 and after[-1] == "0"
            whole &= after in ("", "0") and not exponent
    if scientific and not any(digits.significant for digits in plain):
        plain = []  # The zeros of %g.
    most = [Digits(*map(max, zip(*group, strict=True))) for group in (plain, scientific) if group]
    if len(most) == 2 and not padded and most[0].significant <= 2 < most[1].significant:
        del most[0]  # Numbers such as 1 or 0.5 beside 1.23457e-05 have lost zeros, not digits.
    return _Style(tuple(most), padded, len({digits.places for digits in plain}) > 1, whole and bool(most))


def precisions(dump: dict[str, Values]) -> Iterator[dict[str, Values]]:
    """How exact a dump may be, the strictest first. `input: 1.25` beside longer results is exact, or else rounded."""
    results = [digits for values in dump.values() if not values.is_given for digits in values.digits]
    places = max((digits.places for digits in results), default=0)

    def is_short(values: Values) -> bool:
        brief = (digits.places < min(places - 1, 4) and digits.significant < 6 for digits in values.digits)
        return any(brief) and not values.padded

    if short := [name for name, values in dump.items() if values.is_given and is_short(values)]:
        yield dump | {name: Values(dump[name].array, is_given=True) for name in short}
    yield dump


def to_bits(bits: int, values: Array) -> Array:
    """Rounded to so many significant bits."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(fractions * 2**bits), exponents - bits))


def half_type(values: Values, expected: Array) -> str | None:
    """The 16-bit type that all the values belong to, if that is no accident, and the right ones do not."""
    own = np.unique(np.abs(values.array.reshape(-1)[: 20 * SAMPLE].astype(np.float64)))
    own = own[np.isfinite(own) & (own > 1e-4)]
    radius = values.radius(own) + 2.0**-23 * own
    for name, bits in HALVES.items():
        chance = np.minimum(2 * radius / (own * 2.0**-bits), 1).prod()
        is_needed = (np.abs(to_bits(bits, expected) - expected) > 1e-6 * np.abs(expected)).any()
        if chance < 1e-4 and is_needed and (np.abs(to_bits(bits, own) - own) <= radius).all():
            return name
    return None


def arithmetic(dump: Mapping[str, Values], dtype: DType) -> DType:
    """The narrowest float type that the spec, or any of the port's results, points to."""
    results = [values for values in dump.values() if not values.is_given]
    narrowest = min([dtype, *(values.array.dtype for values in results)], key=lambda found: found.itemsize)
    if narrowest != np.float64:
        return narrowest
    wide = False
    for values in results:
        sample = values.array.reshape(-1)[: 20 * SAMPLE]
        sample = sample[np.isfinite(sample)]
        if (np.abs(sample - sample.astype(np.float32)) > values.radius(sample) * (1 + 1e-6)).any():
            wide = True
        elif (sample != sample.astype(np.float16)).any():  # Numbers such as 0 and 1 fit any type.
            return np.dtype(np.float32)
    return np.dtype(np.float64 if wide else np.float32)
