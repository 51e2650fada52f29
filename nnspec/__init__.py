"""Neural networks as readable files that give the same bits on every machine."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnspec.api import Network as Network
    from nnspec.api import from_sklearn as from_sklearn
    from nnspec.api import from_torch as from_torch
    from nnspec.api import load as load
    from nnspec.api import loads as loads
    from nnspec.api import trace_torch as trace_torch
    from nnspec.errors import FileError as FileError
    from nnspec.errors import InputError as InputError
    from nnspec.errors import LimitError as LimitError
    from nnspec.errors import NnspecError as NnspecError
    from nnspec.errors import NnspecWarning as NnspecWarning
    from nnspec.errors import SpecError as SpecError
    from nnspec.spec import ModelSpec as ModelSpec
    from nnspec.trace import Trace as Trace

__version__ = "2.0.0"

# Names load on first use, so that `nnspec --help` imports neither NumPy nor pydantic.
_HOMES = {
    "api": ("Network", "from_sklearn", "from_torch", "load", "loads", "trace_torch"),
    "errors": ("FileError", "InputError", "LimitError", "NnspecError", "NnspecWarning", "SpecError"),
    "spec": ("ModelSpec",),
    "trace": ("Trace",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = found = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
