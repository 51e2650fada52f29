"""Derive the coefficients of the elementary functions, by the Remez exchange in 60-digit arithmetic.

python docs/derive_coefficients.py > nnspec/numerics/coefficients.py
"""

from collections.abc import Callable
from itertools import groupby

import numpy as np
from mpmath import mp, mpf

Function = Callable[[mpf], mpf]
Polynomial = list[mpf]
"""Coefficients, the constant term first."""

GRID = 400
MAX_ROUNDS = 30


def value(polynomial: Polynomial, x: mpf) -> mpf:
    total = mpf(0)
    for coefficient in reversed(polynomial):
        total = total * x + coefficient
    return total


def minimax(
    f: Function, weight: Function, low: mpf, high: mpf, p_terms: int, q_terms: int = 1
) -> tuple[Polynomial, Polynomial]:
    """P and Q, whose last coefficient is 1, that minimize the largest weight · |P/Q − f| on a fine grid."""
    xs = [low + (high - low) * mp.sinpi(mpf(2 * i + 1) / (4 * GRID)) ** 2 for i in range(GRID)]
    points = [(x, f(x), weight(x)) for x in xs]
    size = p_terms + q_terms
    peaks = [(2 * i + 1) * GRID // (2 * size) for i in range(size)]
    q = [mpf(1)]
    for _ in range(MAX_ROUNDS):
        # P − f·Q = ±level · Q / weight at the peaks. It is linear once the last Q stands on the right.
        reference = [points[i] for i in peaks]
        rows = [
            [x**j for j in range(p_terms)]
            + [-y * x**j for j in range(1, q_terms)]
            + [(-1) ** i * value(q, x) / w]
            for i, (x, y, w) in enumerate(reference)
        ]
        *solution, level = mp.lu_solve(rows, [y for _, y, _ in reference])
        p, q = solution[:p_terms], [mpf(1), *solution[p_terms:]]
        errors = [w * (value(p, x) / value(q, x) - y) for x, y, w in points]
        if max(map(abs, errors)) < abs(level) * 1.000001:
            return [c / q[-1] for c in p], [c / q[-1] for c in q]
        peaks = alternating_peaks(errors, size)
    raise ArithmeticError("the exchange did not settle")


def alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    """Where the error is largest between one change of sign and the next."""
    runs = groupby(range(len(errors)), lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def exp_series(terms: int) -> Polynomial:
    def f(r: mpf) -> mpf:
        return (mp.expm1(r) - r) / r**2

    reach = mp.ln2 / 2 * 1.001  # Rounding can leave r a little outside ±ln(2)/2.
    return minimax(f, lambda r: r**2 / abs(mp.expm1(r)), -reach, reach, terms)[0]


def exp_ratio(degree: int) -> tuple[Polynomial, Polynomial]:
    """r · coth(r/2) = 2 + z·P/Q makes e^r = (E + r·Q) / (E − r·Q), where E = 2·Q + z·P."""

    def f(z: mpf) -> mpf:
        return (mp.sqrt(z) * mp.coth(mp.sqrt(z) / 2) - 2) / z

    p, q = minimax(f, lambda z: z * mp.sqrt(z), 0, (mp.ln2 / 2 * 1.001) ** 2, degree, degree + 1)
    return [2 * a + b for a, b in zip(q, [0, *p], strict=True)], q


def coth_series(terms: int) -> Polynomial:
    def f(z: mpf) -> mpf:
        return (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z

    return minimax(f, lambda z: z, 0, (mp.ln2 / 4 * 1.001) ** 2, terms)[0]


def atanh_series(largest: mpf, terms: int) -> Polynomial:
    def f(z: mpf) -> mpf:
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z

    return minimax(f, lambda z: z, 0, largest**2, terms)[0]


def normal_tail(reach: float, terms: int, floor: float) -> tuple[Polynomial, Polynomial]:
    """Absolute error counts near 0, and relative error, `floor` times as much, in the far tail."""

    def reciprocal(a: mpf) -> mpf:
        return mp.exp(-(a**2) / 2) / mp.erfc(a / mp.sqrt(2))

    def weight(a: mpf) -> mpf:
        return a / reciprocal(a) * (mp.erfc(a / mp.sqrt(2)) + floor)

    return minimax(lambda a: (reciprocal(a) - 1) / a, weight, 0, mpf(reach), terms, terms)


def atanh_tail(largest: mpf, terms: int) -> Polynomial:
    def f(z: mpf) -> mpf:
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2

    return minimax(f, lambda z: z**2, 0, largest**2, terms)[0]


def sin_series(reach: mpf, terms: int) -> Polynomial:
    return minimax(lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z, lambda z: z, 0, reach**2, terms)[0]


def cos_series(reach: mpf, terms: int) -> Polynomial:
    return minimax(lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, lambda z: z**2, 0, reach**2, terms)[0]


def erf_series(terms: int) -> Polynomial:
    return minimax(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1, 0, mpf(1), terms)[0]


def split(number: mpf, *places: int) -> Polynomial:
    """Parts that add up to the number. Each but the last ends at one of the binary `places`."""
    parts: Polynomial = []
    for bits in places:
        parts.append(mp.nint((number - sum(parts)) * 2**bits) / 2**bits)
    return [*parts, number - sum(parts)]


def table(name: str, meaning: str, single: Polynomial, double: Polynomial) -> str:
    lines = [f"{name} = {{"]
    for width, numbers in ((32, map(np.float32, map(float, single))), (64, map(float, double))):
        lines += [f"    {width}: (", *(f"        {number!s}," for number in numbers), "    ),"]
    return "\n".join([*lines, "}", f'"""{meaning}"""'])


@mp.workdps(60)
def source() -> str:
    """The text of nnspec/numerics/coefficients.py."""
    even, odd = zip(exp_ratio(1), exp_ratio(2), strict=True)
    tail_p, tail_q = zip(normal_tail(15, 4, 1e-3), normal_tail(38.75, 8, 1e-6), strict=True)
    log_reach, third = 3 - 2 * mp.sqrt(2), mpf(1) / 3
    eighth = mp.pi / 4 * 1.015  # Rounding can leave r a little outside ±π/4.
    tables = [
        (
            "LN2",
            "ln 2 in two parts. The first times any exponent is exact.",
            split(mp.ln2, 15),
            split(mp.ln2, 40),
        ),
        ("EXP", "e^r ≈ 1 + r + r²·EXP(r) for |r| ≤ ln(2)/2.", exp_series(5), exp_series(10)),
        ("EVEN", "e^r ≈ (EVEN(r²) + r·ODD(r²)) / (EVEN(r²) − r·ODD(r²)) for |r| ≤ ln(2)/2.", *even),
        ("ODD", "See EVEN.", *odd),
        ("COTH", "r·coth(r) ≈ 1 + r²·COTH(r²) for |r| ≤ ln(2)/4.", coth_series(2), coth_series(5)),
        (
            "LOG",
            "ln((1 + s) / (1 − s)) ≈ 2s + s³·LOG(s²) for |s| ≤ 3 − 2√2.",
            atanh_series(log_reach, 3),
            atanh_series(log_reach, 7),
        ),
        ("LOG1P", "As LOG, for |s| ≤ 1/3.", atanh_series(third, 4), atanh_series(third, 10)),
        ("TAIL_P", "erfc(a/√2) ≈ e^(−a²/2) · TAIL_Q(a) / (TAIL_Q(a) + a·TAIL_P(a)) for a ≥ 0.", *tail_p),
        ("TAIL_Q", "See TAIL_P.", *tail_q),
        (
            "HALF_PI",
            "π/2 in parts. Each but the last times k is exact, for k up to 2^16 in float32 and 2^26 in float64.",
            split(mp.pi / 2, 7, 16, 24, 33, 42),
            split(mp.pi / 2, 26, 53, 80),
        ),
        ("SIN", "sin r ≈ r + r³·SIN(r²) for |r| ≤ π/4.", sin_series(eighth, 4), sin_series(eighth, 7)),
        ("COS", "cos r ≈ 1 − r²/2 + r⁴·COS(r²) for |r| ≤ π/4.", cos_series(eighth, 3), cos_series(eighth, 6)),
        ("ERF", "erf x ≈ x + x·ERF(x²) for |x| ≤ 1.", erf_series(7), erf_series(12)),
        (
            "LONG_LOG",
            "ln((1 + s) / (1 − s)) ≈ 2s + 2s³/3 + s⁵·LONG_LOG(s²) for |s| ≤ 3 − 2√2.",
            atanh_tail(log_reach, 3),
            atanh_tail(log_reach, 8),
        ),
    ]
    header = '"""Written by docs/derive_coefficients.py. Keys are float widths; constant terms come first."""'
    return "\n\n".join([header, *(table(*entry) for entry in tables)]) + "\n"


if __name__ == "__main__":
    import sys

    sys.stdout.buffer.write(source().encode())
