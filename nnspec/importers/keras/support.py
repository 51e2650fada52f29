"""Refusing by name what cannot be converted, before its weights are looked for."""

from collections.abc import Iterator

from nnspec.errors import quoted, spec_error
from nnspec.importers.keras import operations, roles
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.layers import CELLS, LAYERS


def check(layer: Layer, may_be_cell: bool = False) -> None:
    with layer.blamed():
        if layer.kind == "Lambda":
            raise spec_error("it holds Python code, which is never run; replace it with ordinary layers")
        if layer.is_custom:
            raise spec_error("it is a user's own class, which is not supported: its code is not in the file")
        if layer.is_operation:
            operations.find(layer)
        elif not layer.is_model and layer.kind not in LAYERS and not (may_be_cell and layer.kind in CELLS):
            raise spec_error("this kind of layer is not supported")
        else:
            roles.roles(layer)  # It refuses the options that would call for other arrays.
        for policy in policies(layer):
            if policy not in ("float32", "float64"):
                raise spec_error(f"it computes in {quoted(policy)}; save the model in float32 or float64")
        for member in layer.members:
            check(member, may_be_cell=layer.kind in ("RNN", "StackedRNNCells"))


def policies(layer: Layer) -> Iterator[object]:
    """The types in which a layer and its activation compute."""
    match layer.options.get("dtype"):
        case _ if layer.is_model or layer.is_operation:
            pass
        case other if layer.kind == "InputLayer" and other not in ("float16", "bfloat16"):
            pass  # `integers` follows it to the layer that converts it.
        case "int32" if layer.kind == "Embedding":
            pass  # Early releases state the type of its tokens.
        case {"config": {"name": name}} | {"config": {"mode": name}}:
            yield name
        case other:
            yield other or "float32"
    if layer.activation:
        yield from policies(layer.activation)
