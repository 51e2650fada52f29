"""The `main` that replays the record.

It checks the outputs of the network's own function, and then calls the layers one by one to see their values
before later ones take their place. Whatever is never stored there, such as the loss, has functions of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnspec.backends.source.c import text
from nnspec.backends.source.c.printer import Printer
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.tree import Routine
from nnspec.backends.source.variables import Variables
from nnspec.exporters.c.entry import Entry, functions
from nnspec.ir.memory import Buffer, View
from nnspec.ir.names import OUT, ROW_COUNT, qualified
from nnspec.ir.steps import Origin
from nnspec.network import BaseNetwork
from nnspec.numerics import seeded
from nnspec.typing import Array

NAMES = ["main", "row", "check", "check_row", "check_sums", "checked", "differing"]

_OWN_ROWS, _OWN_LAYERS, _OWN_WIDEST = 4, 32, 256

_CHECKING = """
/* ---- The self-test ---- */

#ifdef NNSPEC_SELFTEST
struct expectation {
    const char *name;
    const double *values;
    long rows, size;
    double tolerance; /* Below zero, the bits must be the same. */
};

static long checked, differing;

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

NN_APART static void check_row(const struct expectation *e, long row, const nn_real *values) {
    for (long i = 0; i < e->size && row < e->rows; i++) check(e, row * e->size + i, values[i]);
}
"""
_CHECKING_SUMS = """
NN_APART static void check_sums(const struct expectation *e, const double *sums, double divisor) {
    if (DBL_MANT_DIG < 53) printf("%s is left out: a sum over rows needs a double of 64 bits\\n", e->name);
    else for (long i = 0; i < e->size; i++) check(e, i, (nn_real)(sums[i] / divisor));
}
"""
_MAIN = """
int main(void) {{
{storage}    nn_enter();
    for (long row = 0; row < {rows}; row++) {{
{each_row}    }}
{at_end}    printf("%s: %ld of %ld values match\\n", differing ? "FAILED" : "ok", checked - differing, checked);
    return differing > 0;
}}
#endif /* NNSPEC_SELFTEST */
"""


class _Expected(NamedTuple):
    name: str
    values: Array
    tolerance: float = -1.0


class SelfTest:
    def __init__(self, network: BaseNetwork, variables: Variables, printer: Printer) -> None:
        self._network, self._variables, self._printer = network, variables, printer
        self._storage: list[str] = []
        self._each_row: list[str] = []
        self._at_end: list[str] = []
        self._expectations: defaultdict[str, list[str]] = defaultdict(list)
        """For each name of a trace that is yet to be checked, the addresses of what it should be."""

    def pieces(self, record: Mapping[str, Array] | None, entry: Entry, calls: Sequence[str]) -> Iterator[str]:
        """`record` is as a file holds it, with any tolerance among its keys. `calls` are those of the entry."""
        network, names = self._network, self._network.names
        given, expected = _contents(network, record)
        rows = len(next(iter(given.values())))
        yield _CHECKING
        for each in expected:
            yield from self._expect(each)

        yield from self._feed(entry.routine, given, entry.inputs)
        arguments = ", ".join([*entry.inputs.values(), *entry.outputs.values(), "work"])
        self._each_row.append(f"{entry.name}({arguments});")
        for name, argument in entry.outputs.items():
            self._storage.append(f"static nn_real {argument}[{entry.routine.outputs[name].size}];")
            self._check(name, argument, rows)
        self._replay(entry.routine, calls, names.views, rows)

        workspace = entry.routine.workspace
        if rest := tuple(self._expectations):
            program = network.runner(tuple(given), rest).program
            routine, more = lower(program, self._variables), list[str]()
            used = {each.variable for function in routine.functions for each in function.parameters}
            needed = [
                name for name, each in routine.inputs.items() if each in used and name not in entry.inputs
            ]
            yield from functions(self._printer, routine, "test", _purpose, more)
            yield from self._feed(routine, {**given, ROW_COUNT: np.full(rows, rows, network.dtype)}, needed)
            self._replay(routine, more, program.outputs, rows)
            workspace = max(workspace, routine.workspace)

        yield _CHECKING_SUMS if self._at_end else ""
        yield _MAIN.format(
            storage=_indented([f"static nn_real work[{workspace}];", *self._storage], 1),
            rows=rows,
            each_row=_indented(self._each_row, 2),
            at_end=_indented(self._at_end, 1),
        )

    def _expect(self, expected: _Expected) -> Iterator[str]:
        (name, values, tolerance), entry = expected, self._network.names[expected.name]
        identifier = self._printer.names.new(f"expected_{text.identifier(name)}")
        array, rows = self._printer.names.new(f"{identifier}_values"), len(values) if entry.has_rows else 1
        yield "\n"
        yield from text.array("double", array, values.reshape(values.shape or -1))
        fields = f"{text.string(name)}, {array}, {rows}, {values.size // rows}, {tolerance!r}"
        yield text.wrapped(f"static const struct expectation {identifier} = {{{fields}}};")
        self._expectations[name].append(f"&{identifier}")

    def _feed(self, routine: Routine, given: Mapping[str, Array], inputs: Iterable[str]) -> Iterator[str]:
        for name in inputs:
            variable = routine.inputs[name]
            argument = self._printer.name(variable)
            array = self._printer.names.new(f"test_{argument}")
            yield "\n"
            yield from text.array("nn_real", array, given[name])
            self._each_row.append(f"const nn_real *{argument} = {array} + {variable.size} * row;")

    def _replay(self, routine: Routine, calls: Sequence[str], views: Mapping[str, View], rows: int) -> None:
        """Call the functions up to the last that leaves something to check."""
        names: defaultdict[Buffer, list[str]] = defaultdict(list)
        for name in (name for name in self._expectations if name in views):
            names[views[name].buffer].append(name)
        waiting = []
        for function, call in zip(routine.functions, calls, strict=True):
            waiting.append(call)
            for buffer, variable in function.results.items():
                if buffer.role == "total":
                    self._storage.append(f"static double {self._printer.name(variable)}[{variable.size}];")
                for name in names[buffer]:
                    self._each_row += waiting
                    waiting.clear()
                    self._check(name, self._printer.address(variable, routine), rows)

    def _check(self, name: str, address: str, rows: int) -> None:
        entry = self._network.names[name]
        for expectation in self._expectations.pop(name, ()):
            if entry.has_rows:
                self._each_row.append(f"check_row({expectation}, row, {address});")
            elif entry.kind == "loss":
                total = self._printer.names.new("loss_over_rows")
                self._storage.append(f"static double {total}[1];")
                self._each_row.append(f"{total}[0] += *({address});")
                self._at_end.append(f"check_sums({expectation}, {total}, {rows});")
            else:
                self._at_end.append(f"check_sums({expectation}, {address}, 1);")


def _indented(lines: Sequence[str], depth: int) -> str:
    return "".join(f"{'    ' * depth}{line}\n" for line in lines)


def _purpose(origin: Origin) -> str:
    if origin.backward:
        return f"{origin.layer}: gradients"
    return "the loss" if origin.part == "loss" else f"{origin.layer} again, keeping what the test needs"


def _contents(
    network: BaseNetwork, record: Mapping[str, Array] | None
) -> tuple[dict[str, Array], list[_Expected]]:
    """The inputs and targets, and what they should give."""
    names, values = network.names, dict(record or _some_rows(network))
    tolerance = float(values.pop("tolerance", -1))
    given = {name: array for name, array in values.items() if names[name].is_given}
    expected = [_Expected(name, array, tolerance) for name, array in values.items() if name not in given]

    # Values that nnspec computes have the bits tested even where the record does not hold them.
    own = [output.name for output in names.outputs if tolerance >= 0 or output.name not in values]
    if not expected:
        last = {output.layer for output in names.outputs}
        narrow = (node for node in network.layers if node.name not in last and node.out.size <= _OWN_WIDEST)
        own += [qualified(node.name, OUT) for node in narrow][:_OWN_LAYERS]
    if own:
        trace = network.replay({each.name: given[each.name][:_OWN_ROWS] for each in names.inputs}, own)
        expected += [_Expected(name, np.asarray(trace[name])) for name in own]
    return given, expected


def _some_rows(network: BaseNetwork) -> dict[str, Array]:
    views = {each.name: network.names.views[each.name] for each in network.names.inputs}
    rows = _OWN_ROWS if sum(view.size for view in views.values()) <= 10_000 else 1
    return {
        name: seeded.uniform(seed, rows * view.size, -1.0, 1.0, network.dtype).reshape(rows, *view.shape)
        for seed, (name, view) in enumerate(views.items())
    }
