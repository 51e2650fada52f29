"""Narrow integer factors, made as wide as their sums. Where it can, a word takes two terms, which halves the work.

Afterwards a factor of int32 has one term in each word. Any other has two of 16 bits: as int16, where those lie
side by side anyway, or else as uint32.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.arrays import frozen
from nnspec.backends.native.integers import Span
from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Fold, Map, Origin, Scan, Step, with_views
from nnspec.numerics import basic
from nnspec.numerics.formula import Formula
from nnspec.typing import DType

_ONE_TERM, _NEIGHBOURS, _TWO_TERMS = map(np.dtype, ("int32", "int16", "uint32"))


def _in_one_word(low: Any, high: Any) -> Any:
    """For a formula's values, or for arrays."""
    return (low & 0xFFFF) + (high << 16)


_PAIR = Formula(_in_one_word).on(("integer", "integer"))


def is_in_pairs(step: Dot) -> bool:
    return step.left.buffer.dtype in (_NEIGHBOURS, _TWO_TERMS)


def widened(program: Program, in_lanes: bool) -> tuple[Program, dict[Buffer, Span]]:
    """With what is known of the values of some buffers, beyond their dtypes."""
    widening = _Widening(program, in_lanes)
    return replace(program, steps=widening.steps, constants=widening.constants), widening.spans


class _Widening:
    def __init__(self, program: Program, in_lanes: bool) -> None:
        self.steps: list[Step] = []
        self.constants, self._in_lanes = dict(program.constants), in_lanes
        self.spans: dict[Buffer, Span] = {}
        self._stored = self._written_wide(program)
        self.spans |= {wide: Span.of(narrow.dtype) for narrow, wide in self._stored.items()}
        for step in program.steps:
            if isinstance(step, Dot) and step.out.buffer.dtype.kind != "f":
                self._add_dot(step)
            elif isinstance(step, Map | Fold) and self._stored:
                self.steps.append(with_views(step, self._as_stored))
            else:
                self.steps.append(step)

    def _written_wide(self, program: Program) -> dict[Buffer, Buffer]:
        """The buffers that need no copy, since their writers can just as well write them wide."""
        wide, fixed = {}, {view.buffer for view in (*program.inputs.values(), *program.outputs.values())}
        for step in program.steps:
            if isinstance(step, Dot) and step.out.buffer.dtype.kind != "f":
                axis = _pairing_axis(step)
                for view in (step.left, step.right):
                    if view.buffer.role == "row" and (dtype := self._dtype(view, axis)) != _TWO_TERMS:
                        wide[view.buffer] = replace(view.buffer, dtype=dtype)
            elif not isinstance(step, Map | Fold | Scan):
                fixed.update(view.buffer for view in (step.out, *step.operands))
        return {old: new for old, new in wide.items() if old not in fixed and old.dtype.itemsize == 1}

    def _as_stored(self, view: View) -> View:
        return view.on(self._stored.get(view.buffer, view.buffer))

    def _dtype(self, factor: View, axis: int | None) -> DType:
        if axis is None:
            return _ONE_TERM
        others = (stride for at, stride in enumerate(factor.strides) if at != axis and factor.shape[at] > 1)
        are_neighbours = factor.strides[axis] == 1 and not any(n % 2 for n in (factor.offset, *others))
        in_rows = factor.buffer.role == "row" and not self._in_lanes
        return _NEIGHBOURS if are_neighbours and in_rows else _TWO_TERMS

    def _add_dot(self, step: Dot) -> None:
        axis = _pairing_axis(step)
        left, right = (self._factor(view, axis, step.origin) for view in (step.left, step.right))
        self.steps.append(step._replace(left=left, right=right))
        products = math.prod(step.terms) * math.prod(self._sizes((step.left, step.right)))
        most = products + sum(self._sizes(step.operands[2:]))
        if step.out.covers:
            self.spans[step.out.buffer] = Span(-most, most)

    def _sizes(self, views: Iterable[View]) -> Iterable[int]:
        return (Span.of(self.constants.get(view.buffer, view.buffer.dtype)).size for view in views)

    def _factor(self, view: View, axis: int | None, origin: Origin) -> View:
        dtype, source = self._dtype(view, axis), self._as_stored(view).buffer
        wide = source if source.dtype == dtype else replace(source, dtype=dtype)
        starts = [0] if axis is None or dtype == _NEIGHBOURS else [0, view.strides[axis]]
        cells = source.size - starts[-1]
        if wide is not source and source.role == "constant":
            flat, words = self.constants[source].reshape(-1).astype(np.int32), np.zeros(source.size, np.int32)
            words[:cells] = flat if axis is None else _in_one_word(flat[:cells], flat[starts[-1] :])
            self.constants[wide] = frozen(words.view(dtype))
        elif wide is not source:
            formula = _PAIR if dtype == _TWO_TERMS else basic.copy.on(("integer",))
            operands = tuple(View(source, (cells,), (1,), start) for start in starts)
            self.steps.append(Map(View(wide, (cells,), (1,)), formula, operands, origin))
        return view.on(wide) if axis is None else view.on(wide).narrow(axis, 0, view.shape[axis] // 2, 2)


def _pairing_axis(step: Dot) -> int | None:
    """An axis of terms that can be taken two at a time, best one along which a row's values are neighbours."""
    factors, shape = (step.left, step.right), step.left.shape
    if any(view.buffer.dtype.itemsize > 2 for view in factors):
        return None
    even = (axis for axis in range(len(step.out.shape), len(shape)) if shape[axis] % 2 == 0)
    usable = [axis for axis in even if all(view.strides[axis] > 0 for view in factors)]
    return min(
        usable, key=lambda a: sum(v.strides[a] for v in factors if v.buffer.role == "row"), default=None
    )
