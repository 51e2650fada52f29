"""What each ONNX operator means, by family. Importing this package fills the tables in `registry`."""

from nnspec.importers.onnx.operators import (
    activations,
    arithmetic,
    attending,
    constants,
    fused,
    indexing,
    linear,
    logic,
    norms,
    recurrent,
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
    "attending",
    "constants",
    "fused",
    "indexing",
    "linear",
    "logic",
    "norms",
    "recurrent",
    "reductions",
    "resizing",
    "scikit",
    "selection",
    "shapes",
    "windows",
]
