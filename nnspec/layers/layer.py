"""What every kind of layer has, and what it is given to lower itself with."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.ir.names import qualified
from nnspec.ir.steps import Origin
from nnspec.layers.activation import Activation, ActivationField
from nnspec.layers.fields import Layout, Name, name
from nnspec.layers.model import Model, Parsed
from nnspec.layers.parameter import Fans
from nnspec.layers.wording import Placement, Wording
from nnspec.typing import Array, DType, Shape


@dataclass(frozen=True)
class Slot:
    """The array that a layer needs for one of its parameters."""

    view: View
    fans: Fans | None
    transposed: bool
    """Whether it is a dense matrix written with a column for each neuron."""

    @property
    def shape(self) -> Shape:
        return self.view.shape

    def by_neuron(self, values: Array) -> Array:
        """The parameter's array as `layout: out_in` has it."""
        return values.T if self.transposed else values


class Context(Builder):
    """A builder that also knows the spec's layout, and notes the parameters that a layer asks for."""

    def __init__(self, name: str, dtype: DType, layout: Layout) -> None:
        super().__init__(Origin(name), dtype)
        self.name, self.layout = name, layout
        self.parts: dict[str, View] = {}
        """What the layer adds to a trace. Each must be a whole buffer of its own."""
        self.slots: dict[str, Slot] = {}

    def parameter(self, field: str, shape: Shape, fans: Fans | None = None, transposed: bool = False) -> View:
        stored = shape[::-1] if transposed else shape
        view = View.new(qualified(self.name, field), stored, self.dtype, "constant")
        self.slots[field] = Slot(view, fans, transposed)
        return view.transpose((1, 0)) if transposed else view


def _sources(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, list | tuple):
        return tuple(name(item, index) for index, item in enumerate(value))
    return name(value)


class Layer(Model):
    """A kind of layer declares its fields and lowers itself to steps. The shapes follow from the steps."""

    parameter_fields: ClassVar[tuple[str, ...]] = ()
    fixed_fields: ClassVar[tuple[str, ...]] = ()
    """The parameters that do not train, such as stored statistics."""
    joins: ClassVar[bool] = False
    """Whether it reads two or more layers instead of one."""

    type: str
    name: Name | None = None
    from_: Annotated[str | tuple[str, ...], Parsed(_sources, lambda: str | int | list[str | int])] | None = (
        Field(None, alias="from")
    )
    activation: ActivationField = Activation.parse("identity")

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        """This layer with every option spelled out for inputs of these shapes."""
        return self

    @abstractmethod
    def lower(self, context: Context, inputs: list[View]) -> View:
        """Add the steps of a resolved layer, and return its values before the activation."""

    def wording(self, at: Placement) -> Wording:
        """How a resolved layer reads in a worked sum."""
        return Wording()

    def check(self, values: Mapping[str, Array]) -> None:
        """Raise a `SpecError` for parameter values that cannot work."""

    def options(self) -> dict[str, Any]:
        """The fields of this kind that are not parameters."""
        skipped = {*Layer.__pydantic_fields__, *self.parameter_fields}
        return {key: getattr(self, key) for key, _ in self._fields() if key not in skipped}

    def written(self) -> Any:
        fields = super().written()
        # Long arrays read best at the end.
        late = {key: fields.pop(key) for key in ("activation", *self.parameter_fields) if key in fields}
        return ({} if self.type == "dense" else {"type": self.type}) | fields | late
