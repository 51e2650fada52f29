"""Products that an equation describes, in which the first axis of the result is the batch's."""

import re

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.keras.site import Site
from nnspec.importers.products import Factor, contracted
from nnspec.importers.value import Value
from nnspec.typing import Array


def _factor(x: Value | Array, labels: str, batch: str) -> Factor:
    """Without the batch's axis, which a constant may have with a length of 1."""
    if isinstance(x, np.ndarray) and labels[:1] == batch and x.shape[:1] == (1,):
        return Factor(x[0], labels[1:])
    own = labels[1:] if isinstance(x, Value) and labels[:1] == batch else labels
    if batch in own or len(own) != len(x.shape) or (isinstance(x, Value) and own == labels):
        raise spec_error("its axes do not keep the rows of a batch apart, with the batch's axis first")
    return Factor(x, own)


def einsum(site: Site, equation: object, a: Value | Array, b: Value | Array) -> Value:
    term = r"([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*)"
    if not (match := re.fullmatch(f"{term},{term}->{term}", str(equation).replace(" ", ""))):
        raise spec_error(
            f"the equation {quoted(equation)} is not supported; it needs two operands and a result"
        )
    ranks = [len(x.shape) + isinstance(x, Value) for x in (a, b)]
    spare = [
        rank - len(labels) + 3 if "." in labels else 0
        for rank, labels in zip(ranks, match.groups(), strict=False)
    ]
    left, right, result = (
        labels.replace("...", "0123456789"[:count][::-1])
        for labels, count in zip(match.groups(), (*spare, max(spare)), strict=True)
    )
    if not result or not (isinstance(a, Value) or isinstance(b, Value)):
        raise spec_error("its result has no axis for the rows of a batch")
    return contracted(
        site.draft, _factor(a, left, result[0]), _factor(b, right, result[0]), result[1:], site.name
    )
