"""Following integers until they become floats. Up to there, Keras's sums wrap round and its means round off."""

import re
from dataclasses import replace

from nnspec.errors import quoted, spec_error
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.site import Site, Tensor

INTEGER = re.compile(r"bool|u?int(8|16|32|64)")
_CONVERTING = re.compile(
    r"(Einsum)?Dense|(Depthwise|Separable)?Conv[12]D(Transpose)?|Rescaling|Normalization|Embedding"
)
_CONVERTING_UNTIL_3 = ("BatchNormalization", "LayerNormalization")
_SELECTING = re.compile(
    r"Flatten|RepeatVector|CenterCrop|Reshape|Concatenate|Masking"
    r"|(ZeroPadding|Cropping|UpSampling|(Global|Adaptive)?MaxPooling)[12]D"
)


def declared(layer: Layer, x: Tensor, outermost: bool) -> Tensor:
    """`x` after an InputLayer, which casts it."""
    dtype = str(layer.options.get("dtype") or "float32")
    if dtype in ("float32", "float64"):
        return x
    if not INTEGER.fullmatch(dtype):
        raise spec_error(f"it takes {quoted(dtype)}; save the model with an input of float32 or float64")
    if not outermost and x.integer != dtype:
        raise spec_error(f"it casts values to {dtype}, which is not supported; give it the dtype float32")
    return replace(x, integer=dtype)


def after_layer(site: Site, moved_only: bool) -> str | None:
    """The type of a layer's result, if that is no float. A layer that computes in integers is refused."""
    layer = site.layer.parts.get("layer", site.layer)
    early = site.version < (3, 0) and layer.kind in _CONVERTING_UNTIL_3
    if (moved_only or _SELECTING.fullmatch(layer.kind)) and layer.options.get("interpolation") != "bilinear":
        return selected(site.tensors)
    check_floats(site.tensors, early or layer.is_model or bool(_CONVERTING.fullmatch(layer.kind)))
    return None


def selected(tensors: list[Tensor]) -> str | None:
    """The type of cells that are picked from these."""
    return tensors[0].integer if all(tensor.integer for tensor in tensors) else None


def check_floats(tensors: list[Tensor], converts: bool = False) -> None:
    types = [tensor.integer for tensor in tensors if tensor.integer]
    if len(types) > 1 or (types and len(tensors) == 1 and not converts):
        raise spec_error(f"it computes in {types[0]}; cast to float32 first, or give the input that dtype")
