"""What each ONNX operator means, by family. Importing this package fills the tables in `registry`."""

from nnspec.importers.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    attending,
    constants,
    fused,
    indexing,
    linear,
    logic,
    norms,
    quantized,
    recurrent,
    reductions,
    resizing,
    scikit,
    selection,
    shapes,
    windows,
)
