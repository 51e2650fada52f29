"""From a float network and some of its rows to one with integers between its ends."""

from nnspec.quantizing.quantizer import quantize

__all__ = ["quantize"]
