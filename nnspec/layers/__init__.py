"""Layers. Each kind is one file in `kinds`, named after its `type`, and is imported when a spec uses it."""

import importlib
import os
from functools import cache
from pathlib import Path

from nnspec.layers.layer import Layer


@cache
def kind_names() -> tuple[str, ...]:
    files = os.scandir(Path(__file__).with_name("kinds"))
    return tuple(
        sorted(file.name[:-3] for file in files if file.name.endswith(".py") and file.name[0] != "_")
    )


@cache
def kind(name: str) -> type[Layer]:
    """The class of a `type`: `max_pool` is `MaxPool` in `kinds/max_pool.py`."""
    module = importlib.import_module(f"{__name__}.kinds.{name}")
    found: type[Layer] = getattr(module, name.title().replace("_", ""))
    return found
