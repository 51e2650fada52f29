"""Options that random networks leave out: defaults, mistakes, and the work that large layers take."""

import numpy as np
import pytest
from hypothesis import given
from random_networks import network, seeds

from nnspec.errors import LimitError, SpecError
from nnspec.ir.steps import Dot, work

TWICE = {"from": ["input", "input"]}
SPREAD = {"type": "conv_transpose", "filters": 2, "kernel": 2}


def net_of(shape, *layers, **keys):
    return network({"seed": 1, "input": shape, "layers": list(layers), **keys})


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"type": "reduce", "by": "median"}, "by: unknown reduction 'median'"),
        ({"type": "reduce", "axes": [1, -1]}, "axes: names an axis twice"),
        ({"type": "reduce", "axes": 2}, "axes: there is no axis 2"),
        ({"type": "take", "indices": [[0, 1], [1, 2]]}, "indices[1][1]: there is no cell 2 on an axis of 2"),
        ({"type": "take", "indices": -3}, "indices: there is no cell -3"),
        ({"type": "take", "indices": [0, 0.5]}, "indices[1]: an index is a whole number"),
        ({"type": "take", "indices": [True]}, "indices[0]: expected a number"),
        ({"type": "take", "indices": []}, "indices: holds no numbers"),
        ({"type": "matmul", **TWICE}, "rows of 3 meet columns of 2; it fits with `transpose: true`"),
        ({"type": "matmul", "from": ["input"] * 3}, "a product is of two"),
        ({"type": "constant", "value": 1, "from": "input"}, "from: a constant reads nothing"),
        (
            {"type": "constant", "value": [1, 2], "shape": [3]},
            "value: has shape [2], but the layer needs [3]",
        ),
        ({"type": "conv_transpose"}, "its size is unknown"),
        (
            SPREAD | {"weights": [[1, 2], [3, 4]]},
            "weights: must have the axes [channels, filters / groups, length]",
        ),
        (SPREAD | {"groups": 3}, "groups: must divide"),
        (SPREAD | {"padding": 2}, "padding: cuts 4 cells from a result of 4"),
        (SPREAD | {"output_padding": 1}, "output_padding: must be less than the stride"),
        (SPREAD | {"stride": 2, "output_padding": 1, "padding": "same"}, "settles the size already"),
    ],
)
def test_mistakes(layer, message):
    with pytest.raises(SpecError) as raised:
        net_of([2, 3], layer)
    assert message in str(raised.value)


def test_leading_axes_of_a_product_must_stretch():
    with pytest.raises(SpecError, match="the axes before the last two must be equal"):
        net_of(
            [2, 3, 3],
            {"type": "constant", "name": "c", "value": 1, "shape": [4, 3, 3]},
            {"type": "matmul", "from": ["input", "c"]},
        )


def test_a_constant_takes_its_shape_from_its_value():
    for value, expected in ((2, [2]), ([[1, 2]], [[1, 2]]), ("ones", [1])):
        np.testing.assert_array_equal(
            net_of(1, {"type": "constant", "value": value})([[0], [5]]), [expected] * 2
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rmsnorm_has_pytorch_s_default_epsilon(dtype):
    torch = pytest.importorskip("torch")
    x = np.array([[1, -2, 3]], dtype) * np.finfo(dtype).eps ** 0.5
    expected = torch.nn.functional.rms_norm(torch.tensor(x), [3])
    np.testing.assert_allclose(net_of(3, {"type": "rmsnorm"}, dtype=dtype)(x), expected, rtol=1e-6)


@given(seeds)
def test_a_transposed_convolution_is_the_gradient_of_a_convolution(seed):
    """With `padding: same` that is its definition, at strides and dilations that split the kernel unevenly."""
    rng = np.random.default_rng(seed)
    length, kernel, stride, dilation = rng.integers(1, 8, 4).tolist()
    shared = {"stride": stride, "dilation": dilation, "padding": "same", "bias": False}
    shared["weights"] = rng.normal(size=(2, 3, kernel))
    conv, x = (
        net_of([3, length * stride], {"type": "conv", **shared}, loss="half_sse"),
        rng.normal(size=(1, 2, length)),
    )
    expected = conv.trace(np.zeros((1, 3, length * stride)), -x, gradients=True)["input.grad"]
    np.testing.assert_allclose(
        net_of([2, length], {"type": "conv_transpose", **shared})(x), expected, atol=1e-12
    )


@pytest.mark.parametrize(("kernel", "stride"), [(4, 2), (3, 2), (16, 8), (2, 5)])
def test_a_transposed_convolution_multiplies_no_inserted_zeros(kernel, stride):
    (node,) = net_of([3, 40, 40], SPREAD | {"kernel": kernel, "stride": stride}).layers
    products = [work(step) for step in node.steps if isinstance(step, Dot)]
    assert len(products) <= 4
    assert sum(products) <= 1.06 * (3 * 40 * 40) * (2 * kernel * kernel)


def test_a_transposed_convolution_past_the_limit_is_refused():
    with pytest.raises(LimitError):
        net_of([1, 9, 9], SPREAD | {"stride": 2**40})


def test_take_with_very_many_indices(engine):
    indices = np.random.default_rng(0).integers(-1000, 1000, 100_000)
    data = {"input": 1000, "layers": [{"type": "take", "indices": indices}, {"type": "reduce"}]}
    trace = network(data, engine=engine).trace(np.arange(1000.0)[None], gradients=True)
    np.testing.assert_array_equal(trace["take1.out"][0], indices % 1000)
    np.testing.assert_array_equal(trace["input.grad"][0], np.bincount(indices % 1000))
