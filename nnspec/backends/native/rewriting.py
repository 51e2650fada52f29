"""A program as it is rewritten for native code, once for all tiles of one way round. No pass changes a bit."""

from collections.abc import Iterable

import numpy as np

from nnspec.backends.native.fusion import fused
from nnspec.backends.native.integers import Span
from nnspec.backends.native.layout import laid_out
from nnspec.backends.native.skipping import rectified
from nnspec.backends.native.target import Target
from nnspec.backends.native.widening import widened
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import operations


class Rewritten:
    def __init__(self, program: Program, in_lanes: bool, target: Target) -> None:
        self.read = {view.buffer for step in operations(program.steps) for view in step.operands}
        has_axes = any(len(step.out.shape) > 1 for step in operations(program.steps))
        if has_axes and not in_lanes and not program.is_training:
            program = laid_out(program, target.vector_bytes // program.dtype.itemsize)
        self._rectified, self._are_finite = rectified(program), dict[Buffer, bool]()
        self.program, self._spans = widened(program, in_lanes)
        self.steps = fused(self.program)

    def spans(self, views: Iterable[View]) -> tuple[Span | None, ...]:
        """Of those that hold integers."""

        def span(buffer: Buffer) -> Span:
            known = self._spans.get(buffer) or Span.of(self.program.constants.get(buffer, buffer.dtype))
            return known.coarse(buffer.dtype)

        return tuple(None if view.buffer.dtype.kind == "f" else span(view.buffer) for view in views)

    def may_skip(self, values: Buffer, weights: Buffer, vectors: int) -> bool:
        """Whether it is safe and worth while to leave zeros out of their products, for so many vectors of neurons."""
        if vectors < self._rectified.get(values, vectors + 1):
            return False
        if weights not in self._are_finite:
            self._are_finite[weights] = bool(np.isfinite(self.program.constants[weights]).all())
        return self._are_finite[weights]
