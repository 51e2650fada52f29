"""From a spec to a graph. Only shapes are handled here, so limits are met before anything is allocated."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np

from nnspec import limits
from nnspec.compiler.fitting import check_layout, check_parameters
from nnspec.compiler.graph import Graph, Node
from nnspec.compiler.losses import LOSS_ORIGIN, lower_loss
from nnspec.compiler.problems import Problems
from nnspec.compiler.wiring import End, Wiring
from nnspec.errors import spec_error, suggestion
from nnspec.ir.builder import Builder
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import INPUT, OUT, PRE, Names, Scaling, Spelling, qualified
from nnspec.ir.steps import operations
from nnspec.layers.integers.fields import Quantization
from nnspec.layers.layer import Context, Layer, Slot
from nnspec.layers.lowering import lower_layer
from nnspec.layers.parameter import SameAs
from nnspec.layers.state import StreamState
from nnspec.numerics import basic
from nnspec.spec.blocks import Placed
from nnspec.spec.model_spec import ModelSpec
from nnspec.typing import Array, Shape


def compile_spec(
    spec: ModelSpec,
    wiring: Wiring,
    from_files: Mapping[str, Array],
    shapes: Sequence[Shape],
    streams: Mapping[str, StreamState] | None = None,
) -> Graph:
    """`shapes` are those of the inputs, with any free lengths settled. The layers in `streams` keep a state."""
    return _Compiler(spec, from_files, streams or {}).compile(wiring, shapes)


class _Compiler:
    def __init__(
        self, spec: ModelSpec, from_files: Mapping[str, Array], streams: Mapping[str, StreamState]
    ) -> None:
        self._spec, self._from_files, self._dtype = spec, from_files, np.dtype(spec.dtype)
        self._streams, self._tokens = streams, dict[str, int]()
        self._names, self._problems = Names(), Problems()
        self._nodes: dict[str, Node] = {}
        self._inputs: dict[str, str] = {}
        self._constants: dict[Buffer, Array] = {}
        self._quantized: dict[str, Quantization] = {}
        self._failed: set[str] = set()

    def compile(self, wiring: Wiring, shapes: Sequence[Shape]) -> Graph:
        names, problems = self._names, self._problems
        values, parameters = sum(map(math.prod, shapes)), 0
        limits.ROW_VALUES.check(values, "input")
        for (key, given), shape in zip(self._spec.every_input.items(), shapes, strict=True):
            dtype = np.dtype(given.quantized.dtype) if given.quantized else self._dtype
            added = names.add_input(key, View.new(key or INPUT, shape, dtype), given.names, given.tokens)
            self._inputs[added.key] = added.name
            if given.quantized:
                self._note(added.name, given.quantized)
        has_free_lengths = self._spec.has_free_lengths
        steps, turns = 0, Counter(placed.location for placed in wiring.layers)
        for placed, sources in zip(wiring.layers, wiring.sources, strict=True):
            if self._failed and self._follows_an_error(placed.layer, sources):
                self._failed.add(placed.name)
                continue
            self._failed.add(placed.name)
            with problems.at(*placed.location, layer=placed.name):
                context = Context(placed.name, self._dtype, self._spec.layout or "out_in", has_free_lengths)
                node = self._nodes[placed.name] = self._lower(placed, sources, context)
                self._failed.remove(placed.name)
                self._constants |= context.constants
                values += sum(view.size for part, view in node.parts.items() if part not in (PRE, "sum"))
                parameters += sum(slot.view.size for slot in node.own_slots.values())
                # A layer in a block counts for all its turns at the first.
                steps += turns.pop(placed.location, 0) * len(list(operations(node.steps)))
                limits.STEPS.check(steps, "the network up to here")
                limits.PARAMETERS.check(parameters, "the network up to here")
                limits.ROW_VALUES.check(values, "the network up to here")
                check_parameters(node, context.layout, problems)
        problems.raise_any()
        with problems.at("layout"):
            check_layout(self._spec, self._nodes.values())
        loss = self._finish(wiring.outputs)
        problems.raise_any()
        return Graph(
            self._dtype, names, self._nodes, tuple(loss.steps), self._constants | loss.constants, self._tokens
        )

    def _follows_an_error(self, layer: Layer, sources: tuple[str, ...]) -> bool:
        """Then the shapes that it needs are unknown."""
        ties = (given.same_as for given in layer.given_parameters().values() if isinstance(given, SameAs))
        return any(Spelling.of(name).owner in self._failed for name in (*sources, *ties))

    def _lower(self, placed: Placed, sources: tuple[str, ...], context: Context) -> Node:
        source_names = tuple(map(self._value_name, sources))
        if sums := [
            name for name in source_names if name in self._names.scalings and name not in self._quantized
        ]:
            raise spec_error(f"{sums[0]} holds 32-bit sums, which no layer reads", "from")
        inputs = [self._names.views[name] for name in source_names]
        layer = self._with_arrays(placed, context).resolved(context, [x.shape for x in inputs])
        context.stream = self._streams.get(placed.name)
        context.rounding = self._spec.rounding
        quantized = lower_layer(layer, context, inputs, [self._quantized.get(name) for name in source_names])
        if quantized:
            layer = layer.model_copy(update={"quantized": quantized})
            self._note(qualified(placed.name, OUT), quantized)
        self._names.scalings |= {
            qualified(placed.name, part): Scaling(a) for part, a in context.part_scales.items()
        }
        for name, x in zip(source_names, inputs, strict=True):
            if count := context.token_counts.get(x.buffer):
                self._tokens[name] = min(count, self._tokens.get(name, count))
        steps, slots, parts = tuple(context.steps), context.slots, context.parts
        node = Node(
            placed.name,
            layer,
            placed.layer,
            placed.location,
            sources,
            source_names,
            tuple(inputs),
            slots,
            steps,
            parts,
        )
        own = {field: slot.view for field, slot in node.own_slots.items()}
        self._names.add_layer(
            node.name,
            parts,
            own,
            (field for field in own if field not in layer.fixed_fields and not quantized),
        )
        return node

    def _note(self, name: str, quantized: Quantization) -> None:
        self._quantized[name], self._names.scalings[name] = (
            quantized,
            Scaling(quantized.step, quantized.zero_point),
        )

    def _value_name(self, source: str) -> str:
        """The name in a trace of what `from` names: an input, a layer, or one of a layer's parts."""
        if source in self._inputs or source in self._nodes:
            return self._inputs.get(source) or qualified(source, OUT)
        node = self._nodes.get(Spelling.of(source).owner)
        if node is None or source not in node.values:
            fix = suggestion(source, node.values if node else self._inputs)
            raise spec_error(f"a trace has no {source!r}; {fix}", "from")
        return source

    def _with_arrays(self, placed: Placed, context: Context) -> Layer:
        """The layer with an array for each parameter that lies elsewhere, so that it can see the shape."""
        arrays = {}
        for field, given in placed.layer.given_parameters().items():
            if isinstance(given, SameAs):
                context.ties[field] = tie = self._tie(given, placed, field)
                arrays[field] = np.broadcast_to(np.float32(0), tie.shape)
            elif self._from_files and (name := qualified(placed.name, field)) in self._from_files:
                arrays[field] = self._from_files[name]
        return placed.layer.with_parameters(arrays)

    def _tie(self, given: SameAs, placed: Placed, own_field: str) -> Slot:
        location = placed.layer.parameter_location(own_field)
        owner, field, _ = Spelling.of(given.same_as)
        if owner == placed.name:
            raise spec_error(
                "a layer can share only an earlier layer's parameters, not its own", *location, "same_as"
            )
        slot = self._nodes[owner].slots.get(field or "") if owner in self._nodes else None
        if slot is None:
            known = self._names.parameters[-100:]
            fix = suggestion(given.same_as, known) if known else "give the values where they are first used"
            raise spec_error(
                f"no earlier layer has a parameter {given.same_as!r}; {fix}", *location, "same_as"
            )
        if slot.view.buffer.dtype.kind != "f":
            raise spec_error(f"{given.same_as} holds integers, which cannot be shared", *location, "same_as")
        if given.transpose and len(slot.shape) < 2:
            raise spec_error(f"{given.same_as} is a list, which has no transpose", *location, "transpose")
        return slot.swapped() if given.transpose else slot

    def _has_steps(self, source: str) -> bool:
        """Whether a value is (steps, classes): a softmax for each line, or the logits of a network for tokens."""
        shape, activation = self._names[source].shape, self._nodes[self._names[source].owner].layer.activation
        if len(shape) != 2 or shape[1] == 1:
            return False
        return bool(self._tokens) if activation.is_elementwise else activation.softmax_axis(shape) == 1

    def _finish(self, outputs: Sequence[End]) -> Builder:
        """Name the outputs, and give the steps of one row's loss."""
        names, steps, losses = self._names, Builder(LOSS_ORIGIN, self._dtype), []
        for end in outputs:
            with self._problems.at(*end.location):
                source = self._value_name(end.source)
                has_steps = end.labels is None and self._has_steps(source)
                output = names.add_output(end.key, source, end.labels, end.loss, has_steps)
                if end.labels is not None and len(end.labels) != (size := math.prod(output.shape)):
                    layer = f"layer {output.layer}" if end.key else "the last layer"
                    raise spec_error(f"has {len(end.labels)} name(s), but {layer} has {size} values", "names")
        self._problems.raise_any()
        limits.ROW_VALUES.check(sum(math.prod(each.shape) for each in names.outputs), "the outputs")
        for end, output in zip(outputs, names.outputs, strict=True):
            with self._problems.at(*(end.location if end.key else ()), "loss"):
                if output.loss:
                    losses.append(lower_loss(steps, output, self._nodes[output.layer], names.views))
        if losses:
            names.add_loss(reduce(partial(steps.map, basic.add), losses))
        return steps
