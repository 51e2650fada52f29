"""From what a reader found to a network, with overrides applied and mistakes located."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from nnspec.arrays import first_index, index_text
from nnspec.backends import Settings
from nnspec.errors import InputError, LimitError, SpecError, spec_error
from nnspec.formats.stored import Stored
from nnspec.network import BaseNetwork, Origin
from nnspec.spec import ModelSpec
from nnspec.typing import Array

N = TypeVar("N", bound=BaseNetwork)


@contextmanager
def located(file: Path | None, text: str | None = None) -> Iterator[None]:
    """Give the mistakes that the block raises their file, and their line in `text`."""
    try:
        yield
    except SpecError as error:
        problems = list(error.problems)
        if text is not None:
            from nnspec.formats.yaml.locating import with_lines

            problems = with_lines(error.problems, text)
        raise SpecError(
            *(replace(p, file=p.file or (str(file) if file else None)) for p in problems)
        ) from None
    except LimitError as error:
        named = file is None or str(error).startswith(str(file))
        raise LimitError(str(error) if named else f"{file}: {error}") from None


def build(cls: type[N], stored: Stored, folder: Path, overrides: Mapping[str, Any], settings: Settings) -> N:
    """`overrides` are top-level keys; `None` leaves one as it is."""
    spec = ModelSpec.from_data(stored.data)
    changes = {key: value for key, value in overrides.items() if value not in (None, getattr(spec, key))}
    if changes and stored.redundant:
        build(cls, stored, folder, {}, settings)  # The file's own arrays can be checked only as it stands.
    overridden = _overridden(spec, changes) if changes else spec
    keys = (*changes, *(["record"] if overridden.record is not spec.record else []))
    network = cls.build(
        overridden, Origin(folder, stored.text if stored.keeps_text else None, keys), settings
    )
    if not changes:
        _check_redundant(network, stored.redundant)
    return network


def _overridden(spec: ModelSpec, changes: Mapping[str, Any]) -> ModelSpec:
    try:
        return spec.replace(**changes)
    except SpecError as error:
        raise InputError(str(error)) from None  # The mistake is the caller's, so it has no line in the file.


def _check_redundant(network: BaseNetwork, arrays: Mapping[str, Array]) -> None:
    for name, stored in arrays.items():
        if name not in network.weights:
            raise spec_error(f"the array {name} is neither a parameter nor in the spec's record; remove it")
        own = network.weights[name]
        if stored.shape != own.shape or stored.dtype.kind != "f" or (stored != own).any():
            alike = stored.shape == own.shape and stored.dtype.kind == "f"
            where = index_text(first_index(stored != own)) if alike else ""
            raise spec_error(
                f"the array {name}{where} disagrees with what the spec's seed or number gives; "
                "to edit values, save the network with --explicit first"
            )
