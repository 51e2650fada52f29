"""The second implementation's reading of docs/graphs.md: what each layer and output reads, by trace names."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from conformance.formulas import formula_names


class Placed(NamedTuple):
    name: str
    kind: str
    entry: dict
    sources: list
    scope: dict
    """What each name stands for where the layer is written."""


def inputs(spec):
    """Each input's entry, by its name in a trace."""
    named = {f"input.{key}": given for key, given in spec.get("inputs", {}).items()}
    return named or {"input": spec["input"]}


def resolved(reference, scope):
    owner, _, part = reference.partition(".")
    return f"{scope[owner].rpartition('.')[0]}.{part}" if part else scope[owner]


def written_out(entries, previous, scope, prefix=""):
    """The layers, with blocks turn by turn. `scope` gains their names."""
    seen = Counter()
    for entry in entries:
        kind = entry.get("type", "dense")
        seen[kind] += 1
        name = entry.get("name", f"{kind}{seen[kind]}")
        sources = [resolved(source, scope) for source in np.atleast_1d(entry.get("from", [])).tolist()]
        sources = [] if kind == "constant" else sources or [previous]
        if kind == "formula":
            sources = [resolved(n, {"x": sources[0]} | scope) for n in formula_names(entry)]
        for key in ("state", "mask", "offsets"):
            sources += [resolved(source, scope) for source in np.atleast_1d(entry.get(key, [])).tolist()]
        if kind == "block":
            previous = sources[0]
            for turn in range(entry.get("repeat", 1)):
                inside = scope | {"input": previous}
                layers = list(written_out(entry["layers"], previous, inside, f"{prefix}{name}_{turn}_"))
                yield from layers
                previous = f"{layers[-1].name}.out"
        else:
            yield Placed(prefix + name, kind, entry, sources, dict(scope))
            previous = f"{prefix}{name}.out"
        scope[name] = previous


def wiring(spec):
    """The layers; and for each output, what follows `output` in its name, the value that it is, and its loss."""
    scope = {name.rpartition(".")[2]: name for name in inputs(spec)}
    layers = list(written_out(spec["layers"], next(iter(scope.values())), scope))
    ends = {
        key: end if isinstance(end, dict) else {"from": end} for key, end in spec.get("outputs", {}).items()
    }
    outputs = [
        (f".{key}", resolved(end["from"], scope), end.get("loss", spec.get("loss")))
        for key, end in ends.items()
    ]
    return layers, outputs or [("", f"{layers[-1].name}.out", spec.get("loss"))]
