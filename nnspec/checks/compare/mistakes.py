"""The usual mistakes, each as a change to a program. They go by a layer's steps and fields, not by its kind."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from nnspec.arrays import rounded
from nnspec.checks.compare.plan import Plan
from nnspec.compiler.graph import Node
from nnspec.ir.builder import Builder
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Map, Program, RowSum, Step
from nnspec.layers.activation import Activation
from nnspec.numerics import basic
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.typing import Array, Shape

_OFFSET_FIELDS = ("bias", "beta", "shift")
_USUAL_EPSILONS = (1e-3, 1e-5, 0.0, 1e-6, 1e-4, 1e-2, 1e-7, 1e-8, 1e-12)
_USUAL_OPTIONS = {"leaky_relu": (0.1, 0.2, 0.3), "hard_sigmoid": (0.2,)}


class Edits(Builder):
    """The changes that some mistakes make to a program."""

    def __init__(self, program: Program) -> None:
        super().__init__("mistake", program.dtype)
        self.constants = dict(program.constants)
        self.replacements: dict[int, Sequence[Step]] = {}
        """What stands for a step, by the step's `id`."""


@dataclass(frozen=True, eq=False)
class Mistake:
    layer: str
    cause: str
    detail: str
    edit: Callable[[Edits], None]
    part: str
    """What it changes in its layer. Two mistakes cannot change the same part."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    number: float = 0.0
    with_number: "Callable[[float], Mistake] | None" = None
    """The same mistake with another slope or epsilon in place of `number`."""

    @property
    def is_far_fetched(self) -> bool:
        """Whether it is one of so many of its kind that each is unlikely."""
        return self.cause == "wrong_activation"


def applied(program: Program, mistakes: Sequence[Mistake]) -> Program:
    if not mistakes:
        return program
    edits = Edits(program)
    for mistake in mistakes:
        mistake.edit(edits)
    steps = [new for step in program.steps for new in edits.replacements.get(id(step), (step,))]
    return replace(program, steps=steps, constants=edits.constants)


def forward_mistakes(plan: Plan, program: Program, layers: Iterable[str]) -> Iterator[Mistake]:
    present = set(map(id, program.steps))
    for node in (plan.nodes[name] for name in layers if name in plan.nodes):
        if id(plan.bodies[node.name][-1]) in present:
            yield from _parameters(node)
            yield from _epsilons(plan, node)
            yield from _orders(node, plan.bodies[node.name])
        if id(plan.activations[node.name][-1]) in present:
            yield from _activations(node, Activation.defaults, partial(_activate, plan, node))


def backward_mistakes(plan: Plan, program: Program, layers: Iterable[str]) -> Iterator[Mistake]:
    nodes = [plan.nodes[name] for name in layers if name in plan.nodes]
    by_weights = {node.slots["weights"].view.buffer: node for node in nodes if "weights" in node.slots}
    by_out = {node.out.buffer: node for node in nodes}
    derivatives = {formula.gradients[0] for formula, _ in ELEMENTWISE.values()}
    for step in (step for step in program.steps if id(step) not in plan.owners):
        if isinstance(step, Dot) and (node := by_weights.get(step.weights.buffer)):
            for cause, detail, change in _rearrangements(node.slots["weights"].shape):
                edit = partial(_reweigh, step, change)
                yield Mistake(node.name, cause, f"on the way back, {detail}", edit, f"backward {cause}")
        elif isinstance(step, RowSum) and sum(n > 1 for n in step.out.shape) == 2:
            major = max(stride for n, stride in zip(step.out.shape, step.out.strides, strict=True) if n > 1)
            strides = tuple(1 if s == major else step.out.size // major for s in step.out.strides)
            edit = partial(_substitute, step, step._replace(out=step.out._replace(strides=strides)))
            layer = step.out.buffer.name.partition(".")[0]
            yield Mistake(layer, "transposed_weights", "the gradient is transposed", edit, "gradient")
        elif isinstance(step, Map) and step.formula in derivatives and step.operands[1].buffer in by_out:
            node = by_out[step.operands[1].buffer]
            yield from _activations(node, ELEMENTWISE, partial(_derive, step), "the derivative of ")


def _substitute(old: Step, new: Step, edits: Edits) -> None:
    edits.replacements[id(old)] = [new]


def _change(buffer: Buffer, change: Callable[[Array], Array], edits: Edits) -> None:
    if (values := edits.constants.get(buffer)) is not None:
        edits.constants[buffer] = np.ascontiguousarray(change(values)).reshape(values.shape)


def _reweigh(step: Dot, change: Callable[[Array], Array], edits: Edits) -> None:
    (current,) = edits.replacements.get(id(step), [step])
    assert isinstance(current, Dot)
    other = edits.constant(edits.constants[current.weights.buffer]).buffer
    _change(other, change, edits)
    _substitute(step, step._replace(weights=step.weights.on(other)), edits)


def _parameters(node: Node) -> Iterator[Mistake]:
    for name, slot in node.slots.items():
        if name == "weights":
            for cause, detail, change in _rearrangements(slot.shape):
                yield Mistake(node.name, cause, detail, partial(_change, slot.view.buffer, change), cause)
        elif name in _OFFSET_FIELDS:
            edit = partial(_change, slot.view.buffer, np.zeros_like)
            yield Mistake(node.name, "missing_bias", f"the {name} is not added", edit, name)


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


def _epsilons(plan: Plan, node: Node) -> Iterator[Mistake]:
    steps = [step for step in node.steps if isinstance(step, Map) and "epsilon" in step.formula.arguments]
    buffers = [step.operands[step.formula.arguments.index("epsilon")].buffer for step in steps]
    own = getattr(node.layer, "epsilon", None)

    def with_epsilon(epsilon: float) -> Mistake:
        def edit(edits: Edits) -> None:
            edits.constants |= dict.fromkeys(buffers, rounded(np.array(epsilon), plan.graph.dtype))

        detail, facts = f"epsilon is {epsilon:g} in place of {own:g}", {"epsilon": epsilon}
        return Mistake(node.name, "wrong_epsilon", detail, edit, "epsilon", facts, epsilon, with_epsilon)

    if buffers and own is not None:
        yield from (with_epsilon(epsilon) for epsilon in _USUAL_EPSILONS if epsilon != own)


def _orders(node: Node, body: Sequence[Step]) -> Iterator[Mistake]:
    """For a layer that only gives its values another shape: the other orders to take or to lay them in."""
    step, before = body[0], node.inputs[0]
    is_copy = len(body) == 1 and isinstance(step, Map) and step.formula is basic.copy
    if not (is_copy and step.operands[0].is_whole and before.shape != node.shape):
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
                edit = partial(_substitute, step, Map(out, basic.copy, (source,)))
                yield Mistake(node.name, "flatten_order", detail, edit, "order", {"axes": list(order)})


def _activations(
    node: Node, names: Iterable[str], edit: Callable[[Activation, Edits], None], prefix: str = ""
) -> Iterator[Mistake]:
    own = node.layer.activation

    def mistake(name: str, number: float | None = None) -> Mistake:
        other, part = _activation(name, number), f"{prefix}activation"
        if name == "identity":
            detail = f"{prefix}{own} is not applied"
            return Mistake(node.name, "missing_activation", detail, partial(edit, other), part)
        detail = f"{prefix}{other} in place of {'no activation' if own.is_identity else own}"
        tune = partial(mistake, name) if other.options.keys() - {"axis"} else None
        facts = {"activation": name, **other.options}
        return Mistake(
            node.name, "wrong_activation", detail, partial(edit, other), part, facts, number or 0, tune
        )

    for name in names:
        defaults = Activation.defaults[name]
        numbers: list[float | None] = [*defaults.values(), *_USUAL_OPTIONS.get(name, ())] or [None]
        if "axis" in defaults:
            numbers = [None, *range(len(node.shape) - 1)]
        for number in numbers:
            if name != own.type or _activation(name, number).options != own.options:
                yield mistake(name, number)


@cache
def _activation(name: str, number: float | None) -> Activation:
    options = {} if number is None else dict.fromkeys(Activation.defaults[name], number)
    return Activation.parse({"type": name, **options})


def _activate(plan: Plan, node: Node, activation: Activation, edits: Edits) -> None:
    edits.steps = []
    edits.copy(activation.lower(edits, plan.views[f"{node.name}.pre"]), out=node.out)
    # Only the last step goes, because gradients read the values inside a softmax.
    edits.replacements[id(plan.activations[node.name][-1])] = edits.steps


def _derive(step: Map, activation: Activation, edits: Edits) -> None:
    edits.steps = []
    dy, _, x = step.operands[:3]
    formula = ELEMENTWISE[activation.type][0]
    operands: list[View | float] = [dy, activation.lower(edits, x), x, *activation.options.values()]
    edits.map(formula.gradients[0], *operands, out=step.out)
    edits.replacements[id(step)] = edits.steps
