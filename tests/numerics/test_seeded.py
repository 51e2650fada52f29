"""The seeded stream against known vectors and against the plain Python of the docs."""

import tracemalloc
from itertools import islice

import numpy as np
import pytest
from conformance.definitions import definitions
from numerics.samples import both_dtypes

from nnspec.numerics import seeded

VECTORS = [
    # Seed, name, key, uniform on [−1, 1), and standard normal by another library's log.
    (
        42,
        "hidden1.weights",
        0x18495E9062541702,
        [-0.4781678002484335, -0.37206712422278265, 0.08367600643692263, -0.09858990153539016],
        [-1.1173487584875883, -0.8694201891226895, 1.8509468225034351, -2.1808481636300256],
    ),
    (
        0,
        "dense1.bias",
        0xB3E26B5233065D83,
        [0.36766596640719973, -0.8495940249977789, -0.7366355455191496, 0.7732584699026921],
        [0.22065188484320816, -0.5098772801822667, 0.4919623933198944, -0.6469560480693873],
    ),
    (
        18446744073709551615,
        "größe.weights",
        0xB095087CB72604F6,
        [0.004155121801118877, 0.365718358644721, 0.1715009123932172, -0.4628418799922971],
        [0.02278770850571786, 2.005689303678502, 0.5839042203468355, -1.5758244274591646],
    ),
]


@pytest.mark.parametrize(("seed", "name", "key", "uniform", "normal"), VECTORS)
def test_known_vectors(seed, name, key, uniform, normal):
    assert seeded.stream_key(seed, name) == key
    assert seeded.uniform(key, 4, -1, 1, "float64").tolist() == uniform
    np.testing.assert_array_max_ulp(seeded.normal(key, 4, 0, 1, "float64"), np.array(normal), 4)


@pytest.mark.parametrize("key", [0, 2**64 - 1])
@pytest.mark.parametrize(("start", "count"), [(0, 0), (0, 3), (5, 1), (9001, 20_000)])
def test_integers_are_splitmix64(key, start, count):
    outputs = seeded.integers(key, count, start)
    assert outputs.dtype == np.uint64
    assert outputs.tolist() == list(islice(definitions()["integers"](key), start, start + count))


@both_dtypes
@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_any_count_gives_the_start_of_one_stream(kind, dtype):
    key = seeded.stream_key(7, "a.weights")
    expected = np.array(list(islice(definitions()[kind](key, -0.3, 0.7), 20_001)), dtype)
    for count in (*range(40), 4087, 4088, 8191, 8192, 8193, 20_001):
        assert getattr(seeded, kind)(key, count, -0.3, 0.7, dtype).tobytes() == expected[:count].tobytes()


@pytest.mark.parametrize("draw", [seeded.uniform, seeded.normal])
def test_memory_is_little_more_than_the_result(draw):
    tracemalloc.start()
    try:
        size = draw(1, 2_000_000, 0, 1, "float32").nbytes
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size + 1_000_000


@pytest.mark.parametrize("draw", [seeded.uniform, seeded.normal])
def test_overflow_shows_in_the_values_and_does_not_warn(draw):
    assert np.isinf(draw(1, 4, 1e39, 2e300, "float32")).all()
