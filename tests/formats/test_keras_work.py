"""A Keras file of a few kilobytes that asks for much work or memory is refused before it is done."""

import zipfile

import numpy as np
import pytest

import nnspec
from nnspec import limits

pytest.importorskip("h5py")
from keras_files import (
    dense,
    description,
    functional,
    input_layer,
    layer,
    operation,
    save_archive,
    save_h5,
    subscript,
)

MANY = 10_000_000


def at_each_step(inner):
    return layer("TimeDistributed", "steps", layer=description(inner, "3"))


def both_ways(depth):
    inner = layer("RNN", "rnn", cell=description(both_ways(depth - 1), "3")) if depth else layer("GRU", "gru")
    return layer("Bidirectional", "both", layer=description(inner, "3"))


def called_twice(depth):
    if not depth:
        return functional(input_layer([1]), name="m")
    return functional(
        input_layer([1]), called_twice(depth - 1).on("in").on("m"), name="m", output=[["m", 2, 0]]
    )


@pytest.mark.parametrize(
    ("shape", "item", "unit"),
    [
        ([MANY], operation("Split", "o", indices_or_sections=MANY, axis=1), "layers"),
        ([MANY], operation("Unstack", "o", axis=1), "layers"),
        ([150, 150, 1], at_each_step(at_each_step(layer("Identity", "o"))), "layers"),
        ([1, 1], both_ways(14), "layers"),
        ([1], called_twice(28), "layers"),
        ([MANY], operation("Flip", "o", axis=1), "computed"),
        ([MANY], operation("Roll", "o", shift=1, axis=1), "computed"),
        ([MANY], operation("GetItem", "o", key=subscript[:, ::2]), "computed"),
        ([9 * MANY], operation("OnesLike", "o"), "computed"),
        ([1], operation("Tile", "o", repeats=[1, MANY]), "computed"),
        ([3], operation("Pad", "o", pad_width=[[0, 0], [MANY, 0]], mode="reflect"), "computed"),
        ([3], operation("Pad", "o", pad_width=[[0, 0], [9 * MANY, 0]]), "computed"),
        ([1], layer("RepeatVector", "o", n=MANY), "computed"),
        ([2, 2, 1], layer("Resizing", "o", height=1, width=MANY), "computed"),
    ],
)
def test_descriptions(tmp_path, monkeypatch, shape, item, unit):
    monkeypatch.setattr(limits, "LAYERS", limits.Limit(400, "layers"))
    with pytest.raises(nnspec.LimitError, match=rf"\d {unit}"):
        nnspec.load(save_h5(tmp_path / "model.h5", functional(input_layer(shape), item.on("in")), "3.5.0"))


def test_compressed_weights(tmp_path):
    model = functional(input_layer([3000]), dense("d", np.zeros((3000, 3000)), np.zeros(3000)).on("in"))
    with pytest.raises(nnspec.LimitError, match=r"its weights: .* for each packed byte"):
        nnspec.load(save_h5(tmp_path / "model.h5", model, compression="gzip"))


def test_a_compressed_description(tmp_path):
    model = functional(input_layer([1]), operation("Add", "o").on("in", [0] * 1_000_000))
    path = save_archive(tmp_path / "model.keras", description(model, "3"), {}, method=zipfile.ZIP_DEFLATED)
    with pytest.raises(nnspec.LimitError, match=r"its description: .* for each packed byte"):
        nnspec.load(path)
