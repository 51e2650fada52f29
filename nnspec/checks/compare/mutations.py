"""The usual mistakes of ports, each as a mutation of one layer's steps. They go by steps and fields, not by kind.

A new cause is a function that yields its mutations for a layer, listed in `mutations`.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from nnspec.checks.compare.slicing import on_buffers, read_by
from nnspec.compiler.graph import Node
from nnspec.ir.builder import Builder
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import LOSS, Entry
from nnspec.ir.program import Program
from nnspec.ir.steps import Map, Origin, RowSum, Step, operations, with_views
from nnspec.layers.activation import Activation
from nnspec.numerics import basic
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.typing import Array, Shape

_OFFSET_FIELDS = ("bias", "beta", "shift")
_USUAL_EPSILONS = (1e-3, 1e-5, 0.0, 1e-6, 1e-4, 1e-2, 1e-7, 1e-8, 1e-12)
_USUAL_OPTIONS = {"leaky_relu": (0.1, 0.2, 0.3), "hard_sigmoid": (0.2,)}


class Rewriter(Builder):
    """Builds what stands in for a step."""

    def __init__(self, program: Program) -> None:
        super().__init__(Origin(LOSS), program.dtype)
        self.constants = dict(program.constants)
        self.originals: dict[Buffer, Buffer] = {}
        """For each changed constant, the one that it stands for."""


Rewrite = Callable[[Rewriter, Step], None]
"""It is shown each step of its layer, and builds what is to replace it. If it builds nothing, the step stays."""


@dataclass(frozen=True, eq=False)
class Mutation:
    layer: str
    cause: str
    detail: str
    rewrite: Rewrite
    aspect: str
    """What it changes in its layer. Two mutations cannot change the same."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    number: float = 0.0
    with_number: "Callable[[float], Mutation] | None" = None
    """The same mutation with another slope or epsilon in place of `number`."""

    @property
    def is_unlikely(self) -> bool:
        """Whether it is one of so many of its kind that each is far-fetched."""
        return self.cause == "wrong_activation"


def mutated(program: Program, mutations: Iterable[Mutation]) -> Program:
    rewrites = defaultdict(list)
    for mutation in mutations:
        rewrites[mutation.layer].append(mutation.rewrite)
    if not rewrites:
        return program
    rewriter = Rewriter(program)

    def rewritten(step: Step, rewrite: Rewrite) -> list[Step]:
        rewriter.origin, rewriter.steps = step.origin, []
        rewrite(rewriter, step)
        return rewriter.steps or [step]

    steps = []
    for step in program.steps:
        own = [step]
        for rewrite in rewrites.get(step.origin.layer, ()):
            own = [new for old in own for new in rewritten(old, rewrite)]
        steps += own
    return replace(program, steps=steps, constants=rewriter.constants)


def mutations(program: Program, nodes: Iterable[Node], result: Entry) -> Iterator[Mutation]:
    """Those of the layers' steps in the program: on the way back, if its result is a gradient. Likelier ones first."""
    steps, backward = defaultdict(list), result.gradient_of is not None
    for step in program.steps:
        if step.origin.backward == backward:
            steps[step.origin.layer].append(step)
    forwards = (_parameters, _epsilons, _orders, _activations)
    backwards = (_derivatives, _backward_weights)
    for node in nodes:
        for causes in backwards if backward else forwards:
            yield from causes(node, steps[node.name])
    if result.kind == "parameter":
        yield from _transposed_gradient(program)


def _substitute(old: Step, new: Step, rewriter: Rewriter, step: Step) -> None:
    if step == old:
        rewriter.steps.append(new)


def _change(
    constants: Sequence[Buffer], change: Callable[[Array], Array], rewriter: Rewriter, step: Step
) -> None:
    """Give the step changed copies of some constants. Another layer that shares them keeps the right ones."""
    changed = {}
    for buffer in read_by([step]):
        if (original := rewriter.originals.get(buffer, buffer)) in constants:
            values = rewriter.constants[buffer]
            changed[buffer] = rewriter.constant(np.ravel(change(values)).reshape(values.shape)).buffer
            rewriter.originals[changed[buffer]] = original
    if changed:
        rewriter.steps.append(on_buffers(step, changed))


# Forwards


def _parameters(node: Node, steps: Sequence[Step]) -> Iterator[Mutation]:
    read = read_by(steps)
    for name, slot in node.slots.items():
        changed = partial(partial, _change, [slot.view.buffer])
        if slot.view.buffer in read and name == "weights":
            for cause, detail, change in _rearrangements(slot.shape):
                yield Mutation(node.name, cause, detail, changed(change), cause)
        elif slot.view.buffer in read and name in _OFFSET_FIELDS:
            yield Mutation(
                node.name, "missing_bias", f"the {name} is not added", changed(np.zeros_like), name
            )


def _rearrangements(shape: Shape) -> Iterator[tuple[str, str, Callable[[Array], Array]]]:
    kernel = tuple(range(2, len(shape)))
    orders = {(1, 0, *kernel): "with rows and columns swapped"}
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
        if _reorders(shape, order):
            yield "transposed_weights", f"the weights are read {how}", partial(_read_as, order)
            if any(shape[axis] != n for axis, n in zip(order, shape, strict=True)) or len(shape) > 2:
                yield "transposed_weights", f"the weights are stored {how}", partial(np.transpose, axes=order)


def _reorders(shape: Shape, order: Shape) -> bool:
    long = [axis for axis in order if shape[axis] > 1]
    return long != sorted(long)


def _read_as(order: Shape, values: Array) -> Array:
    """The values' memory, taken to hold the axes in another order."""
    return values.reshape([values.shape[axis] for axis in order]).transpose(np.argsort(order))


def _epsilons(node: Node, steps: Sequence[Step]) -> Iterator[Mutation]:
    maps = [s for s in operations(steps) if isinstance(s, Map) and "epsilon" in s.formula.arguments]
    buffers = [step.operands[step.formula.arguments.index("epsilon")].buffer for step in maps]
    own = getattr(node.layer, "epsilon", None)

    def with_epsilon(epsilon: float) -> Mutation:
        rewrite = partial(_change, buffers, partial(np.full_like, fill_value=epsilon))
        detail, facts = f"epsilon is {epsilon:g} in place of {own:g}", {"epsilon": epsilon}
        return Mutation(node.name, "wrong_epsilon", detail, rewrite, "epsilon", facts, epsilon, with_epsilon)

    if buffers and own is not None:
        yield from (with_epsilon(epsilon) for epsilon in _USUAL_EPSILONS if epsilon != own)


def _orders(node: Node, steps: Sequence[Step]) -> Iterator[Mutation]:
    """For a layer that only gives its values another shape: the other orders to take or to lay them in."""
    body = [step for step in steps if step.origin.part == "body"]
    if not (len(body) == len(node.inputs) == 1 and isinstance(step := body[0], Map)):
        return
    (before,) = node.inputs
    if step.formula is not basic.copy or not step.operands[0].is_whole or before.shape == node.shape:
        return
    for view, verb in ((before, "taken"), (step.out, "laid out")):
        axes = tuple(range(len(view.shape)))
        named = {(*axes[1:], 0): "channels last"}
        named.setdefault(axes[::-1], "column by column")
        for order in dict.fromkeys([*named, *itertools.islice(itertools.permutations(axes), 24)]):
            if _reorders(view.shape, order):
                turned = view.transpose(order)
                source = turned if view is before else before.reshape(turned.shape)
                out = step.out.reshape(turned.shape) if view is before else turned
                detail = f"the values are {verb} {named.get(order, f'in the axis order {list(order)}')}"
                rewrite = partial(_substitute, step, step._replace(out=out, operands=(source,)))
                yield Mutation(node.name, "flatten_order", detail, rewrite, "order", {"axes": list(order)})


def _activations(node: Node, steps: Sequence[Step]) -> Iterator[Mutation]:
    # Only the last step goes, because gradients read the values inside a softmax.
    def is_last(step: Step) -> bool:
        return isinstance(step, Map) and step.out.buffer is node.out.buffer

    def activate(activation: Activation, rewriter: Rewriter, step: Step) -> None:
        if is_last(step):
            rewriter.copy(activation.lower(rewriter, node.before_activation), out=node.out)

    if any(map(is_last, steps)) and not node.layer.has_own_activation:
        yield from _other_activations(node, Activation.defaults, activate)


def _other_activations(
    node: Node, names: Iterable[str], rewrite: Callable[[Activation, Rewriter, Step], None], prefix: str = ""
) -> Iterator[Mutation]:
    own = node.layer.activation

    def mutation(name: str, number: float | None = None) -> Mutation:
        other, aspect = _activation(name, number), f"{prefix}activation"
        if other.is_identity:
            detail = f"{prefix}{own} is not applied"
            return Mutation(node.name, "missing_activation", detail, partial(rewrite, other), aspect)
        detail = f"{prefix}{other} in place of {'no activation' if own.is_identity else own}"
        tune = partial(mutation, name) if other.options.keys() - {"axis"} else None
        facts = {"activation": name, **other.options}
        return Mutation(
            node.name, "wrong_activation", detail, partial(rewrite, other), aspect, facts, number or 0, tune
        )

    for name in names:
        defaults = Activation.defaults[name]
        numbers: list[float | None] = [*defaults.values(), *_USUAL_OPTIONS.get(name, ())] or [None]
        if "axis" in defaults:
            numbers = [None, *range(len(node.shape) - 1)]
        for number in numbers:
            if name != own.type or _activation(name, number).options != own.options:
                yield mutation(name, number)


@cache
def _activation(name: str, number: float | None) -> Activation:
    options = {} if number is None else dict.fromkeys(Activation.defaults[name], number)
    return Activation.parse({"type": name, **options})


# Backwards


def _backward_weights(node: Node, steps: Sequence[Step]) -> Iterator[Mutation]:
    def change_backward(change: Callable[[Array], Array], rewriter: Rewriter, step: Step) -> None:
        if step.origin.backward:
            _change([node.slots["weights"].view.buffer], change, rewriter, step)

    if (slot := node.slots.get("weights")) and slot.view.buffer in read_by(steps):
        for cause, detail, change in _rearrangements(slot.shape):
            rewrite = partial(change_backward, change)
            yield Mutation(node.name, cause, f"on the way back, {detail}", rewrite, f"backward {cause}")


def _transposed_gradient(program: Program) -> Iterator[Mutation]:
    """For a program that gives the gradient of a parameter, if that is a matrix."""
    (result,), step = program.outputs.values(), program.steps[-1]
    sides = [n for n in result.shape if n > 1]
    if not isinstance(step, RowSum) or len(sides) != 2:
        return
    is_flat = all(view.is_whole for view in (step.out, *step.operands))
    matrix = with_views(step, lambda view: view.reshape(result.shape)) if is_flat else step
    strides = tuple(1 if stride == sides[1] else sides[0] for stride in matrix.out.strides)
    rewrite = partial(_substitute, step, matrix._replace(out=matrix.out._replace(strides=strides)))
    yield Mutation(step.origin.layer, "transposed_weights", "the gradient is transposed", rewrite, "gradient")


def _derivatives(node: Node, steps: Sequence[Step]) -> Iterator[Mutation]:
    derivatives = {name: formula.gradients[0] for name, (formula, _) in ELEMENTWISE.items()}
    own = derivatives.get(node.layer.activation.type)

    def derive(activation: Activation, rewriter: Rewriter, step: Step) -> None:
        if isinstance(step, Map) and step.origin.part == "activation" and step.formula is own:
            dy, _, x = step.operands[:3]
            operands: list[View | float] = [
                dy,
                activation.lower(rewriter, x),
                x,
                *activation.options.values(),
            ]
            rewriter.map(derivatives[activation.type], *operands, out=step.out)

    if any(isinstance(step, Map) and step.formula is own for step in steps):
        yield from _other_activations(node, derivatives, derive, "the derivative of ")
