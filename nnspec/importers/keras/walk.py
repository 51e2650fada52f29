"""Following a model from its inputs to its outputs, through nested models and layers called more than once."""

from dataclasses import replace
from typing import Any

from nnspec.errors import SpecError, quoted, spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.keras import hdf5, integers, masks, merging, operations
from nnspec.importers.keras.calls import Source, flat, mapped
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.layers import LAYERS, LEFT_OUT
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Conversion, Site, Tensor
from nnspec.importers.keras.wiring import Place, Wiring
from nnspec.importers.value import Value
from nnspec.typing import Array, Shape

_INPUT_KEYWORDS = ("inputs", "sequences", "query", "value", "key")


class Walk:
    def __init__(self, draft: Draft, arrays: dict[hdf5.Dataset, Array], has_free_lengths: bool) -> None:
        self._draft, self._readers = draft, masks.Readers()
        self._conversion = Conversion(
            draft, lambda layer, x: self._call(layer, x, {}), arrays, has_free_lengths
        )

    def sequential(self, model: Layer, inputs: list[Tensor], outermost: bool) -> list[Tensor]:
        inputs = [_declared(model, inputs[0], outermost), *inputs[1:]]
        misfit = False
        for place, layer in enumerate(model.layers):
            if not misfit and (built := _built_for(layer)) and built != inputs[0].value.shape:
                misfit = True  # Layers taken from a model with another input misfit too, and are sound.
                self._check_no_repeat(model.layers[:place], inputs[0], built)
            inputs = self._call(layer, inputs, {})
        return inputs

    def _check_no_repeat(self, earlier: list[Layer], x: Tensor, built: Shape) -> None:
        """Keras saves a layer that a Sequential holds twice only once. Only a later one's shape can tell."""
        for layer in (layer for layer in earlier if not layer.weights and not layer.members):
            try:
                again, *_ = self._call(layer, [x], {})  # The draft drops what no output needs.
            except SpecError:
                continue
            if again.value.shape == built:
                raise spec_error(
                    f"it holds the layer {quoted(layer.name)} twice, which Keras saves only once; "
                    "make a new layer for each place, or use a Functional model"
                )

    def functional(self, wiring: Wiring, inputs: list[Tensor], outermost: bool) -> list[Tensor]:
        if len(inputs) != len(wiring.inputs):
            raise spec_error(f"it takes {len(wiring.inputs)} inputs, but is given {len(inputs)}")
        done: dict[Place, list[Any]] = {
            end[:2]: [_declared(wiring.layers[end.layer], x, outermost)]
            for end, x in zip(wiring.inputs, inputs, strict=True)
        }

        def result(item: Any) -> Any:
            if not isinstance(item, Source):
                return item
            if not 0 <= item.output < len(done[item[:2]]):
                raise spec_error(f"the layer {quoted(item.layer)} has no output {item.output}")
            return done[item[:2]][item.output]

        for place in wiring.needed(wiring.outputs):
            if place not in done:
                arguments, keywords = mapped(result, list(wiring.calls[place]))
                done[place] = self._call(wiring.layers[place[0]], arguments, keywords)
        return _tensors([result(source) for source in wiring.outputs], "it gives")

    def _call(self, layer: Layer, arguments: list[Any], keywords: dict[str, Any]) -> list[Any]:
        since = len(self._draft.entries)
        self._conversion.count_calls(layer.kind != "InputLayer")
        with layer.blamed():
            if layer.is_operation:
                found = operations.convert(self._conversion, layer, arguments, keywords)
            else:
                site = self._site(layer, arguments, keywords)
                if layer.kind == "Sequential":
                    found = self.sequential(layer, site.tensors, False)
                elif layer.is_model:
                    found = self.functional(Wiring(layer), site.tensors, False)
                else:
                    found = self._convert(site)
                site.keywords.refuse_unread()
            if found[1:] or layer.is_model or layer.kind in LEFT_OUT or not isinstance(found[0], Tensor):
                return found
            named = self._draft.named(found[0].value, layer.name, since, layer.has_chosen_name)
            return [replace(found[0], value=named)]

    def _site(self, layer: Layer, arguments: list[Any], keywords: dict[str, Any]) -> Site:
        given = Options(keywords)
        nest = [arguments, [given.get(key) for key in _INPUT_KEYWORDS if keywords.get(key)]]
        if layer.kind in merging.LAYERS:
            listed = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list) else arguments
            nest[0] = [self._constant(item) if isinstance(item, list) else item for item in listed]
        tensors = _tensors(list(flat(nest)), "it is called on")
        site = Site(self._conversion, layer, Options(layer.options), tensors, layer.name, given)
        return replace(site, tensors=masks.with_stated(self._readers.left(site), given))

    def _constant(self, given: list[Any]) -> Tensor:
        """A merge may take one, such as a table of positions."""
        values = Options({"constant": given}).constant("constant")
        if len(values) != 1:
            raise spec_error("a constant among its inputs needs a first axis of length 1, for the batch")
        return Tensor(self._draft.constant(values[0].astype(self._draft.dtype)))

    def _convert(self, site: Site) -> list[Any]:
        mask = masks.passed_on(site)
        since = len(self._draft.entries)
        result = site.run(LAYERS[site.layer.kind])
        added = range(since, len(self._draft.entries))
        self._readers.note(site, added)
        integer = integers.after_layer(site, moved_only=not added)
        results = [result] if isinstance(result, Value | Tensor) else result
        return [y if isinstance(y, Tensor) else Tensor(y, integer, mask) for y in results]


def _declared(layer: Layer, x: Tensor, outermost: bool) -> Tensor:
    """A model's first layer may state the type of `x`. If it is a model itself, its own first does."""
    while layer.is_model:
        layer = layer.layers[0]
    with layer.blamed():
        return integers.declared(layer, x, outermost) if layer.kind == "InputLayer" else x


def _tensors(found: list[Any], what: str) -> list[Tensor]:
    if not found or not all(isinstance(x, Tensor) for x in found):
        raise spec_error(f"{what} something that no layer computes")
    return found


def _built_for(layer: Layer) -> Shape | None:
    """The shape of the rows that a layer was built for, if the file tells."""
    shape = layer.built_for[1:] if isinstance(layer.built_for, list) and not layer.is_model else []
    return tuple(shape) if {type(n) for n in shape} == {int} else None
