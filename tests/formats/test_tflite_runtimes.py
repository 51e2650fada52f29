"""Random operators against the runtimes themselves. NNSPEC_FUZZ_SECONDS gives each test more rounds."""

from collections.abc import Mapping

import numpy as np
import pytest
from fuzzing import generators
from tflite_recipes import IN_FLOAT, IN_INT8, Kitchen

import nnspec


def micro(file, rows):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime", reason="needs tflite-micro")
    interpreter = runtime.Interpreter.from_bytes(bytes(file), arena_size=1 << 18)
    for row in zip(*rows, strict=True):
        for place, x in enumerate(row):
            interpreter.set_input(np.array(x, order="C"), place)
        interpreter.invoke()
        yield [interpreter.get_output(place).copy() for place in range(len(file.outputs))]


def litert(file, rows, kernels="BUILTIN_REF"):
    runtime = pytest.importorskip("ai_edge_litert.interpreter", reason="needs LiteRT")
    resolver = runtime.OpResolverType[kernels]
    interpreter = runtime.Interpreter(model_content=bytes(file), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for row in zip(*rows, strict=True):
        interpreter.reset_all_variables()
        for tensor, x in zip(file.inputs, row, strict=True):
            interpreter.set_tensor(tensor, x)
        interpreter.invoke()
        yield [interpreter.get_tensor(tensor) for tensor in file.outputs]


def pairs(net, rows, expected):
    """Each output of the network, and the runtime's in the same shape."""
    found = net(*(x.reshape(len(x), *shape) for x, shape in zip(rows, net.inputs.values(), strict=True)))
    found = found.values() if isinstance(found, Mapping) else [found]
    for ours, theirs in zip(found, map(np.stack, zip(*expected, strict=True)), strict=True):
        assert ours.dtype == theirs.dtype and ours.squeeze().shape == theirs.squeeze().shape
        yield ours, theirs.reshape(ours.shape)


ROUNDS = dict.fromkeys(("FULLY_CONNECTED", "CONV_2D", "MUL", "LEAKY_RELU"), 60)
"""So many rounds show a factor that was rounded to float32 on its way."""


@pytest.mark.parametrize("kind", IN_INT8)
def test_integers_equal_tensorflow_lite_micro(kind, tmp_path):
    for seed, _ in generators(quick=ROUNDS.get(kind, 12)):
        file = Kitchen(kind, seed, "int8")
        net, rows = nnspec.load(file.save(tmp_path / "model.tflite"), engine="numpy"), file.rows(40)
        for ours, theirs in pairs(net, rows, micro(file, rows)):
            np.testing.assert_array_equal(ours, theirs, f"seed {seed}")


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize(
    ("rounding", "kernels"),
    [("litert_reference", "BUILTIN_REF"), ("litert", "BUILTIN_WITHOUT_DEFAULT_DELEGATES")],
)
def test_the_other_roundings_equal_litert(kind, rounding, kernels, tmp_path):
    for seed, _ in generators(quick=20):
        file, spec = Kitchen(kind, seed, "int8"), tmp_path / "model.yaml"
        if rounding == "litert" and kind == "DEPTHWISE_CONV_2D" and file.shape(file.inputs[0])[3] == 1:
            continue  # In a spec that is a plain convolution, as docs/integers.md says.
        nnspec.load(file.save(tmp_path / "model.tflite"), engine="numpy").save(spec)
        spec.write_text(spec.read_text("utf-8").replace("tflite_micro", rounding), "utf-8")
        rows = file.rows(40)
        for ours, theirs in pairs(nnspec.load(spec, engine="numpy"), rows, litert(file, rows, kernels)):
            np.testing.assert_array_equal(ours, theirs, f"seed {seed}")


@pytest.mark.parametrize("kind", IN_FLOAT)
def test_reals_are_close_to_litert(kind, tmp_path):
    for seed, _ in generators(quick=6):
        file = Kitchen(kind, seed, "float32")
        net, rows = nnspec.load(file.save(tmp_path / "model.tflite"), engine="numpy"), file.rows(3)
        for ours, theirs in pairs(net, rows, litert(file, rows)):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4, err_msg=f"seed {seed}")
