"""Following a model from its input to its output, through nested models and layers called more than once."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nnspec import limits
from nnspec.errors import SpecError, quoted, spec_error
from nnspec.importers.draft import Draft
from nnspec.importers.keras import operations, weights
from nnspec.importers.keras.config import Call, Layer, Source
from nnspec.importers.keras.integers import Integers
from nnspec.importers.keras.layers import LAYERS, LEFT_OUT
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Site
from nnspec.importers.value import Value
from nnspec.typing import Shape

Place = tuple[str, int]
"""A layer's name, and the number of one of its calls."""


def check_supported(model: Layer) -> None:
    """Refuse by name what cannot be converted, before its weights are looked for."""
    for ends, what in ((model.inputs, "inputs"), (model.outputs, "outputs")):
        if len(ends) > 1:
            names = quoted([end.layer for end in ends])
            raise spec_error(f"it has the {what} {names}, but a network has one; save a model with just one")
    for layer, _ in model.leaves():
        with layer.blamed():
            if layer.kind == "Lambda":
                raise spec_error("it holds Python code, which is never run; replace it with ordinary layers")
            if layer.is_custom:
                raise spec_error(
                    "it is a user's own class, which is not supported: its code is not in the file"
                )
            if layer.is_operation:
                operations.function(layer)
            elif layer.kind not in LAYERS:
                raise spec_error("this kind of layer is not supported")
            else:
                weights.roles(layer)  # It refuses the options that would call for other arrays.
            for policy in _policies(layer):
                if policy not in ("float32", "float64"):
                    raise spec_error(f"it computes in {quoted(policy)}; save the model in float32 or float64")


def _policies(layer: Layer) -> Iterator[object]:
    """The types in which a layer and those inside it compute."""
    match layer.options.get("dtype"):
        case other if layer.kind == "InputLayer" and other not in ("float16", "bfloat16"):
            pass  # `Integers` follows it to the layer that converts it.
        case {"config": {"name": name}} | {"config": {"mode": name}}:
            yield name
        case other:
            yield other or "float32"
    if layer.wrapped:
        yield from _policies(layer.wrapped)


def convert(model: Layer) -> dict[str, Any]:
    leaves = list(model.leaves())
    arrays = [(array, uses) for layer, uses in leaves for array in layer.weights.values()]
    limits.PARAMETERS.check(sum(array.size * uses for array, uses in arrays), "the model")
    wide = any(array.dtype.name == "float64" for array, _ in arrays)
    wide = wide or any("float64" in _policies(layer) for layer, _ in leaves)
    draft = Draft("float64" if wide else "float32")
    first, *others = _Conversion(draft).run(model, [draft.add_input(_input_shape(model))], outermost=True)
    if others:
        raise spec_error("it has several outputs, but a network has one; save a model with just one")
    return draft.data(first)


def _input_shape(model: Layer) -> list[int]:
    shapes = [shape[1:] for shape in _stated_shapes(model) if isinstance(shape, list)]
    for shape in shapes:
        if all(type(n) is int for n in shape):
            return shape or [1]
    # A Sequential model that starts with an adapted Normalization, or with no shape, never learns its width.
    first = next((layer for layer, _ in model.leaves() if layer.weights), None)
    if first and first.kind in ("Dense", "Normalization") and shapes[:1] in ([], [[None]]):
        return list(next(iter(first.weights.values())).shape[:1]) or [1]
    found = f"is {quoted(shapes[0])}" if shapes else "is not stated"
    raise spec_error(f"its input's shape {found}; give the model a keras.Input with every length fixed")


def _stated_shapes(layer: Layer) -> Iterator[Any]:
    yield from (layer.options.get(key) for key in ("batch_shape", "batch_input_shape"))
    if layer.is_model:
        inputs = (inner for inner in layer.layers if layer.inputs and inner.name == layer.inputs[0].layer)
        yield from _stated_shapes(next(inputs, layer.layers[0]))
    yield from (layer.options.get("build_input_shape"), layer.built_for)


class _Conversion:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._integers = draft, Integers()

    def run(self, model: Layer, inputs: list[Value], outermost: bool = False) -> list[Value]:
        run = self._sequential if model.kind == "Sequential" else self._functional
        return run(model, inputs, outermost)

    def _sequential(self, model: Layer, inputs: list[Value], outermost: bool) -> list[Value]:
        self._declare(model.layers[0], inputs[0], outermost)
        misfit = False
        for place, layer in enumerate(model.layers):
            if not misfit and (built := _built_for(layer)) and built != inputs[0].shape:
                misfit = True  # Layers taken from a model with another input misfit too, and are sound.
                self._check_no_repeat(model.layers[:place], inputs[0], built)
            inputs = self._call(layer, inputs, {})
        return inputs

    def _check_no_repeat(self, earlier: list[Layer], x: Value, built: Shape) -> None:
        """Keras saves a layer that a Sequential holds twice only once. Only a later one's shape can tell."""
        for layer in (layer for layer in earlier if not layer.weights and not layer.is_model):
            try:
                (again,) = self._call(layer, [x], {})  # The draft drops what the output does not need.
            except SpecError:
                continue
            if again.shape == built:
                raise spec_error(
                    f"it holds the layer {quoted(layer.name)} twice, which Keras saves only once; "
                    "make a new layer for each place, or use a Functional model"
                )

    def _functional(self, model: Layer, inputs: list[Value], outermost: bool) -> list[Value]:
        if len(inputs) != len(model.inputs):
            raise spec_error(f"it takes {len(model.inputs)} inputs, but is given {len(inputs)}")
        layers = {layer.name: layer for layer in model.layers}
        if len(layers) < len(model.layers):
            raise spec_error("two of its layers have the same name")
        for end, x in zip(model.inputs, inputs, strict=True):
            if end.layer in layers:
                self._declare(layers[end.layer], x, outermost)
        calls, outputs = _wiring(model, layers)
        done = {source[:2]: [value] for source, value in zip(model.inputs, inputs, strict=True)}

        def value(item: Any) -> Any:
            if not isinstance(item, Source):
                return item
            if not 0 <= item.output < len(done[item[:2]]):
                raise spec_error(f"the layer {quoted(item.layer)} has no output {item.output}")
            return done[item[:2]][item.output]

        for place in _in_order(calls, outputs, set(done)):
            arguments, keywords = calls[place]
            given = {key: value(item) for key, item in keywords.items()}
            done[place] = self._call(layers[place[0]], [value(item) for item in arguments], given)
        # Keras saves only the calls that the outputs need, so one that is left over shows a misread number.
        if unused := sorted(calls.keys() - done.keys()):
            raise spec_error(f"damaged: nothing reads one of the calls of the layer {quoted(unused[0][0])}")
        return [value(source) for source in outputs]

    def _declare(self, layer: Layer, x: Value, outermost: bool) -> None:
        """A model's first layer may state the type of `x`. If it is a model itself, its own first does."""
        while layer.is_model:
            layer = layer.layers[0]
        if layer.kind == "InputLayer":
            with layer.blamed():
                self._integers.declare(layer, x, outermost)

    def _call(self, layer: Layer, arguments: list[Any], keywords: dict[str, Any]) -> list[Value]:
        draft, since = self._draft, len(self._draft.entries)
        with layer.blamed():
            operands = [*arguments, *keywords.values()]
            if layer.is_operation:
                y = operations.convert(draft, layer, arguments, keywords)
            elif layer.is_model:
                return self.run(layer, _inputs(arguments, keywords))
            else:
                site = Site(draft, layer, Options(layer.options), _inputs(arguments, keywords), layer.name)
                y = site.run(LAYERS[layer.kind])
            moved_only = len(draft.entries) == since
            if layer.kind not in LEFT_OUT:
                y = draft.named(y, layer.name, since, layer.has_chosen_name)
            self._integers.follow(layer, operands, y, moved_only)
            return [y]


def _inputs(arguments: list[Any], keywords: dict[str, Any]) -> list[Value]:
    inputs: list[Any] = arguments or [keywords.pop("inputs", None)]
    if not all(isinstance(x, Value) for x in inputs):
        raise spec_error("it is called on something that no layer computes")
    for key, given in keywords.items():
        if any(given if isinstance(given, list) else [given]):
            shown = "a tensor" if isinstance(given, Value) else quoted(given)
            raise spec_error(f"it is called with {quoted(key)} = {shown}, which is not supported")
    return inputs


def _built_for(layer: Layer) -> Shape | None:
    """The shape of the rows that a layer was built for, if the file tells."""
    shape = layer.built_for[1:] if isinstance(layer.built_for, list) and not layer.is_model else []
    return tuple(shape) if {type(n) for n in shape} == {int} else None


def _wiring(model: Layer, layers: dict[str, Layer]) -> tuple[dict[Place, Call], list[Source]]:
    """Each call by the number that others know it by, and the outputs.

    Keras may count the making of a nested model as its first call: until version 3 wherever it is named, and
    since then only among the outputs.
    """
    first, outputs = defaultdict[str, int](int), model.outputs
    if model.writer.version >= (3, 0):
        nested = {name for name, layer in layers.items() if layer.is_model and layer.kind != "Sequential"}
        outputs = [end._replace(call=max(end.call - (end.layer in nested), 0)) for end in outputs]
    else:
        sources = outputs + [
            source for layer in model.layers for call in layer.calls for source in call.sources
        ]
        from_zero = {source.layer for source in sources if source.call == 0}
        first |= {name: 1 for name, layer in layers.items() if layer.is_model and name not in from_zero}
    places = ((name, enumerate(layer.calls, first[name])) for name, layer in layers.items())
    return {(name, number): call for name, calls in places for number, call in calls}, outputs


def _in_order(calls: dict[Place, Call], outputs: list[Source], done: set[Place]) -> Iterator[Place]:
    """The calls that the outputs need, each after its sources and with each branch in one piece."""
    pending = [(source[:2], False) for source in reversed(outputs)]
    started: set[Place] = set()
    while pending:
        place, ready = pending.pop()
        if ready:
            done.add(place)
            yield place
        elif place not in done:
            if place in started or place not in calls:
                cause = "depends on itself" if place in started else "is read, but never computed"
                raise spec_error(f"damaged: the layer {quoted(place[0])} {cause}")
            started.add(place)
            pending += [(place, True), *((source[:2], False) for source in reversed(calls[place].sources))]
