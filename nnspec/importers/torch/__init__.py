"""A PyTorch module as it computes after `eval()`, read by running it and watching its operators."""

import sys
from typing import Any

from nnspec.errors import InputError


def require_module(module: Any) -> None:
    """Call this before importing the rest of the package, which needs PyTorch."""
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(f"this takes a torch.nn.Module, not {type(module).__name__}")
