"""Each pass of the native engine on the programs that it is likeliest to get wrong, within guarded memory."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_networks import pick, seeds
from random_programs import bits, flat

pytest.importorskip("llvmlite")
from nnspec.backends import Runner
from nnspec.backends.native import engine, layout, linked, sharing, tiles
from nnspec.ir.builder import Builder
from nnspec.ir.memory import View
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin
from nnspec.numerics import activations, basic
from nnspec.numerics.formula import Formula

INT8, INT16, INT32 = map(np.dtype, ("int8", "int16", "int32"))


def guarded(size):
    """Bytes that end at a page that may not be touched, on systems that have `mprotect`."""
    usable = size + -size % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
    if sys.platform != "win32":
        guard = ctypes.c_void_p(pages[usable:].ctypes.data)
        assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return pages[usable - size : usable]


def guarded_copy(array):
    copy = guarded(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Case:
    """A program from the rows `x`, which are taken one after another."""

    def __init__(self, x):
        self.rows, self.builder = x, Builder(Origin("layer"), np.dtype(np.float32))
        self.x = self.builder.new(x.shape[1:], x.dtype)

    def assert_same(self, *results, tile=1, threads=1):
        builder, count = self.builder, len(self.rows)
        outputs = {f"y{number}": flat(view) for number, view in enumerate(results)}
        program = Program(builder.dtype, {"x": self.x}, builder.constants, builder.steps, outputs)
        found = {name: guarded_copy(array) for name, array in program.new_outputs(count).items()}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tiles.Tiles, "best", lambda *_: tiles.Tile(tile, False))
            patch.setattr(linked, "aligned_bytes", guarded)
            patch.setattr(engine, "_WORTH_HELPERS", 1)
            patch.setattr(sharing, "_WORTH_A_PART", 1)
            patch.setattr(sharing, "_MOVING", 0)
            arrays = found | {"x": guarded_copy(self.rows)}
            engine.NativeEngine(program, threads).bind(arrays, count)(0, count)
        for name, expected in Runner(program, "numpy", 1).run({"x": self.rows}, count).items():
            assert bits(found[name]) == bits(expected), name

    def conv(self, values, filters, size):
        windows = values.windows(size, (1,) * len(size), (1,) * len(size)).move_axis(0, len(size))
        weights = normal(filters, *(1,) * len(size), values.shape[0], *size)
        return self.builder.dot(self.builder.constant(weights), windows, axes=1 + len(size))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("rows", [3, 4, 5])
def test_the_input_is_read_in_place_only_for_whole_tiles(rows):
    case = Case(normal(rows, 3, 21))
    case.assert_same(case.conv(case.x, 5, (3,)), tile=4)


def test_a_turned_view_has_the_same_cells():
    rng, whole, turned = np.random.default_rng(0), View.new("values", (24,), INT32), 0
    for by in rng.choice([2, 3, 4, 6, 8], 3000).tolist():
        shape, strides = (
            rng.integers(1, 5, 2).tolist(),
            rng.choice([0, 1, -1, 2, by, -by, by + 1], 2).tolist(),
        )
        view, cells = View(whole.buffer, tuple(shape), tuple(strides), int(rng.integers(24))), np.arange(24)
        if view.span[0] >= 0 and view.span[1] < 24 and (found := layout._turned(view, by)):
            assert np.array_equal(found.array(cells.reshape(-1, by).T.ravel()), view.array(cells))
            turned += 1
    assert turned > 500


def test_what_a_scan_writes_a_part_of_is_not_turned():
    case = Case(normal(1, 40, 3))
    builder, states = case.builder, case.builder.new((4, 16, 3))
    weights = builder.constant(normal(16, 1, 40))
    builder.dot(weights, case.x.move_axis(0, 1), out=states.at(0))
    with builder.scan():
        builder.map(basic.negate, states.narrow(0, 0, 3), out=states.narrow(0, 1, 3))
    case.assert_same(builder.map(basic.negate, states))


@given(seeds)
def test_joined_steps_follow_their_cells_through_reshaping(seed):
    rng, case = np.random.default_rng(seed), Case(normal(2, 2, 3, 4))
    shapes, values, kept = [(24,), (4, 6), (6, 4), (3, 8), (2, 3, 4), (4, 3, 2), (2, 2, 6)], case.x, []

    def rearranged(view):
        view = view.transpose(rng.permutation(len(view.shape)).tolist())
        return view.flip(0) if rng.random() < 0.15 else view

    for _ in range(4):
        source = rearranged(View.of(values.buffer, pick(rng, shapes)))
        out = case.builder.new(source.shape)
        out = out.flip(0) if rng.random() < 0.15 else out
        values = case.builder.map(pick(rng, [basic.copy, basic.copy, basic.negate]), source, out=out)
        kept += [values] * (rng.random() < 0.2)
    case.assert_same(*kept, case.builder.map(basic.negate, values))


@pytest.mark.parametrize(
    ("channels", "size"), [(33, (1, 1)), (70, (1, 1)), (17, (2, 2)), (16, (3, 3)), (17, (5, 5))], ids=str
)
def test_only_zeros_are_skipped(channels, size):
    rows = normal(2, 40, 5, 6)
    rows[1, 0, 0, 0] = np.nan
    case = Case(rows)
    rectified = case.builder.map(activations.relu, case.conv(case.x, channels, (1, 1)))
    case.assert_same(case.conv(rectified, 64, size))


@Formula
def three_quarters(x):
    return x * 3 >> 2


@pytest.mark.parametrize(("weight", "bias"), [(2**14, 0), (1, 2**30)])
def test_a_sum_is_known_to_be_as_large_as_its_terms_and_its_bias(weight, bias):
    case = Case(np.full((1, 2), 2**15 - 1, INT16))
    weights, bias = case.builder.constant([[weight] * 2] * 4, INT16), case.builder.constant(bias, INT32)
    case.assert_same(case.builder.map(three_quarters, case.builder.dot(weights, case.x, bias)))


@pytest.mark.parametrize("terms", [5, 6])
def test_a_factor_that_is_an_output_keeps_its_bytes(terms):
    rng = np.random.default_rng(0)
    case = Case(rng.integers(-128, 128, (3, terms), INT8))
    factor = case.builder.map(three_quarters, case.x)
    weights = case.builder.constant(rng.integers(-128, 128, (9, terms)), INT8)
    case.assert_same(factor, case.builder.dot(weights, factor))


@given(st.integers(2, 300), st.integers(2, 5))
def test_the_parts_of_a_step_leave_no_cell_out(units, threads):
    case = Case(normal(1, 200))
    case.assert_same(case.builder.dot(case.builder.constant(normal(units, 200)), case.x), threads=threads)
