"""Parameters given as `{file: PATH, key: NAME}`."""

import numpy as np
import pytest

import nnspec

MATRIX, BIAS = np.arange(6.0).reshape(3, 2), np.array([1, 2, 3])
SPEC = """\
input: 2  # kept
layers:
  - weights: {file: data/w.npz, key: w}
    bias: {file: data/b.npy}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model" / "data").mkdir(parents=True)
    np.savez(tmp_path / "model/data/w.npz", w=MATRIX, steps=np.array(3))
    np.save(tmp_path / "model/data/b.npy", BIAS)
    np.save(tmp_path / "outside.npy", BIAS)
    return tmp_path / "model"


def test_they_are_found_beside_the_spec(folder):
    (folder / "net.yaml").write_text(SPEC, "utf-8")
    assert nnspec.load(folder / "net.yaml")([1, 1]).tolist() == [2, 7, 12]


@pytest.mark.parametrize(
    ("destination", "reference"),
    [
        ("copy.yaml", "data/w.npz"),
        ("../up.yaml", "model/data/w.npz"),
        ("data/in.yaml", "w.npz"),
        ("other/x.yaml", None),
    ],
)
def test_a_saved_spec_opens_where_it_was_written(folder, destination, reference):
    (folder / "other").mkdir()
    net = nnspec.loads(SPEC, folder=folder)
    net.save(folder / destination)
    text = (folder / destination).read_text("utf-8")
    assert "# kept" in text
    assert f"file: {reference}," in text if reference else "file" not in text
    assert nnspec.load(folder / destination).fingerprint == net.fingerprint


def test_a_file_that_has_changed_since_loading_is_not_referred_to(folder):
    net = nnspec.loads(SPEC, folder=folder)
    np.save(folder / "data/b.npy", BIAS + 1)
    net.save(folder / "net.yaml")
    assert nnspec.load(folder / "net.yaml").fingerprint == net.fingerprint


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("data/b.npy", "../outside.npy", "outside the spec's folder"),
        ("data/b.npy", "/outside.npy", "relative"),
        ("data/b.npy", "data/c.npy", "no file data/c.npy"),
        ("data/b.npy", "data/b.pkl", "csv files only"),
        (", key: w", "", "add key"),
        ("key: w", "key: ww", "did you mean 'w'"),
        ("    bias: {file: data/b.npy}\n", "", "add bias, or `bias: false`"),
    ],
)
def test_mistakes(folder, old, new, words):
    with pytest.raises(nnspec.SpecError, match=words):
        nnspec.loads(SPEC.replace(old, new), folder=folder)


def test_a_link_may_not_lead_outside(folder, symlink):
    symlink(folder / "link.npy", folder.parent / "outside.npy")
    with pytest.raises(nnspec.SpecError, match="outside"):
        nnspec.loads(SPEC.replace("data/b.npy", "link.npy"), folder=folder)


def test_unused_float_arrays_get_a_warning(folder):
    np.savez(folder / "data/w.npz", w=MATRIX, forgotten=MATRIX, steps=np.array(3))
    with pytest.warns(nnspec.NnspecWarning, match="no layer uses forgotten$"):
        nnspec.loads(SPEC, folder=folder)
