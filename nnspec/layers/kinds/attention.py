import math
from collections.abc import Container, Sequence
from typing import ClassVar, Literal, Self

import numpy as np

from nnspec import limits
from nnspec.arrays import shapes_text
from nnspec.errors import spec_error
from nnspec.ir.memory import View, broadcast_shape, stretch_together
from nnspec.ir.names import OUT
from nnspec.layers import masking
from nnspec.layers.activation import softmax
from nnspec.layers.fields import Count, Flag, Number
from nnspec.layers.layer import Context, Layer, Reference
from nnspec.layers.parameter import Bias
from nnspec.layers.wording import HEAD, KEY, STEP, UNIT, Part, Placement, Wording
from nnspec.numerics import basic
from nnspec.numerics.piecewise import choose
from nnspec.typing import Shape

_PROJECTIONS = ("query", "key", "value", "output")


class Attention(Layer):
    """Each step takes a weighted mean of the values, by how well its query matches their keys.

    `from` is one sequence, or that of the queries and that of the keys and values, or one for each of the three.
    """

    since: ClassVar = 2
    parameter_fields: ClassVar = tuple(
        f"{name}_{end}" for name in _PROJECTIONS for end in ("weights", "bias")
    )
    reference_fields: ClassVar = ("mask", "offsets")

    type: Literal["attention"] = "attention"
    heads: Count = 1
    causal: Flag = False
    scale: Number | None = None
    units: Count | None = None
    """The width of the queries and keys, over all heads."""
    value_units: Count | None = None
    output_units: Count | None = None
    mask: Reference | None = None
    """Where it is 0, a key is left out."""
    offsets: Reference | None = None
    """Added to the scores."""
    query_weights: Bias | None = None
    query_bias: Bias | None = None
    key_weights: Bias | None = None
    key_bias: Bias | None = None
    value_weights: Bias | None = None
    value_bias: Bias | None = None
    output_weights: Bias | None = None
    output_bias: Bias | None = None

    def sources(self, previous: str | None, known: Container[str]) -> tuple[str, ...]:
        if not isinstance(self.from_, tuple):
            return super().sources(previous, known)
        if not 1 <= len(self.from_) <= 3:
            raise spec_error(
                "attention reads queries, and then keys and values from one layer or two", "from"
            )
        return (*self.from_, *self.references)

    def _sequences(self, inputs: Sequence[Shape]) -> list[int]:
        """Which of the inputs the queries, keys and values are made from."""
        count = len(inputs) - len(self.references)
        return [0, min(1, count - 1), count - 1]

    def resolved(self, context: Context, shapes: list[Shape]) -> Self:
        q, k, v = (shapes[place] for place in self._sequences(shapes))
        if any(len(shape) != 2 for shape in (q, k, v)):
            raise spec_error(f"its input has shape {shapes_text((q, k, v))}, but it needs [steps, features]")
        if k[0] != v[0]:
            raise spec_error(f"there are {k[0]} keys, but {v[0]} values", "from")
        units = self.units or self._width("query", q[1], context) or self._width("key", k[1], context) or q[1]
        value_units = self.value_units or self._width("value", v[1], context) or units
        output_units = self.output_units or self._width("output", value_units, context) or q[1]
        widths = zip(
            _PROJECTIONS,
            (q[1], k[1], v[1], value_units),
            (units, units, value_units, output_units),
            strict=True,
        )
        for name, given, needed in widths:
            if getattr(self, weights := f"{name}_weights") is not False:
                continue
            if given != needed:
                raise spec_error(
                    f"without them the {name} has {given} values, but it needs {needed}", weights
                )
            if not isinstance(getattr(self, f"{name}_bias"), bool | None):
                raise spec_error(f"there are no {weights} for it to follow; remove it", f"{name}_bias")
        if units % self.heads or value_units % self.heads:
            raise spec_error(f"must divide both the {units} units and the {value_units} value units", "heads")
        limits.ROW_VALUES.check(self.heads * q[0] * k[0], "its scores")
        scale = 1 / math.sqrt(units // self.heads) if self.scale is None else self.scale
        sizes = {"units": units, "value_units": value_units, "output_units": output_units}
        return self.model_copy(update={"scale": scale, **sizes})

    def _width(self, name: str, inputs: int, context: Context) -> int | None:
        """What a projection gives, where its weights show it."""
        weights = getattr(self, f"{name}_weights")
        if isinstance(weights, np.ndarray) and weights.ndim == 2:
            return int(weights.shape[context.layout == "in_out"])
        return inputs if weights is False else None

    def keeps_state(self, shapes: Sequence[Shape], step_axes: Sequence[int | None]) -> bool:
        axes = [step_axes[place] for place in self._sequences(shapes)]
        if axes[1] is None and not self.causal:
            return False
        if not self.causal or axes != [0, 0, 0]:
            raise spec_error("its steps see later ones; only causal attention can stream")
        if self.offsets or (self.mask and (shapes[-1] != shapes[0][:1] or step_axes[-1] != 0)):
            raise spec_error("a stream can have no offsets, and no mask but one value for each step")
        return True

    def lower(self, context: Context, inputs: list[View]) -> View:
        assert self.units and self.value_units and self.output_units and self.scale is not None
        widths = {"query": self.units, "key": self.units, "value": self.value_units}
        fields = [field for field in self.reference_fields if getattr(self, field)]
        named = dict(zip(fields, inputs[len(inputs) - len(fields) :], strict=True))
        sequences = [inputs[place] for place in self._sequences([x.shape for x in inputs])]
        mask = named.get("mask")
        if mask and mask.size == mask.shape[-1] == sequences[1].shape[0]:
            by_step = mask.reshape((mask.size, 1))
            padded = {x: masking.defused(context, x, by_step) for x in dict.fromkeys(sequences[1:])}
            sequences = [padded.get(x, x) for x in sequences]
        for (name, width), x in zip(widths.items(), sequences, strict=True):
            context.parts[name] = self._project(context, name, x, width) or context.copy(x)
        queries, keys, values = (context.parts[name] for name in widths)
        if stream := context.stream:
            keys, values = (
                stream.recent(context, keys.transpose((1, 0)), 1),
                stream.recent(context, values, 0),
            )
            mask = stream.recent(context, mask or context.constant(np.ones(1)), 0)
        else:  # With the steps side by side, each query meets many keys at once.
            keys = context.copy(keys.transpose((1, 0)))

        # The axes are (head, query, key), and then the terms.
        by_head = queries.split(1, self.heads).transpose((1, 0, 2)).repeat(2, (1,))
        products = context.dot(by_head, keys.split(0, self.heads).transpose((0, 2, 1)).repeat(1, (1,)))
        shape = products.shape
        if "offsets" in named:
            scores = context.map(
                basic.scale, products, self.scale, _stretched(named["offsets"], shape, "offsets")
            )
        else:
            scores = context.map(basic.multiply, products, self.scale)
        kept = mask and _stretched(mask, shape, "mask")
        if self.causal and not stream:
            earlier = masking.causal(context, *shape[1:])
            kept = context.map(choose, earlier, mask, 0.0) if mask else earlier
        values = values.split(1, self.heads).transpose((1, 0, 2))
        weights, values = (
            masking.softmax(context, scores, kept, values) if kept else (softmax(context, scores, 2), values)
        )
        context.parts |= {"scores": scores, "attention": weights}

        mixed = context.new((shape[1], self.value_units))
        by_head = mixed.split(1, self.heads).transpose((1, 0, 2))
        context.dot(weights.repeat(2, (1,)), values.transpose((0, 2, 1)).repeat(1, (1,)), out=by_head)
        return self._project(context, "output", mixed, self.output_units) or mixed

    def _project(self, context: Context, name: str, x: View, units: int) -> View | None:
        if getattr(self, f"{name}_weights") is False:
            return None
        weights = context.matrix(f"{name}_weights", units, x.shape[1])
        bias = self.bias_for(context, f"{name}_bias", weights)
        return context.dot(weights, x.repeat(1, (1,)), bias)

    def wording(self, at: Placement) -> Wording:
        def projected(name: str, x: str) -> str:
            if getattr(self, f"{name}_weights") is False:
                return x
            bias = "" if getattr(self, f"{name}_bias") is False else f" + {symbols[f'{name}_bias']}"
            return f"{x}·{symbols[f'{name}_weights']}{'ᵀ' * (at.layout == 'out_in')}{bias}"

        symbols = {
            field: f"{'b' if 'bias' in field else 'W'}_{field[0].upper()}" for field in self.parameter_fields
        }
        q, k, v = (at.sources[place] for place in self._sequences([()] * at.source_count))
        by_head, offsets = (HEAD, STEP, KEY), f" + {at.sources[-1]}" if self.offsets else ""
        mixed = Part(None, "weighted sums", "Z", "A·V", (STEP, "width"))
        parts = [
            Part("query", "queries", "Q", projected("query", q), (STEP, "width")),
            Part("key", "keys", "K", projected("key", k), (KEY, "width")),
            Part("value", "values", "V", projected("value", v), (KEY, "width")),
            Part("scores", "scores", "S", f"Q·Kᵀ·scale{offsets}", by_head, is_drawn=False),
            Part("attention", "attention", "A", "softmax(S), along each query's row", by_head),
        ]
        if self.output_weights is False:
            parts.append(mixed._replace(name=OUT, axes=(STEP, UNIT)))
        else:
            parts += [mixed, Part(OUT, "result", "a", projected("output", "Z"))]
        sentences = [
            "Each step takes a weighted mean of the values, by how well its query matches their keys.",
            f"Each of the {self.heads} heads has its own share of the columns of Q, K, V and Z."
            * (self.heads > 1),
            "A key that is later than its query is left out." * self.causal,
            f"A key is left out where {at.sources[-len(self.references)]} is 0." if self.mask else "",
        ]
        traits = {f"{self.heads} heads": self.heads > 1, "causal": self.causal, "masked": self.mask}
        return Wording(
            sentence=" ".join(filter(None, sentences)),
            stated=("heads", "causal", "units", "value_units", "output_units", "mask", "offsets"),
            parts=parts,
            traits=[trait for trait, applies in traits.items() if applies],
            symbols=symbols,
        )


def _stretched(view: View, shape: Shape, field: str) -> View:
    if not stretch_together(view.shape, shape) or broadcast_shape(view.shape, shape) != shape:
        needed = (
            f"[{shape[2]}] for the keys, {list(shape[1:])} with the queries, or {list(shape)} with the heads"
        )
        raise spec_error(f"has shape {list(view.shape)}, but the layer needs {needed}", field)
    return view.broadcast(shape)
