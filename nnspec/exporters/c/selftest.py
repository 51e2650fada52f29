"""The `main` that replays the record."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nnspec.compiler.programs import ROW_COUNT
from nnspec.exporters.c import text
from nnspec.exporters.c.source import Source
from nnspec.network import BaseNetwork
from nnspec.numerics import seeded
from nnspec.trace import has_rows
from nnspec.typing import Array

_OWN_ROWS, _OWN_LAYERS, _OWN_WIDEST = 4, 32, 256
_STEPS_A_FUNCTION = 12

_CHECKING = """
static long checked, differing, left_out;

static void check(const struct expectation *e, long index, double computed) {
    const double expected = e->values[index], size = computed < 0 ? -computed : computed;
    const double error = computed < expected ? expected - computed : computed - expected;
    checked++;
    if (!memcmp(&computed, &expected, sizeof computed) || (computed != computed && expected != expected)) return;
    if (e->tolerance >= 0 && size <= DBL_MAX && error <= e->tolerance * (size > 1 ? size : 1)) return;
    if (differing++ < 10)
        printf("%s: value %ld of row %ld is %.17g, but should be %.17g\\n", e->name, index % e->size,
               index / e->size, computed, expected);
}
"""
_MAIN = """
int main(void) {{
    static nn_real work[{workspace}], output[{outputs}];
    const struct expectation *const end = expectations + sizeof expectations / sizeof *expectations;
    nn_enter();
    for (long row = 0; row < {rows}; row++) {{
        const nn_real *input = test_input + {inputs} * row;
        {run}(input, output, work);
{more}        for (const struct expectation *e = expectations; e < end; e++)
            for (long i = 0; i < e->size && row < e->rows; i++)
                check(e, row * e->size + i, e->offset < 0 ? output[i] : work[e->offset + i]);
    }}
    for (const struct expectation *e = expectations; e < end; e++)
        for (long i = 0; i < e->size && e->sums; i++)
            if (DBL_MANT_DIG < 53) left_out++;
            else check(e, i, (nn_real)(e->sums[i] / e->divisor));
    if (left_out) printf("%ld sums over rows are left out: they need a double of 64 bits\\n", left_out);
    printf("%s: %ld of %ld values match\\n", differing ? "FAILED" : "ok", checked - differing, checked);
    return differing > 0;
}}
#endif /* NNSPEC_SELFTEST */
"""
_EXPECTATION = """
static const struct expectation {
    const char *name;
    const double *values;
    long size;
    double tolerance;   /* Below zero, the bits must be the same. */
    long rows, offset;  /* For the values of each row: where they lie in the workspace, or -1 for the output. */
    const double *sums; /* For values over all rows. */
    double divisor;
} expectations[] = {
"""


class _Expected(NamedTuple):
    name: str
    values: Array
    tolerance: float = -1.0


def selftest(source: Source, network: BaseNetwork, record: Mapping[str, Array] | None) -> Iterator[str]:
    """`record` is as a file holds it, with any tolerance among its keys."""
    given = dict(record or {"input": _some_rows(network)})
    tolerance, x, target = float(given.pop("tolerance", -1)), given.pop("input"), given.pop("target", None)
    expected = [_Expected(name, values, tolerance) for name, values in given.items()]
    if tolerance >= 0 or "output" not in given:
        expected += _own_values(network, x[:_OWN_ROWS], with_layers=not given)

    yield "\n/* ---- The self-test ---- */\n\n#ifdef NNSPEC_SELFTEST\n"
    yield from text.array("nn_real", "test_input", x)
    views, calls, loss_sum = dict(network.graph.values), [], source.names.new("loss_over_rows")
    if later := tuple(name for name in given if name not in views):
        assert target is not None
        yield from text.array("nn_real", "test_target", target)
        program = network.runner(("input", "target", ROW_COUNT), later).program
        views |= program.outputs
        source.constants = {**program.constants, **source.constants}
        size = target[0].size
        aim, count = (source.place(program.inputs[name].buffer) for name in ("target", ROW_COUNT))
        calls += [f"memcpy(work + {aim}, test_target + {size} * row, {size} * sizeof *work);"]
        calls += [f"work[{count}] = {len(x)};"]
        forward = {id(step) for node in network.layers for step in node.steps}
        steps = [step for step in program.steps if id(step) not in forward]
        for start in range(0, len(steps), _STEPS_A_FUNCTION):
            some = steps[start : start + _STEPS_A_FUNCTION]
            yield from source.function("loss_steps", "Towards the loss and its gradients.", some, calls)
        if "loss" in later:
            yield f"static double {loss_sum}[1];\n"
            calls.append(f"{loss_sum}[0] += work[{source.place(views['loss'].buffer)}];")

    entries = []
    for number, (name, values, tolerance) in enumerate(expected):
        yield f"\n/* {text.in_comment(name)} */\n"
        yield from text.array("double", f"expected{number}", values.reshape(values.shape or -1))
        view = views[name]
        if has_rows(name):
            place = f"{len(values)}, {-1 if name == 'output' else source.offsets[view.buffer]}, NULL, 1"
        elif name == "loss":
            place = f"0, 0, {loss_sum}, {len(x)}"
        else:
            place = f"0, 0, {source.arrays[view.buffer]}, 1"
        entries.append(
            f"    {{{text.string(name)}, expected{number}, {view.size}, {tolerance!r}, {place}}},\n"
        )
    yield _EXPECTATION + "".join(entries) + "};\n" + _CHECKING
    yield _MAIN.format(
        workspace=source.workspace,
        inputs=x[0].size,
        outputs=views["output"].size,
        rows=len(x),
        run=source.run,
        more="".join(f"        {call}\n" for call in calls),
    )


def _some_rows(network: BaseNetwork) -> Array:
    size = network.graph.input.size
    rows = _OWN_ROWS if size <= 10_000 else 1
    return seeded.uniform(0, rows * size, -1.0, 1.0, network.dtype).reshape(rows, *network.input_shape)


def _own_values(network: BaseNetwork, x: Array, with_layers: bool) -> list[_Expected]:
    """Values that nnspec computes, so that the bits are tested even where the record does not hold them."""
    narrow = [f"{node.name}.out" for node in network.layers[:-1] if node.out.size <= _OWN_WIDEST]
    trace = network.trace(x, names=[*narrow[:_OWN_LAYERS], "output"] if with_layers else ["output"])
    return [_Expected(name, np.asarray(values)) for name, values in trace.items()]
