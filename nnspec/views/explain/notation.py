"""How numbers, names and long lists are written.

Mathematics is held as the plain text that a terminal shows. Users' own text is marked off inside it by two
control characters, which that text cannot hold, so that each format can escape it.
"""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nnspec.numerics.text import shortest
from nnspec.wording import one_line

_OPEN, _CLOSE = "\x02", "\x03"
_MARKED = re.compile(f"{_OPEN}(.*?){_CLOSE}")
MINUS = "−"


def printable(text: str, most: int = 200) -> str:
    """A user's text on one line, without control characters, and cut to `most` characters."""
    line = one_line(text[: 4 * most])
    return line if len(line) <= most else line[: most - 1] + "…"


def verbatim(text: str, most: int = 200) -> str:
    """Mark text that is no mathematics."""
    return f"{_OPEN}{printable(text, most)}{_CLOSE}"


def as_symbol(name: str) -> str:
    """The name of a layer, an input or a parameter, to stand in a formula. A hyphen would read as a minus."""
    return name if re.fullmatch(r"[^\W\d]\w{0,59}", name) else verbatim(name, 60)


def translate(marked: str, own: Callable[[str], str] = str, users: Callable[[str], str] = str) -> str:
    """Pass our own parts of a marked string through one function, and users' text through another."""
    return "".join(users(part) if odd % 2 else own(part) for odd, part in enumerate(_MARKED.split(marked)))


def figure(value: Any, digits: int) -> str:
    """A number to `digits` significant digits, or to fewer where those tell it exactly. Integers have all theirs."""
    if isinstance(value, np.integer):
        return str(value).replace("-", MINUS)
    number = float(value) + 0.0
    if math.isinf(number):
        return "∞" if number > 0 else f"{MINUS}∞"
    if digits > 6 and isinstance(value, np.float32):
        number = float(shortest(np.array(value))) + 0.0
    text = f"{number:.{digits}g}"
    if float(text) == number or 1 <= abs(number) < 1e6:  # 1230, not 1.23e3.
        text = repr(float(text)).removesuffix(".0")
    mantissa, _, power = text.partition("e")
    return (f"{mantissa}e{int(power)}" if power else mantissa).replace("-", MINUS)


def abridged(count: int, most: int) -> list[int | None]:
    """Every index below `count` or, beyond `most`, some first and last ones with `None` between."""
    if count <= most:
        return list(range(count))
    return [*range(max(most // 3, 2)), None, *range(count - max(most // 6, 1), count)]


def left_out(count: int, shown: Iterable[object], what: str) -> str:
    return f"{count - sum(index is not None for index in shown):,} more {what}"
