"""A model's JSON description, from any version of Keras, as one tree of layers."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from nnspec import limits
from nnspec.errors import SpecError, quoted, spec_error
from nnspec.importers.keras import version1
from nnspec.importers.keras.namesakes import is_namesake

T = TypeVar("T")

_OWN_MODULE = re.compile(r"(keras|keras_core|tf_keras|tensorflow)(\..*)?")
_MODELS = ("Sequential", "Functional", "Model")
_JSON_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


@dataclass
class Writer:
    """What wrote a file, which settles the defaults and the conventions."""

    version: tuple[int, int]
    backend: str
    spells_out: bool = False
    """Whether it writes options that have their default, as Keras does and other tools need not."""
    data_formats: set[str] = field(default_factory=set)
    """Those that its layers state. A few layers state none, and followed the installation's."""
    shared: dict[int, tuple[str, list["Call"]]] = field(default_factory=dict)
    """For each layer that it marks as shared, the first model that has it, and its calls there."""

    @classmethod
    def of(cls, version: object, backend: str) -> "Writer":
        if not (match := re.match(r"([123])\.(\d{1,3})", str(version))):
            raise spec_error(f"it names the Keras version {quoted(version)}; Keras 1, 2 and 3 are supported")
        return cls((int(match[1]), int(match[2])), backend)


class Source(NamedTuple):
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


class Call(NamedTuple):
    arguments: list[Any]
    """Sources and constants."""
    keywords: dict[str, Any]

    @property
    def sources(self) -> list[Source]:
        return [item for item in (*self.arguments, *self.keywords.values()) if isinstance(item, Source)]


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
    inputs: list[Source] = field(default_factory=list)
    outputs: list[Source] = field(default_factory=list)
    is_custom: bool = False
    wrapped: "Layer | None" = None
    """The layer that a TimeDistributed repeats, or that serves as this one's activation."""

    @property
    def is_model(self) -> bool:
        return self.kind in _MODELS

    @property
    def is_operation(self) -> bool:
        """Whether it stands for an expression such as `x + y`, which Keras 3 names much like a layer."""
        bare = not (
            self.options.keys() & {"trainable", "dtype"} or self.is_model or self.kind == "InputLayer"
        )
        return self.kind in ("TFOpLambda", "TensorFlowOpLayer") or (bare and self.writer.version >= (3, 0))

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


def parse(text: str, writer: Writer) -> Layer:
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
        layer.calls = [_call(node) for node in _as(list, entry.get("inbound_nodes", []), "inbound_nodes")]
        if writer.version < (2, 0):
            layer.kind, layer.options = version1.modernized(layer.kind, layer.options)
        inner = layer.options.get("layer" if layer.kind == "TimeDistributed" else "activation")
        if layer.kind == "TimeDistributed" or (
            isinstance(inner, dict) and inner.get("class_name") != "function"
        ):
            layer.wrapped = _layer(inner, writer, depth + 1)
    if isinstance(data_format := layer.options.get("data_format"), str):
        writer.data_formats.add(data_format)
    if layer.is_model:
        _fill(layer, depth)
    return layer


def _fill(model: Layer, depth: int) -> None:
    entries = _as(list, model.options.get("layers"), "layers")
    limits.LAYERS.check(len(entries) - 1, "the model")  # One is its input.
    if not entries:
        raise spec_error(f"the model {quoted(model.name)} has no layers")
    model.layers = [_layer(entry, model.writer, depth + 1) for entry in entries]
    if model.kind != "Sequential":
        model.inputs, model.outputs = (
            _flat(model.options.get(key)) for key in ("input_layers", "output_layers")
        )
        ends = model.inputs + model.outputs
        if not (model.inputs and model.outputs and all(isinstance(end, Source) for end in ends)):
            raise spec_error(f"the model {quoted(model.name)} does not name its inputs and outputs")
        for entry, layer in zip(entries, model.layers, strict=True):
            _check_own_calls(model, layer, entry.get("shared_object_id"))


def _check_own_calls(model: Layer, layer: Layer, mark: object) -> None:
    """Keras 2 describes a layer that two models share only once, with one model's calls in place of both's."""
    if isinstance(mark, int) and layer.calls and model.writer.version < (3, 0):
        owner, calls = model.writer.shared.setdefault(mark, (model.name, layer.calls))
        if owner != model.name and calls == layer.calls:
            raise spec_error(
                f"the models {quoted(owner)} and {quoted(model.name)} share the layer {quoted(layer.name)}, "
                "and Keras 2 saved its inputs for only one of them; save the model with Keras 3"
            )


def _call(node: Any) -> Call:
    if isinstance(node, dict) and "args" in node:
        arguments = [item for argument in _as(list, node["args"], "args") for item in _flat(argument)]
        keywords = node.get("kwargs", {})
    else:
        # Before Keras 3, each input is [layer, call, output], with the call's keywords at its end.
        items = _flat(node, keep_keywords=True)
        arguments = [item for item in items if not isinstance(item, dict)]
        keywords = next((item for item in items if isinstance(item, dict)), {})
    return Call(
        arguments, {key: _source(value) or value for key, value in _as(dict, keywords, "kwargs").items()}
    )


def _source(item: Any) -> Source | None:
    match item:
        case [str(layer), int(call), int(output), *_]:
            return Source(layer, call, output)
    return None


def _flat(item: Any, keep_keywords: bool = False) -> list[Any]:
    """The sources and constants in a nest of lists."""
    if isinstance(item, dict):
        if len(item) > 1:
            raise spec_error("inputs or outputs in a dictionary of several are not supported")
        item = list(item.values())
    if not isinstance(item, list | Source):
        return [item]
    if item and isinstance(item[0], str):
        constant = item[0] == "_CONSTANT_VALUE" and len(item) > 2
        return [item[2] if constant else _source(item), *(item[3:] if keep_keywords else ())]
    parts = [found for part in item for found in _flat(part, keep_keywords)]
    return [item] if parts and all(isinstance(part, int | float) for part in parts) else parts


def _plain(value: dict[str, Any]) -> Any:
    """Undo the wrapping of what JSON has no word for."""
    match value:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return _source(history)
        case (
            {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": {"value": inner}}
            | {"class_name": "__tuple__", "config": inner}
            | {"class_name": "__tuple__" | "TensorShape", "items": inner}
            | {"type": "ndarray", "value": inner}
        ):
            return inner
    return value


def _as(kind: type[T], value: Any, what: str) -> T:
    if not isinstance(value, kind):
        raise spec_error(f"damaged: {what} should be {_JSON_NAMES[kind]}, but is {quoted(value)}")
    return value
