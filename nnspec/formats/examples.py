"""The specs that ship with nnspec, which `example:NAME` names."""

import os
from pathlib import Path

from nnspec.errors import FileError, suggestion

PREFIX = "example:"


def _folder() -> Path:
    package = Path(__file__).parents[1]
    # A wheel holds them inside the package, and a checkout beside it.
    return package / "specs" if (package / "specs").is_dir() else package.parent / "specs"


def examples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_folder().glob("*.yaml"))}


def resolve(source: str | os.PathLike[str]) -> Path:
    """The file that a user's name for a network, or for an example's data, stands for."""
    if isinstance(source, str) and source.startswith(PREFIX):
        name, known = source.removeprefix(PREFIX), examples()
        known |= {path.name: path for path in _folder().glob("*.csv")}
        if name not in known:
            raise FileError(f"there is no example {name!r}; {suggestion(name, known)}")
        return known[name]
    path = Path(source)
    if not path.suffix and str(path) in examples():
        raise FileError(f"{path}: no such network; did you mean {PREFIX}{path}?")
    return path
