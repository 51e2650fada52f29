"""Tokens: whole numbers that choose a row of a table, and the words that stand for them."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nnspec.arrays import first_index
from nnspec.errors import InputError, quoted, suggestion
from nnspec.typing import Array


def require_tokens(values: Mapping[str, Array], counts: Mapping[str, int]) -> None:
    """Those of `values` that `counts` names must each be a whole number below its count."""
    for name, count in counts.items():
        if (array := values.get(name)) is None:
            continue
        if not (are_tokens := is_token(array, count)).all():
            index = first_index(~are_tokens)
            raise InputError(
                f"{name} holds {array[index]:.9g} in row {index[0] + 1}, "
                f"but a token is a whole number from 0 to {count - 1}"
            )


def is_token(array: Array, count: int) -> Array:
    are_tokens: Array = (array >= 0) & (array < count) & (array == np.floor(array))
    return are_tokens


def numbered(value: Any, tokens: Sequence[str], one_each: bool = False) -> Any:
    """With each word's number in its place. Numbers stay as they are.

    Text is one token if `one_each`, and else a sequence: of letters if all tokens are letters, or of words.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind not in "UTO":
        return value
    return numbering(tuple(tokens), one_each)(value)


@lru_cache(8)  # A stream asks for each word, and a vocabulary can be large.
def numbering(tokens: tuple[str, ...], one_each: bool = False) -> Callable[[Any], Any]:
    places = {token: place for place, token in enumerate(tokens)}
    are_letters = all(len(token) == 1 for token in tokens)

    def number(word: str) -> int:
        if word not in places:
            raise InputError(f"there is no token {quoted(word)}; {suggestion(word, tokens[:1000])}")
        return places[word]

    def convert(item: Any, is_whole: bool) -> Any:
        if isinstance(item, list | tuple | np.ndarray):
            return [convert(each, False) for each in item]
        if not isinstance(item, str):
            return item
        text = unicodedata.normalize("NFC", item)
        if one_each or (text in places and not is_whole):
            return number(text)
        if are_letters and all(letter in places for letter in text):
            return list(map(number, text))
        words = [text] if text in places else re.findall(r"\S+" if "," in places else r"[^\s,]+", text)
        return [number(part) for word in words for part in (word if are_letters else [word])]

    return partial(convert, is_whole=True)


def spelled(rows: Array, tokens: Sequence[str] | None) -> list[str]:
    """Each row of tokens as the text that stands for it. Without words, that has their numbers."""
    between = "" if tokens and all(len(token) == 1 for token in tokens) else " "
    return [between.join(tokens[n] if tokens else str(n) for n in row) for row in rows.tolist()]
