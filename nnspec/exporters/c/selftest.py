"""The `main` that replays the record.

It checks the outputs of the network's own function, and then calls the layers one by one to see their values
before later ones take their place. Whatever is never stored there, such as the loss, has functions of its own.
A stream is checked against what nnspec computes for a whole sequence.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from nnspec.backends.source.c import text
from nnspec.backends.source.c.printer import Printer, has_integers, type_name
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.tree import Routine, Variable
from nnspec.backends.source.variables import Variables
from nnspec.exporters.c import samples
from nnspec.exporters.c.entry import Entry, functions, members
from nnspec.exporters.c.expectations import OWN_ROWS, Expected, computed_by, expectations_of, own_values
from nnspec.exporters.c.samples import MadeUp
from nnspec.exporters.c.stream import Step
from nnspec.ir.memory import Buffer
from nnspec.ir.names import ROW_COUNT, Names
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin
from nnspec.network import BaseNetwork
from nnspec.typing import Array

_SUFFIXES = ("", "_int8", "_uint8", "_int16", "_int32")
NAMES = [
    *("main", "row", "turn", "check", "check_sums", "checked", "differing", "test_room"),
    *(name + suffix for name in ("make_up", "digest", "check_row", "expectation") for suffix in _SUFFIXES),
]

_OWN_STEPS = 12

OPENING = """
/* ---- The self-test ---- */

#ifdef NNSPEC_SELFTEST
static long checked, differing;
"""
_CHECKING = """
struct expectation {
    const char *name;
    const double *values;
    long rows, size;
    double tolerance; /* Below zero, the bits must be the same. */
};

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
_CHECKING_ROWS = """
NN_APART static void check_row(const struct expectation *e, long row, const nn_real *values) {
    for (long i = 0; i < e->size && row < e->rows; i++) check(e, row * e->size + i, values[i]);
}
"""
_CHECKING_INTEGERS = """
struct expectation{suffix} {{
    const char *name;
    const {type} *values;
    long rows, size;
}};

NN_APART static void check_row{suffix}(const struct expectation{suffix} *e, long row, const {type} *values) {{
    for (long i = 0; i < e->size && row < e->rows; i++, checked++)
        if (values[i] != e->values[row * e->size + i] && differing++ < 10)
            printf("%s: value %ld of row %ld is %ld, but should be %ld\\n", e->name, i, row, (long)values[i],
                   (long)e->values[row * e->size + i]);
}}
"""
_CHECKING_SUMS = """
NN_APART static void check_sums(const struct expectation *e, const double *sums, double divisor) {
    if (DBL_MANT_DIG < 53) printf("%s is left out: a sum over rows needs a double of 64 bits\\n", e->name);
    else for (long i = 0; i < e->size; i++) check(e, i, (nn_real)(sums[i] / divisor));
}
"""
_VERDICT = [
    r'printf("%s: %ld of %ld values match\n", differing ? "FAILED" : "ok", checked - differing, checked);',
    "return differing > 0;",
]


class SelfTest:
    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._tests: list[str] = []
        self._defined: set[str] = set()

    def of_run(
        self, entry: Entry, network: BaseNetwork, record: Mapping[str, Array] | None, variables: Variables
    ) -> Iterator[str]:
        """`record` is as a file holds it, with any tolerance among its keys."""
        made_up = {} if record else samples.made_up_inputs(network.graph)
        count = OWN_ROWS if sum(each.size for each in entry.routine.inputs.values()) <= 10_000 else 1
        record = record or {name: each.rows(count) for name, each in made_up.items()}
        given, expected = expectations_of(network, record)
        test = _Test(self._printer, self._defined, network.names, len(next(iter(given.values()))))
        yield from test.expect(expected)
        test.make_up(entry, made_up)
        yield from test.feed(entry.routine, given, () if made_up else entry.inputs)
        test.call(entry, "work")
        for name, argument in entry.outputs.items():
            test.each_row += test.checks(name, argument)
        test.replay(entry.routine, entry.calls, network.graph.program(network.weights))

        rooms = [entry.routine]
        if rest := tuple(test.unchecked):
            program = network.runner(tuple(given), rest).program
            routine, more = lower(program, variables), list[str]()
            used = {each.variable for function in routine.functions for each in function.parameters}
            needed = [
                name for name, each in routine.inputs.items() if each in used and name not in entry.inputs
            ]
            work = "test_room" if has_integers(routine) or has_integers(entry.routine) else "work"
            yield from functions(self._printer, routine, "test", _purpose, more, work)
            yield from test.feed(
                routine, {**given, ROW_COUNT: np.full(test.rows, test.rows, network.dtype)}, needed
            )
            test.replay(routine, more, program, work)
            if work == "work":
                rooms.append(routine)
            else:
                kind = f"struct {{ {members(routine)} }}" if has_integers(routine) else "nn_real"
                test.storage.append(f"static {kind} {work}[{_length(routine)}];")
        test.storage.append(f"static {entry.work_type} work[{max(map(_length, rooms))}];")
        yield from self._function("test_run", test, test.loop())

    def of_step(self, step: Step) -> Iterator[str]:
        """Here each step counts as a row."""
        frames, graph = step.stream.frames, step.stream.frame.graph
        network, steps = frames.network, min(_OWN_STEPS, step.stream.most_steps or _OWN_STEPS)
        made_up, given = samples.made_up_inputs(graph), {}
        for each in graph.names.inputs:
            if None in (shape := network.inputs[each.key]):
                in_turn = made_up[each.name].rows(steps)
                given[each.name] = np.concatenate(list(in_turn), shape.index(None))[None]
            else:
                made_up[each.name] = made_up[each.name]._replace(apart=0)
                given[each.name] = made_up[each.name].rows(1)
        whole = computed_by(network.sized_for(given), given, list(step.outputs))

        test = _Test(self._printer, self._defined, graph.names, steps, "streamed ")
        test.make_up(step, made_up)
        test.call(step, "state", "work")
        for (name, argument), shape in zip(step.outputs.items(), network.outputs.values(), strict=True):
            if None in shape:
                yield from test.expect([own_values(name, np.moveaxis(whole[name][0], shape.index(None), 0))])
                test.each_row += test.checks(name, argument)
            else:
                yield from test.expect([own_values(name, whole[name])])
                test.at_end += test.checks(name, argument, row="0")
        test.storage.append(f"static {step.state_type} state[{step.state_size}];")
        test.storage.append(f"static {step.work_type} work[{_length(step.routine)}];")
        twice = "for (int turn = 0; turn < 2; turn++) { /* The second shows that a reset leaves nothing. */"
        body = [twice, *text.indented([f"{step.reset}(state);", *test.loop()]), "}"]
        yield from self._function("test_stream", test, body)

    def main(self) -> str:
        lines = [
            *["nn_enter();"] * self._printer.has_reals,
            *(f"{name}();" for name in self._tests),
            *_VERDICT,
        ]
        return text.function("int main(void)", lines) + "#endif /* NNSPEC_SELFTEST */\n"

    def _function(self, name: str, test: "_Test", body: Sequence[str]) -> Iterator[str]:
        yield from test.define(*sorted(test.helpers))
        self._tests.append(name := self._printer.names.new(name))
        yield text.function(f"static void {name}(void)", [*test.storage, *body])


class _Test:
    """The statements of one function, which goes through some rows."""

    def __init__(self, printer: Printer, defined: set[str], names: Names, rows: int, label: str = "") -> None:
        self._defined = defined
        self._printer, self._names, self.rows, self._label = printer, names, rows, label
        self.storage: list[str] = []
        self.each_row: list[str] = []
        self.at_end: list[str] = []
        self.helpers: set[str] = set()
        """The definitions that it calls. Compilers warn of any that nothing does."""
        self.unchecked: defaultdict[str, list[tuple[str, Expected]]] = defaultdict(list)
        """For names of a trace, what they should be, with its address."""

    def define(self, *definitions: str) -> Iterator[str]:
        """Those that the file does not have yet."""
        yield from (each for each in definitions if each not in self._defined)
        self._defined.update(definitions)

    def loop(self) -> list[str]:
        return [
            f"for (long row = 0; row < {self.rows}; row++) {{",
            *text.indented(self.each_row),
            "}",
            *self.at_end,
        ]

    def expect(self, expectations: Iterable[Expected]) -> Iterator[str]:
        for expected in expectations:
            name, values, tolerance, digested = expected
            identifier = self._printer.names.new(f"expected_{text.identifier(self._label + name)}")
            array = self._printer.names.new(f"{identifier}_values")
            rows = len(values) if self._names[name].has_rows else 1
            is_real, suffix = values.dtype.kind == "f", samples.suffix(values.dtype)
            kind = "double" if is_real else type_name(values.dtype)
            yield from self.define(
                _CHECKING if is_real else _CHECKING_INTEGERS.format(suffix=suffix, type=kind)
            )
            yield "\n"
            yield from text.array(kind, array, values.reshape(values.shape or -1))
            title = text.string("digest of " * bool(digested) + self._label + name)
            fields = f"{title}, {array}, {rows}, {values.size // rows}" + f", {tolerance!r}" * is_real
            yield text.wrapped(f"static const struct expectation{suffix} {identifier} = {{{fields}}};")
            self.unchecked[name].append((f"&{identifier}", expected))

    def make_up(self, entry: Entry, inputs: Mapping[str, MadeUp]) -> None:
        for name, each in inputs.items():
            self.helpers.add(samples.make_up(each.dtype))
            self._store(entry.inputs[name], entry.routine.inputs[name])
            self.each_row.append(each.call(entry.inputs[name]))

    def feed(self, routine: Routine, given: Mapping[str, Array], inputs: Iterable[str]) -> Iterator[str]:
        for name in inputs:
            variable = routine.inputs[name]
            argument = self._printer.name(variable)
            array = self._printer.names.new(f"test_{argument}")
            yield "\n"
            yield from text.array(kind := self._printer.type(variable.dtype), array, given[name])
            self.each_row.append(f"const {kind} *{argument} = {array} + {variable.size} * row;")

    def call(self, entry: Entry, *rooms: str) -> None:
        for name, argument in entry.outputs.items():
            self._store(argument, entry.routine.outputs[name])
        arguments = ", ".join([*entry.inputs.values(), *entry.outputs.values(), *rooms])
        self.each_row.append(f"{entry.name}({arguments});")

    def replay(self, routine: Routine, calls: Sequence[str], program: Program, work: str = "work") -> None:
        """Call the functions up to the last that leaves something to check."""
        names: defaultdict[Buffer, list[str]] = defaultdict(list)
        for name in (name for name in self.unchecked if name in program.outputs):
            names[program.outputs[name].buffer].append(name)
        waiting = []
        for function, call in zip(routine.functions, calls, strict=True):
            waiting.append(call)
            for buffer, variable in function.results.items():
                if buffer.role == "total":
                    self.storage.append(f"static double {self._printer.name(variable)}[{variable.size}];")
                for name in names[buffer]:
                    self.each_row += [
                        *waiting,
                        *self.checks(name, self._printer.address(variable, routine, work)),
                    ]
                    waiting.clear()

    def checks(self, name: str, address: str, row: str = "row") -> Iterator[str]:
        """The statements for one row. A sum over the rows is judged at the end."""
        entry = self._names[name]
        for expectation, expected in self.unchecked.pop(name, ()):
            dtype = expected.values.dtype
            check = f"check_row{samples.suffix(dtype)}({expectation}, {row}"
            if entry.has_rows and dtype.kind == "f":
                self.helpers.add(_CHECKING_ROWS)
            if expected.digested:
                self.helpers.add(samples.digest(entry.dtype))
                digest = f"digest{samples.suffix(entry.dtype)}({address}, {expected.digested})"
                yield f"{{ const {self._printer.type(dtype)} d = {digest}; {check}, &d); }}"
            elif entry.has_rows:
                yield f"{check}, {address});"
            elif entry.kind == "loss":
                total = self._printer.names.new("loss_over_rows")
                self.storage.append(f"static double {total}[1];")
                self._check_sums(expectation, total, self.rows)
                yield f"{total}[0] += *({address});"
            else:
                self._check_sums(expectation, address, 1)

    def _store(self, name: str, variable: Variable) -> None:
        self.storage.append(f"static {self._printer.type(variable.dtype)} {name}[{variable.size}];")

    def _check_sums(self, expectation: str, address: str, divisor: int) -> None:
        self.helpers.add(_CHECKING_SUMS)
        self.at_end.append(f"check_sums({expectation}, {address}, {divisor});")


def _length(routine: Routine) -> int:
    """That of an array that serves as its `work`."""
    return 1 if has_integers(routine) else sum(routine.workspace.values())


def _purpose(origin: Origin) -> str:
    if origin.backward:
        return f"{origin.layer}: gradients"
    return "the loss" if origin.part == "loss" else f"{origin.layer} again, keeping what the test needs"
