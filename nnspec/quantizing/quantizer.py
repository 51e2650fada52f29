"""Writing a network's layers again for integers. A value keeps its name, so that the two traces can be compared."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, TypeVar

import numpy as np

from nnspec import limits
from nnspec.compiler.graph import Node
from nnspec.compiler.losses import FINAL_ACTIVATIONS
from nnspec.errors import InputError, SpecError, quoted, suggestion
from nnspec.ir.names import OUT, OUTPUT, PRE, qualified
from nnspec.layers.activation import Activation
from nnspec.layers.formulas.tree import Name
from nnspec.layers.integers.activations import usual_quantization
from nnspec.layers.integers.fields import ROUNDINGS, Quantization
from nnspec.layers.weighted import Weighted
from nnspec.network import BaseNetwork
from nnspec.quantizing.calibration import Range, integers, ranges, weighted_sum
from nnspec.typing import Array

N = TypeVar("N", bound=BaseNetwork)

_AFFINE = ("batchnorm", "normalize", "scale")
_CUTTING = (("clip", "identity"), ("clip", "relu"), ("activation", "relu"))


def quantize(network: N, blocks: Iterable[Any], rounding: str) -> tuple[N, dict[str, str]]:
    """The new network and, for the names of its layers' integers, the old values that they stand for."""
    require_integer_form(network, rounding)
    quantizer = _Quantizer(network, ranges(network, (network.given_inputs(x)[0] for x in blocks)))
    changes = {"rounding": rounding, "layout": "out_in", **dict.fromkeys(("seed", "init", "train", "record"))}
    try:
        return network.derive(network.spec.replace(**quantizer.write(), **changes)), quantizer.sources()
    except SpecError as error:
        raise InputError(f"cannot quantize: {error}") from None


def require_integer_form(network: BaseNetwork, rounding: str) -> None:
    if rounding not in ROUNDINGS:
        raise InputError(f"there is no rounding {quoted(rounding)}; {suggestion(rounding, ROUNDINGS)}")
    if network.names.scalings:
        raise InputError("the network is quantized already")
    for node in network.layers:
        _require_fit(node)
    count = sum(slot.view.size for node in network.layers for slot in node.slots.values())
    limits.PARAMETERS.check(count, "the quantized network, whose layers share none")


def _require_fit(node: Node) -> None:
    layer: Any = node.layer
    is_fit = layer.integer_form is not None or layer.type in _AFFINE
    if layer.type == "formula":
        operands = getattr(layer.tree, "arguments", ())
        is_join = len(operands) == 2 and layer.tree.function in ("+", "-", "*")
        is_fit = is_join and not node.slots and all(isinstance(each, Name) for each in operands)
    if not is_fit:
        what = f"the formula {layer.formula}" if layer.type == "formula" else layer.type
        raise InputError(f"cannot quantize layer {node.name}: {what} has no integer form")


class _Quantizer:
    def __init__(self, network: BaseNetwork, found: Mapping[str, Range]) -> None:
        self._network, self._ranges = network, found
        self._layers: list[dict[str, Any]] = []
        self._taken = {*network.graph.nodes, *network.inputs}
        self._reals = {each.name: each.key for each in network.names.inputs}
        """For the values of the old trace that stay real, what the new spec calls them."""
        self._integers: dict[str, tuple[str, Quantization]] = {}
        """The same for those that are quantized."""
        self._readers: defaultdict[str, list[Node | None]] = defaultdict(list)
        for node in network.layers:
            for name in node.source_names:
                self._readers[name].append(node)
        for output in network.names.outputs:
            self._readers[output.source].append(None)
        self._cut: dict[str, str] = {}
        """For the values whose integers span only what the next layer keeps, that layer's values."""
        self._before_norm: set[str] = set()
        """The layers that only move or clip values on their way to a norm or a scale."""
        for node in reversed(network.layers):
            readers = filter(None, self._readers[qualified(node.name, OUT)])
            if (
                node.layer.integer_form == "moves"
                and node.layer.activation.is_identity
                and any(after.layer.type in _AFFINE or after.name in self._before_norm for after in readers)
            ):
                self._before_norm.add(node.name)

    def sources(self) -> dict[str, str]:
        found = {name: self._cut.get(value, value) for value, (name, _) in self._integers.items()}
        return {
            qualified(name, OUT): found[name] for layer in self._layers if (name := layer["name"]) in found
        }

    def write(self) -> dict[str, Any]:
        """The keys of the new spec that differ."""
        folded: set[str] = set()
        for node in self._network.layers:
            if node.name in folded:
                continue
            is_leading = all(name in self._reals for name in node.source_names)
            if is_leading and (node.layer.type in _AFFINE or node.name in self._before_norm):
                self._keep_real(node)
            elif isinstance(node.layer, Weighted):
                folded.update(self._weighted(node))
            elif node.layer.type in _AFFINE:
                self._affine(node)
            else:
                self._plain(node)
        spec, outputs = self._network.spec, self._network.names.outputs
        # An entropy reads the values before the last activation, which are integers now. Half a loss would mislead.
        has_loss = not any(each.loss in FINAL_ACTIVATIONS for each in outputs)
        ends = [
            {"from": self._real(each.source), "names": each.labels, "loss": each.loss if has_loss else None}
            for each in outputs
        ]
        if spec.outputs:
            return {
                "layers": self._layers,
                "outputs": dict(zip(spec.outputs, ends, strict=True)),
                "loss": None,
            }
        if outputs[0].layer == OUTPUT:
            self._layers[-1]["name"] = OUTPUT
        return {"layers": self._layers, "loss": ends[0]["loss"]}

    # Kinds

    def _weighted(self, node: Node) -> list[str]:
        """With any norms and scales after it folded in. Gives their names."""
        slot, last, folded = node.slots["weights"], node, []
        weights, bias = (
            slot.by_neuron(self._values(node, "weights")),
            self._values(node, "bias") if "bias" in node.slots else None,
        )
        axis = getattr(node.layer, "neuron_axis") % len(node.shape)  # noqa: B009
        while (after := self._only_reader(last)) and after.layer.type in _AFFINE:
            factor, shift = (
                np.moveaxis(a, axis, 0).reshape(len(weights), -1) for a in self._factor_and_shift(after)
            )
            if (factor != factor[:, :1]).any() or (shift != shift[:, :1]).any():
                break
            weights = weights * factor[:, 0].reshape(-1, *(1,) * (weights.ndim - 1))
            bias = (0 if bias is None else bias) * factor[:, 0] + shift[:, 0]
            folded.append((last := after).name)
        source, how = self._quantized(node.source_names[0])
        self._finish(last, node.given.written() | {"from": source} | weighted_sum(weights, bias, how.step))
        return folded

    def _keep_real(self, node: Node) -> None:
        """Raw features differ in size, so one scale serves them only once they are normalized."""
        name = self._add(
            self._fields(node, [self._reals[name] for name in node.source_names]), self._name(node)
        )
        self._reals |= {
            value: qualified(name, PRE) if view is node.pre else name for value, view in node.values.items()
        }

    def _fields(self, node: Node, sources: Sequence[str]) -> dict[str, Any]:
        """The layer as it was, reading these, with its arrays written out."""
        read = dict(zip(node.sources, sources, strict=True))
        layer = node.given.reading(node.sources).renamed(lambda name: read.get(name, name))
        arrays = (field for field in node.slots if not isinstance(getattr(layer, field), float))
        return dict(layer.written()) | {
            field: node.slots[field].array(self._network.weights) for field in arrays
        }

    def _affine(self, node: Node) -> None:
        (source,) = node.source_names
        (factor, shift), (x, _) = map(_compact, self._factor_and_shift(node)), self._quantized(source)
        before = self._before_activation(node)
        moved = Range(before.low - float(shift.max()), before.high - float(shift.min())).quantization
        product = {
            "type": "multiply",
            "from": [x, self._constant(node, "factor", factor)],
            "quantized": moved,
        }
        scaled = self._add(product, self._unused(f"{node.name}_scaled"))
        self._finish(node, {"type": "add", "from": [scaled, self._constant(node, "shift", shift)]})

    def _plain(self, node: Node) -> None:
        read = list(map(self._quantized, node.source_names))
        layer, fields, hows = (
            node.given,
            self._fields(node, [name for name, _ in read]),
            [how for _, how in read],
        )
        if layer.type == "constant":
            how = self._before_activation(node).quantization
            self._finish(node, fields | {"value": integers(self._values(node, "value"), how)}, how)
        elif layer.type in ("add", "multiply") and len(node.sources) > 2:
            self._finish(node, fields | {"from": [self._partial(node), fields["from"][-1]]})
        elif layer.type == "activation" and not node.layer.activation.is_identity:
            self._activate(node, read[0][0])
        else:
            keeps = (
                layer.integer_form == "moves"
                or layer.type == "avg_pool"
                or getattr(layer, "by", "") in ("max", "min")
            )
            self._finish(node, fields, hows[0] if keeps and all(how == hows[0] for how in hows) else None)

    def _partial(self, node: Node) -> str:
        """All but the last term of a long join, two at a time. Each result has the range that it could reach."""
        first, *others = node.source_names[:-1]
        total, (low, high) = self._quantized(first)[0], self._ranges[first]
        for name in others:
            own = self._ranges[name]
            ends = (
                [low + own.low, high + own.high]
                if node.layer.type == "add"
                else [a * b for a in (low, high) for b in own]
            )
            low, high = min(ends), max(ends)
            fields = {"type": node.layer.type, "from": [total, self._quantized(name)[0]]}
            total = self._add(
                fields | {"quantized": Range(low, high).quantization}, self._unused(f"{node.name}_part")
            )
        return total

    def _constant(self, node: Node, part: str, values: Array) -> str:
        how = Range.of(values).quantization
        fields = {"type": "constant", "value": integers(values, how), "quantized": how}
        return self._add(fields, self._unused(f"{node.name}_{part}"))

    # Activations, and names

    def _finish(self, node: Node, fields: dict[str, Any], how: Quantization | None = None) -> None:
        """Add the layer that does the node's own work, and one for its activation unless that can stay."""
        out, pre = qualified(node.name, OUT), qualified(node.name, PRE)
        if node.layer.activation.type in ("identity", "relu") and not self._readers[pre]:
            how = how or self._needed(out).quantization
            name = self._add(
                fields | {"activation": node.layer.activation, "quantized": how}, self._name(node)
            )
            self._integers[out] = name, how
            return
        how = how or self._ranges[pre].quantization
        name = self._add(
            fields | {"activation": "identity", "quantized": how}, self._unused(f"{node.name}_{PRE}")
        )
        self._integers[pre] = name, how
        self._activate(node, name)

    def _activate(self, node: Node, source: str) -> None:
        activation: Activation = node.layer.activation
        out, fields = qualified(node.name, OUT), {"from": source, "activation": activation}
        if activation.type == "log_softmax":
            if any(self._readers[out]):
                raise InputError(
                    f"cannot quantize layer {node.name}: log_softmax has no integer form, except at the end"
                )
            self._reals[out] = self._add({"type": "dequantize", **fields}, self._name(node))
            return
        how = usual_quantization(activation) or self._ranges[out].quantization
        self._integers[out] = (
            self._add({"type": "activation", **fields, "quantized": how}, self._name(node)),
            how,
        )

    def _quantized(self, value: str) -> tuple[str, Quantization]:
        if value not in self._integers:
            how, entry = self._needed(value).quantization, self._network.names[value]
            fields = {"type": "quantize", "from": self._reals[value], "quantized": how}
            self._integers[value] = self._add(fields, self._unused(f"{entry.owner}_int8")), how
        return self._integers[value]

    def _real(self, value: str) -> str:
        if value not in self._reals:
            name = self._unused(f"{self._network.names[value].owner}_real")
            self._reals[value] = self._add({"type": "dequantize", "from": self._integers[value][0]}, name)
        return self._reals[value]

    def _add(self, fields: dict[str, Any], name: str) -> str:
        before = (
            self._layers[-1]["name"]
            if self._layers
            else self._network.spec.input and next(iter(self._reals.values()))
        )
        is_needless = {
            "from": fields.get("from") == before,
            "activation": str(fields.get("activation")) == "identity",
        }
        self._layers.append(
            {key: value for key, value in fields.items() if not is_needless.get(key)} | {"name": name}
        )
        return name

    def _name(self, node: Node) -> str:
        """Only the last layer may be called `output`."""
        return self._unused(f"{OUTPUT}_int8") if node.name == OUTPUT else node.name

    def _unused(self, wanted: str) -> str:
        names = (wanted[-190:] + (f"_{number}" if number > 1 else "") for number in count(1))
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name

    # The float network

    def _needed(self, value: str) -> Range:
        """What a clip or a ReLU cuts off needs no integers."""
        after, *others = self._readers[value] or [None]
        cuts = after and (after.layer.type, after.layer.activation.type) in _CUTTING
        if not (after and cuts) or others:
            return self._ranges[value]
        self._cut[value] = qualified(after.name, OUT)
        return self._ranges[self._cut[value]]

    def _only_reader(self, node: Node) -> Node | None:
        readers = self._readers[qualified(node.name, OUT)]
        return readers[0] if len(readers) == 1 and node.layer.activation.is_identity else None

    def _before_activation(self, node: Node) -> Range:
        return self._ranges[qualified(node.name, PRE if node.pre else OUT)]

    def _values(self, node: Node, field: str) -> Array:
        return node.slots[field].array(self._network.weights).astype(np.float64)

    def _factor_and_shift(self, node: Node) -> tuple[Array, Array]:
        """A norm or a scale as x · factor + shift, with both in the shape of x."""
        own, axis = {}, getattr(node.layer, "axis", 0)
        for field in node.slots:
            values = self._values(node, field)
            is_list = values.ndim == 1
            own[field] = np.broadcast_to(
                values.reshape(-1, *(1,) * (len(node.shape) - 1 - axis)) if is_list else values, node.shape
            )
        if node.layer.type == "scale":
            return own["factor"], own["shift"]
        std = own["std"] if "std" in own else np.sqrt(own["variance"] + getattr(node.layer, "epsilon", 0))
        factor = own.get("gamma", 1) / std
        return factor, own.get("beta", 0) - own["mean"] * factor


def _compact(values: Array) -> Array:
    """With length 1 on each axis along which it does not vary."""
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return values
