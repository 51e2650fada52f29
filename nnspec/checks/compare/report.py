"""What `compare` found."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nnspec.wording import counted, display_width, escaped, first_few, left_aligned

UNKNOWN = "unknown"
"""The cause of a finding that has none."""
ROUNDING_RULE = "rounding_rule"


@dataclass(frozen=True)
class Finding:
    layer: str
    """A layer's name, or else an input's, or `loss`."""
    cause: str
    detail: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    """The worst value (`name`, `index`, `port`, `expected`, `allowed`), and what else is known of the cause."""

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """True if the dump is complete, and no mistake was found."""

    findings: Sequence[Finding]
    layers: Mapping[str, str]
    """Each layer's line of the report."""
    checked: Sequence[str]
    """The names whose values were judged."""
    unchecked: Sequence[str]
    """The layers in which a mistake could have gone unseen."""
    rows: int
    precision: str
    ignored: Sequence[str] = ()
    """Names in the dump that a trace does not have."""
    conventions: Sequence[str] = ()
    """How the dump was read, where that is not as a trace is written."""
    missing: Sequence[str] = ()
    """The required names that were not checked, for want of which the dump is incomplete."""

    def __bool__(self) -> bool:
        return not self.findings and not self.missing

    @property
    def summary(self) -> str:
        """The outcome in one line."""
        causes = first_few([f"{finding.cause} in {finding.layer}" for finding in self.findings], 6)
        outcomes = [f"{counted(len(self.findings), 'mistake')}: {causes}", *self._shortfall]
        return "; ".join(outcomes) if self.findings else self._outcome

    @property
    def _shortfall(self) -> list[str]:
        return [f"incomplete: {first_few(self.missing, 6)} not checked"] if self.missing else []

    @property
    def _outcome(self) -> str:
        if not self:
            return "; ".join([counted(len(self.findings), "mistake")] * bool(self.findings) + self._shortfall)
        if self.unchecked:
            return f"no mistake found, but {counted(len(self.unchecked), 'layer')} not checked"
        return "the port agrees"

    def __str__(self) -> str:
        width = max(map(display_width, self.layers))
        lines = [f"{left_aligned(layer, width)}  {line}" for layer, line in self.layers.items()]
        lines += [f"read {convention}" for convention in self.conventions]
        if self.ignored:
            names = first_few([escaped(name)[:40] for name in self.ignored], 8)
            lines.append(f"ignored, as no trace has them: {names}")
        rows = counted(self.rows, "row")
        return "\n".join([*lines, f"{self._outcome} ({rows}, judged {self.precision})"])

    __repr__ = __str__

    def data(self) -> dict[str, Any]:
        """What `--format json` prints. JSON has no NaN or infinity, so those are text."""
        findings = [
            {"layer": finding.layer, "cause": finding.cause, "detail": finding.detail}
            | {key: _plain(value) for key, value in finding.facts.items()}
            for finding in self.findings
        ]
        return {
            "findings": findings,
            "rows": self.rows,
            "precision": self.precision,
            "checked": list(self.checked),
            "unchecked": list(self.unchecked),
            "missing": list(self.missing),
            "ignored": list(self.ignored),
            "conventions": list(self.conventions),
            "layers": dict(self.layers),
        }


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
