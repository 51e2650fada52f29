"""Changes of type."""

import math

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.functions import FORMULAS
from nnspec.importers.tflite.model import damaged
from nnspec.importers.tflite.site import REALS, WHOLE, Operand, Site, axis_of, reads
from nnspec.importers.value import Value
from nnspec.typing import Array


@reads("QUANTIZE", types=("int8", "uint8"))
def _quantize(site: Site) -> Value:
    site.check_type(0, "float32", *(("int8", "uint8") if site.tensor(0).quantization() else ()))
    x = site.operand(0)
    if not isinstance(x, Value):
        site.check_type(0, "float32")
        x = site.draft.constant(x)
    return site.draft.along("quantize", x, quantized=site.result.quantization())


@reads("DEQUANTIZE", types=REALS)
def _dequantize(site: Site) -> Operand:
    x = site.operand(0)
    if isinstance(x, Value):
        return site.draft.along("dequantize", x)
    return real_constant(site, 0)


def real_constant(site: Site, place: int) -> Array:
    """The real numbers that a constant stands for."""
    values, tensor = site.constant(place), site.tensor(place)
    if tensor.type == "float32":
        return values
    site.check_type(place, "float16", "int8", "uint8")
    site.budget.constants(values.shape)
    if tensor.type == "float16":
        return values.astype(np.float32)
    scales, zeros, shape = tensor.scales, tensor.zero_points, [1] * values.ndim
    if scales.size > 1:
        axis = axis_of(tensor.scaled_axis, values.ndim)
        shape[axis] = values.shape[axis]
    if not scales.size == zeros.size == math.prod(shape):
        raise damaged(f"{tensor} has {scales.size} scales and {zeros.size} zero points")
    return np.asarray((values - zeros.reshape(shape)).astype(np.float32) * scales.reshape(shape))


@reads("CAST", types=(*REALS, *WHOLE))
def _cast(site: Site) -> Operand:
    x, given = site.operand(0), site.tensor(0)
    if not isinstance(x, Value):
        site.budget.constants(x.shape)
        return x.astype(site.result.type)
    if given.quantization():
        raise spec_error(
            f"it takes the quantized {given.type} of {given} as plain numbers, which is not supported"
        )
    # An embedding refuses fractions itself.
    are_tokens = site.graph.readers[site.operator.outputs[0]] <= {"GATHER", "EMBEDDING_LOOKUP"}
    if given.type != "float32" or site.result.type == "float32" or are_tokens:
        return x
    return site.draft.reshape(site.draft.formula(FORMULAS["trunc"], site.name, x=site.row(x)), x.shape)
