"""Which of a Functional model's calls reads which."""

from collections import defaultdict
from collections.abc import Iterator

from nnspec.errors import quoted, spec_error
from nnspec.importers.keras.calls import Call, Source, flat
from nnspec.importers.keras.config import Layer

Place = tuple[str, int]
"""A layer's name, and the number of one of its calls."""


class Wiring:
    """A Functional model's calls, each by the number that others know it by.

    Keras may count the making of a nested model as its first call: until version 3 wherever it is named, and
    since then only among the outputs.
    """

    def __init__(self, model: Layer) -> None:
        self.layers = layers = {layer.name: layer for layer in model.layers}
        if len(layers) < len(model.layers):
            raise spec_error("two of its layers have the same name")
        self.inputs, self.outputs = list(flat(model.inputs)), list(flat(model.outputs))
        if missing := [end.layer for end in self.inputs if end.layer not in layers]:
            raise spec_error(f"damaged: no layer stands for the input {quoted(missing[0])}")
        first = defaultdict[str, int](int)
        if model.writer.version >= (3, 0):
            nested = {name for name, layer in layers.items() if layer.is_model and layer.kind != "Sequential"}
            self.outputs = [
                end._replace(call=max(end.call - (end.layer in nested), 0)) for end in self.outputs
            ]
        else:
            read = [source for layer in model.layers for call in layer.calls for source in call.sources]
            from_zero = {source.layer for source in self.outputs + read if source.call == 0}
            first |= {name: 1 for name, layer in layers.items() if layer.is_model and name not in from_zero}
        places = ((name, enumerate(layer.calls, first[name])) for name, layer in layers.items())
        self.calls: dict[Place, Call] = {(name, n): call for name, calls in places for n, call in calls}
        # Keras saves only the calls that the outputs need, so one that is left over shows a misread number.
        if unused := sorted(self.calls.keys() - set(self.needed(self.outputs))):
            raise spec_error(f"damaged: nothing reads one of the calls of the layer {quoted(unused[0][0])}")

    def keep(self, outputs: list[Source]) -> None:
        """Have only these outputs, and the inputs that they need."""
        needed = set(self.needed(outputs))
        self.inputs, self.outputs = [end for end in self.inputs if end[:2] in needed], outputs

    def needed(self, outputs: list[Source]) -> Iterator[Place]:
        """The inputs and calls that these need, each after its sources and with each branch in one piece."""
        pending = [(source[:2], False) for source in reversed(outputs)]
        inputs, started, done = {source[:2] for source in self.inputs}, set(), set()
        while pending:
            place, ready = pending.pop()
            if place in done:
                continue
            if ready or place in inputs:
                done.add(place)
                yield place
            elif place in started or place not in self.calls:
                cause = "depends on itself" if place in started else "is read, but never computed"
                raise spec_error(f"damaged: the layer {quoted(place[0])} {cause}")
            else:
                started.add(place)
                pending.append((place, True))
                pending += ((source[:2], False) for source in reversed(self.calls[place].sources))
