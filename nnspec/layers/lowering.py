"""A whole layer as steps: its own arithmetic and its activation, in reals or in integers."""

from collections.abc import Sequence

import numpy as np

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.ir.names import OUT, PRE
from nnspec.ir.steps import Origin
from nnspec.layers.integers.fields import Quantization
from nnspec.layers.layer import Context, Layer


def lower_layer(
    layer: Layer, context: Context, inputs: list[View], given: Sequence[Quantization | None]
) -> Quantization | None:
    """Fill the context's parts. `given` says what each input's integers stand for, and the result the same of `out`."""
    if any(given) or layer.quantized or layer.integer_form == "boundary":
        from nnspec.layers.integers.lowering import lower_on_integers

        try:
            with np.errstate(over="raise"):
                return lower_on_integers(layer, context, inputs, given)
        except FloatingPointError:
            raise spec_error(
                "its scales, with its input's, are too large or too far apart for float32"
            ) from None
    for field in layer.integer_fields:
        if getattr(layer, field) is not None:
            raise spec_error("its input is not quantized; put a quantize layer before it", field)
    pre = layer.lower(context, inputs)
    activates = not (layer.activation.is_identity or layer.has_own_activation)
    if not (activates and layer.type == "activation"):
        pre = context.own(pre, inputs)
        context.parts |= {PRE: pre} if activates else {}
    context.origin = Origin(context.name, "activation")
    context.parts[OUT] = layer.activation.lower(context, pre) if activates else pre
    return None
