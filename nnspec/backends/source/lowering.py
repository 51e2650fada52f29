"""From a program to a routine: a function for each layer, and a place for each value."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby

from nnspec.backends.source.fusion import Fused, fuse
from nnspec.backends.source.layout import paddings
from nnspec.backends.source.loops import Loops, reads_unpadded
from nnspec.backends.source.tree import Function, Parameter, Routine, Variable
from nnspec.backends.source.variables import Variables
from nnspec.ir.allocation import Block, allocate
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import Map, Operation, Scan, Step, operations


def lower(
    program: Program, variables: Variables, carried: Mapping[str, str] | None = None, lends: bool = False
) -> Routine:
    """`carried` has the inputs that are a state, each with the output that it takes next: a copy of some values.

    With `lends`, the last function may write straight to an output of the caller's.
    """
    if not carried:
        return _Lowering(program, variables).routine(lends)
    for buffer in (program.inputs[name].buffer for name in carried):
        variables.titles.setdefault(buffer, (buffer.name, "kept"))
    routine = _Lowering(_carried_in_place(program, carried), variables).routine(lends)
    inputs = dict(routine.inputs)
    state = [inputs.pop(name) for name in carried]
    offsets = accumulate((variable.size for variable in state), initial=0)
    return routine._replace(inputs=inputs, state=dict(zip(state, offsets, strict=False)))


def _carried_in_place(program: Program, carried: Mapping[str, str]) -> Program:
    """Each part of the state is written over as soon as it can be, so that the workspace never holds them all."""
    outputs = dict(program.outputs)
    homes = {outputs.pop(following).buffer: program.inputs[name] for name, following in carried.items()}
    copies = [step for step in program.steps if isinstance(step, Map) and step.out.buffer in homes]
    steps = [step for step in program.steps if isinstance(step, Scan) or step.out.buffer not in homes]
    last_uses = {
        buffer: time
        for time, buffers in enumerate(replace(program, steps=steps).last_uses())
        for buffer in buffers
    }
    due: defaultdict[int, list[Step]] = defaultdict(list)
    for copy in copies:
        home = homes[copy.out.buffer]
        time = max(last_uses.get(view.buffer, 0) for view in (home, *copy.operands))
        due[time].append(copy._replace(out=home, origin=steps[time].origin))
    steps = [each for time, step in enumerate(steps) for each in (step, *due[time])]
    return replace(program, steps=steps, outputs=outputs)


class _Lowering:
    def __init__(self, program: Program, variables: Variables) -> None:
        self._program, self._variables = program, variables
        self._paddings = {
            buffer: padding
            for buffer, padding, readers in paddings(program)
            if all(reads_unpadded(step, buffer, padding, program.constants) for step in readers)
        }
        steps = [s for s in program.steps if isinstance(s, Scan) or s.out.buffer not in self._paddings]
        self._steps = fuse(steps, program, _function_key)
        self._inputs = {view.buffer for view in program.inputs.values()}
        self._outputs = {view.buffer for view in program.outputs.values()}
        self._homes = self._share_homes()
        """For each buffer, the first of those that lie in the same place, each written over the one before."""
        self._last_writers = {each.out.buffer: step for step in self._steps for each in _parts((step,))}
        self._holders: dict[Buffer, Buffer] = {}
        """Which buffer each home holds by now."""
        self._blocks: dict[Buffer, Block] = {}
        """For each home in the workspace. Times count functions, so that no two parameters of one overlap."""

    def routine(self, lends: bool) -> Routine:
        program, variables = self._program, self._variables
        for name, view in (*program.inputs.items(), *program.outputs.items()):
            variables.titles.setdefault(view.buffer, (name,))
        for step in operations(program.steps):
            variables.name_result(step)

        layers = groupby(self._steps, _function_key)
        functions = [self._function(list(steps), time) for time, (_, steps) in enumerate(layers)]
        inputs, outputs = (
            {name: variables[view.buffer] for name, view in ends.items()}
            for ends in (program.inputs, program.outputs)
        )
        for home in (self._homes[buffer] for buffer in self._outputs if buffer.role == "row"):
            self._keep(home, until=len(functions))
        lent: dict[Variable, Variable] = {}
        if lends and (key := self._lendable(functions)):
            del self._blocks[home := self._homes[program.outputs[key].buffer]]
            outputs[key] = replace(outputs[key], title=(key,))
            lent = {variables[buffer]: outputs[key] for buffer, its in self._homes.items() if its is home}
        starts, workspace = dict[Buffer, int](), {}
        for dtype in sorted(
            {home.dtype for home in self._blocks}, key=lambda each: (-each.itemsize, each.name)
        ):
            blocks = {home: block for home, block in self._blocks.items() if home.dtype == dtype}
            arena = allocate(list(blocks.values()))
            starts.update(zip(blocks, arena.offsets, strict=True))
            workspace[dtype] = arena.size
        offsets = {variables[buffer]: starts[home] for buffer, home in self._homes.items() if home in starts}
        return Routine(inputs, outputs, functions, offsets, workspace, {}, lent)

    def _lendable(self, functions: Sequence[Function]) -> str | None:
        """An output that only the last function touches. It must read no input, which may be the same array."""
        inputs = {self._variables[buffer] for buffer in self._inputs}
        if len(functions) < 2 or any(each.variable in inputs for each in functions[-1].parameters):
            return None
        homes = {name: self._homes[view.buffer] for name, view in self._program.outputs.items()}
        own = [
            n for n, b in homes.items() if b in self._blocks and self._blocks[b].first == len(functions) - 1
        ]
        return own[0] if len(own) == 1 else None

    def _function(self, steps: Sequence[Step | Fused], time: int) -> Function:
        """Each home that the steps use is one parameter, named for what it holds in the end."""
        variables, homes = self._variables, self._homes
        on_entry = {homes[b]: self._holders.get(homes[b]) for step in steps for b in self._touched(step)}
        written = {homes[step.out.buffer]: step.out.buffer for step in _parts(steps)}
        self._holders |= written

        def holder(buffer: Buffer) -> Variable:
            return variables[self._holders.get(homes[buffer], buffer)]

        loops = Loops(variables, self._program.constants, self._paddings, holder)
        body = [statement for step in steps for statement in loops.of(step)]
        parameters = [Parameter(holder(home), False) for home in on_entry if home not in written]
        for home, buffer in written.items():
            before = on_entry[home]
            replaced = variables[before] if before and before is not buffer else None
            parameters.append(Parameter(variables[buffer], True, replaced))
        for buffer in loops.temporaries:
            homes[buffer] = buffer
            parameters.append(Parameter(variables[buffer], True))
        for home in (*on_entry, *loops.temporaries):
            if home.role == "row" and home not in self._inputs:
                self._keep(home, until=time)

        own = set(map(id, steps))
        results = {b: variables[b] for b in written.values() if id(self._last_writers[b]) in own}
        return Function(steps[0].origin, parameters, body, results)

    def _keep(self, home: Buffer, until: int) -> None:
        first = self._blocks[home].first if home in self._blocks else until
        self._blocks[home] = Block(home.size, first, until)

    def _touched(self, step: Step | Fused) -> list[Buffer]:
        """The buffers that the step's loops read or write, but for constants."""
        buffers = (view.buffer for each in _parts((step,)) for view in (*each.operands, each.out))
        found = (self._paddings[b].values.buffer if b in self._paddings else b for b in buffers)
        return [buffer for buffer in found if buffer.role != "constant"]

    def _share_homes(self) -> dict[Buffer, Buffer]:
        last_uses = {buffer: time for time, step in enumerate(self._steps) for buffer in self._touched(step)}
        kept, homes = self._inputs | self._outputs, {buffer: buffer for buffer in self._inputs}
        for time, step in enumerate(self._steps):
            if isinstance(step, Map | Fused) and step.out.buffer not in homes:
                for buffer in _overwritable(step):
                    if last_uses[buffer] == time and buffer not in kept:
                        homes.setdefault(step.out.buffer, homes[buffer])
            for buffer in self._touched(step):
                homes.setdefault(buffer, buffer)
        return homes


def _parts(steps: Iterable[Step | Fused]) -> Iterator[Operation | Fused]:
    for step in steps:
        yield from step.body if isinstance(step, Scan) else [step]


def _function_key(step: Step | Fused) -> tuple[str, bool, bool]:
    return step.origin.layer, step.origin.part == "loss", step.origin.backward


def _overwritable(step: Map | Fused) -> list[Buffer]:
    """The operands of which each cell is read only for the result in the same place."""
    out = step.out
    if isinstance(step, Fused) and not (isinstance(step.first, Map) and isinstance(step.then[-1], Map)):
        return []

    def is_in_step(view: View) -> bool:
        axes = zip(out.shape, out.strides, view.strides, strict=True)
        return view.offset == out.offset and all(n == 1 or a == b for n, a, b in axes)

    unfit = {view.buffer for view in step.operands if not is_in_step(view)}
    alike = (view.buffer for view in step.operands if view.buffer.role == "row")
    return [b for b in alike if b not in unfit and (b.size, b.dtype) == (out.buffer.size, out.buffer.dtype)]
