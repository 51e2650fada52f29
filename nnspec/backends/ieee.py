"""The processor mode that the same bits depend on."""

from nnspec.errors import NnspecError

_SMALLEST = 5e-324
_THREE_QUARTERS_OF_AN_ULP = 0.75 * 2.0**-52


def require_ieee_mode() -> None:
    """Refuse to compute while the processor flushes subnormals to zero, or does not round to nearest."""
    nudge = _THREE_QUARTERS_OF_AN_ULP
    if _SMALLEST + _SMALLEST == 0.0 or 1.0 + nudge == 1.0 or -1.0 - nudge == -1.0:
        raise NnspecError(
            "another library has set this thread to flush subnormal numbers to zero, or to round differently, "
            "which would change the bits; undo that first, for instance with torch.set_flush_denormal(False)"
        )
