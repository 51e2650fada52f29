"""The rules that a program keeps. Native code trusts its addresses, so no program runs before it has passed."""

from collections.abc import Mapping
from typing import assert_never

import numpy as np

from nnspec.ir.memory import Buffer, View
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Fold, Gather, Map, Operation, RowSum, Scan, Scatter, Step, accumulator
from nnspec.numerics.expression import kind_of
from nnspec.typing import Array, DType, Shape

_INTEGERS = frozenset(map(np.dtype, ("int8", "uint8", "int16", "int32")))


class ProgramError(Exception):
    """Steps that break a rule: a bug in what wrote them, which no spec or input can cause."""


def check(program: Program) -> None:
    for name, view in (*program.inputs.items(), *program.outputs.items()):
        _require(view.is_whole and view.buffer.role != "constant", f"{name} must be a whole buffer")
    given = {view.buffer for view in program.inputs.values()}
    _require(len(given) == len(program.inputs), "two inputs share a buffer")
    _require(all(buffer.role == "row" for buffer in given), "an input has values for each row")
    flow, passed = _Flow(given, program.constants), set[object]()
    for step in program.steps:
        try:
            if (form := _form(step)) not in passed:
                _check_step(step, program.dtype)
                passed.add(form)
            flow.add(step)
        except ProgramError as error:
            raise ProgramError(f"a {type(step).__name__} of {step.origin.layer}: {error}") from None
    for name, view in program.outputs.items():
        _require(view.buffer not in given and flow.has(view), f"no step writes all of {name}")
    totals = {view.buffer for view in program.outputs.values()}
    _require(all(b in totals for b in flow.filled if b.role == "total"), "every total is an output")


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise ProgramError(rule)


# Each step by itself


def _form(step: Step) -> tuple[object, ...]:
    """All that these rules look at. The layers of a deep network share a few forms."""
    if isinstance(step, Scan):
        return tuple(map(_form, step.body))
    out = step.out.buffer
    views = [(b.size, b.dtype, b.role, b is out, *place) for b, *place in (step.out, *step.operands)]
    return type(step), getattr(step, "formula", None), not getattr(step, "indices", None), *views


def _check_step(step: Step, dtype: DType) -> None:
    if not isinstance(step, Scan):
        _check_views(step)
        _check_shapes(step)
        _check_dtypes(step, dtype)
        return
    _require(bool(step.body), "it has no body")
    for operation in step.body:
        _require(not isinstance(operation, RowSum | Scan), "a body holds no RowSum and no Scan")
        views = (operation.out, *operation.operands)
        _require(all(view.shape[:1] == (step.turns,) for view in views), "every first axis counts the turns")
        _require(all(view.buffer.dtype == dtype for view in views), "it works on reals")
        # Views move evenly, so two that lie apart in the same way at both ends do so in between.
        for view in operation.operands:
            if view.buffer is operation.out.buffer:
                ends = [(view.at(turn), operation.out.at(turn)) for turn in (0, step.turns - 1)]
                _require(len({a.offset < b.offset for a, b in ends}) == 1, "it reads cells that it writes")
    for operation in (*step.turn(0), *step.turn(step.turns - 1)):
        _check_step(operation, dtype)


def _check_views(step: Operation) -> None:
    out, is_total = step.out, isinstance(step, RowSum)
    for view in (out, *step.operands):
        first, last = view.span
        _require(0 not in view.shape and first >= 0 and last < view.buffer.size, "a view leaves its buffer")
    _require(out.buffer.role == ("total" if is_total else "row"), "it may not write a buffer of this role")
    _require(isinstance(step, Scatter) or out.is_distinct, "cells of its result may meet")
    for view in step.operands:
        _require(view.buffer.role != "total", "a total cannot be read")
        if view.buffer is out.buffer:
            _require(
                view.span[1] < out.span[0] or out.span[1] < view.span[0], "it reads cells that it writes"
            )


def _check_shapes(step: Operation) -> None:
    shape = step.out.shape
    wanted: list[Shape]
    match step:
        case Map() | RowSum():
            wanted = [shape] * len(step.formula.arguments)
        case Fold():
            wanted = [shape + step.window] * (len(step.formula.arguments) - 1)
        case Dot():
            wanted = [shape + step.terms] * 2 + [shape] * bool(step.bias)
        case Gather():
            wanted = [(*shape, _choices(step.table, step.indices)), shape]
        case Scatter() if step.indices:
            _choices(step.out, step.indices)
            wanted = [shape[:-1]] * (len(step.formula.arguments) + 1)
        case Scatter():
            wanted = [shape] * len(step.formula.arguments)
        case _:
            assert_never(step)
    if (found := [view.shape for view in step.operands]) != wanted:
        raise ProgramError(f"its operands have the shapes {found}, and not {wanted}")


def _check_dtypes(step: Operation, real: DType) -> None:
    out, dtypes = step.out.buffer.dtype, [view.buffer.dtype for view in step.operands]
    own = dtypes if isinstance(step, RowSum) else [out, *dtypes]
    _require(all(dtype == real or dtype in _INTEGERS for dtype in own), "a value has another dtype")
    kinds = tuple(map(kind_of, dtypes))
    match step:
        case Map() | Fold():
            kinds = kinds if isinstance(step, Map) else (kind_of(out), *kinds)
            fits = step.formula.kinds == kinds and step.formula.result_kind(real) == kind_of(out)
        case Dot():
            fits = all(accumulator(dtype) == out for dtype in dtypes[:2]) and dtypes[2:] in ([], [out])
        case Gather():
            fits = dtypes[0] == out
        case Scatter() | RowSum():
            fits = "integer" not in kinds and out == (np.float64 if isinstance(step, RowSum) else real)
        case _:
            assert_never(step)
    _require(fits, "its operands and its result do not have the dtypes that it works on")


def _choices(table: View, indices: View) -> int:
    _require(bool(table.shape), "indices need an axis to choose from")
    is_exact = indices.buffer.dtype.kind != "f" or table.shape[-1] <= exact_integers(indices.buffer.dtype)
    _require(is_exact, "its dtype cannot hold every index")
    return table.shape[-1]


def exact_integers(dtype: DType) -> int:
    """Every whole number up to this one is a value of the dtype."""
    return 2 << int(np.finfo(dtype).nmant)


# Steps together


class _Flow:
    """A cell is written before it is read, and keeps its value from then on.

    A buffer's first writer may fill all of it, as padding does. After that its writers take separate parts, except
    that a `Scatter` adds to what is there. None follows a reader, unless they take turns in one scan.
    """

    def __init__(self, given: set[Buffer], constants: Mapping[Buffer, Array]) -> None:
        self.filled, self._closed, self._constants = set(given), set(given), constants
        self._parts: dict[Buffer, Array] = {}

    def add(self, step: Step) -> None:
        if isinstance(step, Scan):
            self._scan(step)
        else:
            self._write(step)
            self._read(step)

    def has(self, view: View) -> bool:
        buffer = view.buffer
        if buffer.role == "constant":
            values = self._constants.get(buffer)
            return values is not None and values.size == buffer.size and values.dtype == buffer.dtype
        if buffer in self._parts and buffer not in self.filled and self._parts[buffer].all():
            self.filled.add(buffer)
        return buffer in self.filled or (
            buffer in self._parts and bool(_cells(view, self._parts[buffer]).all())
        )

    def _read(self, step: Operation) -> None:
        for view in step.operands:
            if not self.has(view):
                raise ProgramError(f"it reads values of {view.buffer.name} that it has not been given")
            self._closed.add(view.buffer)

    def _write(self, step: Operation) -> None:
        out, buffer = step.out, step.out.buffer
        _require(buffer not in self._closed, "it writes a buffer that is given, summed or already read")
        if isinstance(step, RowSum):  # A second sum would make the order depend on how rows are grouped.
            self.filled.add(buffer)
            self._closed.add(buffer)
        elif isinstance(step, Scatter):
            _require(self.has(out), "it adds to cells that have no value")
        elif out.covers and buffer not in self.filled and buffer not in self._parts:
            self.filled.add(buffer)
        else:
            cells = _cells(out, self._parts.setdefault(buffer, np.zeros(buffer.size, bool)))
            _require(not cells.any(), "it writes cells that another step has written")
            cells[...] = True

    def _scan(self, step: Scan) -> None:
        """The first turns show what a state starts from, and that it is handed on."""
        written = {}
        for buffer in {operation.out.buffer for operation in step.body} - self.filled:
            written[buffer] = (
                self._parts[buffer].copy() if buffer in self._parts else np.zeros(buffer.size, bool)
            )
        for operation in (each for turn in range(min(step.turns, 3)) for each in step.turn(turn)):
            for view in operation.operands:
                is_ready = view.buffer not in written or bool(_cells(view, written[view.buffer]).all())
                _require(is_ready, "a turn reads cells that only a later turn writes")
            if operation.out.buffer in written:
                _cells(operation.out, written[operation.out.buffer])[...] = True
        for operation in step.body:
            self._write(operation)
        for operation in step.body:
            self._read(operation)


def _cells(view: View, marks: Array) -> Array:
    return view.without_repeats().array(marks)
