"""Mistakes in the numbers that a layer holds."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Mutation, changing
from nnspec.checks.compare.precision import HALVES, to_bits
from nnspec.ir.steps import Map, operations
from nnspec.typing import Array, Shape

_OFFSET_FIELDS = ("bias", "beta", "shift")
_USUAL_EPSILONS = (1e-3, 1e-5, 0.0, 1e-6, 1e-4, 1e-2, 1e-7, 1e-8, 1e-12)


def rearranged(suspect: Suspect) -> Iterator[Mutation]:
    matrices = {field: slot for field, slot in suspect.slots.items() if field.endswith("weights")}
    if len(matrices) > 1 and all(len(slot.shape) == 2 for slot in matrices.values()):
        rewrite = changing([slot.view.buffer for slot in matrices.values()], partial(read_as, (1, 0)))
        detail = "all its matrices are read with rows and columns swapped"
        yield Mutation(suspect.node.name, "transposed_weights", detail, rewrite, "matrices")
    for field, slot in matrices.items():
        for cause, how, change in rearrangements(slot.shape, field):
            yield Mutation(suspect.node.name, cause, how, changing([slot.view.buffer], change), field + cause)


def rearrangements(shape: Shape, field: str) -> Iterator[tuple[str, str, Callable[[Array], Array]]]:
    kernel = tuple(range(2, len(shape)))
    orders = {(1, 0, *kernel): "with rows and columns swapped"} if len(shape) > 1 else {}
    if kernel:
        flips = {kernel: "as in a true convolution"}
        flips |= {(2,): "top to bottom", (3,): "left to right"} if len(kernel) == 2 else {}
        for axes, how in flips.items():
            yield "flipped_kernel", f"the kernel is flipped {how}", partial(np.flip, axis=axes)
        orders = {
            (0, 1, *kernel[::-1]): "with the kernel's rows and columns swapped",
            (1, 0, *kernel): "with filters and channels swapped",
            (*kernel, 1, 0): "as (kernel, channels, filters)",
            (0, *kernel, 1): "as (filters, kernel, channels)",
        }
    for order, how in orders.items():
        if reorders(shape, order):
            yield "transposed_weights", f"the {field} are read {how}", partial(read_as, order)
            if any(shape[axis] != n for axis, n in zip(order, shape, strict=True)) or len(shape) > 2:
                yield "transposed_weights", f"the {field} are stored {how}", partial(np.transpose, axes=order)


def reorders(shape: Shape, order: Shape) -> bool:
    long = [axis for axis in order if shape[axis] > 1]
    return long != sorted(long)


def read_as(order: Shape, values: Array) -> Array:
    """The values' memory, taken to hold the axes in another order."""
    return values.reshape([values.shape[axis] for axis in order]).transpose(np.argsort(order))


def offsets(suspect: Suspect) -> Iterator[Mutation]:
    groups = {f: [slot.view.buffer] for f, slot in suspect.slots.items() if f.endswith(_OFFSET_FIELDS)}
    if len(groups) > 1:
        groups["bias of each part"] = [buffer for (buffer,) in groups.values()]
    for field, buffers in groups.items():
        mutation = partial(Mutation, suspect.node.name, aspect=field)
        yield mutation("missing_bias", f"the {field} is not added", changing(buffers, np.zeros_like))
        twice = changing(buffers, lambda values: 2 * values)
        yield mutation("double_bias", f"the {field} is added twice", twice, is_rare=True)


def epsilons(suspect: Suspect) -> Iterator[Mutation]:
    maps = [s for s in operations(suspect.steps) if isinstance(s, Map) and "epsilon" in s.formula.arguments]
    buffers = [step.operands[step.formula.arguments.index("epsilon")].buffer for step in maps]
    layer, own = suspect.node.name, suspect.options.get("epsilon")

    def with_epsilon(epsilon: float) -> Mutation:
        rewrite = changing(buffers, partial(np.full_like, fill_value=epsilon))
        detail, facts = f"epsilon is {epsilon:g} in place of {own:g}", {"epsilon": epsilon}
        return Mutation(layer, "wrong_epsilon", detail, rewrite, "epsilon", facts, epsilon, with_epsilon)

    if buffers and own is not None:
        yield from (with_epsilon(epsilon) for epsilon in _USUAL_EPSILONS if epsilon != own)


def narrowed(suspect: Suspect) -> Iterator[Mutation]:
    every = [slot.view.buffer for slot in suspect.slots.values()]
    matrices = [slot.view.buffer for field, slot in suspect.slots.items() if field.endswith("weights")]
    groups = {"parameters": every} | ({"weights": matrices} if matrices != every else {})
    for what, buffers in groups.items():
        for name, bits in HALVES.items() if buffers else ():
            detail, rewrite = f"the {what} are rounded to {name}", changing(buffers, partial(to_bits, bits))
            yield suspect.rare("low_precision", detail, rewrite, "precision")
