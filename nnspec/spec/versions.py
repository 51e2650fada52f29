"""Which format version a spec needs. A writer states the lowest, so that older readers open all that they can."""

from collections.abc import Iterator
from pathlib import PurePath

from nnspec.layers.layer import Layer
from nnspec.layers.parameter import FileReference, Initializer, SameAs
from nnspec.spec.model_spec import ModelSpec

_FIRST_ACTIVATIONS = """identity sigmoid tanh relu leaky_relu elu selu gelu gelu_tanh silu softplus softsign
hard_sigmoid hard_swish step softmax log_softmax""".split()  # noqa: SIM905
_FIRST_FILES = (".npy", ".npz", ".safetensors")


def lowest_version(spec: ModelSpec) -> int:
    return 2 if any(_additions(spec)) else 1


def _additions(spec: ModelSpec) -> Iterator[bool]:
    yield from (
        value is not None for value in (spec.source, spec.license, spec.rounding, spec.inputs, spec.outputs)
    )
    yield spec.has_free_lengths or any(given.tokens or given.quantized for given in spec.every_input.values())
    yield from map(_is_new_spelling, (spec.init.weights, spec.init.bias))
    for layer in spec.layers:
        yield not isinstance(layer, Layer) or layer.since > 1 or layer.reads_parts
        if isinstance(layer, Layer):
            yield layer.activation.type not in _FIRST_ACTIVATIONS
            yield from map(_is_new_spelling, layer.given_parameters().values())


def _is_new_spelling(given: object) -> bool:
    if isinstance(given, FileReference):
        return given.slice is not None or PurePath(given.file).suffix.lower() not in _FIRST_FILES
    return isinstance(given, SameAs) or (isinstance(given, Initializer) and given.decimals is not None)
