"""The names of types that every part uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
FreeShape = tuple[int | None, ...]
"""`None` is a length that the rows settle."""
