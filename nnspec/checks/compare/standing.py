"""What is known of each layer so far, and its line in the report."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from nnspec.checks.compare.entries import shown
from nnspec.checks.compare.report import Finding
from nnspec.checks.compare.slicing import Slicer
from nnspec.ir.names import LOSS


class Standing:
    def __init__(self, slicer: Slicer) -> None:
        self._slicer = slicer
        self.differences: dict[str, float] = {}
        """For a layer whose own values agree, by how much they differ at most."""
        self._witnesses: dict[str, str] = {}
        """For a layer whose own values are not dumped, the later name that clears it."""
        self.hidden: dict[str, str] = {}
        """For a layer whose mistakes no value would show, the first name that agrees all the same."""
        self._doubts: dict[str, str] = {}

    def agree(self, layer: str, difference: float) -> None:
        if layer not in self.hidden:
            self.differences[layer] = max(difference, self.differences.get(layer, 0.0))

    def witness(self, name: str, layers: Iterable[str], hidden: Container[str]) -> None:
        for layer in layers:
            if layer not in hidden:
                self._witnesses.setdefault(layer, name)
                self.hidden.pop(layer, None)
            elif layer not in self._witnesses:
                self.hidden.setdefault(layer, name)

    def pass_over(self, layers: Sequence[str], reason: str) -> None:
        for layer in layers:
            if layer == layers[-1] or not self._agreement(layer):
                self._doubts.setdefault(layer, f"not checked: {reason}")

    def doubt(self, name: str, layers: Iterable[str], but: Container[str]) -> None:
        for layer in (layer for layer in layers if layer not in but):
            self._doubts[layer] = f"not cleared: the mistake that {shown(name)} shows may be here"

    def lines(self, findings: Iterable[Finding]) -> dict[str, str]:
        found: defaultdict[str, list[str]] = defaultdict(list)
        for finding in findings:
            found[finding.layer].append(str(finding))
        seen = {*found, *self._doubts, *self._witnesses, *self.differences}
        inputs = [name for name, entry in self._slicer.entries.items() if entry.is_given]
        layers = [n for n in (*inputs, *self._slicer.nodes, LOSS) if n in self._slicer.nodes or n in seen]
        return {layer: "; ".join(found[layer]) or self._line(layer) for layer in layers}

    def unchecked(self, findings: Iterable[Finding]) -> list[str]:
        """The layers in which a mistake could have gone unseen."""
        seen = {*self.differences, *self._witnesses, *(finding.layer for finding in findings)}
        return list(self._doubts | dict.fromkeys(name for name in self._slicer.nodes if name not in seen))

    def _line(self, layer: str) -> str:
        if line := "; ".join(filter(None, (self._agreement(layer), self._doubts.get(layer)))):
            return line
        if layer in self.hidden:
            reason = f"{shown(self.hidden[layer])} is too saturated or coarse to show a mistake here"
            return f"not checked: {reason}; dump more rows, digits or layers"
        return "not in the dump"

    def _agreement(self, layer: str) -> str:
        if (difference := self.differences.get(layer)) is not None:
            return f"ok, within {difference:.2g}" if difference else "ok"
        return f"ok, as far as {shown(self._witnesses[layer])} shows" if layer in self._witnesses else ""
