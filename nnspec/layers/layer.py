"""What every kind of layer has, and what it is given to lower itself with."""

from abc import abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from nnspec.errors import spec_error
from nnspec.ir.builder import Builder
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import Spelling, qualified
from nnspec.ir.steps import Origin
from nnspec.layers.activation import Activation, ActivationField
from nnspec.layers.fields import Layout, Name, name, text
from nnspec.layers.integers.fields import QuantizationField
from nnspec.layers.model import Model, Parsed
from nnspec.layers.parameter import Fans, SameAs
from nnspec.layers.state import StreamState
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Array, DType, Shape

if TYPE_CHECKING:
    from nnspec.layers.integers.steps import IntegerSteps, Quantized


@dataclass(frozen=True)
class Slot:
    """The array that a layer needs for one of its parameters."""

    view: View
    """As the layer's own entry in a spec would have it."""
    fans: Fans | None
    follows_layout: bool = False
    transposed: bool = False
    """Whether it is a matrix written with a column for each neuron."""
    is_swapped: bool = False
    """Whether it is another layer's parameter with the first two axes swapped."""

    @property
    def name(self) -> str:
        """The parameter's: for a shared one, that in the first layer to use it."""
        return self.view.buffer.name

    @property
    def shape(self) -> Shape:
        return self.view.shape

    def array(self, weights: Mapping[str, Array]) -> Array:
        return weights[self.name].swapaxes(0, 1) if self.is_swapped else weights[self.name]

    def by_neuron(self, values: Array) -> Array:
        """The parameter's array as `layout: out_in` has it."""
        return values.T if self.transposed else values

    def swapped(self) -> "Slot":
        return replace(self, view=self.view.move_axis(0, 1), is_swapped=not self.is_swapped)


class Context(Builder):
    """A builder that also knows what a layer needs of its spec, and notes the parameters that it asks for."""

    def __init__(self, name: str, dtype: DType, layout: Layout, has_free_lengths: bool = False) -> None:
        super().__init__(Origin(name), dtype)
        self.name, self.layout, self.has_free_lengths = name, layout, has_free_lengths
        self.parts: dict[str, View] = {}
        """What the layer adds to a trace. Each must be a whole buffer of its own."""
        self.slots: dict[str, Slot] = {}
        self.part_scales: dict[str, Array] = {}
        """For a part that holds integer sums, what 1 stands for."""
        self.rounding: str | None = None
        self.parameter_dtypes: dict[str, DType] = {}
        """Of the parameters that are not reals."""
        self.token_counts: dict[Buffer, int] = {}
        """Those of its inputs that must hold tokens, and how many there are."""
        self.stream: StreamState | None = None
        """What it keeps between frames, if it is lowered for one step of a stream."""
        self.ties: dict[str, Slot] = {}
        """The fields that are another layer's parameters."""

    def own(self, view: View, inputs: Sequence[View]) -> View:
        """Each name of a trace has a whole buffer to itself, so that each has a gradient of its own."""
        is_taken = any(view.buffer is x.buffer for x in (*inputs, *self.parts.values()))
        return self.copy(view) if is_taken or view.buffer.role != "row" or not view.is_whole else view

    def parameter(self, field: str, shape: Shape, fans: Fans | None = None) -> View:
        return self._slot(field, shape, fans).view

    def matrix(self, field: str, units: int, inputs: int) -> View:
        """Weights as (units, inputs), which the spec writes in its layout."""
        transposed = self.layout == "in_out"
        shape = (inputs, units) if transposed else (units, inputs)
        view = self._slot(field, shape, (inputs, units), follows_layout=True, transposed=transposed).view
        return view.transpose((1, 0)) if transposed else view

    def _slot(self, field: str, shape: Shape, fans: Fans | None, **layout: bool) -> Slot:
        # A tie that does not fit is reported with the other arrays that do not.
        tie = self.ties[field] if field in self.ties and self.ties[field].shape == shape else None
        dtype = self.parameter_dtypes.get(field, self.dtype)
        view = tie.view if tie else View.new(qualified(self.name, field), shape, dtype, "constant")
        self.slots[field] = Slot(view, fans, **layout, is_swapped=bool(tie and tie.is_swapped))
        return self.slots[field]


def reference(value: Any, *at: int) -> str:
    """What a layer reads: an input, a layer, or one of a layer's values, such as `hidden.pre`."""
    owner, part, _ = Spelling.of(text(value, *at))
    return qualified(name(owner, *at), part and name(part, *at))


Reference = Annotated[str, Parsed(reference, lambda: str | int)]


def _sources(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, list | tuple):
        return tuple(reference(item, index) for index, item in enumerate(value))
    return reference(value)


References = Annotated[str | tuple[str, ...], Parsed(_sources, lambda: str | int | list[str | int])]


def listed(references: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (references,) if isinstance(references, str) else references or ()


class Layer(Model):
    """A kind of layer declares its fields and lowers itself to steps. The shapes follow from the steps."""

    parameter_fields: ClassVar[tuple[str, ...]] = ()
    fixed_fields: ClassVar[tuple[str, ...]] = ()
    """The parameters that do not train, such as stored statistics."""
    reference_fields: ClassVar[tuple[str, ...]] = ()
    """The fields beside `from` that name values for it to read, such as a mask."""
    joins: ClassVar[bool] = False
    """Whether it reads two or more layers instead of one."""
    has_own_activation: ClassVar[bool] = False
    """Whether `lower` applies `activation` itself, as a recurrent cell does, so that nothing is applied after."""
    integer_form: ClassVar[Literal["moves", "mixes", "joins", "exact", "boundary"] | None] = None
    """Whether it takes quantized values. Those that it only `moves` or `mixes` keep their scale unless it gives
    another. ONNX's rounding `mixes` and `joins` them by way of reals, and keeps only `exact` sums in integers."""
    integer_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that it has only then."""
    since: ClassVar[int] = 1
    """The format version that brought the kind."""

    type: str
    name: Name | None = None
    from_: References | None = Field(None, alias="from")
    activation: ActivationField = Activation.parse("identity")
    quantized: QuantizationField | None = None
    """What the integers of its result stand for."""

    def sources(self, previous: str | None, known: Container[str]) -> tuple[str, ...]:
        """All that it reads, in the order in which `lower` gets it. `known` are the layers and inputs so far."""
        if (given := previous if self.from_ is None else self.from_) is None:
            raise spec_error("the network has several inputs; say which this layer reads", "from")
        sources = (given,) if isinstance(given, str) else given
        if self.joins and len(sources) < 2:
            fix = "list them, as in `from: [first, second]`"
            raise spec_error(f"{self.type} joins two or more layers; {fix}", "from")
        if not self.joins and len(sources) != 1:
            fix = "join several with add, multiply or concat first"
            raise spec_error(f"{self.type} reads one layer; {fix}", "from")
        return (*sources, *self.references)

    @property
    def references(self) -> tuple[str, ...]:
        return tuple(name for field in self.reference_fields for name in listed(getattr(self, field)))

    def field_of(self, source: str) -> str:
        """The key that names one of its sources."""
        return next(
            (field for field in self.reference_fields if source in listed(getattr(self, field))), "from"
        )

    def reading(self, sources: tuple[str, ...]) -> Self:
        """The layer with what `sources` gave spelled out, so that it reads the same wherever it stands."""
        sources = sources[: len(sources) - len(self.references)]
        if self.from_ is not None or not sources:
            return self
        return self.model_copy(update={"from_": sources if sources[1:] else sources[0]})

    @property
    def reads_parts(self) -> bool:
        return any(Spelling.of(source).part for source in listed(self.from_))

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """The layer with other names for the values and parameters that it refers to."""
        ties = {
            field: given.model_copy(update={"same_as": rename(given.same_as)})
            for field, given in self.given_parameters().items()
            if isinstance(given, SameAs)
        }
        names = {
            field: rename(given) if isinstance(given, str) else tuple(map(rename, given))
            for field in ("from_", *self.reference_fields)
            if (given := getattr(self, field)) is not None
        }
        return self.with_parameters(ties).model_copy(update=names)

    def given_parameters(self) -> dict[str, Any]:
        """What stands for each parameter that it may have, or `None`."""
        return {field: getattr(self, field) for field in self.parameter_fields}

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        """The layer with something else standing for some parameters. It is not validated again."""
        return self.model_copy(update=values) if values else self

    def parameter_location(self, field: str) -> tuple[str, ...]:
        """The keys that lead to a parameter in the layer's entry."""
        return (field,)

    @property
    def fewest_steps(self) -> int:
        """What is known before the shapes are, so that a block can be refused before it is repeated."""
        return max(1, len(listed(self.from_)) - 1)

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        """This layer with every option spelled out for inputs of these shapes."""
        return self

    @abstractmethod
    def lower(self, context: Context, inputs: list[View]) -> View:
        """Add the steps of a resolved layer, and return its values before the activation."""

    def bias_for(self, context: Context, field: str, matrix: View) -> View | None:
        """The bias that follows a matrix of (units, inputs), unless the field is `false`."""
        units, inputs = matrix.shape
        return None if getattr(self, field) is False else context.parameter(field, (units,), (inputs, units))

    def wording(self, at: Placement) -> Wording:
        """How a resolved layer reads in a worked sum."""
        return Wording()

    def lower_integers(self, context: Context, steps: "IntegerSteps", inputs: "list[Quantized]") -> View:
        """`lower` for a kind with an `integer_form`. This serves those that only move values."""
        return self.lower(context, [steps.convert(x) for x in inputs])

    def keeps_state(self, shapes: Sequence[Shape], step_axes: Sequence[int | None]) -> bool:
        """Whether a stream needs it to keep a state, given the axis of steps of each input that has one.

        It then lowers itself with `context.stream`, or raises a `SpecError` here if it cannot.
        """
        return False

    def check(self, values: Mapping[str, Array]) -> None:
        """Raise a `SpecError` for parameter values that cannot work."""

    def options(self) -> dict[str, Any]:
        """The fields of this kind that are not parameters."""
        skipped = {*Layer.__pydantic_fields__, *self.parameter_fields}
        return {key: getattr(self, key) for key, _ in self._fields() if key not in skipped}

    def written(self) -> Any:
        fields = super().written()
        # Long arrays read best at the end.
        late = {
            key: fields.pop(key)
            for key in ("activation", "quantized", *self.parameter_fields)
            if key in fields
        }
        return ({} if self.type == "dense" else {"type": self.type}) | fields | late
