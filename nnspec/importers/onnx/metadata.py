"""What an export of ours notes beside its graph, and the names of classes, put back into a spec."""

import json
from typing import Any

from onnx import ModelProto

from nnspec.errors import spec_error
from nnspec.importers.onnx import EXPORTED_FIELDS
from nnspec.importers.value import Value


def labelled(
    model: ModelProto,
    data: dict[str, Any],
    inputs: list[Value],
    outputs: list[Value],
    classes: list[list[str] | None],
) -> dict[str, Any]:
    """`data` with words for the network and for the values at its ends, where they are known and still fit."""
    text = next((entry.value for entry in model.metadata_props if entry.key == EXPORTED_FIELDS), "{}")
    try:
        noted = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise spec_error(f"damaged: its metadata entry {EXPORTED_FIELDS} is not a JSON object") from None
    data = data | {key: noted[key] for key in ("name", "description", "source", "license") if key in noted}
    if "input" in data:
        own = {"names": noted.get("input_names"), "tokens": noted.get("input_tokens")}
        data["input"] = _extended(data["input"], "shape", _fitting(own, inputs[0], "tokens"))
    for key, x in zip(data.get("inputs", ()), inputs, strict=False):
        fields = _fitting(_end(noted, "inputs", key), x, "tokens")
        data["inputs"][key] = _extended(data["inputs"][key], "shape", fields)
    lone = _fitting({"names": noted.get("output_names", classes[0])}, outputs[0])
    if "outputs" not in data and lone:
        data["output"] = lone
    for key, x, names in zip(data.get("outputs", ()), outputs, classes, strict=False):
        fields = _fitting({"names": names} | _end(noted, "outputs", key), x, "loss")
        data["outputs"][key] = _extended(data["outputs"][key], "from", fields)
    return data


def _end(noted: dict[str, Any], side: str, key: str) -> dict[str, Any]:
    end = noted[side].get(key) if isinstance(noted.get(side), dict) else None
    return end if isinstance(end, dict) else {}


def _fitting(fields: dict[str, Any], x: Value, *others: str) -> dict[str, Any]:
    fits = isinstance(names := fields.get("names"), list) and len(names) == x.size
    return {key: fields[key] for key in ("names",) * fits + others if fields.get(key)}


def _extended(end: Any, first: str, fields: dict[str, Any]) -> Any:
    """An input or an output, which is written as its `first` field alone until it has more."""
    return (end if isinstance(end, dict) else {first: end}) | fields if fields else end
