"""The JavaScript that a page runs: the network's printed loops, with every value and weight in reach."""

import json
from dataclasses import replace

from nnspec.backends.source.js.printer import Printer
from nnspec.backends.source.lowering import lower
from nnspec.backends.source.names import identifier
from nnspec.backends.source.variables import Variables
from nnspec.exporters.c.entry import titles
from nnspec.ir.memory import Buffer, View
from nnspec.ir.steps import operations
from nnspec.network import BaseNetwork
from nnspec.typing import Array


class Machine:
    """Its module exports `run()` and `arrays`. The page's data calls each array by its place in that list."""

    def __init__(self, network: BaseNetwork) -> None:
        self._names, self._program = network.names, network.graph.program(network.weights)
        self._constants = dict(self._program.constants)
        self._numbers: dict[Buffer, int] = {}

    def json(self, data: object) -> str:
        """Buffers and arrays become their numbers. Without a `<`, users' text cannot end the element round it."""
        text = json.dumps(data, default=self._number, separators=(",", ":"))
        return text.replace("<", "\\u003c")

    def _number(self, value: Buffer | Array) -> int:
        buffer = value if isinstance(value, Buffer) else self.constant(value).buffer
        return self._numbers.setdefault(buffer, len(self._numbers))

    def view(self, view: View) -> list[object]:
        """As plain data."""
        return [self._number(view.buffer), *view[1:]]

    def constant(self, values: Array) -> View:
        view = View.new("data", values.shape, values.dtype, "constant")
        self._constants[view.buffer] = values
        return view

    def module(self) -> str:
        """For the data that has been written so far."""
        program = self._program
        results = dict.fromkeys(step.out.buffer for step in operations(program.steps))
        outputs = {str(at): View.of(buffer, (buffer.size,)) for at, buffer in enumerate(results)}
        constants = [buffer for buffer in self._numbers if buffer in self._constants]
        # With a title and a first reader, a constant is neither written into the loops nor transposed.
        variables = Variables({buffer: (buffer.name, "values") for buffer in constants} | titles(self._names))
        for buffer in constants:
            variables.constant(View.of(buffer, (buffer.size,)), self._constants[buffer], 1, "values")
        printer = Printer(lower(replace(program, outputs=outputs), variables), program.dtype)
        arrays = ", ".join(printer.name(variables[buffer]) for buffer in self._numbers)
        loops = "".join(printer.pieces(lambda origin: identifier(origin.layer)))
        return f"{loops}\nexport const arrays = [{arrays}];\nexport const run = compute;\n"
