"""polars, imported so that it neither panics for want of a thread nor keeps Ctrl-C from being heard."""

import signal
import sys

from nnspec.errors import NnspecError
from nnspec.tables.threads import has_thread

if not has_thread():
    raise NnspecError("Parquet needs threads, but the system will not start another; raise its limit on them")

import polars as pl

__all__ = ["pl"]

if sys.platform != "win32":
    # polars has put in a handler after which the system resumes a wait on a pipe, so Python's never gets its turn.
    signal.siginterrupt(signal.SIGINT, True)
