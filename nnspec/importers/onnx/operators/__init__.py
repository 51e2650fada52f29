"""What each ONNX operator means, by family. Importing this package fills the tables in `registry`."""

from nnspec.importers.onnx.operators import (
    activations,
    arithmetic,
    classes,
    constants,
    linear,
    norms,
    selection,
    shapes,
    upsampling,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "classes",
    "constants",
    "linear",
    "norms",
    "selection",
    "shapes",
    "upsampling",
    "windows",
]
