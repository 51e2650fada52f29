"""Checking another implementation's values, layer by layer, and naming its mistakes.

Each dumped name is replayed from the nearest dumped names before it (`plan`), so one mistake does not hide the
next. Where rounding cannot explain the difference (`judge`), the usual mistakes are tried (`diagnosis`).
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from nnspec.checks.compare.conventions import Reading, conventions, image_shapes
from nnspec.checks.compare.dump import Dump, Source, read_dump, trace_shapes
from nnspec.checks.compare.inquiry import Inquiry, worst, worst_text
from nnspec.checks.compare.judge import Judge, Miss, distance
from nnspec.checks.compare.plan import ROW_LOSS, Plan
from nnspec.checks.compare.precision import Values, arithmetic, readings
from nnspec.checks.compare.report import Comparison, Finding
from nnspec.compiler.programs import ROW_COUNT
from nnspec.errors import InputError, quoted
from nnspec.network import BaseNetwork
from nnspec.trace import has_rows
from nnspec.typing import Array, DType


def compare(
    network: BaseNetwork,
    source: Source | Dump,
    x: Any = None,
    target: Any = None,
    tolerance: float | None = None,
) -> Comparison:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise InputError(f"the tolerance must be a finite number, 0 or more, not {quoted(tolerance)}")
    with np.errstate(all="ignore"):
        dump = source if isinstance(source, Dump) else read_dump(source, network)
        dtype = arithmetic(dump.values, network.dtype)
        given = None if x is None else network.input_rows(x)[0]
        values, rows = _completed(dump, network, given, target)
        plan = Plan(network, gradients=any(name.endswith(".grad") for name in values))

        def inquire(reading: Reading, diagnoses: bool) -> Inquiry:
            for exact_or_rounded in readings(reading.values):
                judge = Judge(exact_or_rounded, dtype, tolerance, reading.means)
                inquiry = Inquiry(plan, exact_or_rounded, judge, rows, diagnoses)
                inquiry.go_through((*trace_shapes(network), ROW_LOSS))
                if not inquiry.unknowns:
                    break
            if given is not None and "input" in dump.values:
                inquiry.findings += _other_input(reading.values["input"], given, dtype, tolerance)
            return inquiry

        images = image_shapes(network.graph, dump.values.keys() | values.keys() - {"input", "target"})
        candidates = conventions(Reading(values, dump.channels_last), images, given is not None)
        reading, inquiry = _best_reading(list(candidates), inquire)
    if not inquiry.checked:
        raise InputError(f"{dump.source}: nothing to check: {inquiry.obstacles[0]}")

    is_printed = any(digits.significant < 15 for found in values.values() for digits in found.digits)
    precision = f"as {dtype} with the digits given" if is_printed else f"as {dtype}"
    if tolerance is not None:
        precision = f"within {tolerance:g}"
    lines = inquiry.lines()
    places = {layer: place for place, layer in enumerate(lines)}
    findings: dict[tuple[str, str], Finding] = {}
    for finding in inquiry.findings:
        findings.setdefault((finding.layer, finding.cause), finding)
    ordered = sorted(findings.values(), key=lambda finding: places[finding.layer])
    checked, unchecked = tuple(inquiry.checked), tuple(inquiry.unchecked())
    return Comparison(tuple(ordered), lines, checked, unchecked, rows, precision, dump.ignored, reading.notes)


def _best_reading(
    candidates: list[Reading], inquire: Callable[[Reading, bool], Inquiry]
) -> tuple[Reading, Inquiry]:
    """The first of those under which the fewest values are wrong and, after that, the fewest are unexplained."""
    if len(candidates) > 1:
        counts = []
        for reading in candidates:
            if not (inquiry := inquire(reading, False)).findings:
                return reading, inquiry
            counts.append(len(inquiry.failed) + len(inquiry.findings))
        candidates = [found for found, count in zip(candidates, counts, strict=True) if count == min(counts)]
    diagnosed = []
    for reading in candidates:
        diagnosed.append((reading, inquiry := inquire(reading, True)))
        if not inquiry.unknowns:
            break
    return min(diagnosed, key=lambda pair: pair[1].unknowns)


def _completed(
    dump: Dump, network: BaseNetwork, x: Array | None, target: Any
) -> tuple[dict[str, Values], int]:
    """The dump's values, with an input and a target from the caller or the record, and the number of rows."""
    values, record = dict(dump.values), dict(network.record or {})
    rows = next((len(found.array) for name, found in values.items() if has_rows(name)), None)
    origin = "the input"
    if x is None and "input" not in values and "input" in record:
        x, origin = record["input"], "the record's input"
    if x is not None:
        if len(x) != (rows or len(x)) or not len(x):
            raise InputError(
                f"{dump.source}: it has {rows or 1:,} row(s), but {origin} has {len(x):,}; "
                "dump `input` too, or give the port's rows with --input"
            )
        rows = len(x)
        values.setdefault("input", Values(x.reshape(rows, -1)))
    rows = rows or 1

    last = f"{network.layers[-1].name}.out"
    if "output" in values and last not in values:
        values[last] = values.pop("output")
    backward = [name for name in values if name == "loss" or name.endswith(".grad")]
    if not backward:
        values.pop("target", None)
        return values, rows
    if network.spec.loss is None:
        raise InputError(
            f"{dump.source}: it has {backward[0]}, but the spec has no loss; add one, or give --loss"
        )
    if "target" not in values:
        target = dump.target if dump.target is not None else target
        if target is None and "target" in record and _is_recorded(values.get("input"), record["input"]):
            target = record["target"]
        if target is not None:
            values["target"] = Values(network.target_rows(target, rows).reshape(rows, -1))
    if "loss" in values and (count := len(values["loss"].array)) > 1:
        if count != rows:
            raise InputError(f"{dump.source}: loss has {count:,} values; dump one, or one for each row")
        values[ROW_LOSS] = values.pop("loss")
    if backward != ["loss"]:
        values[ROW_COUNT] = Values(np.full((rows, 1), float(rows)))
    return values, rows


def _differences(port: Values, x: Array, unit: float) -> tuple[Array, Array, Array]:
    """The port's input, the given one, and how far apart they may be."""
    own, given = port.rows(slice(None)), x.reshape(len(x), -1).astype(np.float64)
    return own, given, port.radius(own) + unit * np.abs(given)


def _is_recorded(port: Values | None, x: Array) -> bool:
    if port is None or len(port.array) != len(x):
        return False
    own, given, allowed = _differences(port, x, 2.0**-23)
    return bool((distance(own, given) <= allowed).all())


def _other_input(port: Values, x: Array, dtype: DType, tolerance: float | None) -> list[Finding]:
    own, given, allowed = _differences(port, x, float(np.finfo(dtype).eps))
    allowed = np.maximum(allowed, (tolerance or 0) * np.maximum(1, np.abs(given)))
    excess = np.nan_to_num(distance(own, given) - allowed, nan=np.inf).max(axis=1)
    if excess.max() <= 0:
        return []
    row = int(excess.argmax())
    facts = worst("input", Miss(row, own[row], given[row], np.nan_to_num(allowed[row])), x.shape[1:])
    return [Finding("input", "unknown", worst_text(facts), facts)]
