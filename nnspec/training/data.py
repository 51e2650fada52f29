"""The rows that training sees, and their seeded order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnspec.compiler.losses import FINAL_ACTIVATIONS
from nnspec.errors import InputError
from nnspec.ir.names import INPUT, TARGET, Output
from nnspec.network import BaseNetwork
from nnspec.numerics import seeded
from nnspec.rows.ends import Part, shared_out
from nnspec.rows.frames import by_name, is_series, labels_of
from nnspec.trace import require_finite
from nnspec.typing import Array


class Dataset(dict[str, Array]):
    """Each input and target as (rows, *shape), under its name in a trace."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.values())))

    @staticmethod
    def checked(network: BaseNetwork, x: Any, target: Any, like: tuple[Any, Any] | None = None) -> "Dataset":
        """`like` is an earlier input and target, whose labels serve where the spec has no names."""
        if target is None:
            raise InputError("training needs a target for each row; give one")
        if like:
            network.require_loss("a target")
            names, inputs = network.names, network.input_parts
            targets = [Part(o.key, o.target, o.shape, o.labels) for o in names.outputs if o.loss]
            x, target = _ordered(x, like[0], inputs, INPUT), _ordered(target, like[1], targets, TARGET)
        found = Dataset(network.given_inputs(x)[0])
        found |= network.sized_for(found).given_targets(target, found.rows)
        require_finite(found, network.names)
        return found

    def take(self, indices: Array) -> "Dataset":
        return Dataset({name: rows.take(indices, axis=0) for name, rows in self.items()})


def _ordered(value: Any, like: Any, parts: Sequence[Part], what: str) -> Any:
    """With the columns of each part in the order that they have in `like`."""
    found = []
    for part, own, earlier in zip(
        parts, *(shared_out(each, parts, what) for each in (value, like)), strict=True
    ):
        is_settled = part.labels or (what == TARGET and (is_series(own) or is_series(earlier)))
        found.append(own if is_settled else by_name(own, labels_of(earlier), what))
    return tuple(found) if len(parts) > 1 else found[0]


def shuffled(count: int, seed: int, purpose: str) -> Array:
    """Row numbers, sorted by the draws of a stream of their own."""
    return np.argsort(seeded.integers(seeded.stream_key(seed, f"train.{purpose}"), count), kind="stable")


def hold_out(rows: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset | None]:
    """The rows to train on, and a seeded `fraction` of them to validate on."""
    if not fraction:
        return rows, None
    count = rows.rows
    held = max(1, round(count * fraction))
    if held >= count:
        raise InputError(f"a validation share of {fraction:g} leaves none of the {count} row(s) to train on")
    order = shuffled(count, seed, "validation")
    return rows.take(np.sort(order[held:])), rows.take(np.sort(order[:held]))


def accuracy(network: BaseNetwork, found: Mapping[str, Array], rows: Dataset) -> float | None:
    """The mean over the outputs whose targets are classes. Where some have a cross entropy, only those count."""
    scored = [output for output in network.names.outputs if output.loss]
    outputs = [output for output in scored if output.loss in FINAL_ACTIVATIONS] or scored
    shares = [_share_right(network, each, found[each.name], rows[each.target]) for each in outputs]
    known = [share for share in shares if share is not None]
    return sum(known) / len(known) if known else None


def _share_right(network: BaseNetwork, output: Output, values: Array, target: Array) -> float | None:
    """Of an output whose targets are classes: one-hot rows, or zeros and ones."""
    if not ((target == 0) | (target == 1)).all():
        return None
    if output.loss == "cross_entropy" and target.ndim > 2 and (target.sum(axis=-1) == 1).all():
        values, target = (array.reshape(-1, array.shape[-1]) for array in (values, target))  # A class a step.
    values, target = values.reshape(len(values), -1), target.reshape(len(target), -1)
    if target.shape[1] > 1 and output.loss != "binary_cross_entropy" and (target.sum(axis=1) == 1).all():
        return float(np.mean(values.argmax(axis=1) == target.argmax(axis=1)))
    half = np.log(0.5) if network.graph.activation_of(output) == "log_softmax" else 0.5
    return float(np.mean((values > half) == target))
