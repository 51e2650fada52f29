"""The function that a caller sees: it runs a routine's functions with the processor in the right mode."""

from collections.abc import Callable, Iterator, Mapping

from nnspec.backends.source.c import text
from nnspec.backends.source.c.printer import Printer
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.tree import Routine
from nnspec.backends.source.variables import Variables
from nnspec.exporters.c import guards
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin


class Entry:
    """Its parameters are the routine's inputs, its outputs, and the workspace."""

    def __init__(self, printer: Printer, name: str, routine: Routine, real: str) -> None:
        self.name, self.routine, self._printer = printer.names.new(name), routine, printer
        self.inputs = {key: printer.name(variable) for key, variable in routine.inputs.items()}
        self.outputs = {
            key: printer.names.new(text.identifier(key))
            if variable in routine.offsets
            else printer.name(variable)
            for key, variable in routine.outputs.items()
        }
        parameters = [f"const {real} *{argument}" for argument in self.inputs.values()]
        for key, argument in self.outputs.items():
            parameters.append(f"{real if routine.outputs[key] in routine.offsets else 'double'} *{argument}")
        self.signature = text.signature(f"void {self.name}", [*dict.fromkeys(parameters), f"{real} *work"])

    def definition(self, calls: list[str]) -> str:
        routine = self.routine
        used = {parameter.variable for function in routine.functions for parameter in function.parameters}
        lines = ["const nn_mode mode = nn_enter();"]
        lines += [f"(void){self.inputs[key]};" for key, each in routine.inputs.items() if each not in used]
        lines += ["(void)work;"] * (not routine.offsets) + calls
        for key, variable in routine.outputs.items():
            if variable in routine.offsets:
                copy = f"{self.outputs[key]}[i] = work[{routine.offsets[variable]} + i];"
                lines.append(f"for (long i = 0; i < {variable.size}; i++) {copy}")
        return (
            f"\n{self.signature} {{\n"
            + "".join(f"    {line}\n" for line in (*lines, "nn_leave(mode);"))
            + "}\n"
        )


def functions(
    printer: Printer, routine: Routine, prefix: str, describe: Callable[[Origin], str], calls: list[str]
) -> Iterator[str]:
    """The definition of each of the routine's functions. Its call goes to `calls`."""
    for function in routine.functions:
        origin = function.origin
        words = [prefix, "loss" if origin.part == "loss" else text.identifier(origin.layer)]
        name = printer.names.new("_".join(words + ["backward"] * origin.backward))
        yield from printer.function(name, describe(origin), function)
        calls.append(printer.call(name, function, routine))


def source(programs: Mapping[str, Program]) -> str:
    """C for any programs of one dtype. Each becomes a function of its name, with `NAME_work` values of workspace.

    A call computes one row, and adds it to any totals.
    """
    (dtype,) = {program.dtype for program in programs.values()}
    printer, pieces = Printer(dtype, guards.NAMES), [guards.opening(dtype)]
    for name, program in programs.items():
        entry, calls = Entry(printer, name, lower(program, Variables({})), guards.real(dtype)), list[str]()
        pieces += functions(printer, entry.routine, name, lambda origin: origin.layer, calls)
        pieces += [entry.definition(calls), f"const long {name}_work = {entry.routine.workspace};\n"]
    return "".join(pieces) + guards.CLOSING
