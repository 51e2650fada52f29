"""Keras 1's names for layers and options, in the words of Keras 2."""

import re
from typing import Any

from nnspec.errors import quoted, spec_error

_OPTIONS = {
    "output_dim": "units",
    "bias": "use_bias",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "border_mode": "padding",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "atrous_rate": "dilation_rate",
    "pool_length": "pool_size",
    "length": "size",
    "inner_activation": "recurrent_activation",
    "concat_axis": "axis",
}
_DATA_FORMATS = {"th": "channels_first", "tf": "channels_last"}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate"}


def modernized(kind: str, given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    options = {_OPTIONS.get(key, key): value for key, value in given.items()}
    if "nb_row" in options:
        options["kernel_size"] = [options.pop("nb_row"), options.pop("nb_col", None)]
    if (ordering := options.pop("dim_ordering", "default")) != "default":
        options["data_format"] = _DATA_FORMATS.get(str(ordering), ordering)
    if kind == "Merge":
        return _merge(options)
    if kind.startswith("ZeroPadding"):
        options["padding"] = _padding(options.get("padding"), kind)
    return re.sub("(Atrous)?Convolution", "Conv", kind.replace("TimeDistributedDense", "Dense")), options


def _merge(options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    mode = str(options.get("mode"))
    if mode not in _MERGES or options.get("mode_type", "raw") != "raw":
        raise spec_error(f"the mode {quoted(mode)} is not supported; these are: {', '.join(_MERGES)}")
    if "layers" in options:
        raise spec_error(
            "it joins several models, each with an input of its own; build it as a Functional model"
        )
    return _MERGES[mode], {"axis": options.get("axis")} if mode == "concat" else {}


def _padding(given: Any, kind: str) -> Any:
    if isinstance(given, dict):
        sides = ("left", "right") if kind.endswith("1D") else ("top", "bottom", "left", "right")
        given = [given.get(f"{side}_pad", 0) for side in sides]
    return [given[:2], given[2:]] if isinstance(given, list) and len(given) == 4 else given
