"""A mistake as a change to one layer of a program: to some of its steps, or to the way that it lowers itself."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnspec.checks.compare.slicing import on_buffers, read_by
from nnspec.compiler.graph import Node
from nnspec.errors import LimitError, SpecError
from nnspec.ir.builder import Builder
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import LOSS, OUT
from nnspec.ir.program import Program, needed
from nnspec.ir.steps import Origin, Scan, Step, operations
from nnspec.layers.integers.fields import Quantization
from nnspec.layers.layer import Context, Layer
from nnspec.layers.lowering import lower_layer
from nnspec.typing import Array


class Rewriter(Builder):
    """Builds what stands in for a step."""

    def __init__(self, program: Program) -> None:
        super().__init__(Origin(LOSS), program.dtype)
        self.constants = dict(program.constants)
        self.originals: dict[Buffer, Buffer] = {}
        """For each changed constant, the one that it stands for."""


Rewrite = Callable[[Rewriter, Step], None]
"""It is shown each step of its layer, and builds what is to replace it. If it builds nothing, the step stays."""
Lower = Callable[[Context, Layer, list[View]], View]


class Variant(NamedTuple):
    """The layer lowered anew. `lower` wraps the usual way: it may change the fields, the inputs or the result."""

    node: Node
    lower: Callable[[Lower, Context, Any, list[View]], View]
    activates: bool = True
    rounding: str | None = None
    given: Sequence[Quantization | None] = ()
    """What the integers of its inputs stand for."""


@dataclass(frozen=True, eq=False)
class Mutation:
    layer: str
    cause: str
    detail: str
    change: Rewrite | Variant
    aspect: str
    """What it changes in its layer. Two mutations cannot change the same."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    number: float = 0.0
    with_number: "Callable[[float], Mutation] | None" = None
    """The same mutation with another slope, scale or epsilon in place of `number`."""
    is_rare: bool = False
    """Whether it is tried beside another mistake only once that one has mended most of what was wrong."""
    inputs: Mapping[str, View] = field(default_factory=dict)
    """What it reads beside the program's own inputs, such as values of the row before."""

    @property
    def is_unlikely(self) -> bool:
        """Whether it is one of so many that each is far-fetched."""
        return self.is_rare or self.cause == "wrong_activation"


def mutated(program: Program, mutations: Sequence[Mutation]) -> Program:
    """A mutation that needs values which the program does not have changes nothing."""
    if not mutations:
        return program
    rewrites, variants, inputs = defaultdict(list), defaultdict(list), dict(program.inputs)
    for mutation in mutations:
        inputs |= mutation.inputs
        if isinstance(mutation.change, Variant):
            variants[mutation.layer].append(mutation.change)
        else:
            rewrites[mutation.layer].append(mutation.change)
    program = replace(program, inputs=inputs)
    for own in variants.values():
        program = _lowered_anew(program, own)
    rewriter = Rewriter(program)

    def rewritten(step: Step, rewrite: Rewrite) -> list[Step]:
        rewriter.origin, rewriter.steps = step.origin, []
        rewrite(rewriter, step)
        return rewriter.steps or [step]

    steps = []
    for step in program.steps:
        made = [step]
        for rewrite in rewrites.get(step.origin.layer, ()):
            made = [new for old in made for new in rewritten(old, rewrite)]
        steps += made
    return replace(program, steps=steps, constants=rewriter.constants)


def _lowered_anew(program: Program, variants: Sequence[Variant]) -> Program:
    node = variants[0].node
    first = next((at for at, step in enumerate(program.steps) if step.origin.layer == node.name), None)
    if first is None:
        return program
    slots = node.slots.values()
    context = Context(node.name, program.dtype, "in_out" if any(s.transposed for s in slots) else "out_in")
    context.ties, context.has_free_lengths = dict(node.slots), any(s.shape == (1,) for s in slots)
    lower: Lower = _as_usual
    if is_integer := bool(node.layer.quantized):
        context.ties, context.rounding, lower = (
            {},
            variants[0].rounding,
            partial(_on_integers, variants[0].given),
        )
    for variant in variants:
        lower = partial(variant.lower, lower)
    try:
        result = lower(context, node.layer, list(node.inputs))
    except (SpecError, LimitError):  # No port can be like that.
        return program
    is_whole = is_integer or node.layer.has_own_activation or not all(each.activates for each in variants)
    out = node.out if is_whole else node.before_activation
    context.copy(result, out=out.reshape(result.shape))
    parts = {
        view.buffer: node.parts[part].buffer
        for part, view in context.parts.items()
        if part in node.parts and view.size == node.parts[part].size
    }
    # The old steps stay for as long as they are needed: gradients read the values inside a layer.
    rest = _without_writers(program.steps[first:], {out.buffer, *parts.values()})
    steps = [*program.steps[:first], *(on_buffers(step, parts) for step in context.steps), *rest]
    given, wanted = ({view.buffer for view in ends.values()} for ends in (program.inputs, program.outputs))
    changed = replace(
        program, steps=needed(steps, given, wanted), constants={**program.constants, **context.constants}
    )
    return changed if wanted <= available(changed) else program


def _as_usual(context: Context, layer: Layer, inputs: list[View]) -> View:
    return layer.lower(context, inputs)


def _on_integers(
    given: Sequence[Quantization | None], context: Context, layer: Layer, inputs: list[View]
) -> View:
    lower_layer(layer, context, inputs, given)
    for name, slot in context.slots.items():
        values = layer.given_parameters()[name]
        context.constants[slot.view.buffer] = np.resize(0 if values is None else values, slot.shape)
    return context.parts.pop(OUT)


def _without_writers(steps: Iterable[Step], buffers: set[Buffer]) -> Iterable[Step]:
    for step in steps:
        if kept := tuple(each for each in operations([step]) if each.out.buffer not in buffers):
            yield step._replace(body=kept) if isinstance(step, Scan) else step


def available(program: Program) -> set[Buffer]:
    """All that the program is given or computes."""
    given = (view.buffer for view in program.inputs.values())
    return {*given, *program.constants, *(step.out.buffer for step in operations(program.steps))}


def substitute(old: Step, new: Step, rewriter: Rewriter, step: Step) -> None:
    if step == old:
        rewriter.steps.append(new)


def each_operation(rewrite: Rewrite) -> Rewrite:
    """The same rewrite, which is shown the operations inside a scan too."""

    def inside(rewriter: Rewriter, step: Step) -> None:
        if not isinstance(step, Scan):
            rewrite(rewriter, step)
            return
        with rewriter.scan():
            for operation in step.body:
                count = len(rewriter.steps)
                rewrite(rewriter, operation)
                if len(rewriter.steps) == count:
                    rewriter.steps.append(operation)

    return inside


def changing(constants: Sequence[Buffer], change: Callable[[Array], Array]) -> Rewrite:
    """Give steps changed copies of some constants. Another layer that shares them keeps the right ones."""

    def rewrite(rewriter: Rewriter, step: Step) -> None:
        changed = {}
        for buffer in read_by([step]):
            if (original := rewriter.originals.get(buffer, buffer)) in constants:
                values = rewriter.constants[buffer]
                changed[buffer] = rewriter.constant(np.ravel(change(values)).reshape(values.shape)).buffer
                rewriter.originals[changed[buffer]] = original
        if changed:
            rewriter.steps.append(on_buffers(step, changed))

    return rewrite
