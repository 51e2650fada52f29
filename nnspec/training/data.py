"""The rows that training sees, and their seeded order."""

from typing import Any, NamedTuple

import numpy as np

from nnspec.errors import InputError
from nnspec.network import BaseNetwork
from nnspec.numerics import seeded
from nnspec.rows.frames import by_name, is_series, labels_of
from nnspec.trace import require_finite
from nnspec.typing import Array


class Dataset(NamedTuple):
    input: Array
    target: Array

    @staticmethod
    def checked(network: BaseNetwork, x: Any, target: Any, like: tuple[Any, Any] | None = None) -> "Dataset":
        """`like` is an earlier input and target, whose labels serve where the spec has no names."""
        if target is None:
            raise InputError("training needs a target for each row; give one")
        if like and not network.input_names:
            x = by_name(x, labels_of(like[0]), "input")
        if like and not network.output_names and not is_series(like[1]) and not is_series(target):
            target = by_name(target, labels_of(like[1]), "target")
        rows = network.input_rows(x)[0]
        found = Dataset(rows, network.target_rows(target, len(rows)))
        require_finite(found._asdict(), network.names)
        return found

    def take(self, indices: Array) -> "Dataset":
        return Dataset(self.input.take(indices, axis=0), self.target.take(indices, axis=0))


def shuffled(count: int, seed: int, purpose: str) -> Array:
    """Row numbers, sorted by the draws of a stream of their own."""
    return np.argsort(seeded.integers(seeded.stream_key(seed, f"train.{purpose}"), count), kind="stable")


def hold_out(rows: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset | None]:
    """The rows to train on, and a seeded `fraction` of them to validate on."""
    if not fraction:
        return rows, None
    count = len(rows.input)
    held = max(1, round(count * fraction))
    if held >= count:
        raise InputError(f"a validation share of {fraction:g} leaves none of the {count} row(s) to train on")
    order = shuffled(count, seed, "validation")
    return rows.take(np.sort(order[held:])), rows.take(np.sort(order[:held]))


def accuracy(network: BaseNetwork, output: Array, target: Array) -> float | None:
    """The share of right answers, where the targets are classes: one-hot rows, or zeros and ones."""
    output, target = output.reshape(len(output), -1), target.reshape(len(target), -1)
    if not ((target == 0) | (target == 1)).all():
        return None
    if (
        target.shape[1] > 1
        and network.spec.loss != "binary_cross_entropy"
        and (target.sum(axis=1) == 1).all()
    ):
        return float(np.mean(output.argmax(axis=1) == target.argmax(axis=1)))
    half = np.log(0.5) if network.layers[-1].layer.activation.type == "log_softmax" else 0.5
    return float(np.mean((output > half) == target))
