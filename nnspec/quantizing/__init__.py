"""From a float network and some of its rows to one with integers between its ends."""

from nnspec.quantizing.quantizer import quantize, require_integer_form

__all__ = ["quantize", "require_integer_form"]
