"""A dumped name that is wrong, and the findings that can be made of it without replaying a mistake."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nnspec.checks.compare.descriptions import Sample, approximation, usual_factor, worst, worst_text
from nnspec.checks.compare.diagnosis import Diagnosis
from nnspec.checks.compare.entries import shown
from nnspec.checks.compare.explanation import Explainer, sampled
from nnspec.checks.compare.judge import Judge, Mismatch
from nnspec.checks.compare.precision import HALVES, Values, half_type
from nnspec.checks.compare.report import UNKNOWN, Finding
from nnspec.checks.compare.slicing import Slicer, has_integers
from nnspec.errors import InputError
from nnspec.ir.memory import Buffer
from nnspec.ir.names import LOSS
from nnspec.ir.program import Program

_HALF_ERRORS = 8
"""The errors of one layer in a 16-bit type are at most so many of its roundings, beside the values' typical size."""


@dataclass(frozen=True)
class Failure:
    name: str
    program: Program
    """With the mistakes that the port is known to make."""
    layers: Sequence[str]
    """Those that may hold this one, the nearest last."""
    mismatch: Mismatch
    slicer: Slicer
    judge: Judge
    values: Mapping[str, Values]
    known: Mapping[Buffer, str]
    """The dumped names that come before."""

    @cached_property
    def facts(self) -> dict[str, Any]:
        view = self.slicer.views[self.name]
        return worst(shown(self.name), self.mismatch, view.shape, has_rows=view.buffer.role == "row")

    def finding(self, cause: str, detail: str, **facts: Any) -> Finding:
        return Finding(self.layers[-1], cause, detail, self.facts | facts | {"suspects": list(self.layers)})

    def refuse_cut_off(self) -> None:
        """A log that ends inside a number leaves that one wrong, with the right value's first digits."""
        last, mismatch, rows = (
            self.values[self.name].last,
            self.mismatch,
            self.judge.finite_rows(self.program),
        )
        if not last or mismatch.row != rows[-1] or mismatch.wrong[:-1].any():
            return
        digits = re.sub(r"[eE].*|\D", "", last).lstrip("0")
        results = (values for values in self.values.values() if not values.is_given)
        if (
            all(usual.significant <= len(digits) for values in results for usual in values.digits)
            and "e" not in last.lower()
        ):
            return
        ends = abs(mismatch.expected[-1]) + np.array([-1, 0, 1]) * mismatch.allowed[-1]
        low, right, high = (f"{end:.17e}".replace(".", "")[: len(digits)] for end in ends)
        is_start = digits == right or (ends[0] > 0 and low <= digits <= high)
        if is_start and not (len(rows) > 1 and self.judge.verdict(self.program, rows[:-1]).mismatch):
            raise InputError(
                f"the dump seems cut off inside the last number of {shown(self.name)}, which reads {last}; "
                "if it is whole, end it with a line break"
            )

    def in_half_precision(self) -> "Failure | Finding":
        """For values of a 16-bit type: the finding that its rounding is all, or else the failure as judged in it."""
        half = not has_integers(self.program) and half_type(self.values[self.name], self.mismatch.expected)
        if not half:
            return self
        judge = self.judge.coarser(bits := HALVES[half])
        verdict = judge.verdict(self.program, judge.finite_rows(self.program))
        if verdict.mismatch:
            return replace(self, judge=judge, mismatch=verdict.mismatch)
        if verdict.size > _HALF_ERRORS * len(self.layers) ** 0.5 * 2.0**-bits:
            return self
        detail = f"the values have only the {bits} bits of {half}, whose rounding explains the errors"
        return self.finding("low_precision", detail)

    def described(self, weak: Diagnosis | None) -> Finding:
        """`weak` is a guess that fits, but on too little evidence."""
        sample, layers = sampled(self.slicer, self.judge, self.program, self.mismatch), self.layers
        finding = self._lost_factor(sample) or self._unknown(sample, weak)
        if len(layers) == 1:
            return finding
        span = " or ".join(layers) if len(layers) < 4 else f"one of {layers[0]} to {layers[-1]}"
        return replace(
            finding, detail=f"{finding.detail}; the mistake is in {span}, so dump the values between"
        )

    def _unknown(self, sample: Sample, weak: Diagnosis | None) -> Finding:
        dumped = {name: self.values[name].array for name in self.known.values()}
        explainer = partial(Explainer, self.slicer, self.judge, self.program, dumped=dumped)
        clues, is_certain = explainer(sample).clues(self.layers), len(self.layers) == 1
        if not clues and is_certain and len(sample.port) < len(self.judge.finite_rows(self.program)):
            more = sampled(self.slicer, self.judge, self.program, self.mismatch, seconds=0.08)
            clues = [explainer(more).solution(self.layers)]
        clues = list(filter(None, [*clues, self._wrong_parts()]))
        parts = [*clues, worst_text(self.facts), approximation(sample)]
        if weak:
            parts.append("not enough evidence for a cause, as many mistakes would give these values")
            parts[-1] += f", such as: {weak.alternatives[0][0].detail}; dump more rows or digits" * is_certain
        return self.finding(UNKNOWN, "; ".join(filter(None, parts)), clues=clues)

    def _wrong_parts(self) -> str:
        """A recurrent layer's mistake reaches all its values. Each step from the port's own state shows its place."""
        node = self.slicer.nodes.get(self.slicer.entries[self.name].owner)
        if not (node and node.layer.has_own_activation and self.name in node.values):
            return ""
        own = {view.buffer: name for name, view in node.values.items() if name in self.values}
        steps = {name: self.slicer.slice(name, {**self.known, **own}, [name]) for name in own.values()}
        wrong = [
            n for n, step in steps.items() if self.judge.verdict(step, self.judge.finite_rows(step)).mismatch
        ]
        is_telling = len(own) > 2 and 0 < len(wrong) < len(own)
        return (
            f"from the port's own state, each step is wrong only in {', '.join(wrong)}" if is_telling else ""
        )

    def _lost_factor(self, sample: Sample) -> Finding | None:
        """A gradient or a loss that is a usual factor off."""
        if not self.slicer.entries[self.name].needs_loss or (factor := sample.factor) is None:
            return None
        sizes = [math.prod(output.shape) for output in self.slicer.outputs if output.loss]
        if not (slip := usual_factor(sample, self.judge.rows, sizes)):
            return None
        finding = self.finding("wrong_scale", f"{shown(self.name)} {slip}", factor=factor)
        return (
            replace(finding, layer=LOSS) if self.layers[0] == LOSS and self._is_handed_on(factor) else finding
        )

    def _is_handed_on(self, factor: float) -> bool:
        """Whether the next gradient has the factor too, which it then has from the loss."""
        done = {self.name, *self.known.values()}
        later = (
            name for name, entry in self.slicer.entries.items() if entry.gradient_of and name not in done
        )
        if not (other := next((name for name in later if name in self.values), None)):
            return False
        program = self.slicer.slice(other, self.known)
        if not program.inputs.keys() <= self.values.keys() or not len(
            rows := self.judge.finite_rows(program)[:8]
        ):
            return False
        expected = factor * self.judge.expected(program, rows)
        return np.allclose(self.judge.port(program, rows), expected, 0, 0.05 * np.abs(expected).max())
