"""What each ONNX operator means, by family. Importing this package fills the tables in `registry`."""

from nnspec.importers.onnx.operators import (
    activations,
    arithmetic,
    constants,
    fused,
    indexing,
    linear,
    logic,
    norms,
    reductions,
    resizing,
    scikit,
    selection,
    shapes,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "constants",
    "fused",
    "indexing",
    "linear",
    "logic",
    "norms",
    "reductions",
    "resizing",
    "scikit",
    "selection",
    "shapes",
    "windows",
]
