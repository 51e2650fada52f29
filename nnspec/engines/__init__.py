"""Running programs. There are two engines with the same bits; a `Runner` picks the one that is quicker."""

from nnspec.engines.runner import Runner, Settings, require_ieee_mode

__all__ = ["Runner", "Settings", "require_ieee_mode"]
