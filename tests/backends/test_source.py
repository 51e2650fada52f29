"""What the tree of loops adds to steps: shared memory, values written in place, and borders that are never made."""

import numpy as np
import pytest
from compiled_c import compiled

from nnspec.backends.source.layout import coordinates
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.variables import Variables
from nnspec.ir.builder import Builder
from nnspec.ir.check import check
from nnspec.ir.memory import View
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin
from nnspec.numerics import basic

FLOAT = np.dtype(np.float32)


def program(builder, x, *outputs):
    named = {f"output{i}": view for i, view in enumerate(outputs)}
    found = Program(FLOAT, {"input": x}, builder.constants, builder.steps, named)
    check(found)
    return found


def workspace(found):
    return sum(lower(found, Variables({})).workspace.values())


def convolution(shape, weights, padding, stride=(1, 1), dilation=(1, 1), fill=0.0, swapped=False):
    builder = Builder(Origin("conv"), FLOAT)
    x = builder.new(shape)
    windows = builder.pad(x, padding, fill).windows(weights.shape[2:], stride, dilation).move_axis(0, 2)
    factors = builder.constant(weights).repeat(1, (1, 1)), windows
    return program(builder, x, builder.dot(*factors[:: -1 if swapped else 1], axes=3))


def plain_convolution(x, weights, padding, stride=(1, 1), dilation=(1, 1), fill=0.0, swapped=False):
    padded = np.pad(x, [(0, 0), *padding], constant_values=fill)
    spans = [(n - 1) * gap + 1 for n, gap in zip(weights.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
    windows = windows[:, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    total = np.float32(0)
    with np.errstate(invalid="ignore"):
        for c, i, j in np.ndindex(weights.shape[1:]):
            total = total + weights[:, c, i, j, None, None] * windows[c, :, :, i, j]
    return total


def same_bits(a, b):
    return np.where(np.isnan(a), np.nan, a).tobytes() == np.where(np.isnan(b), np.nan, b).tobytes()


def test_padded_sums_equal_a_plain_loop(tmp_path):
    rng, cases = np.random.default_rng(0), []
    for number in range(40):
        shape = (rng.integers(1, 4), rng.integers(5, 9), rng.choice([5, 12, 37, 40]))
        x = rng.choice([0.0, -0.0, 1], shape, p=[0.2, 0.2, 0.6]) * rng.normal(size=shape)
        weights = rng.normal(size=(rng.choice([3, 16, 32, 48]), len(x), *rng.integers(1, 4, 2))).astype(FLOAT)
        if number % 8 == 1:
            weights.flat[0] = np.inf  # Its product with the border is NaN.
        settings = {
            "padding": rng.integers(0, 4, (2, 2)).tolist(),
            "stride": rng.integers(1, 3, 2).tolist(),
            "dilation": rng.integers(1, 3, 2).tolist(),
            "fill": [0.0, 0.0, 0.0, -0.0, 1.5][number % 5],
            "swapped": number % 3 == 0,
        }
        cases.append((x.astype(FLOAT), weights, settings))
    programs = [convolution(x.shape, weights, **settings) for x, weights, settings in cases]
    for call, (x, weights, settings) in zip(compiled(programs, tmp_path), cases, strict=True):
        assert same_bits(call({"input": x[None]})["output0"][0], plain_convolution(x, weights, **settings))


@pytest.mark.parametrize("swapped", [False, True])
def test_a_border_of_zeros_takes_no_room(swapped):
    found = convolution((64, 8, 8), np.ones((16, 64, 3, 3)), [(1, 1), (1, 1)], swapped=swapped)
    assert workspace(found) == 16 * 8 * 8 + 16 * 8  # The result, and one line of sums.


def test_only_values_that_are_done_with_are_written_over(tmp_path):
    builder = Builder(Origin("first"), FLOAT)
    x = builder.new((3, 3))
    a = builder.map(basic.square, x)
    builder.origin = Origin("second")
    b = builder.map(basic.add, builder.map(basic.add, a, 1.0), a)
    builder.origin = Origin("third")
    c = builder.map(basic.subtract, b, b.transpose((1, 0)))
    found = program(builder, x, c, builder.map(basic.square, builder.copy(c)))
    assert workspace(found) == 3 * 9

    rows = np.arange(9, dtype=FLOAT).reshape(1, 3, 3)
    outputs = compiled([found], tmp_path, "-O2")[0]({"input": rows})
    expected = 2 * (rows**2 - rows.transpose(0, 2, 1) ** 2)
    assert (outputs["output0"] == expected).all() and (outputs["output1"] == expected**2).all()
    assert rows.ravel().tolist() == list(range(9))


def test_a_chain_of_any_length_needs_the_room_of_two_values():
    builder = Builder(Origin("start"), FLOAT)
    y = x = builder.new((10,))
    for number in range(500):
        builder.origin = Origin(f"layer{number}")
        y = builder.map(basic.square, builder.dot(builder.constant(np.eye(10)), y))
    assert workspace(program(builder, x, y)) == 20


def test_coordinates_are_those_of_each_cell():
    rng, shape, found = np.random.default_rng(0), (3, 4, 5), 0
    for _ in range(500):
        strides = tuple(rng.choice([0, 1, 2, 5, 6, 20, -1, -20], 2).tolist())
        view = View(View.new("", shape, FLOAT).buffer, (2, 3), strides, int(rng.integers(60)))
        if places := coordinates(view, shape):
            found += 1
            for cell in np.ndindex(view.shape):
                assert tuple(along.place(cell) for along in places) == np.unravel_index(
                    view.place(cell), shape
                )
    assert found > 50
