"""The functions and their gradients against mpmath and PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp, mpf
from numerics.samples import FUNCTIONS, arguments, both_dtypes, gradients, values

from nnspec.numerics.activations import ELEMENTWISE

INF = np.inf


@pytest.fixture(autouse=True)
def _precision():
    with mp.workdps(40):
        yield


def near(x):
    """mpmath is slow at huge arguments, where nothing changes any more."""
    return max(min(x, mpf(2000)), mpf(-2000))


def sigmoid(x):
    return 1 / (1 + mp.exp(-near(x)))


def elu(x, alpha):
    return x if x > 0 else alpha * mp.expm1(near(x))


TRUE = {
    "exp": lambda x: mp.exp(near(x)),
    "log": mp.log,
    "identity": lambda x: x,
    "sigmoid": sigmoid,
    "tanh": lambda x: mp.tanh(near(x)),
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x: x if x > 0 else x / 100,
    "elu": lambda x: elu(x, 1),
    "selu": lambda x: mpf("1.05070098735548049341933") * elu(x, mpf("1.67326324235437728481704")),
    "gelu": lambda x: x * mp.ncdf(near(x)),
    "gelu_tanh": lambda x: x * sigmoid(2 * mp.sqrt(2 / mp.pi) * (x + mpf("0.044715") * x**3)),
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: max(x, 0) + mp.log1p(mp.exp(-abs(near(x)))),
    "softsign": lambda x: x / (1 + abs(x)),
    "hard_sigmoid": lambda x: min(max(x + 3, 0), 6) / mpf(6),
    "hard_swish": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "step": lambda x: int(x > 0),
    "sin": mp.sin,
    "cos": mp.cos,
    "erf": lambda x: mp.erf(near(x)),
    "sqrt": mp.sqrt,
    "power": lambda x: x ** mpf(0.3125),
    "abs": abs,
    "sign": mp.sign,
    "floor": mp.floor,
    "round": mp.nint,
}
LIMITS = {
    **dict.fromkeys(["exp", "log", "sin", "cos", "power"], 1),
    **dict.fromkeys(["identity", "relu", "step", "abs", "sign", "floor", "round"], 0),
    "sqrt": 0.5,
}
UNITS = {
    **dict.fromkeys(["gelu", "gelu_tanh", "silu", "hard_swish"], lambda x: x),
    "hard_sigmoid": lambda x: 0.25,
}
"""Whose last place measures the error, where it is not the result's."""


def ulps(computed, true, unit):
    info = np.finfo(computed.dtype)
    if np.isposinf(computed) and true >= float(info.max) + mpf(2) ** int(info.maxexp - info.nmant - 2):
        return 0
    exponent = max(mp.frexp(unit)[1] - 1, info.minexp) if unit else info.minexp
    return abs(float(computed) - true) / mpf(2) ** int(exponent - info.nmant)


def in_range(name, xs):
    if name in ("sin", "cos"):
        return xs[abs(xs) <= 1e5]
    return xs[xs > 0] if name in ("log", "sqrt", "power") else xs


def assert_accurate(name, xs):
    xs = in_range(name, xs)
    for x, y in zip(map(mpf, xs.tolist()), values(name, xs), strict=True):
        true = mpf(TRUE[name](x))
        assert ulps(y, true, UNITS[name](x) if name in UNITS else true) <= LIMITS.get(name, 4), (name, x)


@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy_at_the_hard_places(name, dtype):
    assert_accurate(name, arguments(dtype))


@both_dtypes
@given(data=st.data())
def test_accuracy_anywhere(dtype, data):
    width = np.finfo(dtype).bits
    finite = st.floats(-50, 50, width=width) | st.floats(allow_nan=False, allow_infinity=False, width=width)
    xs = np.array(data.draw(st.lists(finite, min_size=1, max_size=4)), dtype)
    for name in FUNCTIONS:
        assert_accurate(name, xs)


@pytest.mark.parametrize(("dtype", "x"), [("float32", -100), ("float64", -740)])
@pytest.mark.parametrize("name", ["exp", "sigmoid", "softplus", "silu"])
def test_subnormal_results_are_right(name, dtype, x):
    (y,) = values(name, np.array([x], dtype))
    assert 0 < abs(y) < np.finfo(dtype).smallest_normal
    assert ulps(y, TRUE[name](mpf(x)), 0) <= 1


@pytest.mark.parametrize(("dtype", "reach", "tolerance"), [("float32", 13, 1e-4), ("float64", 37, 1e-10)])
def test_gelu_keeps_its_digits_in_the_tail(dtype, reach, tolerance):
    x = np.linspace(-reach, -1, 100, dtype=dtype)
    true = [float(TRUE["gelu"](mpf(value))) for value in x.tolist()]
    np.testing.assert_allclose(values("gelu", x), true, rtol=tolerance)


@pytest.mark.parametrize(("dtype", "x"), [("float32", 3.2386221e38), ("float64", 1.7109464600266028e308)])
def test_selu_reaches_the_largest_float(dtype, x):
    assert_accurate("selu", np.array([x], dtype))


@both_dtypes
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sin_and_cos_where_most_bits_cancel(name, dtype):
    """Of all multiples of π/2 up to 100,000, those that a float comes nearest to; and the seams between them."""
    x = (np.arange(1, 63_662) * (np.pi / 2)).astype(dtype)
    assert_accurate(name, x[np.argsort(abs(getattr(np, name)(x.astype(np.float64))))[:300]])
    assert_accurate(name, (np.arange(1, 127_000, 422) * (np.pi / 4)).astype(dtype))


@pytest.mark.parametrize(("dtype", "reach", "tolerance"), [("float32", 28, 4e-7), ("float64", 52, 2e-16)])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sin_and_cos_of_large_arguments(name, dtype, reach, tolerance):
    rng = np.random.default_rng(0)
    xs = np.exp2(rng.uniform(16, reach, 300)).astype(dtype)
    assert (
        max(abs(TRUE[name](x) - y) for x, y in zip(xs.tolist(), values(name, xs).tolist(), strict=True))
        < tolerance
    )
    assert (
        abs(values(name, np.exp2(rng.uniform(16, np.finfo(dtype).maxexp, 50_000)).astype(dtype))).max() <= 1
    )


@both_dtypes
def test_a_power_is_accurate_up_to_the_ends_of_the_range(dtype):
    rng, top = np.random.default_rng(0), np.log(float(np.finfo(dtype).max))
    xs = np.exp(rng.uniform(-1, 1, 600) * np.repeat([1e-3, 0.7, top], 200)).astype(dtype)
    xs = xs[xs != 1]
    ps = (rng.uniform(-1.05 * top, top, len(xs)) / np.log(xs)).astype(dtype)
    for x, p, y in zip(xs.tolist(), ps.tolist(), values("power", xs, ps), strict=True):
        assert ulps(y, true := mpf(x) ** p, true) <= 1, (x, p)


@both_dtypes
def test_a_power_has_the_special_cases_of_c(dtype):
    info = np.finfo(dtype)
    sizes = np.array(
        [0, info.smallest_subnormal, 0.25, 0.5, 1, 2, 3, 2**info.nmant + 1, info.max, INF, np.nan], dtype
    )
    x, p = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2))
    with np.errstate(all="ignore"):
        expected = np.array([np.longdouble(a) ** np.longdouble(b) for a, b in zip(x, p, strict=True)]).astype(
            dtype
        )
    found = values("power", x, p)
    np.testing.assert_allclose(found, expected, rtol=info.eps)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@both_dtypes
@pytest.mark.parametrize(("name", "function"), [("round", np.rint), ("floor", np.floor)])
def test_whole_numbers_keep_ties_and_the_sign_of_zero(name, function, dtype):
    x = np.array(
        [0, 0.25, 0.5, 1.5, 2.5, *(2.0 ** np.finfo(dtype).nmant + np.array([-1.5, -0.5, 0, 1]))], dtype
    )
    x = np.concatenate([x, -x, np.nextafter(x, 0 * x)])
    assert values(name, x).tobytes() == function(x).tobytes()


ENDS = {
    # The function at −∞ and +∞, then its slope there.
    "identity": (-INF, INF, 1, 1),
    "sigmoid": (0, 1, 0, 0),
    "tanh": (-1, 1, 0, 0),
    "leaky_relu": (-INF, INF, 0.01, 1),
    "elu": (-1, INF, 0, 1),
    "selu": (-1.7580993408473768, INF, 0, 1.0507009873554805),
    "softsign": (-1, 1, 0, 0),
    "hard_sigmoid": (0, 1, 0, 0),
    "step": (0, 1, 0, 0),
    "exp": (0, INF, 0, INF),
    "abs": (INF, INF, -1, 1),
    "erf": (-1, 1, 0, 0),
    "sign": (-1, 1, 0, 0),
    **dict.fromkeys(["floor", "round"], (-INF, INF, 0, 0)),
    **dict.fromkeys(["sin", "cos"], (np.nan,) * 4),
    **dict.fromkeys(["relu", "gelu", "gelu_tanh", "silu", "softplus", "hard_swish"], (0, INF, 0, 1)),
}


@both_dtypes
@pytest.mark.parametrize("name", sorted({*ENDS, *ELEMENTWISE}))
def test_infinities_give_the_limits(name, dtype):
    x = np.array([-INF, INF], dtype)
    np.testing.assert_array_equal([*values(name, x), *gradients(name, 1, x)], np.array(ENDS[name], dtype))


@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_function_hides_a_nan(name, dtype):
    nan = np.array([np.nan, -np.nan], dtype)
    bits = nan.view(f"u{nan.itemsize}")
    with_payloads = np.concatenate([bits | bits.dtype.type(payload) for payload in (0, 1, 255, 2047)])
    y = values(name, with_payloads.view(dtype))
    assert y.dtype == dtype
    assert np.isnan(y).all()


@both_dtypes
def test_log_at_the_edges_of_its_domain(dtype):
    y = values("log", np.array([0.0, -0.0, 1, INF, -1, -1e-40, -INF], dtype))
    np.testing.assert_array_equal(y, [-INF, -INF, 0, INF, np.nan, np.nan, np.nan])


@both_dtypes
def test_sigmoid_and_tanh_keep_their_shape(dtype):
    x = np.linspace(0, 50, 100_001, dtype=dtype)
    assert values("sigmoid", x)[0] == 0.5
    assert values("sigmoid", x).max() == values("tanh", x).max() == 1
    assert values("tanh", -x).tobytes() == (-values("tanh", x)).tobytes()
    tiny = x[::100] * np.finfo(dtype).eps
    assert values("tanh", tiny / 64).tobytes() == (tiny / 64).tobytes()


@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_the_derivatives(name, dtype):
    xs = np.array([*np.linspace(-8, 8, 60), -50, -21, -12, -1e-9, 1e-9, 12, 19, 21, 44, 50], dtype)
    xs = xs + 0.25 if name in ("floor", "round") else in_range(name, xs)
    for x, gradient in zip(xs.tolist(), gradients(name, -2, xs), strict=True):
        true = -2 * mp.diff(TRUE[name], x)
        assert ulps(gradient, true, max(abs(true), 2)) <= 4, x


@both_dtypes
@pytest.mark.parametrize(
    ("name", "torch_name", "options"),
    [
        *((name, name, ()) for name in ("sigmoid", "tanh", "relu", "selu", "gelu", "silu", "softsign")),
        ("softplus", "softplus", ()),
        ("leaky_relu", "leaky_relu", (0.01,)),
        ("leaky_relu", "leaky_relu", (2.5,)),
        ("elu", "elu", (1.0,)),
        ("elu", "elu", (0.3,)),
        ("hard_sigmoid", "hardsigmoid", ()),
        ("hard_swish", "hardswish", ()),
    ],
)
def test_pytorch_agrees_at_the_kinks(name, torch_name, options, dtype):
    torch = pytest.importorskip("torch")
    kinks = np.array([-3, 0, 3], dtype)
    x = np.concatenate([kinks, np.nextafter(kinks, kinks - 1), np.nextafter(kinks, kinks + 1)])
    tensor = torch.tensor(x, requires_grad=True)
    y = getattr(torch.nn.functional, torch_name)(tensor, *options)
    y.sum().backward()
    np.testing.assert_allclose(values(name, x, *options), y.detach().numpy(), atol=2e-6)
    np.testing.assert_allclose(gradients(name, 1, x, *options), tensor.grad.numpy(), atol=2e-6)
