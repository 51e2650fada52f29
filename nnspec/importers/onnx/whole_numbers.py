"""A network holds integers and booleans as floats. That is exact while they are known to stay small."""

import math
from dataclasses import replace

import numpy as np

from nnspec.errors import spec_error
from nnspec.importers.onnx.values import Flow, Operand
from nnspec.ir.check import exact_integers
from nnspec.typing import DType


def is_whole(x: Operand) -> bool:
    return x.dtype.kind in "iub"


def reach(x: Operand) -> float:
    """A bound on the magnitude of its integers."""
    if not is_whole(x):
        return math.inf
    if not isinstance(x, Flow):
        return max(-float(x.min(initial=0)), float(x.max(initial=0)))
    return 1 if x.dtype == bool else min(x.reach, max(-np.iinfo(x.dtype).min, np.iinfo(x.dtype).max))


def bounded(x: Flow, most: float, floats: DType) -> Flow:
    """The result of arithmetic, whose integers must neither wrap round in the file nor be rounded here."""
    if not is_whole(x):
        return x
    if x.dtype == bool or most > np.iinfo(x.dtype).max:
        raise spec_error(f"it computes in {x.dtype} with values that may overflow; cast to float32 before it")
    require_exact(most, floats)
    return replace(x, reach=most)


def require_exact(most: float, floats: DType) -> None:
    if most >= exact_integers(floats):
        raise spec_error(
            f"its integers may pass {exact_integers(floats):,}, where {floats} stops holding them exactly; "
            "cast to float32 before it"
        )
