"""Giving a spec's mistakes their line, and a word about any slip of typing that stands on it."""

import re
from dataclasses import replace

from nnspec.errors import MOST_PROBLEMS_SHOWN, Problem
from nnspec.formats.yaml.parser import parse

_SLIPS = (
    (r"^ *\t", "the line is indented with a tab; use spaces"),
    (
        r"[\u00a0\u2007\u202f\u3000]",
        "the line has a no-break or wide space, as web pages do; type plain spaces",
    ),
    (r"^\s*```", "remove the ``` lines round the spec"),
    (r"[“”‘’]", "the line has curly quotes; type straight ones"),
    (r"(?:^[ -]*|[{,] *)[a-z_.]+:[^\s/]", "put a space after the colon"),
    (r"^ *-[a-z{\[]", "put a space after the dash"),
    (r"^(?:<{7}|={7}|>{7})", "the line is left from a merge conflict; resolve it"),
)


def with_lines(problems: tuple[Problem, ...], text: str) -> list[Problem]:
    shown = problems[:MOST_PROBLEMS_SHOWN]
    wanted = {p.location[:length] for p in shown if not p.line for length in range(1, len(p.location) + 1)}
    places = parse(text, wanted)[1] if wanted else {}
    lines = re.split(r"\r\n|[\r\n\x85\u2028\u2029]", text)
    located = []
    for problem in shown:
        outwards = (problem.location[:length] for length in range(len(problem.location), 0, -1))
        line = problem.line or next((places[location].line for location in outwards if location in places), 1)
        # A parser notices a slip only at the next line.
        near = lines[max(line - 2, 0) : line] if problem.line else lines[line - 1 : line]
        slip = next((fix for found in reversed(near) for slip, fix in _SLIPS if re.search(slip, found)), None)
        cause = (
            f"{problem.cause.partition('; ')[0]}; {slip}" if slip and _is_typing(problem) else problem.cause
        )
        located.append(replace(problem, line=line, cause=cause))
    return [*sorted(located, key=lambda problem: problem.line or 0), *problems[len(shown) :]]


def _is_typing(problem: Problem) -> bool:
    return problem.line is not None or problem.cause.startswith(("expected", "unknown"))
