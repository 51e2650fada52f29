"""Following an integer input until it becomes floats. Up to there, Keras's sums wrap round and its means round off."""

import re
from typing import Any

import numpy as np

from nnspec.errors import quoted, spec_error
from nnspec.importers.keras import operations
from nnspec.importers.keras.config import Layer
from nnspec.importers.value import Value

_INTEGER = re.compile(r"bool|u?int(8|16|32|64)")
_CONVERTING = re.compile(r"Dense|(Depthwise|Separable)?Conv[12]D|Rescaling|Normalization")
_CONVERTING_UNTIL_3 = ("BatchNormalization", "LayerNormalization")
_SELECTING = re.compile(
    r"Flatten|RepeatVector|CenterCrop|Reshape|Concatenate"
    r"|(ZeroPadding|Cropping|UpSampling|(Global|Adaptive)?MaxPooling)[12]D"
)


class Integers:
    """The values of a model that Keras holds as integers."""

    def __init__(self) -> None:
        self._types: dict[int, str] = {}

    def declare(self, layer: Layer, x: Value, first: bool) -> None:
        """Pass `x` through an InputLayer, which casts it. `first` is for the outermost model's."""
        dtype = str(layer.options.get("dtype") or "float32")
        if dtype in ("float32", "float64"):
            return
        if not _INTEGER.fullmatch(dtype):
            raise spec_error(f"it takes {quoted(dtype)}; save the model with an input of float32 or float64")
        if first:
            self._types.setdefault(x.source, dtype)
        if self._types.get(x.source) != dtype:
            raise spec_error(f"it casts values to {dtype}, which is not supported; give it the dtype float32")

    def follow(self, layer: Layer, operands: list[Any], y: Value, moved_only: bool) -> None:
        """Note what `layer` makes of its operands, or refuse it if it computes in integers."""
        values = [x for x in operands if isinstance(x, Value)]
        types = [self._types[x.source] for x in values if x.source in self._types]
        if not types:
            return
        layer = layer.wrapped if layer.kind == "TimeDistributed" and layer.wrapped else layer
        if moved_only or _SELECTING.fullmatch(layer.kind):
            if len(types) == len(values):
                self._types[y.source] = types[0]
        elif len(types) > 1 or (len(values) == 1 and not _converts(layer, operands)):
            raise spec_error(f"it computes in {types[0]}; give the model's input the dtype float32")


def _converts(layer: Layer, operands: list[Any]) -> bool:
    if not layer.is_operation:
        early = layer.writer.version < (3, 0) and layer.kind in _CONVERTING_UNTIL_3
        return early or bool(_CONVERTING.fullmatch(layer.kind))
    with_float = any(np.asarray(c).dtype.kind == "f" for c in operands if isinstance(c, float | list))
    return operations.is_division(layer) or (with_float and layer.writer.version >= (3, 0))
