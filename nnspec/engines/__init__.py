"""Running programs. There are two engines with the same bits; a `Runner` picks the one that is quicker."""

from nnspec.engines.ieee import require_ieee_mode
from nnspec.engines.runner import Runner, Settings

__all__ = ["Runner", "Settings", "require_ieee_mode"]
