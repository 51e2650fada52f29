"""The one table of a network's names: its inputs and outputs, its parameters, and all that a trace can hold.

Only this module puts a name together or takes one apart. Everything else looks it up.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from nnspec.arrays import rounded
from nnspec.ir.memory import View
from nnspec.typing import Array, DType, Shape

INPUT, OUTPUT, TARGET, LOSS = "input", "output", "target", "loss"
PRE, OUT = "pre", "out"
"""A layer's values before and after its activation."""
ROW_COUNT = "rows"
"""No name of a trace, but the input through which gradients learn how many rows the loss is the mean of."""

Kind = Literal["input", "value", "output", "target", "loss", "parameter"]


def qualified(owner: str, part: str | None) -> str:
    """A layer's value or parameter, or one of several inputs, outputs or targets. A lone one has no `part`."""
    return owner if part is None else f"{owner}.{part}"


def with_owner(name: str, change: Callable[[str], str]) -> str:
    """The name of a layer, or of one of its values or parameters, with another layer in it."""
    owner, dot, rest = name.partition(".")
    return change(owner) + dot + rest


def gradient_of(name: str) -> str:
    return f"{name}.grad"


class Spelling(NamedTuple):
    """What a name seems to be, for text that the table may not know, such as a port's dump or a foreign tensor."""

    owner: str
    part: str | None
    is_gradient: bool

    @staticmethod
    def of(text: str) -> "Spelling":
        value = text.removesuffix(".grad")
        owner, dot, part = value.partition(".")
        return Spelling(owner, part if dot else None, value != text)

    @property
    def is_parameter(self) -> bool:
        is_value = self.part in (None, PRE, OUT) or self.owner in (INPUT, OUTPUT, TARGET)
        return not (is_value or self.is_gradient)


class Input(NamedTuple):
    key: str
    """What a layer's `from` and a caller call it: `picture`, or `input` for a lone one."""
    name: str
    """In a trace: `input.picture`, or `input`."""
    shape: Shape
    labels: tuple[str, ...] | None = None
    """A name for each of its values."""
    tokens: tuple[str, ...] | None = None
    """The words that its values stand for."""


class Output(NamedTuple):
    key: str
    name: str
    shape: Shape
    labels: tuple[str, ...] | None
    layer: str
    """The layer whose values it is."""
    source: str
    """Which of them: mostly its `.out`."""
    target: str
    """Its target's name in a trace."""
    loss: str | None
    has_steps: bool = False
    """Whether it is (steps, classes), so that each step has a class of its own."""
    tokens: tuple[str, ...] | None = None
    """The words that those classes stand for."""


class Scaling(NamedTuple):
    """An integer q stands for scale · (q − zero_point). Scales stretch against a row."""

    scale: Array | float
    zero_point: int = 0

    def real(self, values: Array, dtype: DType) -> Array:
        return rounded(np.asarray((values.astype(np.float64) - self.zero_point) * self.scale), dtype)


class Entry(NamedTuple):
    """One name. That of a gradient has the kind, owner, part and shape of the value that it is the gradient of."""

    name: str
    kind: Kind
    owner: str
    """The layer; for an input, an output or a target, its key."""
    part: str | None
    """Which of a layer's values or parameters it is, such as `pre` or `weights`."""
    shape: Shape
    """One row's, if it has rows."""
    dtype: DType
    gradient_of: str | None = None

    @property
    def has_rows(self) -> bool:
        return self.kind not in ("loss", "parameter")

    @property
    def is_given(self) -> bool:
        """Whether it comes from the caller."""
        return self.kind in ("input", "target") and not self.gradient_of

    @property
    def needs_loss(self) -> bool:
        return self.kind == "loss" or self.gradient_of is not None

    @property
    def layer(self) -> str | None:
        return self.owner if self.kind in ("value", "parameter") else None


class Names(Mapping[str, Entry]):
    """The compiler fills it, from the inputs to the loss. Each list below is in the order of a trace."""

    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.outputs: list[Output] = []
        self.forward: list[str] = []
        """The inputs, each layer's values, and the outputs."""
        self.scoring: list[str] = []
        """The targets that a loss needs, and the loss."""
        self.parameters: list[str] = []
        self.trainable: list[str] = []
        self.views: dict[str, View] = {}
        """Of every name but the gradients', which only differentiating gives. `loss` is one row's here."""
        self.scalings: dict[str, Scaling] = {}
        """Of the inputs, values and outputs that hold integers."""
        self._entries: dict[str, Entry] = {}
        self._trains: set[str] = set()
        self._differentiable: list[list[str]] = [[]]
        """For the inputs, and then for each layer."""

    def __getitem__(self, name: str) -> Entry:
        if entry := self._entries.get(name):
            return entry
        value = self._entries.get(name.removesuffix(".grad"))
        if value is None or not (value.kind in ("input", "value") or value.name in self._trains):
            raise KeyError(name)
        return value._replace(name=name, gradient_of=value.name)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._entries, *self.gradients])

    def __len__(self) -> int:
        return len(self._entries) + sum(map(len, self._differentiable))

    @property
    def gradients(self) -> dict[str, str]:
        """From the outputs back to the inputs, each with the name that it is the gradient of."""
        return {gradient_of(name): name for group in reversed(self._differentiable) for name in group}

    @property
    def targets(self) -> list[str]:
        return [output.target for output in self.outputs if output.loss]

    @property
    def objective(self) -> str | None:
        """What gradients are those of: the loss or, without one, an output that is a single number."""
        if self.scoring:
            return LOSS
        return self.outputs[0].name if len(self.outputs) == 1 and set(self.outputs[0].shape) <= {1} else None

    def add_input(
        self,
        key: str | None,
        view: View,
        labels: tuple[str, ...] | None,
        tokens: tuple[str, ...] | None = None,
    ) -> Input:
        self.inputs.append(found := Input(key or INPUT, qualified(INPUT, key), view.shape, labels, tokens))
        self.forward.append(self._add(found.name, "input", found.key, None, view))
        self._differentiable[0].append(found.name)
        return found

    def add_layer(
        self, layer: str, values: Mapping[str, View], parameters: Mapping[str, View], trainable: Iterable[str]
    ) -> None:
        """`values` and `parameters` are by part, and `trainable` names some of the latter."""
        own = [self._add(f"{layer}.{part}", "value", layer, part, view) for part, view in values.items()]
        self.forward += own
        for part, view in parameters.items():
            self.parameters.append(self._add(f"{layer}.{part}", "parameter", layer, part, view))
        trained = [f"{layer}.{part}" for part in trainable]
        self.trainable += trained
        self._trains.update(trained)
        self._differentiable.append([*reversed(own), *trained])

    def add_output(
        self,
        key: str | None,
        source: str,
        labels: tuple[str, ...] | None,
        loss: str | None,
        has_steps: bool = False,
    ) -> Output:
        view, layer = self.views[source], self[source].owner
        # A network that has as many classes as an input has tokens predicts those.
        words = {
            each.tokens for each in self.inputs if has_steps and len(each.tokens or ()) == view.shape[-1]
        }
        found = Output(
            key or OUTPUT,
            qualified(OUTPUT, key),
            view.shape,
            labels,
            layer,
            source,
            qualified(TARGET, key),
            loss,
            has_steps,
            words.pop() if len(words) == 1 else None,
        )
        self.outputs.append(found)
        self.scalings |= {found.name: self.scalings[source]} if source in self.scalings else {}
        self.forward.append(self._add(found.name, "output", found.key, None, view))
        self._add(
            found.target, "target", found.key, None, View.new(found.target, view.shape, view.buffer.dtype)
        )
        return found

    def add_loss(self, view: View) -> None:
        self.scoring = [*self.targets, self._add(LOSS, "loss", LOSS, None, view)]

    def _add(self, name: str, kind: Kind, owner: str, part: str | None, view: View) -> str:
        self._entries[name], self.views[name] = (
            Entry(name, kind, owner, part, view.shape, view.buffer.dtype),
            view,
        )
        return name
