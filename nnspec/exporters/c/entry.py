"""The function that a caller sees: it runs a routine's functions with the processor in the right mode."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

from nnspec.arrays import shape_text
from nnspec.backends.source.c import text
from nnspec.backends.source.c.printer import Printer, has_integers, type_name
from nnspec.backends.source.tree import Routine, Title
from nnspec.compiler.graph import Graph
from nnspec.ir.memory import Buffer
from nnspec.ir.names import INPUT, OUTPUT, Names
from nnspec.ir.program import Program
from nnspec.ir.steps import Origin, operations
from nnspec.network import BaseNetwork
from nnspec.typing import DType

_FEW_FUNCTIONS = 8
"""So many may be inlined, which a tiny network gains by. Thousands in one would take minutes to compile."""


class Entry:
    """Its parameters are the routine's inputs, its outputs, and the workspace."""

    def __init__(self, printer: Printer, name: str, routine: Routine) -> None:
        self.name, self.routine, self.printer = printer.names.new(name), routine, printer
        self.work_type = (
            printer.names.new(f"{name.removesuffix('_run')}_work")
            if has_integers(routine)
            else type_name(printer.dtype)
        )
        self.inputs = {key: printer.name(variable) for key, variable in routine.inputs.items()}
        self.outputs = {
            key: printer.name(replace(variable, title=(key,)) if variable in routine.offsets else variable)
            for key, variable in routine.outputs.items()
        }
        parameters = [
            f"const {type_name(routine.inputs[k].dtype)} *{name}" for k, name in self.inputs.items()
        ]
        parameters += [f"{type_name(routine.outputs[k].dtype)} *{name}" for k, name in self.outputs.items()]
        self.parameters = list(dict.fromkeys(parameters))
        """Those for the inputs and outputs."""
        self.calls: list[str] = []

    @property
    def signature(self) -> str:
        return text.signature(f"void {self.name}", [*self.parameters, f"{self.work_type} *work"])

    def about_work(self, prefix: str) -> str:
        room = f"a {self.work_type}" if has_integers(self.routine) else f"{prefix}_WORK values"
        return f"`work` is room for {room} and need not be cleared."

    def work_definition(self) -> str:
        if not has_integers(self.routine):
            return ""
        return f"\ntypedef struct {{ {members(self.routine)} }} {self.work_type};\n"

    def sizes(self, prefix: str) -> dict[str, int]:
        """A lone input is counted by NET_INPUTS, and one with a key by a name such as NET_INPUT_PICTURE."""
        variables, arguments = {**self.routine.inputs, **self.routine.outputs}, self.inputs | self.outputs
        sizes = {
            argument + "s" * (key in (INPUT, OUTPUT)): variables[key].size
            for key, argument in arguments.items()
        }
        if not has_integers(self.routine):
            sizes["work"] = sum(self.routine.workspace.values())
        return {self.printer.names.new(f"{prefix}_{word}".upper()): size for word, size in sizes.items()}

    def definition(self) -> str:
        return text.function(f"NN_APART {self.signature}", self.statements())

    def statements(self) -> list[str]:
        routine = self.routine
        used = {parameter.variable for function in routine.functions for parameter in function.parameters}
        lines = [f"(void){self.inputs[key]};" for key, each in routine.inputs.items() if each not in used]
        lines += ["(void)work;"] * (not routine.offsets) + self.calls
        for key, variable in routine.outputs.items():
            if variable in routine.offsets:
                copy = f"{self.outputs[key]}[i] = ({self.printer.address(variable, routine)})[i];"
                lines.append(f"for (long i = 0; i < {variable.size}; i++) {copy}")
        return (
            ["const nn_mode mode = nn_enter();", *lines, "nn_leave(mode);"]
            if self.printer.has_reals
            else lines
        )


def members(routine: Routine) -> str:
    return " ".join(f"{type_name(dtype)} {dtype.name}[{size}];" for dtype, size in routine.workspace.items())


def row_program(network: BaseNetwork) -> Program:
    given, wanted = (
        tuple(each.name for each in ends) for ends in (network.names.inputs, network.names.outputs)
    )
    return network.runner(given, wanted).program


def real_dtype(programs: Iterable[Program]) -> DType | None:
    """That of the reals which any of them take or compute."""
    for program in programs:
        views = (view for step in operations(program.steps) for view in (step.out, *step.operands))
        if any(view.buffer.dtype.kind == "f" for view in chain(program.inputs.values(), views)):
            return program.dtype
    return None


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
    return f"{node.name}: {node.layer.type} to {text.in_ascii(shape_text(node.shape))}{activation}"


def functions(
    printer: Printer,
    routine: Routine,
    prefix: str,
    describe: Callable[[Origin], str],
    calls: list[str],
    work: str = "work",
) -> Iterator[str]:
    """The definition of each of the routine's functions. Its call goes to `calls`."""
    for function in routine.functions:
        origin = function.origin
        words = [prefix, "loss" if origin.part == "loss" else text.identifier(origin.layer)]
        name = printer.names.new("_".join(words + ["backward"] * origin.backward))
        yield from printer.function(name, describe(origin), function, len(routine.functions) > _FEW_FUNCTIONS)
        calls.append(printer.call(name, function, routine, work))
