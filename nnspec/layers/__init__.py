"""Layers. Each kind is one file in `kinds`, named after its `type`, and is imported when a spec uses it."""

import importlib
from functools import cache
from pathlib import Path

from nnspec.layers.layer import Layer


@cache
def kind_names() -> tuple[str, ...]:
    return tuple(sorted(file.stem for file in Path(__file__).with_name("kinds").glob("[a-z]*.py")))


@cache
def kind(name: str) -> type[Layer]:
    """The class of a `type`: `max_pool` is `MaxPool` in `kinds/max_pool.py`."""
    module = importlib.import_module(f"{__name__}.kinds.{name}")
    found: type[Layer] = getattr(module, name.title().replace("_", ""))
    return found
