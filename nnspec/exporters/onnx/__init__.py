"""A network as an ONNX graph whose values have the names of a trace."""

from nnspec.errors import optional_module

optional_module("onnx", "onnx")
