"""What nnspec raises, and the helpers that make its messages say how to put things right."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from nnspec.wording import first_few

Location = tuple[str | int, ...]
"""The keys and indices that lead to a value in a spec, such as `("layers", 2, "bias")`."""

MOST_PROBLEMS_SHOWN = 20


class NnspecError(Exception):
    """The base of every error that bad input can cause."""


class InputError(NnspecError):
    """Rows, targets or options that do not fit the network."""


class FileError(NnspecError):
    """A file that cannot be read or written, or holds something that nnspec does not support."""


class FreeShapes(FileError):
    """A foreign file that can be read only for inputs of known shapes."""

    def __init__(self, inputs: Mapping[str, Sequence[int | None]], file: object = None) -> None:
        self.inputs = {name: tuple(shape) for name, shape in inputs.items()}
        """Each input's shape as the file declares it, batch axis included, with `None` for a free length."""
        self.file = file
        super().__init__(self.inputs, file)

    def __str__(self) -> str:
        declared = [
            f"{quoted(name)} is [{', '.join('?' if n is None else str(n) for n in shape)}]"
            for name, shape in self.inputs.items()
        ]
        shapes = [
            [
                str(n) if n is not None else "N" if axis or len(shape) == 1 else "1"
                for axis, n in enumerate(shape)
            ]
            for shape in self.inputs.values()
        ]
        options = " ".join(f"--shape {','.join(shape) or 1}" for shape in shapes)
        tuples = ", ".join(f"({', '.join(shape)}{',' * (len(shape) == 1)})" for shape in shapes)
        return (f"{self.file}: " if self.file else "") + (
            f"the file leaves lengths free: input {first_few(declared, 8)}; give the shapes for a batch of one, "
            f"with a length for each N: {options}, or in Python shapes=[{tuples}]"
        )


class LimitError(NnspecError):
    """Input past one of the limits in `nnspec.limits`."""


class NnspecWarning(UserWarning):
    """Something that is allowed but probably not meant."""


@dataclass(frozen=True)
class Problem:
    """One mistake in a spec. Each stage that it passes fills in what that stage knows."""

    cause: str
    location: Location = ()
    layer: str | None = None
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.file or '<text>'}:{self.line}" if self.line else self.file
        inner = self.location
        while self.layer and inner[:1] == ("layers",) and inner[1:]:  # Again for each block that it is in.
            inner = inner[2:]
        field = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in inner)
        parts = [place, self.layer and f"layer {self.layer}", field.removeprefix("."), self.cause]
        return ": ".join(part for part in parts if part)


class SpecError(NnspecError):
    """A spec with mistakes: all that could be found in one pass."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[:MOST_PROBLEMS_SHOWN]]
        if hidden := len(self.problems) - len(lines):
            lines.append(f"... and {hidden} more")
        return "\n".join(lines)


def spec_error(cause: str, *location: str | int) -> SpecError:
    return SpecError(Problem(cause, location))


def suggestion(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or else the choices."""
    import difflib

    by_folded = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(str(word)[:100].casefold(), by_folded, n=1):
        return f"did you mean {by_folded[nearest[0]]!r}?"
    return f"choose from {first_few(list(by_folded.values()), 24)}"


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def optional_module(name: str, extra: str) -> ModuleType:
    """Import a library that one of nnspec's extras installs."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0].replace("_", "-")
        raise NnspecError(
            f"this needs {package}: run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in nnspec\'s folder'
        ) from error
