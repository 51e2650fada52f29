"""Writing a formula as instructions on vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnspec.backends.native.code import Code, Operand, Vector
from nnspec.backends.native.integers import INT32, Integer, Integers, Span
from nnspec.numerics.expression import Value
from nnspec.numerics.formula import Formula
from nnspec.typing import DType

Held = str | Integer
"""A formula's value: a register or a literal, of whichever kind."""

# No instruction carries a fast-math flag, so LLVM may neither fuse nor reorder them.
_REAL = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_TESTS = {"less": "olt", "less_equal": "ole", "greater": "ogt", "greater_equal": "oge", "equal": "oeq"}
_BITS = {"subtract": "sub", "multiply": "mul", "shift_left": "shl", "shift_right": "lshr"}


class Formulas:
    def __init__(self, code: Code, vector: Vector) -> None:
        """`vector` is that of the reals."""
        self._code, self._vector, self._integers = code, vector, Integers(code, vector.lanes)

    def read(self, dtype: DType, span: Span | None, pointer: str, stride: Operand = 1) -> Held:
        """Stored values as a formula has them. Integers have a `span`."""
        loaded = self._code.load(stored := self._vector.holding(dtype), pointer, stride)
        if span and dtype.itemsize < 4:
            widen = "zext" if dtype.kind == "u" else "sext"
            loaded = self._code(f"{widen} {stored} {loaded} to {self._integers.type(32)}")
        return Integer(loaded, span) if span else loaded

    def stored(self, value: Held, dtype: DType) -> str:
        """As a vector of this dtype."""
        return self._integers.cast(value, 8 * dtype.itemsize) if isinstance(value, Integer) else value

    def apply(self, formula: Formula, arguments: Sequence[Held]) -> Any:
        return formula.replay(np.dtype(f"f{self._vector.itemsize}"), arguments, self._operation)

    def _operation(self, node: Value, operands: list[Any]) -> Any:
        if node.operation == "call":
            return self.apply(node.detail, operands)
        if node.kind == "integer" or any(isinstance(operand, Integer) for operand in operands):
            return self._with_integers(node, operands)
        if node.operation == "constant":
            return self._vector.constant(node.detail, node.kind)
        code, vector, operation = self._code, self._vector, node.operation
        typed = [f"{vector.of(own.kind)} {name}" for own, name in zip(node.operands, operands, strict=True)]
        match operation:
            case "where":
                return code(f"select {', '.join(typed)}")
            case "negate":
                return code(f"fneg {typed[0]}")
            case "is_nan":
                return code(f"fcmp uno {typed[0]}, {operands[0]}")
            case "to_bits" | "from_bits":
                return code(f"bitcast {typed[0]} to {vector.of(node.kind)}")
            case "abs" | "sqrt":
                name = f"{'fabs' if operation == 'abs' else 'sqrt'}.v{vector.lanes}f{8 * vector.itemsize}"
                return code.intrinsic(vector, name, (vector, operands[0]))
        if operation in _TESTS:
            return code(f"fcmp {_TESTS[operation]} {typed[0]}, {operands[1]}")
        instruction = _REAL[operation] if node.kind == "real" else _BITS.get(operation, operation)
        return code(f"{instruction} {typed[0]}, {operands[1]}")

    def _with_integers(self, node: Value, operands: list[Any]) -> Held:
        code, vector, integers = self._code, self._vector, self._integers
        match node.operation:
            case "constant":
                return Integer.literal(int(node.detail))
            case "where":
                return integers.where(*operands)
            case "to_integer":
                return Integer(code(f"fptosi {vector} {operands[0]} to {integers.type(32)}"), INT32)
            case "to_real":
                return integers.to_real(operands[0], vector)
        return integers.operation(node.operation, *operands)
