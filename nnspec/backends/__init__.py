"""Running programs. There are two engines with the same bits; a `Runner` picks the one that is quicker."""

from nnspec.backends.ieee import require_ieee_mode
from nnspec.backends.runner import Runner, Settings

__all__ = ["Runner", "Settings", "require_ieee_mode"]
