"""Any program that keeps the rules has the bits of plain loops on every back end, and true gradients."""

import functools
import math
import platform
from dataclasses import replace

import numpy as np
import pytest
from compiled_c import compiled
from hypothesis import given, settings
from hypothesis import strategies as st
from random_networks import seeds
from random_programs import KINDS, IntegerProgram, RandomProgram, bits

from nnspec.backends import Runner
from nnspec.backends.source import sums
from nnspec.ir import autodiff, interpret
from nnspec.ir.steps import Dot, Fold, Gather, Map, Origin, RowSum, Scan, operations


def by_plain_loops(program, inputs):
    """Each step as its docstring has it, one cell at a time."""
    rows = len(inputs["x"])
    outputs = program.new_outputs(rows)
    for row in range(rows):
        memory = {buffer: array.ravel() for buffer, array in program.constants.items()}
        memory |= {view.buffer: inputs[name][row].ravel() for name, view in program.inputs.items()}
        for name, view in program.outputs.items():
            memory[view.buffer] = (
                outputs[name].reshape(-1)
                if view.buffer.role == "total"
                else outputs[name].reshape(rows, -1)[row]
            )
        for step in program.steps:
            for each in (
                [op for t in range(step.turns) for op in step.turn(t)] if isinstance(step, Scan) else [step]
            ):
                memory.setdefault(each.out.buffer, np.empty(each.out.buffer.size, each.out.buffer.dtype))
                run(each, memory)
    return outputs


def run(step, memory):
    def read(index, views=step.operands):
        cells = (np.array(memory[view.buffer][view.place(index)]) for view in views)
        return [cell if cell.dtype.kind == "f" else cell.astype(np.int64) for cell in cells]

    real = step.out.buffer.dtype.type
    out, indices = memory[step.out.buffer], getattr(step, "indices", None)
    for i in np.ndindex(indices.shape if indices else step.out.shape):
        if indices:
            (choice,) = read(i, [indices])
            chosen = (
                (*i, int(choice))
                if choice in range((step.table if isinstance(step, Gather) else step.out).shape[-1])
                else None
            )
        if isinstance(step, Map):
            out[step.out.place(i)] = step.formula.evaluate(*read(i))
        elif isinstance(step, Fold):
            total = np.array(step.start, real)
            for j in np.ndindex(step.window):
                total = step.formula.evaluate(total, *read(i + j))
            out[step.out.place(i)] = total
        elif isinstance(step, Dot):
            total = sum((math.prod(read(i + k, step.operands[:2])) for k in np.ndindex(step.terms)), real(0))
            out[step.out.place(i)] = total + read(i, [step.bias])[0] if step.bias else total
        elif isinstance(step, Gather):
            out[step.out.place(i)] = (
                read(chosen, [step.table])[0] if chosen else np.nan if out.dtype.kind == "f" else 0
            )
        elif isinstance(step, RowSum) or not indices:
            out[step.out.place(i)] += step.formula.evaluate(*read(i))
        elif chosen:
            out[step.out.place(chosen)] += step.formula.evaluate(*read(i, step.arguments))


def results(program, inputs, engine):
    found = Runner(program, engine, 1).run(inputs, len(inputs["x"]))
    return {name: bits(array) for name, array in found.items()}


dtypes = st.sampled_from(["float32", "float64"])


@given(seeds, dtypes, st.sampled_from([1, 4, 400]))
def test_numpy_has_the_bits_of_plain_loops(seed, dtype, few):
    made = RandomProgram(np.random.default_rng(seed), dtype, steps=3, longest=5)
    program, inputs = made.with_gradients(), made.rows(2, bad_indices=seed % 4 == 0)
    with np.errstate(all="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(interpret, "_FEW_SUMS", few)
        patch.setattr(interpret, "_MOST_TERMS", 7 if seed % 2 else 1000)
        expected = {name: bits(array) for name, array in by_plain_loops(program, inputs).items()}
        assert results(program, inputs, "numpy") == expected


@functools.cache
def processor(vector_bytes):
    """Code for any width runs here, since LLVM splits a vector that is wider than the registers."""
    from nnspec.backends.native import target

    host = target.host()
    if vector_bytes == host.vector_bytes:
        return host
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    other = target.Target(
        "x86-64" if is_x86 else "generic", "+avx2" if vector_bytes == 32 < host.vector_bytes else ""
    )
    other.vector_bytes, other.registers = vector_bytes, 32 if vector_bytes == 64 else 16
    other.shares_broadcasts = vector_bytes < 64
    return other


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
@given(seeds, dtypes, st.one_of(st.just(1), st.integers(1, 70)))
@settings(max_examples=settings().max_examples // 2)
def test_native_code_has_the_bits_of_numpy(vector_bytes, seed, dtype, rows):
    target = pytest.importorskip("nnspec.backends.native.target")
    made, built_for = RandomProgram(np.random.default_rng(seed), dtype, longest=37), processor(vector_bytes)
    program, inputs = made.with_gradients(), made.rows(rows, bad_indices=seed % 4 == 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host", lambda: built_for)
        assert results(program, inputs, "native") == results(program, inputs, "numpy")


@pytest.mark.parametrize(("dtype", "level"), [("float32", "-O2"), ("float64", "-O0")])
@pytest.mark.parametrize("wide", [1, 4096], ids=["side by side", "one by one"])
def test_c_has_the_bits_of_numpy(wide, dtype, level, tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "_WIDE", wide)
    monkeypatch.setattr(sums, "_LANES", 2)
    monkeypatch.setattr(sums, "_MOST_SUMS", 12)
    cases = []
    for seed in range(12 if level == "-O2" else 20):
        rng = np.random.default_rng([seed, wide])
        made = RandomProgram(rng, dtype)
        program = made.with_gradients() if seed % 3 else made.forward()
        # Memory changes hands between layers, so cut the steps into some.
        layers = (Origin(f"layer{n}") for n in (rng.random(len(program.steps)) < 0.5).cumsum())
        steps = [step._replace(origin=origin) for step, origin in zip(program.steps, layers, strict=True)]
        cases.append((replace(program, steps=steps), made.rows(3, bad_indices=seed % 4 == 0)))
    calls = compiled([program for program, _ in cases], tmp_path, level)
    for seed, (call, (program, inputs)) in enumerate(zip(calls, cases, strict=True)):
        found = {name: bits(array) for name, array in call(inputs).items()}
        assert found == results(program, inputs, "numpy"), seed


@given(seeds, dtypes)
@settings(max_examples=settings().max_examples // 2)
def test_numpy_has_the_integers_of_plain_loops(seed, dtype):
    made = IntegerProgram(np.random.default_rng(seed), dtype, steps=3, longest=5)
    program, inputs = made.forward(), made.rows(2)
    expected = {name: bits(array) for name, array in by_plain_loops(program, inputs).items()}
    assert results(program, inputs, "numpy") == expected


@given(seeds, dtypes, st.sampled_from([16, 32, 64]), st.one_of(st.just(1), st.integers(1, 70)))
@settings(max_examples=settings().max_examples // 2)
def test_native_code_has_the_integers_of_numpy(seed, dtype, vector_bytes, rows):
    target = pytest.importorskip("nnspec.backends.native.target")
    made, built_for = IntegerProgram(np.random.default_rng(seed), dtype, longest=37), processor(vector_bytes)
    program, inputs = made.forward(), made.rows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host", lambda: built_for)
        assert results(program, inputs, "native") == results(program, inputs, "numpy")


@pytest.mark.parametrize(("dtype", "level"), [("float32", "-O1"), ("float64", "-O0")])
def test_c_has_the_integers_of_numpy_and_no_undefined_behaviour(dtype, level, tmp_path, capfd):
    made = [IntegerProgram(np.random.default_rng([seed, ord(level[-1])]), dtype) for seed in range(25)]
    calls = compiled(
        [each.forward() for each in made], tmp_path, level, "-fsanitize=undefined,float-cast-overflow"
    )
    for seed, (call, each) in enumerate(zip(calls, made, strict=True)):
        inputs = each.rows(8)
        found = {name: bits(array) for name, array in call(inputs).items()}
        assert found == results(each.forward(), inputs, "numpy"), seed
    assert not capfd.readouterr().err


@pytest.mark.parametrize("kinds", [*([kind, "map"] for kind in KINDS), KINDS], ids="-".join)
@given(seeds)
@settings(max_examples=settings().max_examples // 2)
def test_gradients_are_those_of_finite_differences(kinds, seed):
    rng = np.random.default_rng(seed)
    made = RandomProgram(rng, kinds=kinds, longest=5)
    forward, inputs = made.forward(), made.rows(3)
    found = Runner(made.with_gradients(), "numpy", 1).run(inputs, 3)

    def total(view, change):
        constants, given = dict(forward.constants), dict(inputs)
        if view.buffer in constants:
            constants[view.buffer] = constants[view.buffer] + change
        else:
            given["x"] = given["x"] + change
        return Runner(replace(forward, constants=constants), "numpy", 1).run(given, 3)["total"].sum()

    for name, view in {"dx": made.inputs["x"], **{f"d{n}": v for n, v in enumerate(made.parameters)}}.items():
        direction = rng.normal(size=inputs["x"].shape if name == "dx" else view.shape)
        slope = (total(view, 1e-7 * direction) - total(view, -1e-7 * direction)) / 2e-7
        size = 1 + abs(total(view, 0))
        assert (found.get(name, 0) * direction).sum() == pytest.approx(slope, rel=1e-5, abs=1e-6 * size), name


@given(seeds)
@settings(max_examples=settings().max_examples // 2)
def test_gradients_made_a_part_at_a_time_have_the_same_bits(seed):
    made = RandomProgram(np.random.default_rng(seed), "float32", kinds=["dot", "fold"], steps=6)
    inputs, whole = made.rows(2), made.with_gradients()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autodiff, "_ALWAYS_FITS", 0)
        patch.setattr(autodiff, "_MOST_COPIES", 0)
        in_parts = made.with_gradients()
    assert len(list(operations(in_parts.steps))) >= len(whole.steps)
    assert results(in_parts, inputs, "auto" if seed % 2 else "native") == results(whole, inputs, "numpy")
