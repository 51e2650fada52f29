"""What a caller asks of a check: the names that must be there, and a tolerance."""

import math
from collections.abc import Container, Iterable
from numbers import Real

from nnspec.errors import InputError, quoted, suggestion
from nnspec.ir.names import OUT, Names, gradient_of, qualified

Required = str | Iterable[str]
"""Names of a trace or of layers, `all` or `gradients`; in a list, or with commas between them."""


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise InputError(f"the tolerance must be a finite number, 0 or more, not {quoted(tolerance)}")


def required_names(require: Required, names: Names) -> list[str]:
    words = [
        word.strip()
        for text in ([require] if isinstance(require, str) else require)
        for word in text.split(",")
    ]
    groups = {
        "all": [name for name in names.forward if names[name].part == OUT],
        "gradients": [gradient_of(name) for name in names.trainable] if names.objective else [],
    }
    known = [name for name, entry in names.items() if entry.gradient_of or entry.kind != "parameter"]
    found = []
    for word in filter(None, words):
        name = word if word in known else qualified(word, OUT)
        if word in groups and not groups[word]:
            raise InputError("gradients are required, but the network has no loss or nothing that trains")
        if word not in groups and name not in known:
            raise InputError(
                f"a trace has no {quoted(word)} to require; {suggestion(word, [*groups, *known[-500:]])}"
            )
        found += groups.get(word, [name])
    if not found:
        raise InputError("nothing is required; give names of a trace, `all` or `gradients`")
    return list(dict.fromkeys(found))


def missing_names(required: Iterable[str], present: Container[str], names: Names) -> list[str]:
    """An output and the layer's value that it is stand for each other."""
    sources = {output.name: output.source for output in names.outputs}
    covered = {source for name, source in sources.items() if name in present or source in present}
    return [name for name in required if name not in present and sources.get(name, name) not in covered]
