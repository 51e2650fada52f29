"""A whole model as a network: the outputs that are wanted, the inputs that they need, and their shapes."""

import warnings
from collections.abc import Iterator, Sequence, Sized
from contextlib import suppress
from typing import Any

from nnspec import limits
from nnspec.errors import FreeShapes, InputError, LimitError, NnspecWarning, SpecError, quoted, spec_error
from nnspec.files import check_packing
from nnspec.formats.stored import Selection, Stored
from nnspec.importers import freezing
from nnspec.importers.choosing import chosen
from nnspec.importers.draft import Draft
from nnspec.importers.keras import hdf5, lengths, support
from nnspec.importers.keras.calls import flat
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.layers import LEFT_OUT
from nnspec.importers.keras.site import Tensor
from nnspec.importers.keras.walk import Walk
from nnspec.importers.keras.wiring import Wiring
from nnspec.importers.tidying import end_names
from nnspec.ir.names import INPUT, OUTPUT
from nnspec.typing import Array, FreeShape, Shape
from nnspec.wording import first_few


class Network:
    """Making one refuses what is not supported. `stored` needs the model's weights to be assigned."""

    def __init__(self, model: Layer, wanted: Selection) -> None:
        self._model, self._wanted = model, wanted
        self._arrays: dict[hdf5.Dataset, Array] = {}
        self._wiring = None if model.kind == "Sequential" else Wiring(model)
        self._declared, self._inputs, self._outputs = {INPUT: model}, [INPUT], []
        if wiring := self._wiring:
            inputs = dict(zip(_names(model.inputs, INPUT), wiring.inputs, strict=True))
            outputs = chosen(
                dict(zip(_names(model.outputs, OUTPUT), wiring.outputs, strict=True)), wanted.outputs
            )
            if wanted.outputs:
                wiring.keep(list(outputs.values()))
            self._declared = {name: wiring.layers[end.layer] for name, end in inputs.items()}
            read = set(wiring.inputs)
            self._inputs, self._outputs = [name for name in inputs if inputs[name] in read], list(outputs)
        needed = {name for name, _ in wiring.needed(wiring.outputs)} if wiring and wanted.outputs else None
        for layer in model.layers:
            try:
                support.check(layer)
            except SpecError:
                if needed is None or layer.name in needed:
                    raise
                layer.is_skipped = True

    def stored(self, file_bytes: int) -> Stored:
        data = self._spec(file_bytes)
        if stateful := [layer.name for layer in self._model.everything() if layer.options.get("stateful")]:
            note = (
                f"{first_few(stateful, 8)}: stateful in Keras, but here each sequence starts from zeros, as after "
                "a reset; `stream()` keeps the state from step to step"
            )
            warnings.warn(note, NnspecWarning, stacklevel=2)
            data = {"description": note, **data}
        return Stored(data, is_selected=True)

    def _spec(self, file_bytes: int) -> dict[str, Any]:
        arrays = {array for layer in self._model.everything() for array in layer.weights.values()}
        limits.PARAMETERS.check(sum(array.size for array in arrays), "the model")
        check_packing(sum(map(hdf5.unpacked_bytes, arrays)), file_bytes, "its weights")
        wide = any(array.dtype.name == "float64" for array in arrays)
        wide = wide or any("float64" in support.policies(layer) for layer in self._model.everything())
        dtype, shapes = "float64" if wide else "float32", self._shapes()
        if not any(None in shape for shape in shapes.values()):
            return self._data(dtype, [lengths.filled(shape, 1) for shape in shapes.values()])
        with suppress(SpecError, LimitError):
            return lengths.for_any_length(
                self._model, list(shapes.values()), lambda tried: self._data(dtype, tried, is_trial=True)
            )
        raise FreeShapes({name: (None, *shape) for name, shape in shapes.items()})

    def _data(self, dtype: str, shapes: Sequence[Shape], is_trial: bool = False) -> dict[str, Any]:
        draft = Draft(dtype)
        inputs = [
            Tensor(draft.reshape(draft.add_input(shape or [1], name), shape))
            for name, shape in zip(self._inputs, shapes, strict=True)
        ]
        walk = Walk(draft, self._arrays, is_trial)
        every_output: Sized
        if self._wiring:
            every_output = list(flat(self._model.outputs))
            outputs = dict(zip(self._outputs, walk.functional(self._wiring, inputs, True), strict=True))
        else:
            every_output = results = walk.sequential(self._model, inputs, True)
            names = end_names([None] * len(results), OUTPUT)
            outputs = chosen(dict(zip(names, results, strict=True)), self._wanted.outputs)
        ends = {INPUT: self._declared, OUTPUT: every_output}
        named = [end for end, every in ends.items() if len(every) > 1]
        data = draft.data({name: y.value for name, y in outputs.items()}, sure_ties=True, named=named)
        weights = {id(_owner(array)) for array in self._arrays.values()}
        return data | freezing.recipe(draft, data, lambda array: id(_owner(array)) in weights, ["dense"])

    def _shapes(self) -> dict[str, FreeShape]:
        stated, given = {name: self._stated(name) for name in self._inputs}, self._wanted.shapes
        if given is None:
            if unknown := [name for name, shape in stated.items() if shape is None]:
                raise spec_error(
                    f"the shape of {quoted(unknown[0])} is not stated; give it with --shape or shapes="
                )
            return {name: shape for name, shape in stated.items() if shape is not None}
        names = self._declared if len(given) == len(self._declared) else self._inputs
        if len(given) != len(names):
            raise InputError(
                f"give a shape for each of the {len(names)} input(s): {first_few(list(names), 8)}"
            )
        by_name = dict(zip(names, given, strict=True))
        return {name: lengths.fixed(name, shape, by_name[name]) for name, shape in stated.items()}

    def _stated(self, name: str) -> FreeShape | None:
        shapes = [
            tuple(shape[1:]) for shape in _stated_shapes(self._declared[name]) if isinstance(shape, list)
        ]
        if any(type(n) is not int and n is not None for shape in shapes for n in shape):
            raise spec_error(f"damaged: {quoted(name)} has the shape {quoted(shapes[0])}")
        if known := [shape for shape in shapes if None not in shape] or [s for s in shapes[:1] if len(s) > 1]:
            return known[0]
        # A Sequential model that starts with an adapted Normalization, or with no shape, never learns its width.
        layers = (
            layer for layer in self._model.everything() if not layer.is_model and layer.kind not in LEFT_OUT
        )
        first = next(
            (layer for layer in layers if layer.weights or (shapes and layer.kind != "Rescaling")), None
        )
        if first and first.weights and first.kind in ("Dense", "Normalization") and len(self._declared) == 1:
            return tuple(next(iter(first.weights.values())).shape[:1]) or (1,)
        return shapes[0] if shapes else None


def _owner(array: Array) -> object:
    return array if getattr(array, "base", None) is None else array.base


def _names(ends: Any, word: str) -> list[str]:
    """Keras's own: the keys of a dictionary, or else the names of the layers."""
    by_key = isinstance(ends, dict) and len(ends) == len(list(flat(ends)))
    return end_names(sorted(ends) if by_key else [end.layer for end in flat(ends)], word)


def _stated_shapes(layer: Layer) -> Iterator[Any]:
    yield from (layer.options.get(key) for key in ("batch_shape", "batch_input_shape"))
    if layer.is_model:
        named = [end.layer for end in flat(layer.inputs)]
        yield from _stated_shapes(next((one for one in layer.layers if one.name in named), layer.layers[0]))
    yield from (layer.options.get("build_input_shape"), layer.built_for)
