"""A model's JSON description, from any version of Keras, as one tree of layers."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nnspec import limits
from nnspec.errors import SpecError, quoted, spec_error
from nnspec.importers.budget import check_packed_text
from nnspec.importers.keras import calls, version1
from nnspec.importers.keras.calls import Call, Source, flat, with_sources
from nnspec.importers.keras.namesakes import is_namesake

T = TypeVar("T")

_OWN_MODULE = re.compile(r"(keras|keras_core|tf_keras|tensorflow)(\..*)?")
_MODELS = ("Sequential", "Functional", "Model")
_OPERATION_LAYERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_TYPED_OPERATIONS = ("Cast", "ConvertToTensor", "OnesLike", "ZerosLike")
_JSON_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


@dataclass
class Writer:
    """What wrote a file, which settles the defaults and the conventions."""

    version: tuple[int, int]
    backend: str
    is_bundled: bool
    """Whether it is the copy that came with TensorFlow until 2.2, with versions such as 2.2.4-tf."""
    names_release: bool = True
    """Whether the file tells more than that it is from Keras 3."""
    spells_out: bool = False
    """Whether it writes options that have their default, as Keras does and other tools need not."""
    data_formats: set[str] = field(default_factory=set)
    """Those that its layers state. A few layers state none, and followed the installation's."""
    shared: dict[int, tuple[str, list[Call]]] = field(default_factory=dict)
    """For each layer that it marks as shared, the first model that has it, and its calls there."""
    layers: int = 0
    """How many it has described so far, with the parts of wrappers."""

    @classmethod
    def of(cls, version: object, backend: str) -> "Writer":
        if not (match := re.match(r"([123])\.(\d{1,3})", str(version))):
            raise spec_error(f"it names the Keras version {quoted(version)}; Keras 1, 2 and 3 are supported")
        return cls((int(match[1]), int(match[2])), backend, str(version).endswith("-tf"))


@dataclass(eq=False)
class Layer:
    kind: str
    name: str
    options: dict[str, Any]
    writer: Writer
    built_for: Any = None
    """The shape of its input, where the file states it."""
    calls: list[Call] = field(default_factory=list)
    weights: dict[str, Any] = field(default_factory=dict)
    """Datasets by role, such as `kernel`."""
    layers: list["Layer"] = field(default_factory=list)
    inputs: Any = field(default_factory=list)
    outputs: Any = field(default_factory=list)
    """A Functional model's ends, as nests of sources."""
    parts: dict[str, "Layer"] = field(default_factory=dict)
    """The layers that a wrapper holds, by their folders in an archive."""
    activation: "Layer | None" = None
    """A layer that serves as this one's activation."""
    is_custom: bool = False
    is_skipped: bool = False
    """Whether it is not supported, and no wanted output needs it."""

    @property
    def members(self) -> list["Layer"]:
        return [*self.layers, *self.parts.values()]

    @property
    def is_model(self) -> bool:
        return self.kind in _MODELS

    @property
    def is_operation(self) -> bool:
        """Whether it stands for an expression such as `x + y`, which Keras 3 names much like a layer."""
        is_typed = self.options.get("dtype") is not None and self.kind not in _TYPED_OPERATIONS
        bare = not (is_typed or "trainable" in self.options or self.is_model or self.kind == "InputLayer")
        return self.kind in _OPERATION_LAYERS or (bare and self.writer.version >= (3, 0))

    @property
    def stem(self) -> str:
        """What Keras makes names from: `re_lu` for a ReLU."""
        if self.writer.version < (2, 0):
            return self.kind.lower()
        return re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", self.kind).lower()

    @property
    def has_chosen_name(self) -> bool:
        """Whether its author named it, and not Keras."""
        return re.sub(r"_\d+$", "", self.name) not in ("", self.stem) and not self.is_operation

    def leaves(self, uses: int = 1) -> Iterator[tuple["Layer", int]]:
        """The layers in it that are not models, each with how often it runs."""
        if not self.is_model:
            yield self, uses
        for layer in self.layers:
            yield from layer.leaves(uses * (len(layer.calls) or 1))

    def everything(self) -> Iterator["Layer"]:
        """Itself and all the layers inside it."""
        yield self
        for member in self.members:
            yield from member.everything()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            name, kind = (t if t.isprintable() and len(t) < 99 else quoted(t) for t in (self.name, self.kind))
            raise spec_error(f"layer {name} ({kind}): {error}") from None


def decoded(text: str) -> Any:
    limits.CONFIG_BYTES.check(len(text), "its description")
    limits.CONFIG_PARTS.check(text.count("[") + text.count("{"), "its description")
    return json.loads(text, object_hook=_plain)


def parse(text: str, writer: Writer, file_bytes: int) -> Layer:
    check_packed_text(len(text), file_bytes, "its description")
    writer.spells_out = '"sparse"' in text or '"kernel_initializer"' in text
    model = _layer(decoded(text), writer)
    if not model.is_model:
        raise spec_error(f"{quoted(model.kind)} is defined by code; save a Sequential or Functional model")
    limits.LAYERS.check(sum(uses for leaf, uses in model.leaves() if leaf.kind != "InputLayer"), "the model")
    return model


def is_own(entry: dict[str, Any]) -> bool:
    """Whether a class or function is Keras's, as far as the file tells, and no namesake."""
    return _OWN_MODULE.fullmatch(str(entry.get("module", "keras"))) is not None


def _layer(entry: Any, writer: Writer, depth: int = 0) -> Layer:
    limits.NESTING.check(depth, "the model")
    writer.layers += 1  # A Bidirectional may describe two layers as one, at each level of nesting.
    limits.LAYERS.check(writer.layers // 4, "the model")
    kind, options = _as(str, _as(dict, entry, "a layer").get("class_name"), "class_name"), entry.get("config")
    if kind == "Sequential" and isinstance(options, list):  # As it was written until Keras 2.2.2.
        options = {"layers": options}
    name = _as(str, entry.get("name") or _as(dict, options, "config").get("name") or "", "name")
    built_for = _as(dict, entry.get("build_config") or {}, "build_config").get("input_shape")
    layer = Layer(kind, name, _as(dict, options, "config"), writer, built_for)
    unattributed = "module" not in entry and writer.spells_out
    if not is_own(entry) or (unattributed and is_namesake(kind, layer.options, writer.version)):
        layer.kind, layer.is_custom = f"{entry.get('module') or 'custom'}.{kind}", True
    with layer.blamed():
        layer.calls = [
            calls.parse(node) for node in _as(list, entry.get("inbound_nodes", []), "inbound_nodes")
        ]
        if writer.version < (2, 0):
            layer.kind, layer.options = version1.modernized(layer.kind, layer.options)
        activation = layer.options.get("activation")
        if isinstance(activation, dict) and activation.get("class_name") != "function":
            layer.activation = _layer(activation, writer, depth + 1)
        layer.parts = _parts(layer, depth)
    if isinstance(data_format := layer.options.get("data_format"), str):
        writer.data_formats.add(data_format)
    if layer.is_model:
        _fill(layer, depth)
    return layer


def _parts(layer: Layer, depth: int) -> dict[str, Layer]:
    def parsed(entry: Any) -> Layer:
        return _layer(entry, layer.writer, depth + 1)

    options = layer.options
    match layer.kind:
        case "TimeDistributed":
            return {"layer": parsed(options.get("layer"))}
        case "RNN":
            return {"cell": parsed(options.get("cell"))}
        case "Bidirectional":
            forward = parsed(options.get("layer"))
            backward = parsed(options.get("backward_layer") or options["layer"])
            if not options.get("backward_layer"):
                backward.name += "_backward"
                backward.options = backward.options | {
                    "go_backwards": not forward.options.get("go_backwards")
                }
            return {"forward_layer": forward, "backward_layer": backward}
        case "StackedRNNCells":
            cells, counts = {}, Counter[str]()
            for cell in map(parsed, _as(list, options.get("cells"), "cells")):
                cells[f"cells/{cell.stem}_{counts[cell.stem]}".removesuffix("_0")] = cell
                counts[cell.stem] += 1
            return cells
    return {}


def _fill(model: Layer, depth: int) -> None:
    entries = _as(list, model.options.get("layers"), "layers")
    limits.LAYERS.check(len(entries) - 1, "the model")  # One is its input.
    if not entries:
        raise spec_error(f"the model {quoted(model.name)} has no layers")
    model.layers = [_layer(entry, model.writer, depth + 1) for entry in entries]
    if model.kind != "Sequential":
        model.inputs, model.outputs = (
            with_sources(model.options.get(key)) for key in ("input_layers", "output_layers")
        )
        if any({type(end) for end in flat(ends)} != {Source} for ends in (model.inputs, model.outputs)):
            raise spec_error(f"the model {quoted(model.name)} does not name its inputs and outputs")
        for entry, layer in zip(entries, model.layers, strict=True):
            _check_own_calls(model, layer, entry.get("shared_object_id"))


def _check_own_calls(model: Layer, layer: Layer, mark: object) -> None:
    """Keras 2 describes a layer that two models share only once, with one model's calls in place of both's."""
    if isinstance(mark, int) and layer.calls and model.writer.version < (3, 0):
        owner, known = model.writer.shared.setdefault(mark, (model.name, layer.calls))
        if owner != model.name and known == layer.calls:
            raise spec_error(
                f"the models {quoted(owner)} and {quoted(model.name)} share the layer {quoted(layer.name)}, "
                "and Keras 2 saved its inputs for only one of them; save the model with Keras 3"
            )


def _plain(value: dict[str, Any]) -> Any:
    """Undo the wrapping of what JSON has no word for."""
    match value:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return with_sources(history)
        case {"class_name": "__ellipsis__"}:
            return ...
        case (
            {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": {"value": inner}}
            | {"class_name": "__tuple__" | "__slice__", "config": inner}
            | {"class_name": "__tuple__" | "TensorShape", "items": inner}
            | {"type": "ndarray", "value": inner}
        ):
            return inner
    return value


def _as(kind: type[T], value: Any, what: str) -> T:
    if not isinstance(value, kind):
        raise spec_error(f"damaged: {what} should be {_JSON_NAMES[kind]}, but is {quoted(value)}")
    return value
