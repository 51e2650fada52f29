"""Going through a dump name by name, and deciding which layer each difference is to be laid at."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnspec.checks.compare.diagnosis import Diagnoser
from nnspec.checks.compare.entries import shown
from nnspec.checks.compare.failure import Failure
from nnspec.checks.compare.judge import Judge, Mismatch
from nnspec.checks.compare.mistakes import mistakes
from nnspec.checks.compare.mutations import Mutation, mutated
from nnspec.checks.compare.precision import Values
from nnspec.checks.compare.proof import hidden
from nnspec.checks.compare.report import ROUNDING_RULE, UNKNOWN, Finding
from nnspec.checks.compare.slicing import Slicer, forward_layers
from nnspec.checks.compare.standing import Standing
from nnspec.checks.compare.trials import Guess
from nnspec.errors import InputError
from nnspec.ir.memory import Buffer
from nnspec.ir.names import LOSS
from nnspec.ir.program import Program
from nnspec.ir.steps import Operation, operations
from nnspec.typing import Array


class Localizer:
    def __init__(self, slicer: Slicer, values: Mapping[str, Values], judge: Judge, diagnoses: bool) -> None:
        self._slicer, self._values, self._judge = slicer, values, judge
        self._diagnoser, self._diagnoses = Diagnoser(judge), diagnoses
        dumped = (slicer.entries[name] for name in values if name in slicer.entries)
        self._with_gradients = {
            slicer.views[entry.gradient_of].buffer for entry in dumped if entry.gradient_of
        }
        self._dumped = [name for name in slicer.entries if name in values and not values[name].is_given]
        self._known: dict[Buffer, str] = {}
        self._mutations: defaultdict[str, list[Mutation]] = defaultdict(list)
        self._open: dict[str, list[Guess]] = {}
        """For a wrong name, the guesses that all values so far allow. The first is the one in `_mutations`."""
        self._facts: dict[str, dict[str, Any]] = {}
        self.failed: set[str] = set()
        self._doubtful_steps: dict[Operation, str] = {}
        """The steps of which one is wrong in an unknown way, with the name that showed it."""
        self._doubtful_layers: dict[str, str] = {}
        self.standing = Standing(slicer)
        self._passed_back: set[str] = set()
        """The layers through which a gradient has come back right, as that of an earlier parameter shows."""
        self.findings: list[Finding] = []
        self.checked: list[str] = []
        self.obstacles: list[str] = []
        """Why some names could not be checked."""

    @property
    def unknowns(self) -> int:
        return sum(finding.cause == UNKNOWN for finding in self.findings)

    def run(self, most_failures: float) -> None:
        """Check each dumped name in turn, until more than so many have failed."""
        for name in (name for name, values in self._values.items() if values.is_given):
            self._trust(name)
        for name in self._dumped:
            if len(self.failed) <= most_failures:
                self._check(name)
        self.findings[:0] = (found for name in self._open for found in self._named(name))

    def _trust(self, name: str) -> None:
        """Replay what follows from the port's own values under this name."""
        self._known[self._slicer.views[name].buffer] = name

    def _check(self, name: str) -> None:
        slicer, entry = self._slicer, self._slicer.entries[name]
        program = slicer.slice(name, self._known)
        layers = forward = forward_layers(program)
        if entry.gradient_of:
            layers = slicer.backward_layers(entry.gradient_of, self._with_gradients)
            layers = [layer for layer in layers[:-1] if layer not in self._passed_back] + layers[-1:]
        if missing := [source for source in program.inputs if source not in self._values]:
            reason = (
                f"{shown(name)} needs the {missing[0]}; dump it, or give --{slicer.entries[missing[0]].kind}"
            )
            if not np.isfinite(self._values[name].array).all():
                raise InputError(f"{shown(name)} holds NaN or infinity; to find out why, {reason}")
            self._pass_over(layers, reason)
        elif not len(rows := self._judge.finite_rows(program)):
            self._pass_over(layers, f"the values before {name} are not finite")
        else:
            self._rule_out(program, forward, rows)
            known = self._made_in(forward)
            mismatch, difference, is_telling, _ = self._judge.verdict(
                mutated(program, known), rows, is_guess=not self._diagnoses
            )
            if mismatch and not self._holds_without_failed(name, program, difference):
                self.failed.add(name)
                self.checked.append(name)
                self._blame(name, program, layers, known, mismatch)
            elif mismatch or is_telling:
                self.checked.append(name)
                if entry.kind != "output":  # It only repeats its layer's value, which is dumped too.
                    self._clear(name, mutated(program, known), layers, 0.0 if mismatch else difference)
            else:
                if layers[-1] in self.standing.differences:  # All but its activation has been checked.
                    self.checked.append(name)
                self._pass_over(
                    layers, f"rounding alone could hide a mistake in {name}; dump more digits or layers"
                )
        self._trust(name)

    def _made_in(self, layers: Sequence[str]) -> Guess:
        return tuple(mutation for layer in layers for mutation in self._mutations.get(layer, ()))

    def _rule_out(self, program: Program, layers: Sequence[str], rows: Array) -> None:
        """Of the guesses that earlier values left open, keep those that give these values too, if any does."""
        for name, guesses in self._open.items():
            if len(guesses) == 1 or not any(mutation.layer in layers for mutation in guesses[0]):
                continue
            rest = tuple(mutation for mutation in self._made_in(layers) if mutation not in guesses[0])
            verdicts = (self._judge.verdict(mutated(program, rest + guess), rows) for guess in guesses)
            if left := [guess for guess, found in zip(guesses, verdicts, strict=True) if not found.mismatch]:
                for mutation in guesses[0]:
                    self._mutations[mutation.layer].remove(mutation)
                self._assume(name, left)

    def _assume(self, name: str, guesses: list[Guess]) -> None:
        self._open[name] = guesses
        for mutation in guesses[0]:
            self._mutations[mutation.layer].append(mutation)
            self._doubtful_layers.setdefault(mutation.layer, name)

    def _holds_without_failed(self, name: str, program: Program, difference: float) -> bool:
        """Whether it is right after all, because a wrong value before it was only printed wrong."""
        if self.failed.isdisjoint(program.inputs):
            return False
        longer = self._slicer.slice(name, self._known, without=self.failed.intersection(program.inputs))
        if any(source not in self._values for source in longer.inputs):
            return False
        if not len(rows := self._judge.finite_rows(longer)):
            return False
        verdict = self._judge.verdict(longer, rows)
        # The longer way has the looser bound, so it counts only if it fits far better.
        return not verdict.mismatch and verdict.is_telling and verdict.difference < 0.1 * difference

    def _pass_over(self, layers: Sequence[str], reason: str) -> None:
        self.obstacles.append(reason)
        self.standing.pass_over(layers, reason)

    def _clear(self, name: str, program: Program, layers: Sequence[str], difference: float) -> None:
        self._witness(name, program, layers)
        if self._slicer.entries[name].kind == "parameter":
            passed = {layer for layer in layers[:-1] if self._slicer.has_one_way_back(layer)}
            self._passed_back |= passed - self.standing.hidden.keys()
        self.standing.agree(layers[-1], difference)

    def _witness(self, name: str, program: Program, layers: Sequence[str]) -> None:
        """Clear those of the layers whose mistakes would show in the values that `program` reproduces."""
        sites = {layer: found for layer, found in self._slicer.sites(program).items() if layer in layers}
        self.standing.witness(name, layers, set(hidden(self._judge, program, sites)))

    def _blame(
        self, name: str, program: Program, layers: Sequence[str], known: Guess, mismatch: Mismatch
    ) -> None:
        slicer, entry = self._slicer, self._slicer.entries[name]
        if entry.needs_loss:
            # A port takes its loss from its own outputs, and its gradients through its own mistakes.
            scored = [output.layer for output in slicer.outputs if output.loss and LOSS in layers]
            earlier = [self._doubtful_layers.get(n) for n in (*layers, *forward_layers(program), *scored)]
        else:
            earlier = [self._doubtful_steps.get(step) for step in operations(program.steps)]
        cause, diagnosis = next(filter(None, earlier), None), None
        context = (slicer, self._judge, self._values, self._known)
        failure = Failure(name, mutated(program, known), layers, mismatch, *context)
        if self._diagnoses:
            failure.refuse_cut_off()
        if isinstance(found := failure.in_half_precision() if self._diagnoses else failure, Finding):
            self._name_described(failure, program, found)
            return
        if self._diagnoses and not (entry.needs_loss and cause):
            diagnoser = self._diagnoser if found is failure else Diagnoser(found.judge)
            catalogue = mistakes(slicer, found.judge, program, layers)
            diagnosis = diagnoser.diagnose(program, known, catalogue, slicer.sites(program), found.mismatch)
        if diagnosis and diagnosis.mutations:
            self._facts[name] = failure.facts
            self._assume(name, [diagnosis.mutations, *diagnosis.alternatives])
            if any(mutation.cause == ROUNDING_RULE for mutation in diagnosis.mutations):
                # A port rounds all its layers in one way, and most differences of 1 are lost further on.
                self.standing.doubt(name, layers, but={mutation.layer for mutation in diagnosis.mutations})
            else:
                self._witness(name, mutated(program, known + diagnosis.mutations), layers)
        elif cause:
            self._pass_over(layers, f"{shown(name)} depends on the mistake that {shown(cause)} shows")
        else:
            finding = failure.described(diagnosis) if self._diagnoses else failure.finding(UNKNOWN, "")
            self._name_described(failure, program, finding)

    def _named(self, name: str) -> Iterator[Finding]:
        first, *rest = self._open[name]
        rivals = (guess for guess in rest if {m.detail for m in guess} != {m.detail for m in first})
        others = [", ".join(f"{m.layer}: {m.detail}" for m in guess[:3]) for guess in rivals]
        for mutation in first:
            facts = {**self._facts[name], **mutation.facts} | ({"alternatives": others} if others else {})
            other = others and others[0].removeprefix(f"{mutation.layer}: ")
            hint = f" (or, as far as the dump shows, {other})" if other else ""
            yield Finding(mutation.layer, mutation.cause, mutation.detail + hint, facts)

    def _name_described(self, failure: Failure, program: Program, finding: Finding) -> None:
        """For a mistake that cannot be replayed, and that any of the layers may hold."""
        self._doubtful_steps |= dict.fromkeys(operations(program.steps), failure.name)
        self._doubtful_layers |= dict.fromkeys(failure.layers, failure.name)
        self.standing.doubt(failure.name, failure.layers, but={finding.layer})
        self.findings.append(finding)
