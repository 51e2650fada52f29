"""Users' text as identifiers and comments, which C and JavaScript spell alike."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from nnspec.wording import one_line

_LOCAL = re.compile(r"([a-z]|sum|total)\d*")
"""Counters and locals, whose names come with the tree."""


@lru_cache(maxsize=1024)
def identifier(text: str) -> str:
    """ASCII letters, digits and single underscores, with a letter first."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    plain = "_".join(re.findall("[A-Za-z0-9]+", unaccented))[:48].rstrip("_")
    return plain if plain[:1].isalpha() else f"n{plain}"


class Names:
    """Hands out each identifier once."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def new(self, wanted: str) -> str:
        name = wanted
        while name in self._taken or _LOCAL.fullmatch(name):
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted] + 1}"
        self._taken.add(name)
        return name


def in_comment(text: str) -> str:
    """One line that cannot end a comment, open one, or hold a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", one_line(text))
