"""The JSON Schema that gives editors completion and checking."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from nnspec.layers.model import written
from nnspec.spec.model_spec import ModelSpec

_FRACTION = r"^[-+−]?[0-9.]+ */ *[0-9.]+$"


class _EditorSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return written(dft)

    def float_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": ["number", "string"], "pattern": _FRACTION}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        if schema["schema"]["type"] == "nullable":  # A key is left out, so editors need not offer `null`.
            schema = schema | {"schema": schema["schema"]["schema"]}
        return {key: value for key, value in super().default_schema(schema).items() if value is not None}

    def model_schema(self, schema: Any) -> dict[str, Any]:
        found = super().model_schema(schema)
        kind = found.get("properties", {}).get("type", {}).get("const")
        if kind:
            found["title"] = kind
        if kind not in (None, "dense"):
            found["required"] = ["type", *found.get("required", [])]
        return found


def json_schema() -> dict[str, Any]:
    schema = ModelSpec.model_json_schema(schema_generator=_EditorSchema)
    about = {"title": "nnspec", "description": "A neural network."}
    ends = {
        "oneOf": [{"required": ["input"]}, {"required": ["inputs"]}],
        "not": {"required": ["output", "outputs"]},
    }
    return {"$schema": _EditorSchema.schema_dialect, **schema, **ends, **about}
