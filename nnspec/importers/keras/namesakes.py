"""Telling a user's class from the built-in whose name it took, where the file names no module.

Keras writes every option of its own layers, so a layer that lacks one of them is not its own.
"""

import re
from typing import Any

_ALWAYS_WRITTEN = {
    "Dense|(Depthwise|Separable)?Conv[12]D": ("activation", "use_bias", "bias_initializer"),
    "(Max|Average)Pooling[12]D": ("pool_size", "strides", "padding"),
    "Flatten|Global(Max|Average)Pooling2D": ("data_format",),
    "(Batch|Layer|Group)Normalization": ("axis", "epsilon", "center", "scale"),
    "Normalization|Concatenate|Softmax|LogSoftmax": ("axis",),
    "(Alpha|Gaussian|Spatial)?Dropout([12]D)?": ("rate",),
    "GaussianNoise": ("stddev",),
    "Rescaling": ("scale", "offset"),
    "UpSampling[12]D": ("size",),
    "Activation": ("activation",),
    "ReLU": ("max_value",),
    "PReLU": ("shared_axes",),
    "ELU|Elu": ("alpha",),
    "ThresholdedReLU": ("theta",),
    "LeakyRelu": ("negative_slope",),
    "Gelu": ("approximate",),
}


def is_namesake(kind: str, options: dict[str, Any], version: tuple[int, int]) -> bool:
    if version < (2, 2):  # Options came and went until then.
        return False
    # Keras 3 describes a class without a constructor of its own by the arguments of `Layer`'s.
    if version >= (3, 0) and options.get("autocast") is True:
        return True
    if kind == "LeakyReLU":
        return ("negative_slope" if version >= (3, 0) else "alpha") not in options
    written = next((keys for kinds, keys in _ALWAYS_WRITTEN.items() if re.fullmatch(kinds, kind)), ())
    return not options.keys() >= set(written)
