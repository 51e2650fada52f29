"""The plain Python of docs/functions.md, made to run in either dtype."""

import operator
import re
from functools import cache
from pathlib import Path

import numpy as np


def in_float32(operation):
    def forward(self, other):
        return Single(operation(float(self), float(Single(other))))

    return forward, lambda self, other: forward(Single(other), self)


class Single(float):
    """A float32. For these four operations, rounding the float64 result gives the correctly rounded one."""

    def __new__(cls, number):
        return super().__new__(cls, np.float32(number))

    __add__, __radd__ = in_float32(operator.add)
    __sub__, __rsub__ = in_float32(operator.sub)
    __mul__, __rmul__ = in_float32(operator.mul)
    __truediv__, __rtruediv__ = in_float32(operator.truediv)

    def __neg__(self):
        return Single(-float(self))

    def __abs__(self):
        return Single(abs(float(self)))


@cache
def definitions(dtype="float64"):
    text = (Path(__file__).parents[2] / "docs" / "functions.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    names.update(WIDTH=np.finfo(dtype).bits, real=Single if dtype == "float32" else float)
    return names
