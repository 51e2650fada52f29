"""The arrays that a layer's description calls for."""

import math
import re

from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.options import Options

Slot = tuple[Layer, str]

_STATISTICS = ("moving_mean", "moving_variance", "mean", "variance", "count")
_RENORM = ("moving_stddev", "renorm_mean", "renorm_stddev")
_ONLY_ROLES = {"Embedding": ["embeddings"], "PReLU": ["alpha"], "RMSNormalization": ["scale"]}


def roles(layer: Layer) -> list[str]:
    """The arrays that a layer has, in the order in which Keras stores them, and with their folders in an archive."""
    options = Options(layer.options)
    if layer.is_operation:
        return []
    if layer.kind == "EinsumDense":
        return ["kernel", "bias"] if options.get("bias_axes") else ["kernel"]
    if layer.kind == "Dense" or re.fullmatch("(Depthwise|Separable)?Conv[12]D(Transpose)?", layer.kind):
        kernels = ["kernel", "pointwise_kernel"] if layer.kind.startswith("Separable") else ["kernel"]
        return [*kernels, "bias"] if options.flag("use_bias", True) else kernels
    if gates := separate_gates(layer):
        return [f"{role}_{gate}" for gate in gates for role in "WUb"]
    if match := re.fullmatch("(?:CuDNN)?(?:SimpleRNN|LSTM|GRU)(Cell)?", layer.kind):
        own = ["kernel", "recurrent_kernel", *["bias"] * options.flag("use_bias", True)]
        return own if match[1] else [f"cell/{role}" for role in own]
    if layer.kind == "MultiHeadAttention":
        options.choice("use_gate", False)
        own = ["kernel", *["bias"] * options.flag("use_bias", True)]
        return [f"{part}_dense/{role}" for part in ("query", "key", "value", "output") for role in own]
    if layer.kind in ("Attention", "AdditiveAttention"):
        own = ["scale"] * options.flag("use_scale", layer.kind != "Attention")
        return own + ["concat_score_weight"] * (options.get("score_mode") == "concat")
    if layer.kind == "Normalization":
        return ["mean", "variance", "count"] if options.get("mean") is None else []
    if layer.kind == "LayerNormalization" and options.flag("rms_scaling", False):
        return ["gamma"]
    if re.fullmatch("((Sync)?Batch|Layer|Group)Normalization", layer.kind):
        found = [role for role, flag in (("gamma", "scale"), ("beta", "center")) if options.flag(flag, True)]
        if layer.kind.endswith("BatchNormalization"):
            found += ["moving_mean", "moving_variance"]
            if options.flag("renorm", False):
                found += _RENORM
        return found
    return _ONLY_ROLES.get(layer.kind, [])


def separate_gates(layer: Layer) -> str:
    """The gates in their stored order, where Keras 1 keeps each in arrays of its own."""
    if layer.writer.version >= (2, 0) or layer.options.get("consume_less") == "gpu":
        return ""
    return {"LSTM": "icfo", "GRU": "zrh"}.get(layer.kind, "")


def declared(model: Layer) -> int:
    """At least how many parameters the description promises, which is known before an archive is unpacked."""
    total = 0
    for layer, _ in model.leaves():
        if layer.kind in ("Dense", "Conv1D", "Conv2D") and isinstance(layer.built_for, list):
            options = Options(layer.options)
            channels_first = options.get("data_format") == "channels_first"
            channels = layer.built_for[1:2] if channels_first else layer.built_for[-1:]
            with layer.blamed():
                inputs = math.prod(n for n in channels if isinstance(n, int)) // options.count("groups", 1)
                outputs = options.count("units" if layer.kind == "Dense" else "filters")
                total += inputs * outputs * math.prod(options.integers("kernel_size", 1))
    return total


def slots(layer: Layer) -> list[Slot]:
    """In the order of the file: all that train, then all that do not."""
    training, fixed = _split(layer)
    return training + fixed


def _split(layer: Layer) -> tuple[list[Slot], list[Slot]]:
    frozen = layer.options.get("trainable") is False
    if frozen and layer.writer.version >= (3, 0):
        return [], [(leaf, role) for leaf in layer.everything() for role in roles(leaf)]
    own = [(layer, role) for role in roles(layer)]
    training = [slot for slot in own if slot[1] not in _STATISTICS + _RENORM]
    fixed = own[len(training) :]
    for inner_training, inner_fixed in map(_split, layer.members):
        training += inner_training
        fixed += inner_fixed
    return ([], training + fixed) if frozen else (training, fixed)
