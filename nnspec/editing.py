"""New networks from an old one: with other weights, or cut out of it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, TypeVar

import numpy as np

from nnspec.arrays import index_text
from nnspec.compiler.graph import Node
from nnspec.compiler.lengths import free_shape
from nnspec.errors import InputError, SpecError, quoted, suggestion
from nnspec.ir.names import INPUT, OUT, OUTPUT, PRE, qualified, with_owner
from nnspec.layers import kind
from nnspec.layers.fields import numbers
from nnspec.layers.layer import Layer
from nnspec.layers.model import Invalid
from nnspec.layers.parameter import SameAs
from nnspec.network import BaseNetwork
from nnspec.rows import as_numbers
from nnspec.spec import ModelSpec
from nnspec.typing import Array

N = TypeVar("N", bound=BaseNetwork)


def plain_spec(network: BaseNetwork, parameters: Mapping[str, Any], **changes: Any) -> ModelSpec:
    """The spec with its blocks written out, and with something else standing for some parameters.

    Unless `changes` has a record, it keeps as much of its own as still holds.
    """
    spec, layers = (
        network.spec,
        [node.given.with_parameters(node.own_of(parameters)) for node in network.layers],
    )
    if network.wiring.blocks:  # Without them, names that were counted would come out otherwise.
        layers = list(map(_named, layers, network.graph.nodes))
    outputs = spec.outputs and {
        key: given.model_copy(update={"from_": end.source})
        for (key, given), end in zip(spec.outputs.items(), network.wiring.outputs, strict=True)
    }
    return spec.replace(
        **{"layers": layers, "outputs": outputs, "layout": spec.layout or "out_in", **changes}
    )


def _named(layer: Layer, name: str) -> Layer:
    return layer.model_copy(update={"name": name})


def replace(network: N, weights: Mapping[str, Any]) -> N:
    if not isinstance(weights, Mapping):
        raise InputError(f"weights are a mapping such as {{'hidden.bias': 0}}, not {type(weights).__name__}")
    arrays = {}
    for name, value in weights.items():
        if name not in network.weights:
            owners = [
                s.name
                for node in network.layers
                for f, s in node.slots.items()
                if qualified(node.name, f) == name
            ]
            fix = f"it is shared, and called {owners[0]!r}" if owners else suggestion(name, network.weights)
            raise InputError(f"there is no parameter {quoted(name)}; {fix}")
        array, shape = as_numbers(value, f"value for {name}"), network.weights[name].shape
        if array.ndim and array.shape != shape:
            turn = "; it fits when transposed" if array.shape == shape[::-1] else ""
            raise InputError(f"{name} has shape {list(shape)}, not {list(array.shape)}{turn}")
        arrays[name] = _validated(name, array, shape)
    record = network.spec.record
    given = record and {
        name: values for name, values in record.values.items() if network.names[name].is_given
    }
    return _derived(network, plain_spec(network, arrays, record=given) if arrays else network.spec)


def _validated(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    try:
        return numbers(
            np.broadcast_to(array, shape).astype(array.dtype if array.dtype.kind == "f" else np.float64)
        )
    except Invalid as error:
        raise InputError(f"{name}{index_text(error.location)}: {error}") from None


def cut(network: N, start: str | Sequence[str] | None, stop: str | Sequence[str] | None) -> N:
    """The network from the values of `start` to those of `stop`. One end given as text is a lone one."""
    names = network.names
    chosen = [each.name for each in names.outputs] if stop is None else _listed(stop)
    starts = [each.key for each in names.inputs] if start is None else _listed(start)
    given = {_value(network, name): name for name in starts}
    stops = {name: _value(network, name) for name in chosen}
    kept, used = _between(network, given, stops.values())

    is_lone = len(used) == 1 and (
        network.spec.input is not None or (isinstance(start, str) and start not in network.inputs)
    )
    keys = {value: INPUT if is_lone else _key(network, value) for value in given if value in used}
    words: dict[str, dict[str, Any]] = {
        each.name: {"names": each.labels, "tokens": each.tokens} for each in names.inputs
    }
    for value in keys.keys() & names.scalings.keys():
        (scale, zero_point), dtype = names.scalings[value], names[value].dtype.name
        words.setdefault(value, {})["quantized"] = {"scale": scale, "zero_point": zero_point, "dtype": dtype}
    inputs = {
        key: {"shape": free_shape(network.samples, value), **words.get(value, {})}
        for value, key in keys.items()
    }
    whole = [name for name in kept if not _given_pre(network.graph.nodes[name], keys)]
    layers = [_rewired(network, name, whole, keys) for name in kept]
    ends: dict[str, Any] = (
        {"input": inputs[INPUT], "inputs": None} if is_lone else {"input": None, "inputs": inputs}
    )
    ends |= _outputs(
        network, stops, kept[-1], is_lone=not isinstance(stop, Sequence) or isinstance(stop, str)
    )
    if ends["outputs"] and OUTPUT in kept:
        layers, ends["outputs"] = _without_output_layer(network, layers, ends["outputs"])
    layout = network.spec.layout or "out_in"
    part = _derived(
        network, network.spec.replace(layers=layers, layout=layout, train=None, record=None, **ends)
    )
    return _with_record(part, network) if start is None else part


def _listed(names: str | Sequence[str]) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise InputError(
            f"a cut begins and ends at the name of a layer, or a list of them; not {quoted(names)}"
        )
    return listed


def _with_record(part: N, whole: N) -> N:
    """With as much of the whole's record as means the same for a part that begins at the same inputs."""
    if (record := whole.spec.record) is None:
        return part
    before = {(each.name, each.source) for each in whole.names.outputs}
    outputs = [each for each in part.names.outputs if (each.name, each.source) in before]
    same = {name for each in outputs for name in (each.name, each.target)} | {"tolerance"}
    same.update(name for name in part.names.forward if part.names[name].kind != "output")
    kept = {name: values for name, values in record.written().items() if name in same}
    return _derived(part, part.spec.replace(record=kept))


def _value(network: BaseNetwork, name: str) -> str:
    """The name in a trace of what a caller names: an input, an output, a layer, a block or a layer's value."""
    names = network.names
    known = {each.key: each.source for each in names.outputs} | {
        each.name: each.source for each in names.outputs
    }
    known |= {layer: qualified(layer, OUT) for layer in network.graph.nodes if layer != OUTPUT}
    known |= {block: qualified(layer, OUT) for block, layer in network.wiring.blocks.items()}
    known |= {each.key: each.name for each in names.inputs}
    known |= {value: value for value in names.forward if names[value].kind != "output"}
    if name not in known:
        raise InputError(
            f"there is no layer {quoted(name)}; {suggestion(name, [*network.inputs, *network.graph.nodes][-500:])}"
        )
    return known[name]


def _key(network: BaseNetwork, value: str) -> str:
    entry = network.names[value]
    return entry.owner if entry.part in (None, OUT) else f"{entry.owner}_{entry.part}"


def _between(
    network: BaseNetwork, given: Mapping[str, str], stops: Collection[str]
) -> tuple[list[str], set[str]]:
    """The layers that lead from the given values to `stops`, and which of the given ones they read."""
    if both := [given[value] for value in stops if value in given]:
        raise InputError(f"there is no layer between {both[0]} and itself")
    wanted, kept = set(stops), []
    for node in reversed(network.layers):
        if any(name in wanted and name not in given for name in node.values):
            kept.append(node.name)
            wanted.update([pre] if (pre := _given_pre(node, given)) else node.source_names)
    for each in network.names.inputs:
        if each.name in wanted and each.name not in given:
            raise InputError(
                f"the way to {_key(network, next(iter(stops)))} also begins at {each.key}, round "
                f"{' and '.join(given.values())}; list every value that it needs as a start"
            )
    if not wanted & given.keys():
        raise InputError(
            f"{_key(network, next(iter(stops)))} does not depend on {' or '.join(given.values())}"
        )
    return kept[::-1], wanted & given.keys()


def _given_pre(node: Node, given: Collection[str]) -> str | None:
    """The name of its values before the activation, if the cut begins there, and so leaves only that."""
    pre = qualified(node.name, PRE)
    return pre if pre in given and not node.layer.has_own_activation else None


def _rewired(network: BaseNetwork, name: str, kept: Collection[str], keys: Mapping[str, str]) -> Layer:
    """A layer that reads the new inputs, and holds a parameter itself where its owner is cut away."""
    node = network.graph.nodes[name]
    if pre := _given_pre(node, keys):
        fields = {"name": name, "from": keys[pre], "activation": node.given.activation}
        return kind("activation").model_validate(fields)
    orphans = {
        field: _adopted(network, name, field, kept)
        for field, slot in node.slots.items()
        if field not in node.own_slots
    }
    renamed = {
        source: keys[value]
        for source, value in zip(node.sources, node.source_names, strict=True)
        if value in keys
    }
    layer = _named(node.given, name).reading(node.sources).renamed(lambda source: renamed.get(source, source))
    return layer.with_parameters(orphans)


def _adopted(network: BaseNetwork, name: str, field: str, kept: Collection[str]) -> Array | SameAs:
    """The first kept layer to use a shared parameter holds it, and the others refer to that."""
    slot = network.graph.nodes[name].slots[field]
    uses = (
        (layer, f, s)
        for layer in kept
        for f, s in network.graph.nodes[layer].slots.items()
        if s.name == slot.name
    )
    first_layer, first_field, first = next(uses)
    if (first_layer, first_field) == (name, field):
        return numbers(slot.array(network.weights))
    turned = {"transpose": True} if slot.is_swapped != first.is_swapped else {}
    return SameAs(same_as=qualified(first_layer, first_field), **turned)


def _outputs(network: BaseNetwork, stops: Mapping[str, str], last: str, is_lone: bool) -> dict[str, Any]:
    """An output that stays keeps its labels and its loss."""
    known = {each.source: each for each in reversed(network.names.outputs)}
    by_name = {name: each for each in network.names.outputs for name in (each.key, each.name)}
    ends = {}
    for name, value in stops.items():
        old = by_name[name] if name in by_name and by_name[name].source == value else known.get(value)
        entry = network.names[value]
        source = entry.owner if entry.part == OUT else value
        key = old.key if old and network.spec.outputs else _key(network, value)
        ends[key] = {"from": source, "names": old and old.labels, "loss": old and old.loss}
    (first, *others) = ends.values()
    if is_lone and not others and first["from"] == last and not (old and network.spec.outputs):
        return {
            "outputs": None,
            "output": first["names"] and {"names": first["names"]},
            "loss": first["loss"],
        }
    return {"outputs": ends, "output": None, "loss": None}


def _without_output_layer(
    network: BaseNetwork, layers: list[Layer], outputs: Mapping[str, Any]
) -> tuple[list[Layer], dict[str, Any]]:
    """Beside named outputs no layer may be called `output`. Its seeded values follow its name, so it gets them."""
    node = network.graph.nodes[OUTPUT]
    name = next(name for n in count(1) if (name := f"{OUTPUT}_{n}") not in network.graph.nodes)
    values = {field: numbers(slot.array(network.weights)) for field, slot in node.own_slots.items()}
    last = _named(layers[-1].with_parameters(values), name)
    ends = {
        key: end | {"from": with_owner(end["from"], lambda owner: name if owner == OUTPUT else owner)}
        for key, end in outputs.items()
    }
    return [*layers[:-1], last], ends


def _derived(network: N, spec: ModelSpec) -> N:
    try:
        return network.derive(spec)
    except SpecError as error:
        raise InputError(str(error)) from None  # The error is the caller's, and has no line in a file.
