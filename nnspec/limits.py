"""How large input may be. Readers check a size here before they allocate for it."""

from dataclasses import dataclass

from nnspec.errors import LimitError


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str

    def check(self, count: int, subject: object) -> None:
        """Refuse `subject`, a file or a part of one, if its `count` is past the limit."""
        if count > self.most:
            amount = f"{count:,}" if count < 10**18 else "too many"
            raise LimitError(f"{subject}: {amount} {self.unit}; the limit is {self.most:,}")


PARAMETERS = Limit(200_000_000, "parameters")
ROW_VALUES = Limit(100_000_000, "values a row")
WORKING_VALUES = Limit(1_000_000_000, "values at once for a row")
ROW_WORK = Limit(200_000_000_000, "operations a row")
LAYERS = Limit(20_000, "layers")
STEPS = Limit(1_000_000, "steps")
AXES = Limit(8, "axes")
NESTING = Limit(32, "levels of nesting")
FORMULA_LENGTH = Limit(10_000, "characters in a formula")
FORMULA_DEPTH = Limit(100, "levels of nesting in a formula")
TEXT_BYTES = Limit(1_000_000_000, "bytes of text")
CONFIG_BYTES = Limit(50_000_000, "bytes of JSON that describe a Keras model")
CONFIG_PARTS = Limit(1_000_000, "lists and objects in that JSON")
PACKING = Limit(100, "bytes for each packed byte")
HEADER_BYTES = Limit(20_000_000, "bytes in a .safetensors header")
ONNX_BYTES = Limit(2**31 - 1, "bytes of ONNX")
NODES = Limit(200_000, "nodes")
COMPUTED = Limit(20_000_000, "computed constants beyond four for each stored one")
ARRAY_BYTES = Limit(4_000_000_000, "bytes of arrays")
TABLE_COLUMNS = Limit(2_000_000, "columns")
LINE_BYTES = Limit(100_000_000, "bytes in one line")
SHEET_CELLS = Limit(100_000_000, "cells in a sheet")
