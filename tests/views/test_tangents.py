from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from random_networks import seeds
from random_programs import RandomProgram

from nnspec.ir.builder import Builder
from nnspec.ir.interpret import Interpreter
from nnspec.ir.memory import View
from nnspec.ir.steps import Origin
from nnspec.ir.tangents import Tangents


def run(program, inputs):
    arrays = {buffer: array.reshape(-1, 1) for buffer, array in program.constants.items()}
    arrays |= {view.buffer: inputs[name].reshape(-1, 1) for name, view in program.inputs.items()}
    values = Interpreter(arrays, (1,), program.dtype)
    for step in program.steps:
        values.run(step)
    return values


@given(seeds)
def test_tangents_are_those_of_finite_differences(seed):
    rng = np.random.default_rng(seed)
    made = RandomProgram(rng, longest=5)
    program, inputs = made.forward(), made.rows(1)
    # A change stops at the first result that it reaches, so it goes round a scan only on its way to a copy.
    ends = Builder(Origin("copies"), program.dtype)
    copies = {
        view.buffer: ends.copy(View.of(view.buffer, (view.buffer.size,))).buffer
        for view in (*made.values[1:], made.total)
    }
    tangents = Tangents(
        run(copied := replace(program, steps=[*program.steps, *ends.steps]), inputs), copied.steps
    )

    def moved(by, change):
        if by in program.constants:
            constants = program.constants | {by: program.constants[by].ravel() + change}
            return run(replace(program, constants=constants), inputs).arrays
        return run(program, inputs | {"x": inputs["x"] + change}).arrays

    for by in (view.buffer for view in (made.inputs["x"], *made.parameters)):
        cell = int(rng.integers(by.size))
        change = 1e-7 * (np.arange(by.size) == cell)
        above, below = moved(by, change), moved(by, -change)
        for result, copy in copies.items():
            places, slopes = tangents.of({copy}, by, cell).get(copy, (np.empty(0, int), []))
            assert (np.diff(places) > 0).all()
            expected, size = (above[result] - below[result]).ravel() / 2e-7, 1 + abs(above[result]).max()
            assert np.bincount(places, slopes, result.size) == pytest.approx(expected, 1e-5, 1e-6 * size)
