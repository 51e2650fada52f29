"""From a program to a routine: a function for each layer, and a place for each value."""

from collections.abc import Sequence
from itertools import groupby

from nnspec.backends.source.layout import needless_paddings
from nnspec.backends.source.loops import Loops, reads_unpadded
from nnspec.backends.source.tree import Function, Parameter, Routine, Variable
from nnspec.backends.source.variables import Variables
from nnspec.ir.allocation import Block, allocate
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import Map, Scan, Step, operations


def lower(program: Program, variables: Variables) -> Routine:
    return _Lowering(program, variables).routine()


class _Lowering:
    def __init__(self, program: Program, variables: Variables) -> None:
        self._program, self._variables = program, variables
        self._paddings = {
            buffer: padding
            for buffer, padding, readers in needless_paddings(program)
            if all(reads_unpadded(step, buffer, padding) for step in readers)
        }
        self._steps = [s for s in program.steps if isinstance(s, Scan) or s.out.buffer not in self._paddings]
        self._inputs = {view.buffer for view in program.inputs.values()}
        self._outputs = {view.buffer for view in program.outputs.values()}
        self._homes = self._share_homes()
        """For each buffer, the first of those that lie in the same place, each written over the one before."""
        self._holders: dict[Buffer, Buffer] = {}
        """Which buffer each home holds by now."""
        self._last_writers = {each.out.buffer: step for step in self._steps for each in operations((step,))}

    def routine(self) -> Routine:
        program, variables = self._program, self._variables
        for name, view in (*program.inputs.items(), *program.outputs.items()):
            variables.titles.setdefault(view.buffer, (name,))
        for step in operations(self._steps):
            variables.name_result(step)

        # A block lasts for whole functions, so that a compiler may take their parameters to lie apart.
        functions: list[Function] = []
        blocks: dict[Buffer | Variable, Block] = {}
        homes: dict[Variable, Buffer | Variable] = {}
        layers = [list(steps) for _, steps in groupby(self._steps, _function_key)]
        for time, steps in enumerate(layers):
            function, own = self._function(steps)
            functions.append(function)
            for variable, home in own.items():
                if isinstance(home, Variable) or (home.role == "row" and home not in self._inputs):
                    homes[variable] = home
                    blocks[home] = Block(variable.size, blocks[home].first if home in blocks else time, time)
        for home in (self._homes[buffer] for buffer in self._outputs if buffer.role == "row"):
            blocks[home] = blocks[home]._replace(last=len(layers))
        arena = allocate(list(blocks.values()))
        offsets = dict(zip(blocks, arena.offsets, strict=True))

        inputs, outputs = (
            {name: variables[view.buffer] for name, view in ends.items()}
            for ends in (program.inputs, program.outputs)
        )
        return Routine(
            inputs, outputs, functions, {v: offsets[home] for v, home in homes.items()}, arena.size
        )

    def _function(self, steps: Sequence[Step]) -> tuple[Function, dict[Variable, Buffer | Variable]]:
        """The function, and the home of each of its variables. A temporary is its own."""
        variables, homes = self._variables, self._homes
        used = dict.fromkeys(homes[buffer] for step in steps for buffer in self._touched(step))
        on_entry = {home: self._holders.get(home, home) for home in used}
        made_before = {home for home in used if home in self._holders}
        written = {homes[step.out.buffer]: step.out.buffer for step in operations(steps)}
        self._holders |= written
        held = on_entry | written

        loops = Loops(variables, self._program.constants, self._paddings, lambda b: variables[held[homes[b]]])
        body = [statement for step in steps for statement in loops.of(step)]
        parameters = [Parameter(variables[held[home]], False) for home in used if home not in written]
        for home, buffer in written.items():
            is_replaced = home in made_before and on_entry[home] is not buffer
            parameters.append(
                Parameter(variables[buffer], True, variables[on_entry[home]] if is_replaced else None)
            )
        parameters += [Parameter(temporary, True) for temporary in loops.temporaries]
        own = set(map(id, steps))
        results = {b: variables[b] for b in written.values() if id(self._last_writers[b]) in own}
        places: dict[Variable, Buffer | Variable] = {variables[buffer]: home for home, buffer in held.items()}
        return Function(steps[0].origin, parameters, body, results), places | {
            t: t for t in loops.temporaries
        }

    def _touched(self, step: Step) -> list[Buffer]:
        """The buffers that the step's loops read or write, but for constants."""
        buffers = (view.buffer for each in operations((step,)) for view in (*each.operands, each.out))
        found = (self._paddings[b].values.buffer if b in self._paddings else b for b in buffers)
        return [buffer for buffer in found if buffer.role != "constant"]

    def _share_homes(self) -> dict[Buffer, Buffer]:
        last_uses = {buffer: time for time, step in enumerate(self._steps) for buffer in self._touched(step)}
        kept, homes = self._inputs | self._outputs, dict[Buffer, Buffer]()
        for time, step in enumerate(self._steps):
            if isinstance(step, Map) and step.out.buffer not in homes:
                for buffer in _overwritable(step):
                    if last_uses[buffer] == time and buffer not in kept:
                        homes.setdefault(step.out.buffer, homes[buffer])
            for buffer in self._touched(step):
                homes.setdefault(buffer, buffer)
        return homes


def _function_key(step: Step) -> tuple[str, bool, bool]:
    return step.origin.layer, step.origin.part == "loss", step.origin.backward


def _overwritable(step: Map) -> list[Buffer]:
    """The operands of which each cell is read only for the result in the same place."""
    out = step.out

    def is_in_step(view: View) -> bool:
        axes = zip(out.shape, out.strides, view.strides, strict=True)
        return view.offset == out.offset and all(n == 1 or a == b for n, a, b in axes)

    unfit = {view.buffer for view in step.operands if not is_in_step(view)}
    alike = (view.buffer for view in step.operands if view.buffer.role == "row")
    return [b for b in alike if b not in unfit and (b.size, b.dtype) == (out.buffer.size, out.buffer.dtype)]
