"""Any product of two tensors, such as an einsum, as one `dense` layer or one `matmul`."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.value import Value
from nnspec.typing import Array

Labels = Sequence[Hashable]


class Factor(NamedTuple):
    """A value or a constant, with a label for each axis."""

    tensor: Value | Array
    labels: Labels

    def lengths(self, labels: Labels) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]


def contracted(
    draft: Draft, a: Factor, b: Factor, result: Labels, name: str | None = None, bias: Any = False
) -> Value:
    """Sum over the labels that both have and `result` lacks. A `bias` is for a `dense` layer alone."""
    if not isinstance(a.tensor, Value):
        a, b = b, a
    shared = [label for label in result if label in a.labels and label in b.labels]
    summed = [label for label in a.labels if label in b.labels and label not in result]
    rows, columns = ([label for label in f.labels if label not in shared + summed] for f in (a, b))
    order = shared + rows + columns
    repeats = any(len(set(labels)) < len(labels) for labels in (a.labels, b.labels, result))
    if repeats or set(order) != set(result):
        raise spec_error("each axis must be named once, and be in the result or in both operands")
    if a.lengths(summed) != b.lengths(summed):
        raise spec_error(f"cannot multiply {list(a.tensor.shape)} by {list(b.tensor.shape)}")
    if isinstance(b.tensor, Value) or shared:
        assert bias is False
        each = [[label] for label in shared]  # Without those, a list can stay one.
        left = _grouped(draft, a, [*each, rows, summed] if shared or rows else [summed])
        right = _grouped(draft, b, [*each, summed, columns] if shared or columns else [summed])
        y = draft.matmul(left, right, name)
    else:
        x = _grouped(draft, a, [*([label] for label in rows), summed])
        weights = b.tensor.transpose([b.labels.index(label) for label in columns + summed])
        y = draft.layer("dense", x, name=name, weights=weights.reshape(-1, x.shape[-1]), bias=bias)
    y = draft.reshape(y, [*y.shape[: len(shared)], *a.lengths(rows), *b.lengths(columns)])
    return y.transposed([order.index(label) for label in result])


def _grouped(draft: Draft, factor: Factor, groups: list[Labels]) -> Value:
    """With one axis for each group of labels."""
    order = [factor.labels.index(label) for group in groups for label in group]
    shape = [math.prod(factor.lengths(group)) for group in groups]
    if isinstance(factor.tensor, Value):
        return draft.reshape(factor.tensor.transposed(order), shape)
    return draft.constant(np.transpose(factor.tensor, order).reshape(shape))
