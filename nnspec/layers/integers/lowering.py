"""A whole layer on integers, or between them and reals."""

from collections.abc import Sequence

from nnspec.errors import spec_error
from nnspec.ir.memory import View
from nnspec.ir.names import OUT, PRE
from nnspec.layers.integers.activations import activate, usual_quantization
from nnspec.layers.integers.fields import Quantization
from nnspec.layers.integers.steps import IntegerSteps, Quantized, dequantize
from nnspec.layers.layer import Context, Layer


def lower_on_integers(
    layer: Layer, context: Context, inputs: list[View], given: Sequence[Quantization | None]
) -> Quantization | None:
    activation, form = layer.activation, layer.integer_form
    quantized = [Quantized(x, how) for x, how in zip(inputs, given, strict=True) if how]
    _check_integers(layer, context, inputs, quantized)
    if layer.type == "dequantize":
        pre = dequantize(context, quantized[0])
        context.parts |= (
            {OUT: pre} if activation.is_identity else {PRE: pre, OUT: activation.lower(context, pre)}
        )
        return None

    is_function = activation.type not in ("identity", "relu")
    keeps = form in ("moves", "mixes") and not is_function
    to = layer.quantized or usual_quantization(activation) or (given[0] if keeps else None)
    if to is None:
        raise spec_error(
            "say what its integers stand for, as in `quantized: {scale: 0.05, zero_point: -128}`"
        )
    steps = IntegerSteps(context, context.rounding or "", to, rectifies=activation.type == "relu")
    if not quantized and inputs:
        out = steps.quantize(inputs[0])
    elif steps.rounding == "onnx" and (
        form in ("mixes", "joins") or (is_function and not activation.is_elementwise)
    ):
        # ONNX defines these by way of real numbers.
        real = layer.lower(context, [dequantize(context, x) for x in quantized])
        out = steps.quantize(activation.lower(context, real) if is_function else real)
    elif is_function:
        out = activate(steps, activation, quantized[0])
    else:
        out = layer.lower_integers(context, steps, quantized)
    context.parts[OUT] = context.own(out, inputs)
    return to


def _check_integers(
    layer: Layer, context: Context, inputs: Sequence[View], quantized: Sequence[Quantized]
) -> None:
    if layer.integer_form is None:
        fix = "put a dequantize layer before it" if quantized else "remove `quantized`"
        raise spec_error(f"{layer.type} has no integer form; {fix}")
    if layer.type == "dequantize" and (layer.quantized or not quantized):
        raise spec_error("it takes quantized values, and gives real ones")
    if len(quantized) < len(inputs) and layer.type != "quantize":
        raise spec_error("not all that it reads is quantized; put a quantize layer before it")
    if layer.activation.type not in ("identity", "relu") and layer.type not in ("activation", "dequantize"):
        fix = f"{{type: activation, activation: {layer.activation.type}}}"
        raise spec_error(
            f"on integers it changes the scale, so it needs a layer of its own: {fix}", "activation"
        )
    if context.rounding is None and layer.type != "dequantize":
        raise spec_error("runtimes round integers differently; add a line such as `rounding: tflite_micro`")
