"""What `rnn`, `lstm` and `gru` share: a cell that takes the steps of a sequence in turn, and keeps a state."""

from abc import abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.ir.names import OUT
from nnspec.layers import masking
from nnspec.layers.activation import Activation, ActivationField
from nnspec.layers.fields import Count, Flag, Text, choice
from nnspec.layers.layer import Context, Layer, Reference, References, listed
from nnspec.layers.model import Invalid
from nnspec.layers.parameter import Bias, FileReference, Parameter, SameAs
from nnspec.layers.wording import UNIT, Part, Placement, Recurrence, Wording
from nnspec.numerics import basic
from nnspec.numerics.activations import ELEMENTWISE
from nnspec.numerics.formula import Formula
from nnspec.numerics.piecewise import choose
from nnspec.typing import Shape


class Cell(NamedTuple):
    """What a kind's `advance` works with. Every value has the turns as its first axis."""

    steps: Context
    driven: View
    """W·x + bias, for all gates."""
    recurrent_weights: View
    recurrent_bias: View | None
    traced: Callable[[str], View]
    """Room for a value that the trace is to have under this name."""
    commit: Callable[..., View]
    """`commit(state, formula, *operands)` gives a state its next value, unless the step is masked."""

    def recur(self, weights: View, state: View, bias: View | None, out: View | None = None) -> View:
        return self.steps.dot(weights, state.repeat(len(state.shape) - 1, (1,)), bias, out=out)

    def with_recurrent_bias(self, driven: View, bias: View | None) -> View:
        """It does not depend on the state, so it joins the input's part before the turns begin."""
        return self.steps.map(basic.add, driven, bias) if bias else driven

    def activate(self, activation: Activation, x: View, out: View | None = None) -> View:
        return self.steps.map(ELEMENTWISE[activation.type][0], x, *activation.options.values(), out=out)


class Recurrent(Layer):
    since: ClassVar = 2
    has_own_activation: ClassVar = True
    parameter_fields: ClassVar = ("weights", "recurrent_weights", "bias", "recurrent_bias")
    reference_fields: ClassVar = ("state", "mask")
    gate_count: ClassVar[int] = 1
    states: ClassVar[Mapping[str, str]] = {"state": "last"}
    """The trace's name for each state at every step, and for that after the last."""

    activation: ActivationField = Activation.parse("tanh")
    units: Count | None = None
    keep: Annotated[str, choice("choice", "all", "last")] = "all"
    reverse: Flag = False
    state: References | None = None
    """What the state starts from, in place of zeros."""
    mask: Reference | None = None
    """A value for each step. Where it is 0, the step is skipped and the state stays."""
    weights: Parameter | None = None
    recurrent_weights: Parameter | None = None
    bias: Bias | None = None
    recurrent_bias: Bias = False

    @abstractmethod
    def advance(self, cell: Cell, before: Sequence[View]) -> None:
        """Add the steps from each state's value `before` a turn to its next, in one scan."""

    @abstractmethod
    def cell_wording(self, at: Placement) -> list[Part]:
        """What `advance` traces, in its order."""

    def sources(self, previous: str | None, known: Container[str]) -> tuple[str, ...]:
        if self.state is not None and len(self.starts) != len(self.states):
            fix = "the output and the cell, as in `state: [h, c]`" if len(self.states) > 1 else "one value"
            raise spec_error(f"{self.type} starts from {fix}", "state")
        return super().sources(previous, known)

    @property
    def starts(self) -> tuple[str, ...]:
        return listed(self.state)

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        if len(shapes[0]) < 2:
            raise spec_error(f"its input has shape {list(shapes[0])}, but it needs [steps, features]")
        for field in ("activation", "gate_activation"):
            if not getattr(self, field, self.activation).is_elementwise:
                raise spec_error("a cell's activation works on each value by itself", field)
        return self.model_copy(update={"units": self.units or self._units(context)})

    def _units(self, context: Context) -> int:
        if isinstance(self.recurrent_weights, np.ndarray) and self.recurrent_weights.ndim == 2:
            return int(min(self.recurrent_weights.shape))
        if isinstance(self.weights, np.ndarray) and self.weights.ndim == 2:
            return max(1, int(self.weights.shape[context.layout == "in_out"]) // self.gate_count)
        raise spec_error("its size is unknown; add units, or give the weights as matrices")

    def keeps_state(self, shapes: Sequence[Shape], step_axes: Sequence[int | None]) -> bool:
        if step_axes[0] != len(shapes[0]) - 2:
            return False
        if self.reverse:
            raise spec_error("it runs in reverse, so it needs the whole sequence")
        return True

    def lower(self, context: Context, inputs: list[View]) -> View:
        x, starts, units = inputs[0], inputs[1 : 1 + len(self.starts)], self.units or 0
        rows, shape, axis = self.gate_count * units, (*x.shape[:-1], units), len(x.shape) - 2
        weights = context.matrix("weights", rows, x.shape[-1])
        recurrent = context.matrix("recurrent_weights", rows, units)
        bias, recurrent_bias = (
            self.bias_for(context, field, weights) for field in ("bias", "recurrent_bias")
        )

        def in_turns(view: View) -> View:
            turned = view.move_axis(axis, 0)
            return turned.flip(0) if self.reverse else turned

        def traced(part: str) -> View:
            context.parts[part] = context.new(shape)
            return in_turns(context.parts[part])

        kept = _fitted(inputs[-1], (*x.shape[:-1], 1), "mask") if self.mask else None
        mask = kept and in_turns(kept)
        turns, one = x.shape[axis], (*x.shape[:axis], units)
        histories = {state: context.new((turns + 1, *one)) for state in self.states}
        for place, history in enumerate(histories.values()):
            start = _fitted(starts[place], one, "state") if starts else None
            if context.stream:
                context.stream.resume(context, history.at(0), start, final=history.at(turns))
            else:
                context.copy(start or 0.0, out=history.at(0))

        def commit(state: str, formula: Formula, *operands: View | float) -> View:
            out, history = traced(state), histories[state]
            new = context.map(formula, *operands, out=None if mask else out)
            if mask:
                context.map(choose, mask, new, history.narrow(0, 0, turns), out=out)
            context.copy(out, out=history.narrow(0, 1, turns))
            return out

        x = masking.defused(context, x, kept) if kept else x
        driven = in_turns(context.dot(weights, x.repeat(axis + 1, (1,)), bias))
        before = [history.narrow(0, 0, turns) for history in histories.values()]
        self.advance(Cell(context, driven, recurrent, recurrent_bias, traced, commit), before)
        for state, last in self.states.items():
            context.parts[last] = context.copy(in_turns(context.parts[state]).at(turns - 1))
        return context.parts["last"] if self.keep == "last" else context.parts.pop("state")

    def wording(self, at: Placement) -> Wording:
        parts = self.cell_wording(at)
        states = [next(part for part in parts if part.name == state) for state in self.states]
        for state, last in zip(states, self.states.values(), strict=True):
            formula = f"{state.symbol}, where the layer takes its last step"
            parts.append(
                Part(last, f"last {state.title}", f"{state.symbol}_last", formula, (UNIT,), is_drawn=False)
            )
        if self.keep == "last":
            parts.append(Part(OUT, "result", "a", "h_last", (UNIT,), is_drawn=False))
        else:
            parts = [part._replace(name=OUT) if part.name == "state" else part for part in parts]
        starts = at.sources[1 : 1 + len(self.starts)] or ["zeros"] * len(states)
        sentences = [
            f"It takes each step x of {at.sources[0]} in turn{', from the last to the first' * self.reverse}.",
            *(
                f"{state.symbol}_prev is the {state.title} of the turn before, and starts as {start}."
                for state, start in zip(states, starts, strict=True)
            ),
            "" if self.recurrent_bias is False else "d is the recurrent bias.",
            f"Where {at.sources[-1]} is 0, it skips the step." if self.mask else "",
        ]
        traits = {"reverse": self.reverse, "masked": self.mask, "keeps last": self.keep == "last"}
        return Wording(
            sentence=" ".join(filter(None, sentences)),
            stated=("units", "keep", "reverse", "state", "mask", "gates", "reset_after"),
            parts=parts,
            recurrence=Recurrence([state.symbol for state in states], self.reverse, bool(self.mask)),
            traits=[trait for trait, applies in traits.items() if applies],
            symbols={"weights": "W", "recurrent_weights": "U", "bias": "b", "recurrent_bias": "d"},
        )

    def sum_wording(self, at: Placement, gate: str = "", state: str = "h_prev", is_late: bool = False) -> str:
        """What a gate's activation takes. With `is_late`, r multiplies the recurrent sum and its bias."""
        w, u, b, d = (f"{symbol}_{gate}" if gate else symbol for symbol in "WUbd")
        driven, recurrent = (
            f"{x}·{m}" if at.layout == "in_out" else f"{m}·{x}" for m, x in ((w, "x"), (u, state))
        )
        bias, recurrent_bias = (
            "" if given is False else f" + {symbol}"
            for given, symbol in ((self.bias, b), (self.recurrent_bias, d))
        )
        if is_late:
            return f"r·({recurrent}{recurrent_bias}) + ({driven}{bias})"
        return f"{recurrent} + ({driven}{bias}{recurrent_bias})"


class Gated(Recurrent):
    """The gates' matrices are stacked, in the order that `gates` gives."""

    letters: ClassVar[str]
    """The gates in PyTorch's order."""
    other_letters: ClassVar[Mapping[str, str]]
    usual_orders: ClassVar[str]

    gates: Text | None = None
    gate_activation: ActivationField = Activation.parse("sigmoid")

    @model_validator(mode="after")
    def _check_gates(self) -> Self:
        if self.gates is not None and sorted(self._order) != sorted(self.letters):
            raise Invalid(
                f"must have each of the letters {self.letters} once; it is {self.usual_orders}", "gates"
            )
        is_given = (
            isinstance(given, np.ndarray | FileReference | SameAs)
            for given in self.given_parameters().values()
        )
        if self.gates is None and any(is_given):
            raise Invalid(
                f"the order of the gates in given weights is never guessed; add `gates`: {self.usual_orders}"
            )
        return self

    @property
    def _order(self) -> str:
        return "".join(self.other_letters.get(letter, letter) for letter in self.gates or self.letters)

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        """Seeded values that are written out need their order stated."""
        return super().with_parameters({**values, "gates": self.gates or self.letters} if values else values)

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        return super().resolved(context, shapes).model_copy(update={"gates": self._order})

    def options(self) -> dict[str, Any]:
        gate = self.gate_activation
        return super().options() | {
            "gate_activation": {"type": gate.type, **gate.options} if gate.options else gate.type
        }

    def wording(self, at: Placement) -> Wording:
        wording, order = super().wording(at), ", ".join(f"W_{gate}" for gate in self._order)
        return wording._replace(
            sentence=f"{wording.sentence} W is {order} in one stack, and each other parameter likewise.",
            stated=wording.stated + (() if self.gate_activation.options else ("gate_activation",)),
        )

    def gate_wording(self, at: Placement, gate: str, word: str) -> Part:
        formula = f"{self.gate_activation.type}({self.sum_wording(at, gate)})"
        return Part(f"{word}_gate", f"{word} gate", gate, formula)

    def part(self, stacked: View, letter: str, axis: int = -1) -> View:
        """One gate's share of a stack."""
        units = self.units or 0
        return stacked.narrow(axis % len(stacked.shape), self._order.index(letter) * units, units)


def _fitted(view: View, shape: Shape, field: str) -> View:
    """Axes of length 1 may come and go."""
    if [n for n in view.shape if n > 1] != [n for n in shape if n > 1]:
        needed = shape[:-1] if field == "mask" else shape
        raise spec_error(f"has shape {list(view.shape)}, but the layer needs {list(needed)}", field)
    return view.reshape(shape)
