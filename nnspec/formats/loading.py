"""From what a reader found to a network, with overrides applied and mistakes located."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from nnspec.arrays import first_index, index_text
from nnspec.backends import Settings
from nnspec.compiler.lengths import filled
from nnspec.errors import InputError, LimitError, SpecError, quoted, spec_error, suggestion
from nnspec.formats.stored import Selection, Stored
from nnspec.ir.names import INPUT, OUTPUT, qualified
from nnspec.layers.fields import integers
from nnspec.layers.model import Invalid
from nnspec.network import BaseNetwork, Origin
from nnspec.rows import settled_shape
from nnspec.spec import ModelSpec
from nnspec.typing import Array
from nnspec.wording import first_few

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
    for key, output in (spec.outputs or {}).items() if overrides.get("loss") else ():
        if output.loss not in (None, overrides["loss"]):
            raise InputError(f"the output {key} has a loss of its own, {output.loss}; change it in the spec")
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


def selection(outputs: str | Iterable[str] | None, shapes: Iterable[Any] | None) -> Selection:
    try:
        lengths = None if shapes is None else tuple(integers(list(shape), 1) for shape in shapes)
    except (Invalid, TypeError):
        raise InputError(
            f"shapes are lists of lengths, one for each input, such as [(1, 4000)]; not {quoted(shapes)}"
        ) from None
    names = (
        None if outputs is None else (outputs,) if isinstance(outputs, str) else tuple(dict.fromkeys(outputs))
    )
    if names == ():
        raise InputError("name at least one output to keep")
    return Selection(names, lengths)


def selected(network: N, wanted: Selection) -> N:
    if wanted.shapes is not None:
        spec, keys = network.spec, network.inputs
        if len(wanted.shapes) != len(keys):
            raise InputError(f"give a shape for each of the {len(keys)} input(s): {first_few(list(keys), 8)}")
        fixed = {}
        for (key, given), shape in zip(spec.every_input.items(), wanted.shapes, strict=True):
            own = settled_shape(shape, given.row_shape, qualified(INPUT, key))
            if math.prod(own) != math.prod(shape):
                raise InputError(f"{list(shape)} is not the shape of one row of {key or 'the input'}")
            fixed[key] = given.model_copy(update={"shape": own})
        if spec.has_free_lengths:
            changes: dict[str, Any] = {"input": fixed[None]} if spec.input else {"inputs": fixed}
            if network.sized(filled(given.shape, 1) for given in fixed.values()) is network:
                changes["record"] = spec.record  # It is of these very lengths.
            network = network.derive(spec.replace(**changes))
    if wanted.outputs is not None and wanted.outputs != tuple(network.outputs):
        from nnspec.editing import cut

        for name in wanted.outputs:
            if name not in network.outputs:
                raise InputError(f"there is no output {quoted(name)}; {suggestion(name, network.outputs)}")
        network = cut(network, None, [qualified(OUTPUT, name) for name in wanted.outputs])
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
        if stored.shape != own.shape or stored.dtype.kind not in "fiu" or (stored != own).any():
            alike = stored.shape == own.shape and stored.dtype.kind in "fiu"
            where = index_text(first_index(stored != own)) if alike else ""
            raise spec_error(
                f"the array {name}{where} disagrees with what the spec's seed or number gives; "
                "to edit values, save the network with --explicit first"
            )
