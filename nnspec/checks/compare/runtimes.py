"""Whose rounding a port of an integer network follows, where that is not the spec's."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from nnspec.checks.compare.localization import Localizer
from nnspec.checks.compare.mistakes.integers import rounds_as
from nnspec.checks.compare.report import ROUNDING_RULE, UNKNOWN, Finding
from nnspec.errors import SpecError
from nnspec.layers.integers.fields import ROUNDINGS
from nnspec.network import BaseNetwork


def with_roundings(
    own: Localizer, network: BaseNetwork, localize: Callable[[float, BaseNetwork], Localizer]
) -> list[Finding]:
    """The findings, with the option that would mend them. Runtimes agree in some layers, so it takes the whole dump."""
    spec, best, failed = network.spec, "", own.failed
    if network.names.scalings and any(finding.cause in (ROUNDING_RULE, UNKNOWN) for finding in own.findings):
        for rounding in (other for other in ROUNDINGS if other != spec.rounding):
            with suppress(SpecError):
                other = network.derive(spec.replace(rounding=rounding, record=None))
                other = other.sized(end.shape for end in network.names.inputs)
                left = localize(len(failed) - 1, other).failed
                best, failed = (rounding, left) if len(left) < len(failed) else (best, failed)

    def advised(finding: Finding) -> Finding:
        if not best or finding.facts["name"] in failed:
            return finding
        facts, advice = {**finding.facts, "rounding": best}, f"it agrees with --rounding {best}"
        detail = rounds_as(best, spec.rounding) if finding.cause == ROUNDING_RULE else finding.detail
        facts.pop("alternatives", None)
        return replace(finding, detail=f"{detail}; {advice}", facts=facts)

    return list(map(advised, own.findings))
