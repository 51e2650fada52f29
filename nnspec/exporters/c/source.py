"""The names, constants and workspace of one C file, and the functions that use them."""

from collections.abc import Iterator, Mapping, Sequence

from nnspec.exporters.c import text
from nnspec.exporters.c.functions import Functions
from nnspec.exporters.c.loops import WIDE, Loops
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import Dot, Fold, Map, Step, work
from nnspec.network import BaseNetwork
from nnspec.numerics import basic

_ROLES = {basic.add: "sum", basic.subtract: "difference", basic.multiply: "product", basic.divide: "quotient"}


class Source:
    def __init__(self, network: BaseNetwork) -> None:
        graph = network.graph
        self.names = text.Names()
        self.prefix = text.identifier(network.spec.name) if network.spec.name else "net"
        self.run = self.names.new(f"{self.prefix}_run")
        self.constants = graph.constants_with(network.weights)
        self.offsets: dict[Buffer, int] = {}
        """Where in the workspace each row's values lie."""
        self.workspace = 0
        self.arrays: dict[Buffer, str] = {graph.input.buffer: "input"}
        """What each buffer is called in C."""
        self._titles = {view.buffer: name for name, view in graph.values.items() if name != "output"}
        self._titles |= {view.buffer: name for name, view in graph.parameters.items()}
        self._roles: dict[Buffer, str] = {}
        self._functions = Functions(graph.dtype, self.names)
        self._loops = Loops(self._functions, self._element)
        self._undefined: list[Buffer] = []
        # Sums that advance side by side read their weights straight on if there is a row for each input.
        dots = (step for step in graph.forward_steps() if isinstance(step, Dot) and work(step) >= WIDE)
        self._transposed = {
            step.weights.buffer: step.weights.shape[1:]
            for step in dots
            if self.constants[step.weights.buffer].ndim == 2
            and step.weights.strides[1] > 1
            and step.out.shape[1] > 1
        }

    def place(self, buffer: Buffer) -> int:
        if buffer not in self.offsets:
            self.offsets[buffer] = self.workspace
            self.workspace += buffer.size
        return self.offsets[buffer]

    def function(self, name: str, comment: str, steps: Sequence[Step], calls: list[str]) -> Iterator[str]:
        """A function that runs the steps, after whatever it is the first to need. Its call goes to `calls`."""
        name = self.names.new(name)
        for step in steps:
            if isinstance(step, Map | Fold):
                self._roles.setdefault(step.out.buffer, _role(step))
        body = [line for step in steps for line in self._loops.lines(self._as_stored(step))]
        written = {step.out.buffer for step in steps}
        used = dict.fromkeys(view.buffer for step in steps for view in (*step.operands, step.out))
        buffers = [buffer for buffer in used if not buffer.shared]
        parameters = [
            f"{'' if b in written else 'const '}nn_real *restrict {self.arrays[b]}" for b in buffers
        ]
        arguments = ["input" if self.arrays[b] == "input" else f"work + {self.place(b)}" for b in buffers]
        calls.append(f"{name}({', '.join(arguments)});")

        yield self._functions.definitions()
        yield f"\n/* {text.in_comment(comment)} */\n"
        while self._undefined:
            yield from self._array(self._undefined.pop(0))
        signature = f"NN_APART static void {name}({', '.join(parameters)})"
        if len(signature) > text.WIDTH - 2:
            signature = f"NN_APART static void {name}(\n    " + ",\n    ".join(parameters) + "\n)"
        yield f"{signature} {{\n" + "".join(text.wrapped(f"    {line}") for line in body) + "}\n"

    def _array(self, buffer: Buffer) -> Iterator[str]:
        if (values := self.constants.get(buffer)) is None:
            yield f"static double {self.arrays[buffer]}[{buffer.size}]; /* A sum over rows. */\n"
        elif buffer in self._transposed:
            yield "/* Transposed, with a row for each input. */\n"
            yield from text.array("nn_real", self.arrays[buffer], values.T)
        else:
            yield from text.array("nn_real", self.arrays[buffer], values.reshape(values.shape or -1))

    def _element(self, view: View, index: str) -> str:
        buffer = view.buffer
        if buffer.size == 1 and buffer in self.constants and buffer not in self._titles:
            return self._functions.number(self.constants[buffer].item())
        if buffer not in self.arrays:
            layer, _, part = self._titles.get(buffer, buffer.name).partition(".")
            part = part or self._roles.get(buffer, "values")
            self.arrays[buffer] = self.names.new(f"{text.identifier(layer)}_{text.identifier(part)}")
            if buffer.shared:
                self._undefined.append(buffer)
        return f"{self.arrays[buffer]}[{index}]"

    def _as_stored(self, step: Step) -> Step:
        if not isinstance(step, Dot) or step.weights.buffer not in self._transposed:
            return step
        neurons, inputs = self._transposed[step.weights.buffer]
        swapped: Mapping[int, int] = {inputs: 1, 1: neurons}
        strides = tuple(swapped.get(stride, 0) for stride in step.weights.strides)
        return step._replace(weights=step.weights._replace(strides=strides))


def _role(step: Map | Fold) -> str:
    """What to call values that a trace has no name for."""
    return _ROLES.get(step.formula, step.formula.name)
