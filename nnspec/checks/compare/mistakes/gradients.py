"""The usual slips of backpropagation."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nnspec.checks.compare.mistakes.activations import in_place_of
from nnspec.checks.compare.mistakes.parameters import rearrangements
from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Mutation, Rewrite, Rewriter, available, changing, substitute
from nnspec.ir.memory import View
from nnspec.ir.names import OUT, PRE, gradient_of, qualified
from nnspec.ir.steps import Map, RowSum, Scatter, Step, with_views
from nnspec.layers.activation import Activation
from nnspec.numerics import basic
from nnspec.numerics.activations import ELEMENTWISE

_DERIVATIVES = {name: formula.gradients[0] for name, (formula, _) in ELEMENTWISE.items()}
_DERIVATIVE = "the derivative of "

_Rule = Callable[[Rewriter, View, View, View], View]
"""The gradient before an activation, from that after it and from the values before and after it."""

_SHORTCUTS: dict[str, tuple[str, _Rule]] = {
    "sigmoid": ("a·(1 − a)", lambda s, dy, x, y: s.map(_DERIVATIVES["sigmoid"], dy, y, x)),
    "tanh": ("1 − a²", lambda s, dy, x, y: s.map(_DERIVATIVES["tanh"], dy, y, x)),
    "neither": ("1 − a", lambda s, dy, x, y: s.map(basic.multiply, dy, s.map(basic.subtract, 1.0, y))),
}
"""Derivatives in terms of the activation's value a, which are taken for each other."""


def _is_derivative(suspect: Suspect, step: Step) -> bool:
    own = _DERIVATIVES.get(suspect.node.layer.activation.type)
    return isinstance(step, Map) and step.origin.part == "activation" and step.formula is own


def _by_rule(suspect: Suspect, rule: _Rule) -> Rewrite:
    def rewrite(rewriter: Rewriter, step: Step) -> None:
        if isinstance(step, Map) and _is_derivative(suspect, step):
            dy, y, x = step.operands[:3]
            rewriter.copy(rule(rewriter, dy, x, y), out=step.out)

    return rewrite


def _at(activation: Activation, steps: Rewriter, dy: View, x: View, y: View | None = None) -> View:
    """dy times the derivative at x, where the activation's value is y."""
    y = y or activation.lower(steps, x)
    return steps.map(_DERIVATIVES[activation.type], dy, y, x, *activation.options.values())


def derivatives(suspect: Suspect) -> Iterator[Mutation]:
    def change(other: Activation) -> Rewrite:
        return _by_rule(suspect, lambda steps, dy, x, y: _at(other, steps, dy, x))

    if any(_is_derivative(suspect, step) for step in suspect.steps):
        yield from in_place_of(suspect.node, suspect.node.layer.activation, _DERIVATIVES, change, _DERIVATIVE)


def misplaced_derivatives(suspect: Suspect) -> Iterator[Mutation]:
    if not any(_is_derivative(suspect, step) for step in suspect.steps):
        return
    node, own = suspect.node, suspect.node.layer.activation
    at, subject = partial(_at, own), f"{_DERIVATIVE}{own}"
    rules: dict[str, _Rule] = {
        f"{subject} is taken at the value after it, in place of that before": lambda s, dy, x, y: at(
            s, dy, y
        ),
        f"{subject} is worked out from the value before it, where its formula wants that after": (
            lambda s, dy, x, y: at(s, dy, x, x)
        ),
        f"{subject} is taken at the gradient, in place of the layer's value": lambda s, dy, x, y: at(
            s, dy, dy
        ),
        f"{subject} is taken at the negated value, so its mask is inverted": (
            lambda s, dy, x, y: at(s, dy, s.map(basic.negate, x))
        ),
        f"{subject} is applied twice": lambda s, dy, x, y: at(s, at(s, dy, x, y), x, y),
        f"{subject} is not multiplied by the gradient after it": lambda s, dy, x, y: at(
            s, s.constant(1.0), x, y
        ),
        f"{own} itself stands in place of its derivative": lambda s, dy, x, y: s.map(basic.multiply, dy, y),
    }
    if own.type in _SHORTCUTS:
        rules |= {
            f"{subject} is taken as {text}": rule
            for name, (text, rule) in _SHORTCUTS.items()
            if name != own.type
        }
    source = node.inputs[0] if node.inputs else None
    if source and source.shape == node.shape and source.buffer in available(suspect.program):
        rules[f"{subject} is taken at the layer's input"] = lambda s, dy, x, y: at(s, dy, source)
    for detail, rule in rules.items():
        yield Mutation(
            node.name, "wrong_activation", detail, _by_rule(suspect, rule), f"{_DERIVATIVE}activation"
        )


def softmaxes(suspect: Suspect) -> Iterator[Mutation]:
    """A softmax has no derivative of one cell, and a cross-entropy's gradient already goes through its activation."""
    node, own, known = suspect.node, suspect.node.layer.activation, available(suspect.program)
    dx, dy = (suspect.slicer.views.get(gradient_of(qualified(node.name, part))) for part in (PRE, OUT))
    if (
        own.type not in ("softmax", "sigmoid")
        or not (dx and dy)
        or node.before_activation.buffer not in known
    ):
        return

    def mutation(cause: str, detail: str, start: View | None, diagonal: bool) -> Mutation:
        def rewrite(rewriter: Rewriter, step: Step) -> None:
            if isinstance(step, Map) and step.out.buffer is dx.buffer:
                found = start or rewriter.map(step.formula, *step.operands).reshape(node.shape)
                y = own.lower(rewriter, node.before_activation)
                found = rewriter.map(_DERIVATIVES["sigmoid"], found, y, y) if diagonal else found
                rewriter.copy(found, out=dx)

        return Mutation(node.name, cause, detail, rewrite, f"{_DERIVATIVE}activation")

    if dy.buffer not in known:
        detail = (
            f"the loss's gradient already goes through the {own.type}, but is multiplied by a·(1 − a) again"
        )
        yield mutation("wrong_activation", detail, None, diagonal=True)
    elif own.type == "softmax":
        yield mutation("missing_activation", f"{_DERIVATIVE}softmax is not applied", dy, diagonal=False)
        detail = f"{_DERIVATIVE}softmax is taken as a·(1 − a), without the terms of the other values"
        yield mutation("wrong_activation", detail, dy, diagonal=True)


def weights(suspect: Suspect) -> Iterator[Mutation]:
    for field, slot in suspect.slots.items():
        for cause, how, change in rearrangements(slot.shape, field) if field.endswith("weights") else ():
            rewrite = partial(_backward, changing([slot.view.buffer], change))
            yield Mutation(suspect.node.name, cause, f"on the way back, {how}", rewrite, f"backward {cause}")


def early_updates(suspect: Suspect) -> Iterator[Mutation]:
    """Weights that have taken their step before the gradient has gone back through them."""
    slot = suspect.slots.get("weights")
    if not slot or (gradient := suspect.judge.dumped(gradient_of(slot.name))) is None:
        return

    def with_rate(rate: float) -> Mutation:
        rewrite = partial(
            _backward, changing([slot.view.buffer], lambda w: w.ravel() - rate * gradient.sum(0))
        )
        detail = f"the weights are updated, at a rate of {rate:g}, before the gradient goes back through them"
        return suspect.rare("update_order", detail, rewrite, "update", number=rate, with_number=with_rate)

    yield from map(with_rate, (0.01, 0.1, 0.5, 1.0))


def _backward(rewrite: Rewrite, rewriter: Rewriter, step: Step) -> None:
    if step.origin.backward:
        rewrite(rewriter, step)


def of_parameter(suspect: Suspect) -> Iterator[Mutation]:
    """For a program that gives the gradient of one of the layer's parameters."""
    (result,), step, layer = suspect.program.outputs.values(), suspect.program.steps[-1], suspect.node.name
    if not isinstance(step, RowSum):
        return
    if len(sides := [n for n in result.shape if n > 1]) == 2:
        is_flat = all(view.is_whole for view in (step.out, *step.operands))
        matrix = with_views(step, lambda view: view.reshape(result.shape)) if is_flat else step
        strides = tuple(1 if stride == sides[1] else sides[0] for stride in matrix.out.strides)
        rewrite = partial(substitute, step, matrix._replace(out=matrix.out._replace(strides=strides)))
        yield Mutation(layer, "transposed_weights", "the gradient is transposed", rewrite, "gradient")

    def weighted(weight: View, rewriter: Rewriter, old: Step) -> None:
        if old == step:
            terms = rewriter.map(step.formula, *step.operands)
            rewriter.steps.append(
                RowSum(step.out, basic.multiply, (terms, weight.broadcast(terms.shape)), step.origin)
            )

    rows = np.arange(suspect.judge.rows)
    kinds = {
        "only the last row": rows == rows[-1],
        "only the first row": rows == 0,
        "all rows but the last": rows < rows[-1],
    }
    for which, kept in kinds.items() if len(rows) > 1 else ():
        inputs = suspect.given(which, kept[:, None].astype(float), View.new(which, (), suspect.program.dtype))
        detail, counted = f"the sum over the rows has {which}", partial(weighted, next(iter(inputs.values())))
        yield suspect.rare("dropped_term", detail, counted, "rows", inputs=inputs)


def lost_repeats(suspect: Suspect) -> Iterator[Mutation]:
    """The gradient of a table whose rows are assigned to, as by NumPy's `table[tokens] += gradient`."""
    step = next((step for step in suspect.steps if isinstance(step, Scatter) and step.indices), None)
    if not (step and (indices := step.indices)):
        return
    whole = View.of(indices.buffer, (indices.buffer.size,))
    tokens = suspect.replayed(whole)

    def weighted(kept: View, rewriter: Rewriter, old: Step) -> None:
        if old == step:
            terms = rewriter.map(step.formula, *step.arguments)
            rewriter.steps.append(step._replace(formula=basic.multiply, arguments=(terms, kept)))

    by_row = tokens + (tokens.max() + 1) * np.arange(len(tokens))[:, None]
    seen = {tokens.size}
    for where, keys in (("a row", by_row), ("the batch", tokens)):
        lasts = keys.size - 1 - np.unique(keys.ravel()[::-1], return_index=True)[1]
        if len(lasts) not in seen:
            seen.add(len(lasts))
            kept = np.isin(np.arange(keys.size), lasts).reshape(keys.shape)
            inputs = suspect.given(f"last uses in {where}", kept.astype(float), whole)
            detail = f"a token that is repeated in {where} gets only the gradient of its last use"
            rewrite = partial(weighted, indices.on(next(iter(inputs.values())).buffer))
            yield suspect.rare("dropped_term", detail, rewrite, "rows", inputs=inputs)
