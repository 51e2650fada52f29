"""The functions that take a sequence one step at a time, from the program that Python's streams run."""

from dataclasses import replace

from nnspec.backends.source.c import text
from nnspec.backends.source.c.printer import Printer, is_place, type_name
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.tree import Routine
from nnspec.backends.source.variables import Variables
from nnspec.errors import InputError
from nnspec.exporters.c.entry import Entry, declaration, defines, titles
from nnspec.ir.names import Names
from nnspec.network import BaseNetwork
from nnspec.streaming import Frames


class Stream:
    """A stream whose state has a fixed size. A `NnspecError` says why a network has none."""

    def __init__(self, network: BaseNetwork, has_shapes: bool) -> None:
        self.frames = frames = Frames(network)
        self.frame = frames.program(1)
        self.most_steps = self.frame.kept.most_steps
        if self.frame.kept.is_bounded:
            return
        # A record's length is only that of an example, so positions say more about how far a stream should go.
        if has_shapes and not (self.most_steps and network.spec.has_free_lengths):
            self.most_steps = max(
                n
                for each in network.names.inputs
                for n, free in zip(each.shape, frames.network.inputs[each.key], strict=True)
                if free is None
            )
        if not self.most_steps:
            raise InputError("attention keeps every step, so the state needs room for some number of them")
        self.frame = frames.program(self.most_steps)

    def state_size(self, routine: Routine) -> int:
        return max(1, sum(variable.size for variable in routine.state) + bool(self.most_steps))

    def lower(self, whole: Names, variables: Variables) -> Routine:
        """It reads the parameters where the network with the names `whole` has them."""
        program, graph, state, _ = self.frame
        # One number stands for a list only where no length is free, so the two graphs may differ in that.
        pairs = ((graph.names.views[name], whole.views[name]) for name in graph.names.parameters)
        twins = {own.buffer: other.buffer for own, other in pairs if own.shape == other.shape}
        variables = variables.sharing(titles(graph.names), twins)
        wanted = (*(each.name for each in graph.names.outputs), *state.values())
        return lower(
            replace(program, outputs={name: program.outputs[name] for name in wanted}),
            variables,
            state,
            lends=True,
        )


class Step(Entry):
    """If there may be only so many steps, the state's last value counts them."""

    def __init__(self, printer: Printer, prefix: str, stream: Stream, routine: Routine) -> None:
        super().__init__(printer, f"{prefix}_step", routine)
        self.stream, self.reset, self._prefix = stream, printer.names.new(f"{prefix}_reset"), prefix.upper()
        self.state_type = type_name(printer.dtype) if printer.has_reals else "int32_t"
        self._kept = sum(variable.size for variable in routine.state)
        self.state_size = stream.state_size(routine)
        self._tokens = {
            name: count for name, count in stream.frame.graph.tokens.items() if name in self.inputs
        }

    @property
    def signature(self) -> str:
        return text.signature(
            f"int {self.name}", [*self.parameters, f"{self.state_type} *state", f"{self.work_type} *work"]
        )

    @property
    def _reset_signature(self) -> str:
        return f"void {self.reset}({self.state_type} *state)"

    def declarations(self) -> str:
        prefix, sizes = self._prefix, self.sizes(f"{self._prefix}_STEP")
        sizes[self.printer.names.new(f"{prefix}_STATE")] = self.state_size
        refusals = ["for a token that is out of range"] if self._tokens else []
        if self.stream.most_steps:
            sizes[self.printer.names.new(f"{prefix}_MOST_STEPS")] = self.stream.most_steps
            refusals.append(f"once it has taken {prefix}_MOST_STEPS steps")
        refusal = f" It changes nothing and returns 1 {', and '.join(refusals)}." if refusals else ""
        reset = (
            f"Starts a sequence. `state` is room for {prefix}_STATE values, and holds all that is kept of it."
        )
        step = (
            "Takes the sequence's next step, gives that step's output with the bits of the whole sequence's, and "
            f"returns 0.{refusal} {self.about_work(f'{prefix}_STEP')}"
        )
        functions = declaration(reset, self._reset_signature) + declaration(step, self.signature)
        return defines(sizes) + self.work_definition() + functions

    def definition(self) -> str:
        reset = [f"for (long i = 0; i < {self.state_size}; i++) state[i] = 0;"]
        return text.function(self._reset_signature, reset) + super().definition()

    def statements(self) -> list[str]:
        lines = [] if self.routine.state else ["(void)state;"]
        for name, count in self._tokens.items():
            lines.append(f"for (long i = 0; i < {self.routine.inputs[name].size}; i++)")
            lines.append(f"    if (!({is_place(f'{self.inputs[name]}[i]', count)})) return 1;")
        if self.stream.most_steps:
            lines.append(f"if (state[{self._kept}] >= {self.stream.most_steps}) return 1;")
            lines.append(f"state[{self._kept}] += 1;")
        return [*lines, *super().statements(), "return 0;"]
