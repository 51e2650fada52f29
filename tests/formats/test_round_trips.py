import io
import zipfile

import numpy as np
import pytest
import yaml
from hypothesis import given
from random_networks import network, random_rows, random_spec, random_targets, seeds

import nnspec

SEEDED = {"seed": 5, "input": 2, "layers": [{"name": "a", "units": 3}, {"name": "b", "weights": [[1, 2, 3]]}]}


def weight_bits(net):
    return {name: (array.shape, array.tobytes()) for name, array in net.weights.items()}


@given(seeds)
def test_nothing_is_lost_between_formats(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("trip")
    first = network(random_spec(rng))
    trace = first.trace(random_rows(rng, first, 2), random_targets(rng, first, 2), gradients=True)
    first.save(folder / "first.yaml", record=trace)
    net = nnspec.load(folder / "first.yaml")
    for name in ("net.npz", "net.json", "last.yaml"):
        net.derive(net.spec).save(folder / name)
        net = nnspec.load(folder / name)
        assert (net.fingerprint, weight_bits(net), net.record) == (
            first.fingerprint,
            weight_bits(first),
            trace,
        )
    assert net.verify()
    assert (folder / "last.yaml").read_bytes() == (folder / "first.yaml").read_bytes()
    explicit = nnspec.loads(net.dumps(explicit=True))
    assert (explicit.spec.seed, explicit.fingerprint) == (None, first.fingerprint)


def test_the_fingerprint_follows_meaning_and_not_spelling():
    def fingerprint(layer, **top):
        return network({"input": 2, "layers": [{"weights": [[1, 2]]} | layer]} | top).fingerprint

    assert fingerprint({}) == fingerprint({"weights": [[1], [2]]}, layout="in_out")
    assert fingerprint({}) == fingerprint({"bias": 0, "activation": "linear", "name": "dense1"}, name="other")
    different = [{}, {"bias": 1e-300}, {"bias": False}, {"name": "x"}, {"activation": "elu"}]
    different.append({"activation": {"type": "elu", "alpha": 2}})
    assert len({*map(fingerprint, different), fingerprint({}, dtype="float32")}) == len(different) + 1


def test_npz_opens_with_plain_numpy(tmp_path):
    net = network(SEEDED)
    net.save(tmp_path / "NET.NPZ", record=net.trace([1, 2]))
    with np.load(tmp_path / "NET.NPZ") as file:
        assert set(file) == {"spec", *net.weights, "input", "a.out", "b.out", "output"}
        assert (file["a.weights"] == net.weights["a.weights"]).all()
        assert yaml.safe_load(str(file["spec"]))["seed"] == 5


def test_npz_bytes_do_not_depend_on_memory_order_or_time(tmp_path):
    matrix = np.arange(6.0).reshape(3, 2)
    for name, weights in {"c": matrix, "f": np.asfortranarray(matrix).astype(">f8")}.items():
        network({"input": 2, "layers": [{"weights": weights}]}).save(tmp_path / f"{name}.npz")
    assert (tmp_path / "c.npz").read_bytes() == (tmp_path / "f.npz").read_bytes()
    with zipfile.ZipFile(tmp_path / "c.npz") as archive:
        assert {(member.date_time[0], member.create_system) for member in archive.infolist()} == {(1980, 3)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda arrays: arrays["a.weights"].__setitem__((1, 0), 9), r"a\.weights\[1\]\[0\] disagrees"),
        (lambda arrays: arrays.pop("b.weights"), "b.weights is missing"),
        (lambda arrays: arrays.pop("spec"), "no `spec` text"),
        (lambda arrays: arrays.update(extra=np.ones(1)), "extra is neither"),
        (lambda arrays: arrays.update({"b.weights": np.ones((1, 3), complex)}), "real numbers"),
        (lambda arrays: arrays.update({"b.weights": np.array([{}])}), "pickled"),
    ],
)
def test_an_edited_npz(tmp_path, change, words):
    network(SEEDED).save(path := tmp_path / "net.npz")
    with np.load(path) as file:
        arrays = dict(file)
    change(arrays)
    np.savez(path, **arrays)
    with pytest.raises(nnspec.NnspecError, match=words):
        nnspec.load(path, seed=6)


def test_a_header_that_asks_for_more_than_is_there(tmp_path):
    network(SEEDED).save(path := tmp_path / "net.npz")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**8,)})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("input.npy", header.getvalue())
    with pytest.raises(nnspec.FileError, match="cut short"):
        nnspec.load(path)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("net.npz", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("net.npz", b"PK\x03\x04 damaged", "not a readable .npz"),
        ("net.yaml", b"", "empty"),
        ("net.pt", b"x", "pickle"),
        ("net.txt", b"x", "suffix"),
    ],
)
def test_files_that_are_no_network(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(nnspec.FileError, match=words):
        nnspec.load(tmp_path / name)
