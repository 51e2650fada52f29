"""Reading ONNX: `reader` walks a graph and drafts a spec."""

from nnspec.errors import optional_module

optional_module("onnx", "onnx")

EXPORTED_FIELDS = "nnspec"
"""The metadata key under which an export keeps, as JSON, the parts of a spec that a graph has no place for."""
