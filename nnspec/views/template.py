"""A commented spec to start from."""

from collections.abc import Sequence

from nnspec.compiler.compile import compile_spec
from nnspec.compiler.losses import FINAL_ACTIVATIONS
from nnspec.compiler.wiring import wire
from nnspec.errors import InputError
from nnspec.formats.yaml.emitter import flow
from nnspec.spec import ModelSpec
from nnspec.spec.versions import lowest_version

_RECTIFIERS = ("relu", "leaky_relu", "elu", "gelu", "gelu_tanh", "silu", "swish", "hard_swish")


def template(sizes: Sequence[int], activation: str, output_activation: str, seed: int) -> str:
    """A stack of dense layers. Each is named, so that adding one later leaves the others' weights alone."""
    if len(sizes) < 2:
        raise InputError("give the number of inputs and at least one layer's size, such as 5 3 2")
    layers = [
        {"name": f"hidden{n}", "units": units, "activation": activation}
        for n, units in enumerate(sizes[1:-1], 1)
    ]
    layers.append({"name": "output", "units": sizes[-1], "activation": output_activation})
    spec = ModelSpec(seed=seed, input=sizes[0], layers=layers)
    compile_spec(spec, wire(spec), {}, [(sizes[0],)])
    loss = next((name for name, finals in FINAL_ACTIVATIONS.items() if output_activation in finals), "mse")
    lines = [
        (f"nnspec: {lowest_version(spec)}", ""),
        ("dtype: float64", "or float32"),
        (f"seed: {seed}", "the same seed gives the same weights on every machine"),
        ("layout: out_in", "a matrix has a row for each neuron; in_out has one for each input"),
        ("init:", "for the layers that give no weights or bias of their own"),
        (
            f"  weights: {'he' if activation in _RECTIFIERS else 'glorot'}_uniform",
            "or {type: uniform, low: -1, high: 1}",
        ),
        ("  bias: zeros", ""),
        (f"input: {sizes[0]}", f"or {{shape: {sizes[0]}, names: [...]}}, to match a table's columns"),
        ("layers:", "a layer may also give `weights: [[...], ...]` and `bias: [...]`"),
        *((f"  - {flow(layer)}", "") for layer in layers),
        (f"loss: {loss}", "used when there is a target"),
    ]
    return "".join(f"{code:<26} # {comment}\n" if comment else f"{code}\n" for code, comment in lines)
