"""Letting the stages of a stream overlap. Reading, parsing, computing and writing all release the GIL."""

import threading
from collections.abc import Generator, Iterator
from typing import TypeVar

T = TypeVar("T")


def has_thread() -> bool:
    """Whether the system will start another thread. Without one, polars panics."""
    try:
        threading.Thread().start()
    except RuntimeError:
        return False
    return True


def ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items and errors in the same order, made by a thread one step before they are needed.

    Closing it waits for the item in the making, so `items` must not be waiting on a pipe.
    """
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
