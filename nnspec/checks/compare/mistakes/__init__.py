"""The usual mistakes of ports. They go by a layer's steps and fields, and not by its kind.

A new cause is a function that yields its mutations for a `Suspect`, listed here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from nnspec.checks.compare.judge import Judge
from nnspec.checks.compare.mistakes import (
    activations,
    formulas,
    gradients,
    integers,
    orders,
    parameters,
    sequences,
    sums,
    updates,
    windows,
)
from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Mutation
from nnspec.checks.compare.slicing import Slicer, has_integers
from nnspec.ir.program import Program

_FORWARDS = (
    *(parameters.rearranged, parameters.offsets, parameters.epsilons, orders.reshapes, sums.skipped),
    *(sequences.gates, sequences.masks, sequences.scales, sequences.heads),
    *(windows.paddings, windows.strides, orders.channels),
    *(activations.others, activations.of_cells, activations.of_one_gate, activations.over_rows),
    *(sums.dropped_terms, sums.stale_sums, sums.undivided, sequences.stale_states, parameters.narrowed),
    *(formulas.others, windows.sizes, windows.runs, sequences.reset_biases, sequences.zeroed_scores),
    *(updates.in_place, updates.old_states),
)
_BACKWARDS = (
    gradients.derivatives,
    gradients.misplaced_derivatives,
    gradients.softmaxes,
    gradients.weights,
    gradients.early_updates,
)
_ON_INTEGERS = (
    integers.roundings,
    integers.rescalings,
    integers.parameters,
    orders.reshapes,
    windows.paddings,
    windows.strides,
    orders.channels,
)


def mistakes(slicer: Slicer, judge: Judge, program: Program, layers: Iterable[str]) -> Iterator[Mutation]:
    """Those of the layers' steps in the program: on the way back, if its result is a gradient. Likelier ones first."""
    (result,) = map(slicer.entries.__getitem__, program.outputs)
    steps, backward = defaultdict(list), result.gradient_of is not None
    for step in program.steps:
        if step.origin.backward == backward:
            steps[step.origin.layer].append(step)
    # After several layers of integers there is no telling how many mistakes would give the same.
    is_coarse = len(steps) > 1 and has_integers(program)
    for node in (slicer.nodes[layer] for layer in layers if layer in slicer.nodes):
        suspect = Suspect(node, steps[node.name], program, slicer, judge, is_alone=len(steps) == 1)
        usual: Iterable[Callable[[Suspect], Iterator[Mutation]]] = _BACKWARDS if backward else _FORWARDS
        if node.layer.quantized:
            usual = _ON_INTEGERS
        if is_coarse:
            usual = _ON_INTEGERS[:1] if node.layer.quantized else ()
        for causes in usual:
            yield from causes(suspect)
        if result.kind == "parameter" and result.owner == node.name:
            yield from gradients.of_parameter(suspect)
            yield from gradients.lost_repeats(suspect)
