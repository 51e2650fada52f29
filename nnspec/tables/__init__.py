"""Users' rows in, results out. Nothing here knows of networks: a `Wanted` describes the rows to read."""

from nnspec.tables.reader import Feed, Reader, read_rows
from nnspec.tables.request import Options, Wanted
from nnspec.tables.rows import Rows

__all__ = ["Feed", "Options", "Reader", "Rows", "Wanted", "read_rows"]
