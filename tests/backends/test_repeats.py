"""A call like an earlier one takes a shortcut, and must give what the long way gives."""

from decimal import Decimal

import numpy as np
import pytest
from random_networks import network

from nnspec import InputError

pytest.importorskip("llvmlite")

TWO_ENDS = {
    "seed": 1,
    "inputs": {"a": [None, 3], "b": [None, 3]},
    "layers": [
        {"type": "formula", "name": "mixed", "formula": "a - 2 * b"},
        {"name": "wide", "units": 50, "activation": "tanh"},
    ],
    "outputs": {"first": "wide", "again": "wide", "own": "mixed"},
}


def plain(found):
    return [(key, array.shape, array.tobytes()) for key, array in found.items()]


@pytest.mark.parametrize("shape", [(4, 3), (1, 4, 3), (5, 2, 3), (60, 9, 3)])
def test_several_ends_in_every_form(shape):
    net, reference = network(TWO_ENDS, engine="native"), network(TWO_ENDS, engine="numpy")
    rng, kept = np.random.default_rng(0), []
    for turn in range(3):
        a, b = rng.normal(size=(2, *shape))
        b, flipped = (a if turn == 0 else b), np.asfortranarray(a)
        for x in (
            {"a": a, "b": b},
            {"b": b, "a": a},
            {"input.b": b, "a": flipped, "spare": a},
            (a, b),
            (flipped, b),
        ):
            kept += [(net(x), plain(reference(x))), (net.trace(x), plain(reference.trace(x)))]
            assert not np.shares_memory(kept[-2][0]["first"], kept[-2][0]["again"])
            assert not np.shares_memory(kept[-1][0]["input.a"], a)
        assert plain(net(a, b)) == plain(reference(a, b))
    assert [plain(found) for found, _ in kept] == [expected for _, expected in kept]
    assert net._calls.run((a, b)) is not None and net._traces.run({"b": b, "a": a}) is not None


def test_columns_and_rows_are_not_taken_for_inputs():
    data = {"seed": 1, "input": {"names": ["x", "y"]}, "layers": [{"units": 2}]}
    net, reference = network(data, engine="native"), network(data, engine="numpy")
    for first, second in np.random.default_rng(0).normal(size=(3, 2, 2)):
        for x in ({"y": first, "x": second}, (first, second), (first,), {"input": first}):
            assert np.array_equal(net(x), reference(x))


def test_tokens_are_checked_every_time():
    data = {"seed": 1, "input": [None], "layers": [{"type": "embedding", "tokens": 5, "units": 2}]}
    net = network(data, engine="native")
    for run in (net, net.trace):
        run(np.array([1.0, 4.0]))
        for wrong in (5, -1, 0.5):
            with pytest.raises(InputError, match="a token is a whole number from 0 to 4"):
                run(np.array([1.0, wrong]))


@pytest.mark.parametrize(
    "wrong",
    [
        [1.0, np.complex128(1 + 2j)],
        [1, Decimal(2)],
        [1.0, "2"],
        [1.0, np.ones(1)],
        np.ma.masked_array([1.0, 2.0], [0, 1]),
        np.ones(0, np.float32),
    ],
    ids=repr,
)
def test_what_is_refused_at_first_is_refused_later(wrong):
    net = network({"seed": 1, "input": 2, "layers": [{"units": 1}]}, engine="native")
    for run in (net, net.trace):
        run([1.0, 2.0])
        with pytest.raises(InputError):
            run(wrong)


def test_another_dtype_is_another_kind_of_call():
    net, reference = network(TWO_ENDS, engine="native"), network(TWO_ENDS, engine="numpy")
    data = {"seed": 1, "input": 3, "layers": [{"units": 2}]}
    single, its_reference = network(data, engine="native"), network(data, engine="numpy")
    for dtype in ("f8", "f8", "i8", ">f8", "f4"):
        a = np.arange(9000).reshape(-1, 3).astype(dtype)  # So many are read in place.
        assert plain(net(a, a)) == plain(reference(a, a))
        assert single(a).tobytes() == its_reference(a).tobytes()
