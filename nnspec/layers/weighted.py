"""What `dense` and `conv` share: weighted sums, in reals or in integers."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.layers.integers.steps import INT32, IntegerSteps, Quantized, given_integers, given_numbers
from nnspec.layers.layer import Context, Layer
from nnspec.layers.parameter import Parameter
from nnspec.typing import Array


class Weighted(Layer):
    parameter_fields: ClassVar = ("weights", "weight_scale", "weight_zero_point", "bias")
    integer_fields: ClassVar = ("weight_scale", "weight_zero_point")
    integer_form: ClassVar = "exact"
    neuron_axis: ClassVar[int]

    weight_scale: Parameter | None = None
    """One for all neurons, or one for each. The bias counts in steps of this times the input's scale."""
    weight_zero_point: Parameter | None = None

    @abstractmethod
    def parameters(self, context: Context, x: View) -> tuple[View, View | None]:
        """The weights, with the neurons first, and the bias."""

    @abstractmethod
    def sums(self, context: Context, x: View, weights: View, bias: View | None, outside: float) -> View:
        """`outside` is the value that padding has."""

    def lower(self, context: Context, inputs: list[View]) -> View:
        return self.sums(context, inputs[0], *self.parameters(context, inputs[0]), 0.0)

    def lower_integers(self, context: Context, steps: IntegerSteps, inputs: list[Quantized]) -> View:
        (x,), given = inputs, self.given_parameters()
        if context.ties:
            raise spec_error(
                "an integer layer cannot share parameters; give it its own", next(iter(context.ties))
            )
        context.parameter_dtypes = {
            "weights": np.dtype(np.int8),
            "weight_zero_point": np.dtype(np.int8),
            "bias": INT32,
        }
        weights, bias = self.parameters(context, x.values)
        slot, neurons = context.slots["weights"], weights.shape[:1]
        values = slot.by_neuron(given_integers(given["weights"], slot.shape, np.int8, "weights")).astype(
            np.int16
        )
        if self.weight_zero_point is not None:
            context.parameter("weight_zero_point", neurons)
            zeros = given_integers(self.weight_zero_point, neurons, np.int8, "weight_zero_point")
            values = values - zeros.reshape(-1, *(1,) * (values.ndim - 1))
            weights = steps.number(values, np.int16)
        scales, rows = self._scales(context, neurons), values.reshape(len(values), -1)
        own = (
            given_integers(0.0 if given["bias"] is None else given["bias"], neurons, INT32, "bias").astype(
                np.int64
            )
            if bias
            else 0
        )
        # Σ w · (x − zero point) is Σ w · x less a constant, which joins the bias.
        offsets = own - x.how.zero_point * rows.sum(1, np.int64)
        if (abs(offsets) + max(-x.how.low, x.how.high) * abs(rows).sum(1, np.int64)).max() >= 2**31:
            raise spec_error("its sums could overflow 32 bits", "bias" if bias else "weights")
        sums = context.parts["sum"] = self.sums(
            context, x.values, weights, steps.number(offsets), x.how.zero_point
        )
        scales = scales.reshape(-1, *(1,) * (len(sums.shape) - 1 - self.neuron_axis % len(sums.shape)))
        context.part_scales["sum"] = scales.astype(np.float64) * x.how.step
        in_vectors = np.arange(len(values)) < self._neurons_in_vectors(*values.shape[:2])
        return steps.from_sums(
            sums, x.how.step, scales, self.neuron_axis == -1, in_vectors.reshape(scales.shape)
        )

    def _neurons_in_vectors(self, neurons: int, channels: int) -> int:
        """LiteRT takes a depthwise layer's filters in eights. The rest, and other groups, go as in its reference."""
        if self.options().get("groups", 1) == 1:
            return neurons
        return neurons // 8 * 8 if channels == 1 else 0

    def _scales(self, context: Context, neurons: tuple[int, ...]) -> Array:
        if self.weight_scale is None:
            raise spec_error("its input is quantized, so its weights must be too; add weight_scale")
        context.parameter("weight_scale", neurons)
        with np.errstate(over="ignore"):
            scales = given_numbers(self.weight_scale, neurons, 1, "weight_scale").astype(np.float32)
        if not ((scales > 0) & (scales < math.inf)).all():
            raise spec_error("must be float32 numbers above 0", "weight_scale")
        return scales
