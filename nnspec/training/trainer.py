"""The training loop."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nnspec.arrays import in_one_array
from nnspec.backends import Runner
from nnspec.editing import plain_spec
from nnspec.errors import InputError, SpecError
from nnspec.ir.names import LOSS, ROW_COUNT, gradient_of
from nnspec.layers.fields import numbers
from nnspec.network import BaseNetwork
from nnspec.spec.recipe import Optimizer, Recipe
from nnspec.trace import MeanLoss
from nnspec.training.data import Dataset, accuracy, hold_out, shuffled
from nnspec.training.freezing import unfrozen, written_out
from nnspec.training.optimizers import optimizer
from nnspec.typing import Array, Shape

N = TypeVar("N", bound=BaseNetwork)

_RUNAWAY = 1e6
"""A loss this many times that of the untrained network has diverged, even if it is still finite."""


@dataclass(frozen=True)
class Epoch:
    """One pass over the rows. Loss and accuracy are those met on the way, and in the last one the result's."""

    number: int
    epochs: int
    loss: float
    accuracy: float | None
    validation_loss: float | None = None
    validation_accuracy: float | None = None

    def __str__(self) -> str:
        text = f"loss {self.loss:.4g}"
        if self.accuracy is not None:
            text += f", accuracy {self.accuracy:.1%}"
        if self.validation_loss is not None:
            text += f"; validation {self.validation_loss:.4g}"
        if self.validation_accuracy is not None:
            text += f", {self.validation_accuracy:.1%}"
        return text


def train(
    network: N,
    x: Any,
    target: Any,
    settings: Mapping[str, Any],
    validation_rows: tuple[Any, ...] | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> N:
    """A network with fitted, explicit weights. `settings` override the spec's `train:`, except where `None`."""
    recipe, seed = _recipe(network, settings), network.spec.seed or 0
    rows = Dataset.checked(network, x, target)
    if validation_rows is None:
        rows, held = hold_out(rows, recipe.validation, seed)
    elif len(validation_rows) == 2:
        held = Dataset.checked(network, validation_rows[0], validation_rows[1], like=(x, target))
    else:
        raise InputError("validation is a share of the rows, or a pair of other rows and their targets")

    fit = _Fit(network.sized_for(rows), recipe, rows)
    untrained = fit.score(rows)[0]
    if not math.isfinite(untrained):
        raise InputError("the loss overflows before the first step; scale the input and the target down")
    for number in range(1, recipe.epochs + 1):
        loss, right = fit.epoch(shuffled(rows.rows, seed, f"epoch{number}"))
        if number == recipe.epochs:  # The last step of all has no later batch to show what it did.
            loss, right = fit.score(rows)
        if not (loss <= _RUNAWAY * max(untrained, 1.0) and np.isfinite(fit.parameters).all()):
            raise InputError(
                f"training diverged in epoch {number}: the loss went from {untrained:.4g} to {loss:.4g}; "
                f"try a lower rate, such as {recipe.learning_rate / 10:g}, or normalize the input"
            )
        if on_epoch:
            on_epoch(Epoch(number, recipe.epochs, loss, right, *(fit.score(held) if held else ())))
    return _trained(network, recipe, fit.weights)


class _Fit:
    """Weights that change, and the runners that read them in place."""

    def __init__(self, network: BaseNetwork, recipe: Recipe, rows: Dataset) -> None:
        count = rows.rows
        self._network, self._rows, self._batch = network, rows, min(recipe.batch, count)
        trained = {name: network.weights[name] for name in unfrozen(network, recipe.freeze)}
        self.parameters, live = in_one_array(trained, network.dtype)
        self.weights = {**network.weights, **live}
        like_gradients = {gradient_of(name): array for name, array in trained.items()}
        self._totals, gradients = in_one_array(like_gradients, np.dtype(np.float64))
        self._update = optimizer(recipe, self.parameters)

        self._scored = (LOSS, *(output.name for output in network.names.outputs if output.loss))
        self._forward: dict[tuple[Shape, ...], Runner] = {}
        backward = network.new_runner(self.weights, tuple(rows), (*self._scored, *gradients))
        self._work = recipe.epochs * math.ceil(count / self._batch), recipe.epochs * count
        backward.expect(*self._work)
        batch_sizes = np.minimum(self._batch, count - np.arange(count) // self._batch * self._batch)
        self._shuffled = Dataset({name: np.empty_like(array, order="C") for name, array in rows.items()})
        self._found = backward.program.new_outputs(count)
        arrays = {
            **self._shuffled,
            ROW_COUNT: batch_sizes.astype(network.dtype),
            **self._found,
            **gradients,
        }
        self._add_gradients = backward.bind(arrays, self._batch)

    def epoch(self, order: Array) -> tuple[float, float | None]:
        for name, source in self._rows.items():
            source.take(order, axis=0, out=self._shuffled[name], mode="clip")
        with np.errstate(all="ignore"):
            for start in range(0, len(order), self._batch):
                self._totals.fill(0)
                self._add_gradients(start, min(start + self._batch, len(order)))
                self._update(self._totals.astype(self.parameters.dtype, copy=False))
        return self._figures(self._found, self._shuffled)

    def score(self, rows: Dataset) -> tuple[float, float | None]:
        """Validation rows may have a length of their own."""
        if (shapes := tuple(array.shape[1:] for array in rows.values())) not in self._forward:
            network = self._network.sized_for(rows)
            self._forward[shapes] = network.new_runner(self.weights, tuple(rows), self._scored)
            self._forward[shapes].expect(*self._work)  # It needs few kernels beyond those of the way back.
        return self._figures(self._forward[shapes].run(rows, rows.rows), rows)

    def _figures(self, found: Mapping[str, Array], rows: Dataset) -> tuple[float, float | None]:
        return float(MeanLoss().add(found[LOSS]).value), accuracy(self._network, found, rows)


def _recipe(network: BaseNetwork, settings: Mapping[str, Any]) -> Recipe:
    own = network.spec.train or Recipe()
    changes = {key: value for key, value in settings.items() if value is not None}
    if changes.get("optimizer") == own.optimizer.type:
        del changes["optimizer"]  # Naming it again keeps its options.
    if "momentum" in changes:
        rule = changes.get("optimizer", own.optimizer)
        if isinstance(rule, Optimizer):
            rule = rule.written()
        options = rule if isinstance(rule, dict) else {"type": rule}
        changes["optimizer"] = {**options, "momentum": changes.pop("momentum")}
    try:
        recipe = network.spec.replace(train=own.written() | changes).train
    except SpecError as error:
        raise InputError(str(error)) from None
    assert recipe
    plain = written_out(network, recipe.freeze)
    return recipe if plain == recipe.freeze else recipe.model_copy(update={"freeze": plain})


def _trained(network: N, recipe: Recipe, weights: Mapping[str, Array]) -> N:
    """The network with these weights. A record keeps its rows, and gets the values that they now give."""
    values = {name: numbers(array) for name, array in weights.items()}
    trained = network.derive(plain_spec(network, values, train=recipe, init=None, record=None))
    if network.record is None:
        return trained
    given = {name: rows for name, rows in network.record.items() if network.names[name].is_given}
    outputs = [output.name for output in network.names.outputs]
    record = trained.replay(given, dict.fromkeys([*network.record, *outputs]))
    return trained.derive(trained.spec.replace(record=dict(record)))
