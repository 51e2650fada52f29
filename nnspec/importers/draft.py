"""Assembling a readable spec from a foreign network, one operation at a time.

    draft = Draft("float32")
    x = draft.add_input([28, 28, 1])
    x = draft.layer("conv", x.moved(-1, 0), name="conv2d", weights=w, bias=b).moved(0, -1)
    x = draft.formula("sqrt(x + shift)", x=draft.activate(x, "relu"), shift=shift)
    stored = Stored(draft.data(draft.reshape(x, [x.size])))

Transposes and reshapes become layers only when a later layer needs them, so those that cancel leave no trace.
"""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.errors import FileError, LimitError, SpecError, spec_error
from nnspec.importers.checking import Checker, validated
from nnspec.importers.entries import Entry, Merge, placeholder
from nnspec.importers.tidying import end_names, tidied
from nnspec.importers.value import Value, inverse
from nnspec.ir.memory import broadcast_shape, stretch_together
from nnspec.ir.names import INPUT, OUT, OUTPUT
from nnspec.layers.activation import Activation, checked_axis
from nnspec.layers.formulas.parser import parse
from nnspec.layers.formulas.tree import Term
from nnspec.layers.integers.fields import Quantization
from nnspec.typing import Array, Shape


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Report the mistakes of a block as faults of `subject`, such as "model.h5: layer conv1"."""
    try:
        yield
    except SpecError as error:
        raise FileError(f"{subject}: {error}") from None
    except LimitError as error:
        raise LimitError(f"{subject}: {error}") from None


class Draft:
    """A growing spec. Shapes and axes are the foreign tensor's, without the batch; mistakes are `SpecError`s.

    A `name` is any foreign text, or `None` for the layer's type and number.
    """

    def __init__(self, dtype: Any, rounding: str | None = None) -> None:
        self.dtype, self.rounding = np.dtype(dtype), rounding
        self._check = Checker(self.dtype, rounding)
        self._quantized: dict[int, Quantization] = {}
        self.inputs: list[Value] = []
        self.entries: list[Entry] = []
        self.trace_names: dict[int, str] = {}
        """After `data`: what a trace calls the values of the entries that it holds."""
        self._input_names: list[str | None] = []
        self._settled: dict[Value, int] = {}
        self._waiting_names: dict[Value, str] = {}

    def add_input(self, shape: Sequence[int], name: str | None = None, quantized: Any = None) -> Value:
        if not shape or min(shape) < 1:
            raise spec_error(f"the input's shape {list(shape)} holds no values")
        limits.AXES.check(len(shape), "the input")
        limits.ROW_VALUES.check(math.prod(shape), "the input")
        self.inputs.append(Value.of(-1 - len(self.inputs), shape))
        self._input_names.append(name)
        if quantized:
            self._quantized[-len(self.inputs)] = validated(Quantization.model_validate, quantized)
        return self.inputs[-1]

    def layer(self, type: str, *sources: Value, name: str | None = None, **fields: Any) -> Value:
        """Any layer, with the fields of a spec. Dense matrices have a row for each neuron.

        A field that names what the layer reads, such as a mask, is given as a value or a list of them.
        """
        read = [self.settle(source) for source in sources]

        def named(value: Value) -> str:
            read.append(self.settle(value))
            return placeholder(len(read) - 1)

        for field, given in fields.items():
            if isinstance(given, Value):
                fields[field] = named(given)
            elif isinstance(given, list | tuple) and given and isinstance(given[0], Value):
                fields[field] = [named(value) for value in given]
        return self._add(type, read, name, fields, len(read) - len(sources))

    def again(self, entry: Entry, sources: list[int], **changes: Any) -> int:
        """The number of a layer like this one, but on other sources and with some other fields."""
        layer = entry.layer
        fields = {**layer.options(), **layer.given_parameters(), "activation": layer.activation, **changes}
        return self._add(layer.type, sources, entry.name, fields, entry.named_sources).source

    def offer_quantization(self, x: Value, how: Quantization) -> None:
        """Say what the integers of `x` stand for, if it is an input that nothing has read or described yet."""
        if x.source < 0 and not any(x.source in entry.sources for entry in self.entries):
            self._quantized.setdefault(x.source, how)

    def part(self, x: Value, part: str) -> Value:
        """Another value that the layer which gave `x` has in a trace, such as an LSTM's last state."""
        self._amend(x.source, sealed=True)
        entry = self.entries[x.source]
        self.entries.append(Entry(entry.layer, (x.source,), entry.parts[part], None, part=part))
        return Value.of(len(self.entries) - 1, entry.parts[part])

    def constant(self, values: Any, name: str | None = None) -> Value:
        array = self._real(values)
        return self.reshape(self.layer("constant", name=name, value=np.atleast_1d(array)), array.shape)

    def formula(self, formula: str | Term, name: str | None = None, /, **operands: Any) -> Value:
        """Arithmetic on values, arrays and numbers under the names that it uses. They broadcast as in NumPy."""
        tree = parse(formula) if isinstance(formula, str) else formula
        given = {key: operands[key] for key in tree.names if key in operands}
        arrays = {key: self._real(item) for key, item in given.items() if not isinstance(item, Value)}
        values = {key: item for key, item in given.items() if isinstance(item, Value)}
        shapes = [x.shape for x in values.values()] + [array.shape for array in arrays.values()]
        if not stretch_together((), *shapes):
            raise spec_error(f"cannot join the shapes {' and '.join(str(list(own)) for own in shapes)}")
        shape = broadcast_shape((), *shapes)
        values = {
            key: self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape) for key, x in values.items()
        }
        varying = {key: _aligned(array, shape) for key, array in arrays.items() if array.size > 1}
        leader = max(values.values(), key=_leads, default=Value.of(0, shape))
        keeps_place = leader.shape == shape and self._are_alike(values.values())
        if keeps_place and (not varying or self.shape_of(leader.source) == leader.view):
            sources = {key: x.source for key, x in values.items()}
        else:
            keeps_place = False
            sources = {key: self.settle(x.transposed(inverse(leader.axes))) for key, x in values.items()}
        places = {source: placeholder(place) for place, source in enumerate(dict.fromkeys(sources.values()))}
        meant: dict[str, Any] = {
            key: array.reshape(())[()].astype(self.dtype) for key, array in arrays.items() if array.size == 1
        }
        text = str(tree.substituted(meant | {key: places[source] for key, source in sources.items()}))
        parameters = {key: _trimmed(array.transpose(inverse(leader.axes))) for key, array in varying.items()}
        fields = {"formula": text, "parameters": parameters or None}
        found = self._add("formula", list(places), name, fields, len(places))
        if keeps_place:
            return replace(leader, source=found.source)
        return Value.of(found.source, [shape[axis] for axis in inverse(leader.axes)]).transposed(leader.axes)

    def reduce(self, x: Value, by: str, axes: Sequence[int], keep: bool, name: str | None = None) -> Value:
        chosen = sorted({checked_axis(axis, x.view) for axis in axes})
        if not chosen:
            return x
        inner, whole = sorted(x.axes[axis] for axis in chosen), Value.of(x.source, x.view)
        y = self.layer("reduce", whole, name=name, by=by, axes=inner, keep_axes=keep)
        y = self.reshape(y, [1 if axis in inner else n for axis, n in enumerate(x.view)]).transposed(x.axes)
        return y if keep else self.reshape(y, [n for axis, n in enumerate(x.shape) if axis not in chosen])

    def take(self, x: Value, indices: Any, axis: int, name: str | None = None) -> Value:
        """The cells at constant indices, whose axes take the place of `axis`. A plain run becomes a slice."""
        axis, chosen = checked_axis(axis, x.view), np.asarray(indices, np.int64)
        length, flat = x.shape[axis], chosen.ravel()
        limits.ROW_VALUES.check(x.size // length * flat.size, "its output")
        start = int(flat[0]) + length * int(flat[0] < 0) if flat.size else -1
        if start < 0 or start + flat.size > length or (flat - flat[0] != np.arange(flat.size)).any():
            found = self.along("take", x, axis=axis, name=name, indices=flat)
        elif flat.size < length:
            found = self.along("slice", x, axis=axis, name=name, start=start, stop=start + flat.size)
        else:
            found = x
        return self.reshape(found, x.shape[:axis] + chosen.shape + x.shape[axis + 1 :])

    def matmul(self, a: Value, b: Value, name: str | None = None) -> Value:
        """As NumPy's, of two values."""
        swapped = b.moved(-1, -2) if len(b.shape) > 1 else b
        if swapped.in_order and not b.in_order:
            return self.layer("matmul", a, swapped, name=name, transpose=True)
        found = self.layer("matmul", a, b, name=name)
        return self.reshape(found, ()) if len(a.shape) == len(b.shape) == 1 else found

    def activate(self, x: Value, activation: Any, name: str | None = None) -> Value:
        """An activation as a spec spells it. It joins the layer before it, if nothing else reads that."""
        chosen = validated(Activation.parse, activation)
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
        """An `add` or `multiply`, or a `concat`, `slice` or `take` along `axis`, with no needless transposes."""
        leader = max(sources, key=_leads)
        if any(len(source.view) != len(leader.view) for source in sources):
            raise spec_error(f"cannot join the shapes {' and '.join(str(list(x.shape)) for x in sources)}")
        if axis is None and self._are_alike(sources):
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
            # This saves a reshape before the transpose.
            if len(view) != len(x.view) and _long(view) == _long(x.view):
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
        if source < 0 or (self.entries[source].sealed and self.entries[source].name != name):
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

    def offer_name(self, x: Value, name: str, chosen: bool) -> None:
        """Name the layer that gives `x`, unless it has another name."""
        if self.entries[x.source].name in (None, name):
            self._amend(x.source, name=name, chosen=chosen)

    def data(
        self,
        outputs: Value | Mapping[str, Value],
        merges: Sequence[Merge] = (),
        sure_ties: bool = False,
        named: Container[str] = (),
    ) -> dict[str, Any]:
        """The spec's keys and values, without the layers that no output depends on.

        Several inputs or outputs keep their order and, as far as they can, their names.
        `sure_ties` says that no array is shared by chance.
        `named` may hold "input" and "output", for which a lone one keeps its name too, as when it was chosen.
        """
        ends = {"": outputs} if isinstance(outputs, Value) else outputs
        numbers = [self.settle(x) for x in ends.values()]
        for place, number in enumerate(numbers):
            if number < 0 or (len(numbers) == 1 and self.entries[number].part):
                numbers[place] = self._add("activation", [number], None, {}).source
        by_input, by_output = len(self.inputs) > 1 or INPUT in named, len(ends) > 1 or OUTPUT in named
        keys = end_names(self._input_names, INPUT) if by_input else [INPUT]
        inputs = dict(zip((x.source for x in self.inputs), keys, strict=True))
        layers, names, self.trace_names = tidied(
            self.entries, inputs, numbers, self.dtype, merges, sure_ties, by_output
        )
        shapes: list[Any] = [x.shape[0] if len(x.shape) == 1 else list(x.shape) for x in self.inputs]
        for place, how in enumerate(map(self.quantization, self.inputs)):
            shapes[place] = {"shape": shapes[place], "quantized": how.written()} if how else shapes[place]
        data: dict[str, Any] = {"dtype": self.dtype.name, "layout": "out_in"}
        data |= {"rounding": self.rounding} if self._quantized else {}
        data |= {"inputs": dict(zip(keys, shapes, strict=True))} if by_input else {"input": shapes[0]}
        given = dict(zip(end_names(list(ends), OUTPUT), names, strict=True))
        return data | {"layers": layers} | ({"outputs": given} if by_output else {})

    def _are_alike(self, values: Iterable[Value]) -> bool:
        """Whether their layers' cells correspond, so that none needs to be reshaped or transposed first."""
        return len({(x.shape, x.in_order or x.axes, self.shape_of(x.source)) for x in values}) == 1

    def _real(self, values: Any) -> Array:
        array = np.asarray(values)
        return array if array.dtype in (np.float32, np.float64) else array.astype(self.dtype)

    def quantization(self, x: Value) -> Quantization | None:
        """What its integers stand for, if it holds any."""
        return self._quantized.get(x.source)

    def shape_of(self, source: int) -> Shape:
        return self.inputs[-1 - source].shape if source < 0 else self.entries[source].shape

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

    def _add(
        self, type: str, sources: list[int], name: str | None, fields: dict[str, Any], named_sources: int = 0
    ) -> Value:
        # Entries may yet be merged or dropped, so the exact limit waits for the finished spec.
        limits.LAYERS.check(len(self.entries) // 8, "the network")
        read = [(self.shape_of(source), self._quantized.get(source)) for source in sources]
        layer, parts, quantized = self._check(type, fields, read, named_sources)
        if quantized:
            self._quantized[len(self.entries)] = quantized
        is_quantized = bool(quantized) or any(how for _, how in read)
        entry = Entry(layer, tuple(sources), parts[OUT], name, named_sources, parts, is_quantized)
        self.entries.append(entry)
        return Value.of(len(self.entries) - 1, entry.shape)


def _leads(x: Value) -> tuple[bool, int, int]:
    """The others are arranged as the one for which this is greatest."""
    return not x.in_order, x.size, x.source


def _trimmed(array: Array) -> Array:
    """Without the leading axes of length 1, which stretching brings back."""
    first = next(axis for axis, n in enumerate(array.shape) if n > 1)
    return array.squeeze(tuple(range(first)))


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
