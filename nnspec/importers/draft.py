"""Assembling a readable spec from a foreign network, one operation at a time.

    draft = Draft([28, 28, 1], "float32")
    x = draft.layer("conv", draft.input.moved(-1, 0), name="conv2d", weights=w, bias=b).moved(0, -1)
    x = draft.activate(x, "relu")
    stored = Stored(draft.data(draft.reshape(x, [x.size])))

Transposes and reshapes become layers only when a later layer needs them, so those that cancel leave no trace.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from nnspec import limits
from nnspec.errors import FileError, LimitError, Problem, SpecError, spec_error
from nnspec.importers.tidying import INPUT, Entry, Merge, tidied
from nnspec.ir.memory import View
from nnspec.layers import kind
from nnspec.layers.activation import Activation, checked_axis
from nnspec.layers.layer import Context
from nnspec.typing import Shape


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Report the mistakes of a block as faults of `subject`, such as "model.h5: layer conv1"."""
    try:
        yield
    except SpecError as error:
        raise FileError(f"{subject}: {error}") from None
    except LimitError as error:
        raise LimitError(f"{subject}: {error}") from None


@dataclass(frozen=True)
class Value:
    """One row of a foreign tensor: a layer's output, reshaped to `view` and then transposed by `axes`."""

    source: int
    view: Shape
    axes: Shape

    @classmethod
    def of(cls, source: int, shape: Sequence[int]) -> "Value":
        return cls(source, tuple(shape), tuple(range(len(shape))))

    @property
    def shape(self) -> Shape:
        return tuple(self.view[axis] for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.view)

    @property
    def in_order(self) -> bool:
        """Whether its cells lie in the order in which the layer gives them."""
        long = [axis for axis in self.axes if self.view[axis] > 1]
        return long == sorted(long)

    def transposed(self, axes: Sequence[int]) -> "Value":
        if sorted(axes) != list(range(len(self.axes))):
            raise spec_error(f"{list(axes)} is no order of the axes of {list(self.shape)}")
        return replace(self, axes=tuple(self.axes[axis] for axis in axes))

    def moved(self, axis: int, to: int) -> "Value":
        """With one axis elsewhere: `moved(-1, 0)` puts channels first, and `moved(0, -1)` last again."""
        axes = list(self.axes)
        axes.insert(checked_axis(to, self.view), axes.pop(checked_axis(axis, self.view)))
        return replace(self, axes=tuple(axes))


class Draft:
    """A growing spec. Shapes and axes are the foreign tensor's, without the batch; mistakes are `SpecError`s.

    A `name` is any foreign text, or `None` for the layer's type and number.
    """

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        if not shape or min(shape) < 1:
            raise spec_error(f"the input's shape {list(shape)} holds no values")
        limits.AXES.check(len(shape), "the input")
        limits.ROW_VALUES.check(math.prod(shape), "the input")
        self.dtype = np.dtype(dtype)
        self.input = Value.of(INPUT, shape)
        self.entries: list[Entry] = []
        self._settled: dict[Value, int] = {}
        self._waiting_names: dict[Value, str] = {}
        self._parameters = 0

    def layer(self, type: str, *sources: Value, name: str | None = None, **fields: Any) -> Value:
        """Any layer, with the fields of a spec. Dense matrices have a row for each neuron."""
        return self._add(type, [self.settle(source) for source in sources], name, fields)

    def activate(self, x: Value, activation: Any, name: str | None = None) -> Value:
        """An activation as a spec spells it. It joins the layer before it, if nothing else reads that."""
        chosen = _validated(Activation.parse, activation)
        if chosen.is_identity:
            return x
        if "axis" in chosen.options:
            x, axis = self._with_axis(x, chosen.options["axis"])
            last = axis == len(self.shape_of(x.source)) - 1
            chosen = Activation.parse({"type": chosen.type, "axis": -1 if last else axis})
        return replace(x, source=self._add("activation", [x.source], name, {"activation": chosen}).source)

    def cellwise(self, type: str, x: Value, name: str | None = None, **parameters: Any) -> Value:
        """A `normalize`, `scale` or `clip`, whose parameters broadcast against `x.shape` as in NumPy."""
        arrays = {field: _aligned(np.asarray(values), x.shape) for field, values in parameters.items()}
        varying = {axis for array in arrays.values() for axis, n in enumerate(array.shape) if n > 1}
        fields: dict[str, Any] = {}
        if len(varying) == 1:
            x, fields["axis"] = self._with_axis(x, varying.pop())
        for field, array in arrays.items():
            if array.size == 1:
                fields[field] = array.reshape(())
            elif "axis" in fields:
                fields[field] = array.reshape(-1)
            else:
                whole = np.broadcast_to(array, x.shape).transpose(inverse(x.axes))
                fields[field] = whole.reshape(self.shape_of(x.source))
        return replace(x, source=self._add(type, [x.source], name, fields).source)

    def along(
        self, type: str, *sources: Value, axis: int | None = None, name: str | None = None, **fields: Any
    ) -> Value:
        """An `add` or `multiply`, or a `concat` or `slice` along `axis`, with no needless transposes."""
        leader = max(sources, key=lambda x: (not x.in_order, x.size, x.source))
        if any(len(source.view) != len(leader.view) for source in sources):
            raise spec_error(f"cannot join the shapes {' and '.join(str(list(x.shape)) for x in sources)}")
        arrangements = {(x.shape, x.in_order or x.axes, self.shape_of(x.source)) for x in sources}
        if axis is None and len(arrangements) == 1:
            return replace(leader, source=self._add(type, [x.source for x in sources], name, fields).source)
        if axis is not None:
            fields["axis"] = leader.axes[checked_axis(axis, leader.view)]
        inner = [source.transposed(inverse(leader.axes)) for source in sources]
        return self.layer(type, *inner, name=name, **fields).transposed(leader.axes)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if math.prod(shape) != x.size or min(shape, default=1) < 1:
            raise spec_error(f"{list(shape)} does not hold the {x.size} values of {list(x.shape)}")
        limits.AXES.check(len(shape) - 1, "the shape")  # A batch axis of length 1 may stand among them.
        if x.in_order:
            return Value.of(x.source, shape)
        view = self.shape_of(x.source)
        if _long(shape) != _long(x.shape):
            if len(view) != len(x.view) and _long(view) == _long(
                x.view
            ):  # Saves a reshape before the transpose.
                x = self.reshape(x, (1,) * view.count(1) + _long(x.shape))
            return Value.of(self.settle(x), shape)
        # Only axes of length 1 come or go, so the transpose can still wait.
        if len(view) != len(shape) or _long(view) != _long(x.view):
            view = _long(x.view) + (1,) * (len(shape) - len(_long(shape)))
        places = [axis for axis, n in enumerate(view) if n > 1]
        long = (places[len(_long(x.view[:axis]))] for axis in x.axes if x.view[axis] > 1)
        short = (axis for axis, n in enumerate(view) if n == 1)
        return Value(x.source, view, tuple(next(long if n > 1 else short) for n in shape))

    def settle(self, x: Value) -> int:
        """The number of a layer whose output is `x`, with any reshape and transpose now carried out."""
        if x not in self._settled:
            source, wanted = x.source, (x.shape if x.in_order else x.view) or (1,)
            if wanted != self.shape_of(source):
                type, fields = ("flatten", {}) if len(wanted) == 1 else ("reshape", {"shape": wanted})
                source = self._add(type, [source], None, fields).source
            if not x.in_order:
                source = self._add("transpose", [source], None, {"axes": x.axes}).source
            if source != x.source:
                self._amend(source, name=self._waiting_names.get(x))
            self._settled[x] = source
        return self._settled[x]

    def seal(self, x: Value, name: str) -> Value:
        """Make `x` the output of a layer with this name, into which nothing later is merged."""
        source = self.settle(x)
        if source == INPUT or self.entries[source].sealed:
            source = self._add("activation", [source], None, {}).source
        self._amend(source, name=name, sealed=True)
        return Value.of(source, x.shape)

    def flatten(self, x: Value, name: str) -> Value:
        """A layer of this name, even if `x` is flat already."""
        flat = self.reshape(x, [x.size])
        return self._add("flatten", [flat.source], name, {})

    def named(self, x: Value, name: str, since: int, chosen: bool) -> Value:
        """Leave a foreign layer's name to its result `x`, which it made with the entries from `since` on.

        A name that its author has `chosen` keeps a layer to itself, even for a reshape that could have waited.
        """
        holders = [number for number in range(since, len(self.entries)) if self.entries[number].name == name]
        if not holders and not chosen:
            self._waiting_names.setdefault(x, name)
            return x
        if not holders:
            source = self.settle(x)
            if source < since:
                source = self._add("activation", [source], None, {}).source
            holders, x = [source], Value.of(source, x.shape)
        for step in holders[:-1]:
            self._amend(step, name=None)
        self._amend(holders[-1], name=name, chosen=chosen)
        return x

    def data(self, output: Value, merges: Sequence[Merge] = ()) -> dict[str, Any]:
        """The spec's keys and values, without the layers that `output` does not depend on."""
        last = self.settle(output)
        if last == INPUT:
            last = self._add("activation", [INPUT], None, {}).source
        shape = self.input.shape
        return {
            "dtype": self.dtype.name,
            "layout": "out_in",
            "input": shape[0] if len(shape) == 1 else list(shape),
            "layers": tidied(self.entries[: last + 1], self.dtype, merges),
        }

    def shape_of(self, source: int) -> Shape:
        return self.input.shape if source == INPUT else self.entries[source].shape

    def _amend(self, number: int, **changes: Any) -> None:
        self.entries[number] = replace(self.entries[number], **changes)

    def _with_axis(self, x: Value, axis: int) -> tuple[Value, int]:
        """`x`, from a layer that has this axis of it as an axis of its own, and that axis's number."""
        axis, own = x.axes[checked_axis(axis, x.view)], self.shape_of(x.source)
        for place in (axis, *range(len(own))):
            same_length = own[place : place + 1] == (x.view[axis],)
            if same_length and math.prod(own[:place]) == math.prod(x.view[:axis]):
                return x, place
        return replace(x, source=self.settle(Value.of(x.source, x.view))), axis

    def _add(self, type: str, sources: list[int], name: str | None, fields: dict[str, Any]) -> Value:
        # Entries may yet be merged or dropped, so the exact limit waits for the finished spec.
        limits.LAYERS.check(len(self.entries) // 8, "the network")
        self._parameters += sum(value.size for value in fields.values() if isinstance(value, np.ndarray))
        limits.PARAMETERS.check(self._parameters, "the network up to here")
        # Validation copies an array, so sound ones pass it by: nothing is allocated before all are counted.
        sound = {
            field: fields[field] for field in kind(type).parameter_fields if _is_sound(fields.get(field))
        }
        given = _validated(kind(type).model_validate, {"type": type, **fields, **dict.fromkeys(sound, 0.0)})
        context, shapes = Context(type, self.dtype, "out_in"), [self.shape_of(source) for source in sources]
        layer = given.model_copy(update=sound).resolved(context, shapes)
        out = layer.lower(context, [View.new(type, shape, self.dtype) for shape in shapes])
        limits.ROW_VALUES.check(out.size, "its output")
        for field, slot in context.slots.items():
            values = getattr(layer, field)
            if isinstance(values, np.ndarray) and values.shape != slot.shape:
                cause = f"has shape {list(values.shape)}, but an input of {list(shapes[0])} needs"
                raise spec_error(f"{cause} {list(slot.shape)}", field)
        self.entries.append(Entry(layer, tuple(sources), out.shape, name))
        return Value.of(len(self.entries) - 1, out.shape)


def _validated(parse: Any, data: Any) -> Any:
    try:
        return parse(data)
    except ValidationError as error:
        raise SpecError(*(Problem(found["msg"], found["loc"]) for found in error.errors())) from None
    except ValueError as error:
        raise spec_error(str(error)) from None


def _is_sound(values: Any) -> bool:
    floats = isinstance(values, np.ndarray) and values.dtype in (np.float32, np.float64)
    return bool(floats and values.ndim and values.size and np.isfinite(values).all())


def _aligned(array: np.ndarray[Any, Any], shape: Shape) -> np.ndarray[Any, Any]:
    """`array` with as many axes as `shape`."""
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    if len(padded) > len(shape) or any(n not in (1, m) for n, m in zip(padded, shape, strict=True)):
        raise spec_error(
            f"a parameter of shape {list(array.shape)} does not fit values of shape {list(shape)}"
        )
    return array.reshape(padded)


def _long(shape: Sequence[int]) -> Shape:
    return tuple(n for n in shape if n > 1)


def inverse(axes: Sequence[int]) -> Shape:
    """The order of axes that undoes `axes`."""
    return tuple(axes.index(axis) for axis in range(len(axes)))
