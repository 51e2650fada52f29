"""Users' rows in, results out. Nothing here knows of networks: a `Wanted` describes the rows to read."""

from nnspec.tables.reader import Reader, Rows, read_rows
from nnspec.tables.request import Options, Wanted

__all__ = ["Options", "Reader", "Rows", "Wanted", "read_rows"]
