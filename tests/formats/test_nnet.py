import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnspec

FULL = """\
// Two inputs, two hidden neurons and one output, in °
2,2,1,2,
2,2,1,
0,
-1.0,0.0,
3.0,8.0,
1.0,4.0,10.0,
2.0,4.0,100.0,
1.0,2.0,
-1.0,0.5,
0.25,
0.0,
2.0,-4.0,
1.0,
"""
BARE = "2\n2, 2, 1\n0\n0\n0\n0\n0\n1, 2\n-1, 0.5\n0.25\n0\n2, -4\n1\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("nnet") / "model.nnet"

    def load(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return nnspec.load(path)

    return load


def test_clipping_and_scaling_are_layers(load):
    net = load(FULL)
    assert [node.name for node in net.layers] == ["clip", "normalize", "dense1", "dense2", "rescale"]
    assert net.dtype == np.float64
    # (5, 6) is clipped to (3, 6) and normalized to (1, 0.5). The hidden layer gives (2.25, 0).
    assert net([5, 6]).tolist() == [(2 * 2.25 + 1) * 100 + 10]


def test_the_bare_dialect_has_only_dense_layers(load):
    net = load(BARE)
    assert [node.name for node in net.layers] == ["dense1", "dense2"]
    assert net([1, 0.5]).tolist() == [5.5]


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.integers(0, 99))
def test_random_networks_match_numpy(load, sizes, seed):
    generator, n = np.random.default_rng(seed), sizes[0]
    low, means, ranges = (
        generator.normal(size=n),
        generator.normal(size=n + 1),
        generator.uniform(1, 2, n + 1),
    )
    lines = [[len(sizes) - 1, n, sizes[-1], max(sizes)], sizes, [0], low, low + 1, means, ranges]
    x = generator.normal(size=(6, n))
    y = (x.clip(low, low + 1) - means[:-1]) / ranges[:-1]
    for index, units in enumerate(sizes[1:]):
        weights, bias = generator.normal(size=(units, sizes[index])), generator.normal(size=(units, 1))
        lines += [*weights, *bias]
        y = (y.clip(0) if index else y) @ weights.T + bias.T
    net = load("".join(",".join(map(str, line)) + ",\n" for line in lines))
    np.testing.assert_allclose(net(x), y * ranges[-1] + means[-1], rtol=1e-10)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FULL.replace("\n", "\r\n"), "utf-8-sig"),
        (FULL.replace("\n", "\r"), "utf-16"),
        (FULL.replace(",\n", "\n\n").replace(",", " , "), "cp1252"),
        (FULL.replace("\n0,\n", "\nThis line extraneous\n").rstrip(), "utf-8"),
    ],
)
def test_other_ways_of_saving_give_the_same_network(load, text, encoding):
    assert load(text, encoding).fingerprint == load(FULL).fingerprint


def test_infinite_bounds_clip_nothing(load):
    net = load(FULL.replace("-1.0,0.0,", "-inf,-inf,").replace("3.0,8.0,", "inf,8.0,"))
    assert net.trace([1e300, 9])["clip.out"].ravel().tolist() == [1e300, 8]
    assert "clip.min" not in net.weights


def test_a_lone_input_may_have_the_bounds_zero(load):
    assert load("1\n1,1\n0\n0\n0\n0,0\n1,1\n2\n3\n")([7]).tolist() == [3]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1.0,2.0,\n", "1.0,2.0,3.0,4.0,\n", ":9: expected a neuron's weights in layer 1: 2 .* found 4"),
        ("0.25,", "0,25,", ":11: expected a bias of layer 1: 1 .* found 2"),
        ("0.25,", "nan,", ":11: .*'nan' is not a finite number"),
        ("0.25,", "1_0,", ":11: .*'1_0' is not a finite number"),
        ("-1.0,0.5,", ",0.5,", ":10: .*'' is not a finite number"),
        ("-4.0,\n1.0,\n", "-4.0,\n", ":13: cut short: the file ends before a bias of layer 2"),
        ("-4.0,\n1.0,\n", "-4.0,\n1.0,\n1.0,\n", ":15: there is more after the last layer"),
        ("\n2,2,1,\n", "\n2,2.5,1,\n", ":3: .*whole numbers"),
        ("-1.0,0.0,", "0", ":8: the four scaling lines"),
        ("2.0,4.0,100.0", "2.0,0,100.0", ": layer normalize: std: holds a zero"),
        ("// Two", "//" + "x" * 2_000_000, ":1: the line is far too long"),
        ("2,2,1,2,", "20001,", ": 20,001 layers; the limit"),
        ("\n2,2,1,\n", "\n20000,20000,1,\n", ": 400,040,001 parameters; the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_have_their_line(load, old, new, cause):
    with pytest.raises(nnspec.NnspecError, match=rf"model\.nnet{cause}"):
        load(FULL.replace(old, new, 1))


def test_a_small_file_cannot_unpack_to_millions_of_lines(tmp_path):
    (path := tmp_path / "model.nnet.gz").write_bytes(gzip.compress(b"\n" * 3_000_000))
    with pytest.raises(nnspec.LimitError, match="for each packed byte"):
        nnspec.load(path)
