"""Going through a dump name by name, and deciding which layer each difference is to be laid at."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnspec.arrays import index_text
from nnspec.checks.compare.diagnosis import Detective, Diagnosis, Guess
from nnspec.checks.compare.judge import Judge, Miss, distance
from nnspec.checks.compare.mistakes import Mistake, applied, backward_mistakes, forward_mistakes
from nnspec.checks.compare.plan import ROW_LOSS, Plan
from nnspec.checks.compare.precision import Values
from nnspec.checks.compare.report import Finding
from nnspec.compiler.programs import ROW_COUNT
from nnspec.errors import InputError
from nnspec.ir.memory import Buffer
from nnspec.ir.steps import Program


class Inquiry:
    def __init__(
        self, plan: Plan, values: Mapping[str, Values], judge: Judge, rows: int, diagnoses: bool
    ) -> None:
        self._plan, self._values, self._judge = plan, values, judge
        self._detective, self._rows = Detective(judge), rows
        self._diagnoses = diagnoses
        self._known: dict[Buffer, str] = {}
        self._mistakes: defaultdict[str, list[Mistake]] = defaultdict(list)
        self.failed: set[str] = set()
        self._doubtful_steps: dict[int, str] = {}
        """The steps of which one is wrong in an unknown way, with the name that showed it."""
        self._doubtful_layers: dict[str, str] = {}
        self._differences: dict[str, float] = {}
        self._witnesses: dict[str, str] = {}
        """For a layer whose own values are not dumped, the later name that clears it."""
        self._hidden: dict[str, str] = {}
        """For a layer whose mistakes no value would show, the first name that agrees all the same."""
        self._doubts: dict[str, str] = {}
        self.findings: list[Finding] = []
        self.checked: list[str] = []
        self.obstacles: list[str] = []
        """Why some names could not be checked."""

    @property
    def unknowns(self) -> int:
        return sum(finding.cause == "unknown" for finding in self.findings)

    def go_through(self, names: Iterable[str]) -> None:
        """Check those of the names that are dumped, in their order."""
        given = [name for name in ("input", "target", ROW_COUNT) if name in self._values]
        for name in given:
            self._trust(name)
        for name in names:
            if name in self._values and name not in given:
                self._check(name)

    def _trust(self, name: str) -> None:
        """Replay what follows from the port's own values under this name."""
        self._known[self._plan.views[name].buffer] = name

    def _check(self, name: str) -> None:
        plan = self._plan
        program = plan.program(name, self._known)
        forward = plan.layers(program)
        layers = plan.backward_layers(name, self._values) if name.endswith(".grad") else forward
        known = tuple(mistake for layer in forward for mistake in self._mistakes.get(layer, ()))
        if missing := [source for source in program.inputs if source not in self._values]:
            reason = f"{_shown(name)} needs the {missing[0]}; dump it, or give --{missing[0]}"
            if not np.isfinite(self._values[name].array).all():
                raise InputError(f"{_shown(name)} holds NaN or infinity; to find out why, {reason}")
            self._pass_over(layers, reason)
        elif not len(rows := self._judge.finite_rows(program)):
            self._pass_over(layers, f"the values before {name} are not finite")
        else:
            miss, difference, is_telling = self._judge.verdict(applied(program, known), rows)
            if miss and not self._holds_without_failed(name, program, difference):
                self.failed.add(name)
                self.checked.append(name)
                self._blame(name, program, layers, known, miss)
            elif miss or is_telling:
                self.checked.append(name)
                self._clear(name, applied(program, known), layers, 0.0 if miss else difference)
            else:
                self._pass_over(
                    layers, f"rounding alone could hide a mistake in {name}; dump more digits or layers"
                )
        self._trust(name)

    def _holds_without_failed(self, name: str, program: Program, difference: float) -> bool:
        """Whether it is right after all, because a wrong value before it was only printed wrong."""
        if self.failed.isdisjoint(program.inputs):
            return False
        longer = self._plan.program(name, self._known, without=self.failed.intersection(program.inputs))
        if any(source not in self._values for source in longer.inputs):
            return False
        if not len(rows := self._judge.finite_rows(longer)):
            return False
        verdict = self._judge.verdict(longer, rows)
        # The longer way has the looser bound, so it counts only if it fits far better.
        return not verdict.miss and verdict.is_telling and verdict.difference < 0.1 * difference

    def _pass_over(self, layers: Sequence[str], reason: str) -> None:
        self.obstacles.append(reason)
        for layer in layers:
            if layer == layers[-1] or not self._agreement(layer):
                self._doubts.setdefault(layer, f"not checked: {reason}")

    def _clear(self, name: str, program: Program, layers: Sequence[str], difference: float) -> None:
        self._witness(name, program, layers)
        if layers[-1] not in self._hidden:
            self._differences[layers[-1]] = max(difference, self._differences.get(layers[-1], 0.0))

    def _witness(self, name: str, program: Program, layers: Sequence[str]) -> None:
        """Clear those of the layers whose mistakes would show in the values that `program` reproduces."""
        sites = {layer: found for layer, found in self._plan.sites(program).items() if layer in layers}
        hidden = set(self._detective.hidden(program, sites))
        for layer in layers:
            if layer not in hidden:
                self._witnesses.setdefault(layer, name)
                self._hidden.pop(layer, None)
            elif layer not in self._witnesses:
                self._hidden.setdefault(layer, name)

    def _blame(self, name: str, program: Program, layers: Sequence[str], known: Guess, miss: Miss) -> None:
        is_forward = name != ROW_LOSS and name != "loss" and not name.endswith(".grad")
        if is_forward:
            earlier = [self._doubtful_steps.get(id(step)) for step in program.steps]
        else:
            # A port takes its loss from its own output, and its gradients through its own mistakes.
            last = [self._plan.graph.nodes[-1].name] if "loss" in layers else []
            earlier = [self._doubtful_layers.get(n) for n in (*layers, *self._plan.layers(program), *last)]
        cause = next(filter(None, earlier), None)
        catalogue = backward_mistakes if name.endswith(".grad") else forward_mistakes
        diagnosis = None
        if self._diagnoses and (is_forward or not cause):
            mistakes = catalogue(self._plan, program, layers)
            diagnosis = self._detective.diagnose(program, known, mistakes, self._plan.sites(program), miss)
        facts = self._worst(name, miss)
        if diagnosis and diagnosis.mistakes:
            self._witness(name, applied(program, known + diagnosis.mistakes), layers)
            self._name_mistakes(name, diagnosis, facts)
        elif cause:
            self._pass_over(layers, f"{_shown(name)} depends on the mistake that {_shown(cause)} shows")
        else:
            self._doubtful_steps |= dict.fromkeys(map(id, program.steps), name)
            self._doubtful_layers |= dict.fromkeys(layers, name)
            self._name_unknown(name, layers, miss, facts, is_weak=diagnosis is not None)

    def _name_mistakes(self, name: str, found: Diagnosis, facts: dict[str, Any]) -> None:
        others = [", ".join(f"{m.layer}: {m.detail}" for m in guess[:3]) for guess in found.alternatives]
        for mistake in found.mistakes:
            self._mistakes[mistake.layer].append(mistake)
            self._doubtful_layers.setdefault(mistake.layer, name)
            extra = {**facts, **mistake.facts} | ({"alternatives": others} if others else {})
            hint = f" (or, on these rows, {others[0].removeprefix(f'{mistake.layer}: ')})" if others else ""
            self.findings.append(Finding(mistake.layer, mistake.cause, mistake.detail + hint, extra))

    def _name_unknown(
        self, name: str, layers: Sequence[str], miss: Miss, facts: dict[str, Any], is_weak: bool
    ) -> None:
        detail = worst_text(facts) + _pattern(miss, self._rows)
        if is_weak:
            detail += "; not enough evidence for a cause, as many mistakes would give these values"
        if len(layers) > 1:
            span = " or ".join(layers) if len(layers) < 4 else f"one of {layers[0]} to {layers[-1]}"
            detail += f"; the mistake is in {span}, so dump the values between"
        elif is_weak:
            detail += "; dump more rows or digits"
        for layer in layers[:-1]:
            self._doubts[layer] = f"not cleared: the mistake that {_shown(name)} shows may be here"
        self.findings.append(Finding(layers[-1], "unknown", detail, facts | {"suspects": list(layers)}))

    def _worst(self, name: str, miss: Miss) -> dict[str, Any]:
        view = self._plan.views[name]
        return worst(_shown(name), miss, view.shape, has_rows=not view.buffer.shared)

    def lines(self) -> dict[str, str]:
        found: defaultdict[str, list[str]] = defaultdict(list)
        for finding in self.findings:
            found[finding.layer].append(str(finding))
        seen = {*found, *self._doubts, *self._witnesses, *self._differences}
        layers = [n for n in ("input", *self._plan.nodes, "loss") if n in self._plan.nodes or n in seen]
        return {layer: "; ".join(found[layer]) or self._line(layer) for layer in layers}

    def unchecked(self) -> list[str]:
        """The layers in which a mistake could have gone unseen."""
        seen = {*self._differences, *self._witnesses, *(finding.layer for finding in self.findings)}
        return list(self._doubts | dict.fromkeys(name for name in self._plan.nodes if name not in seen))

    def _line(self, layer: str) -> str:
        if line := "; ".join(filter(None, (self._agreement(layer), self._doubts.get(layer)))):
            return line
        if layer in self._hidden:
            reason = f"{_shown(self._hidden[layer])} is too saturated or coarse to show a mistake here"
            return f"not checked: {reason}; dump more rows, digits or layers"
        return "not in the dump"

    def _agreement(self, layer: str) -> str:
        if (difference := self._differences.get(layer)) is not None:
            return f"ok, within {difference:.2g}" if difference else "ok"
        return f"ok, as far as {_shown(self._witnesses[layer])} shows" if layer in self._witnesses else ""


def _pattern(miss: Miss, rows: int) -> str:
    """What the wrong values of a row have in common, where that is a clue."""
    port, expected, allowed = (values[miss.wrong] for values in (miss.port, miss.expected, miss.allowed))
    largest = np.abs(expected).argmax()
    ratio, shift = port[largest] / expected[largest], port[0] - expected[0]
    is_scaled = (np.abs(port - ratio * expected) <= 2 * (1 + abs(ratio)) * allowed.max()).all()
    if is_scaled and ratio and abs(ratio - 1) > 0.01:
        if rows > 1 and abs(ratio - rows) < 1e-3 * rows:
            return f"; that is {rows:,} times too much, like a sum over the rows in place of their mean"
        if len(np.unique(expected)) > 1 and 100 * allowed.max() < abs(port - expected).max():
            return f"; the wrong values of that row are all {ratio:.3g} times the right ones"
    if (share := np.max(distance(port, expected) / np.fmax(1, np.abs(expected)))) < 1e-4:
        enough = 10 ** np.ceil(np.log10(2 * share))
        return f"; if the port approximates on purpose, try --tolerance {enough:g}"
    if len(port) > 1 and np.ptp(port - expected) <= 2 * allowed.max() < 0.01 * abs(shift):
        return f"; the wrong values of that row are all off by {shift:+.3g}"
    return ""


def worst(name: str, miss: Miss, shape: tuple[int, ...], has_rows: bool = True) -> dict[str, Any]:
    cell = miss.cell
    index = [int(position) for position in np.unravel_index(cell, shape)]
    if has_rows:
        index.insert(0, miss.row)
    numbers = {"port": miss.port[cell], "expected": miss.expected[cell], "allowed": miss.allowed[cell]}
    return {"name": name, "index": index} | {key: float(number) for key, number in numbers.items()}


def worst_text(facts: Mapping[str, Any]) -> str:
    port, expected = facts["port"], facts["expected"]
    digits = next((n for n in range(6, 17) if f"{port:.{n - 2}g}" != f"{expected:.{n - 2}g}"), 17)
    place = facts["name"] + index_text(tuple(facts["index"]))
    return f"{place} is {port:.{digits}g}, but should be {expected:.{digits}g} ± {facts['allowed']:.1g}"


def _shown(name: str) -> str:
    return "loss" if name == ROW_LOSS else name
