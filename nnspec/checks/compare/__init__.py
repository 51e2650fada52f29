"""Checking another implementation's values, layer by layer, and naming its mistakes.

Each dumped name is replayed from the nearest dumped names before it (`slicing`), so one mistake does not hide the
next. Where rounding cannot explain the difference (`judge`), the usual mistakes (`mistakes`) are tried (`diagnosis`),
and one that fits is named if the values could have refuted it (`proof`). Any other is described (`explanation`).
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from nnspec.checks.compare.conventions import Reading, conventions
from nnspec.checks.compare.dump import Dump, Source, read_dump
from nnspec.checks.compare.entries import shown
from nnspec.checks.compare.given import completed, other_input
from nnspec.checks.compare.judge import Judge
from nnspec.checks.compare.localization import Localizer
from nnspec.checks.compare.precision import arithmetic, precisions
from nnspec.checks.compare.report import Comparison, Finding
from nnspec.checks.compare.runtimes import with_roundings
from nnspec.checks.compare.slicing import Slicer
from nnspec.checks.requirements import Required, check_tolerance, missing_names, required_names
from nnspec.errors import InputError
from nnspec.ir.names import ROW_COUNT, gradient_of
from nnspec.network import BaseNetwork

__all__ = ["Comparison", "compare"]

_MOST_DIAGNOSED = 3


def compare(
    network: BaseNetwork,
    source: Source | Dump,
    x: Any = None,
    target: Any = None,
    tolerance: float | None = None,
    require: Required | None = None,
) -> Comparison:
    check_tolerance(tolerance)
    required = (
        [o.name for o in network.names.outputs] if require is None else required_names(require, network.names)
    )
    with np.errstate(all="ignore"):
        inputs = {} if x is None else network.given_inputs(x)[0]
        dump = source if isinstance(source, Dump) else read_dump(source, network, inputs)
        network, dtype = dump.network, arithmetic(dump.values, network.dtype)
        values, rows = completed(dump, inputs, target)
        by_row = [
            n for n in map(gradient_of, network.names.trainable) if n in values and len(values[n].array) > 1
        ]
        slicers = cache(partial(Slicer, gradients=ROW_COUNT in values, by_row=by_row))

        def localize(
            reading: Reading,
            diagnoses: bool = True,
            most_failures: float = math.inf,
            of: BaseNetwork = network,
        ) -> Localizer:
            slicer = slicers(of, outer=reading.outer)
            for exact_or_rounded in precisions(reading.values):
                judge = Judge(exact_or_rounded, rows, dtype, tolerance, reading.means)
                (localizer := Localizer(slicer, exact_or_rounded, judge, diagnoses)).run(most_failures)
                if not localizer.unknowns:
                    break
            for name in (name for name in inputs if name in dump.values):
                if finding := other_input(name, reading.values[name], inputs[name], dtype, tolerance):
                    localizer.findings.append(finding)
                    localizer.failed.add(name)
            return localizer

        added = (name for name in values if values[name].is_given and name not in dump.values)
        plain = Reading(values, frozenset([*added, *dump.channels_last]), dump.channels_last)
        reading, localizer = _best_reading(conventions(plain, dump, inputs), localize)
        localizer.findings = with_roundings(localizer, network, partial(localize, reading, False))
    if not localizer.checked:
        raise InputError(f"{dump.source}: nothing to check: {localizer.obstacles[0]}")

    is_printed = any(digits.significant < 15 for own in values.values() for digits in own.digits)
    precision = f"as {dtype} with the digits given" if is_printed else f"as {dtype}"
    if values.keys() <= network.names.scalings.keys():
        precision = "as integers"
    if tolerance is not None:
        precision = f"within {tolerance:g}"
    lines = localizer.standing.lines(localizer.findings)
    places = {layer: place for place, layer in enumerate(lines)}
    findings: dict[tuple[str, str], Finding] = {}
    for finding in localizer.findings:
        findings.setdefault((finding.layer, finding.cause), finding)
    ordered = sorted(findings.values(), key=lambda finding: places[finding.layer])
    notes = reading.notes
    assumed = [e.name for e in network.names.inputs if e.name in values.keys() - {*dump.values, *inputs}]
    if assumed and findings:  # The port may only have been run on other rows.
        notes += (
            f"with the record's {', '.join(assumed)}; if the port ran on other rows, dump them or give --input",
        )
    checked, unchecked = tuple(localizer.checked), tuple(localizer.standing.unchecked(localizer.findings))
    present = {shown(name) for name in checked} | {n for n in values if values[n].is_given}
    present |= {name for name, other in reading.standing_for.items() if other in present}
    missing = tuple(missing_names(required, present, network.names))
    return Comparison(
        tuple(ordered), lines, checked, unchecked, rows, precision, dump.ignored, notes, missing
    )


def _best_reading(candidates: list[Reading], localize: Callable[..., Localizer]) -> tuple[Reading, Localizer]:
    """The first of those under which the fewest names are wrong and, after that, the fewest are unexplained."""
    if len(candidates) > 1:
        counts: list[int] = []
        for reading in candidates:
            localizer = localize(reading, diagnoses=False, most_failures=min(counts, default=math.inf))
            if not localizer.failed:
                return reading, localizer
            counts.append(len(localizer.failed))
        candidates = [each for each, count in zip(candidates, counts, strict=True) if count == min(counts)]
    diagnosed = []
    for reading in candidates[:_MOST_DIAGNOSED]:
        diagnosed.append((reading, localizer := localize(reading)))
        if not localizer.unknowns and len(localizer.findings) <= len(localizer.failed):
            break
    return min(diagnosed, key=lambda pair: (pair[1].unknowns, len(pair[1].findings)))
