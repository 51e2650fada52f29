"""The function that a caller sees: it runs a routine's functions with the processor in the right mode."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from nnspec.arrays import shape_text
from nnspec.backends.source.c import text
from nnspec.backends.source.c.printer import Printer
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.tree import Routine, Title
from nnspec.backends.source.variables import Variables
from nnspec.compiler.graph import Graph
from nnspec.exporters.c import guards
from nnspec.ir.memory import Buffer
from nnspec.ir.names import INPUT, OUTPUT, Names
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin


class Entry:
    """Its parameters are the routine's inputs, its outputs, and the workspace."""

    def __init__(self, printer: Printer, name: str, routine: Routine) -> None:
        self.name, self.routine, self.printer = printer.names.new(name), routine, printer
        self.real = guards.real(printer.dtype)
        self.inputs = {key: printer.name(variable) for key, variable in routine.inputs.items()}
        self.outputs = {
            key: printer.name(replace(variable, title=(key,)) if variable in routine.offsets else variable)
            for key, variable in routine.outputs.items()
        }
        parameters = [f"const {self.real} *{argument}" for argument in self.inputs.values()]
        for key, argument in self.outputs.items():
            parameters.append(
                f"{self.real if routine.outputs[key] in routine.offsets else 'double'} *{argument}"
            )
        self.parameters = list(dict.fromkeys(parameters))
        """Those for the inputs and outputs."""
        self.calls: list[str] = []

    @property
    def signature(self) -> str:
        return text.signature(f"void {self.name}", [*self.parameters, f"{self.real} *work"])

    def sizes(self, prefix: str) -> dict[str, int]:
        """A lone input is counted by NET_INPUTS, and one with a key by a name such as NET_INPUT_PICTURE."""
        variables, arguments = {**self.routine.inputs, **self.routine.outputs}, self.inputs | self.outputs
        sizes = {
            argument + "s" * (key in (INPUT, OUTPUT)): variables[key].size
            for key, argument in arguments.items()
        }
        sizes["work"] = self.routine.workspace
        return {self.printer.names.new(f"{prefix}_{word}".upper()): size for word, size in sizes.items()}

    def definition(self) -> str:
        return text.function(self.signature, self.statements())

    def statements(self) -> list[str]:
        routine = self.routine
        used = {parameter.variable for function in routine.functions for parameter in function.parameters}
        lines = ["const nn_mode mode = nn_enter();"]
        lines += [f"(void){self.inputs[key]};" for key, each in routine.inputs.items() if each not in used]
        lines += ["(void)work;"] * (not routine.offsets) + self.calls
        for key, variable in routine.outputs.items():
            if variable in routine.offsets:
                copy = f"{self.outputs[key]}[i] = work[{routine.offsets[variable]} + i];"
                lines.append(f"for (long i = 0; i < {variable.size}; i++) {copy}")
        return [*lines, "nn_leave(mode);"]


def declaration(comment: str, signature: str) -> str:
    lines = "\n * ".join(text.comment_lines(comment))
    return f'\n/* {lines} */\n#ifdef __cplusplus\nextern "C"\n#endif\n{signature};\n'


def defines(sizes: Mapping[str, int]) -> str:
    return "\n" + "".join(f"#define {macro} {size}\n" for macro, size in sizes.items())


def titles(names: Names) -> dict[Buffer, Title]:
    entries = ((names[name], view) for name, view in names.views.items())
    return {view.buffer: (entry.owner, entry.part) for entry, view in entries if entry.part}


def summary(graph: Graph, origin: Origin) -> str:
    node = graph.nodes[origin.layer]
    word = "with" if node.layer.has_own_activation else "then"
    activation = "" if node.layer.activation.is_identity else f", {word} {node.layer.activation}"
    return f"{node.name}: {node.layer.type} to {shape_text(node.shape)}{activation}"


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
        entry = Entry(printer, name, lower(program, Variables({})))
        pieces += functions(printer, entry.routine, name, lambda origin: origin.layer, entry.calls)
        pieces += [entry.definition(), f"const long {name}_work = {entry.routine.workspace};\n"]
    return "".join(pieces) + guards.CLOSING
