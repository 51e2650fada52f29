"""The NumPy engine: quick to start, and the reference for every other. It interprets blocks of rows."""

from collections.abc import Callable, Mapping

import numpy as np

from nnspec.ir.interpret import Interpreter
from nnspec.ir.memory import Buffer
from nnspec.ir.program import Program
from nnspec.ir.steps import operations
from nnspec.typing import Array

_BLOCK_BYTES = 1 << 18
"""The widest buffer of one block of rows, so that an operation's arrays stay in the cache."""


class ReferenceEngine:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._last_uses = program.last_uses()
        self._constants = {buffer: array.reshape(-1, 1) for buffer, array in program.constants.items()}
        written = (step.out.buffer for step in operations(program.steps))
        widest = max((buffer.size for buffer in written if buffer.role == "row"), default=1)
        self._block = max(1, _BLOCK_BYTES // (widest * program.dtype.itemsize))

    def bind(self, arrays: Mapping[str, Array], batch: int) -> Callable[[int, int], None]:
        """A function of (start, stop) that fills those rows of the outputs."""
        results = {view.buffer: arrays[name] for name, view in self._program.outputs.items()}
        totals = {buffer: array.reshape(-1, 1) for buffer, array in results.items() if buffer.role == "total"}
        shared = self._constants | totals

        def fill(start: int, stop: int) -> None:
            with np.errstate(all="ignore"):
                for first in range(start, stop, self._block):
                    self._run(dict(shared), arrays, results, slice(first, min(first + self._block, stop)))

        return fill

    def _run(
        self,
        live: dict[Buffer, Array],
        arrays: Mapping[str, Array],
        results: Mapping[Buffer, Array],
        rows: slice,
    ) -> None:
        for name, view in self._program.inputs.items():
            live[view.buffer] = np.ascontiguousarray(arrays[name][rows].reshape(-1, view.size).T)
        interpreter = Interpreter(live, (rows.stop - rows.start,), self._program.dtype)
        for step, finished in zip(self._program.steps, self._last_uses, strict=True):
            interpreter.run(step)
            for buffer in finished:
                values = live.pop(buffer)
                if buffer in results:
                    results[buffer][rows].reshape(-1, buffer.size)[...] = values.T
