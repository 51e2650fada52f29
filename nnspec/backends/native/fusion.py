"""Joining steps whose values nothing else needs, so that those stay in registers. The bits do not change."""

from collections import Counter
from functools import cache
from typing import NamedTuple

from nnspec.ir.memory import Buffer
from nnspec.ir.program import Program
from nnspec.ir.steps import Dot, Map, Step, operations
from nnspec.numerics.formula import Formula
from nnspec.typing import DType

_CHEAP = 3
"""So many operations may follow each sum of a block. More would take long to compile, and gain little."""


class Finished(NamedTuple):
    """A `Dot` whose every result goes through a formula of one argument."""

    dot: Dot
    formula: Formula


def fused(program: Program) -> list[Step | Finished]:
    uses: Counter[Buffer] = Counter(
        view.buffer for step in operations(program.steps) for view in (step.out, *step.operands)
    )
    uses.update(view.buffer for view in program.outputs.values())
    steps: list[Step | Finished | None] = list(program.steps)
    for index, (dot, then) in enumerate(zip(program.steps, program.steps[1:], strict=False)):
        if not (isinstance(dot, Dot) and isinstance(then, Map) and _is_cheap(then.formula, program.dtype)):
            continue
        (read,), out = then.operands, then.out
        if read.buffer is dot.out.buffer and uses[read.buffer] == 2 and read.is_whole and out.is_whole:
            steps[index : index + 2] = None, Finished(dot._replace(out=dot.out.on(out.buffer)), then.formula)
    return [step for step in steps if step]


@cache
def _is_cheap(formula: Formula, dtype: DType) -> bool:
    return formula.kinds == ("real",) and formula.operations(dtype) <= _CHEAP
