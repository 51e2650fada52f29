"""The rule for when a command needs --force. Commands import this only when they write a file."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import nnspec
from nnspec import suffixes
from nnspec.compiler.weight_files import WeightFiles
from nnspec.errors import FileError, NnspecError
from nnspec.files import read_text
from nnspec.formats.contents import Contents
from nnspec.formats.examples import PREFIX, resolve
from nnspec.layers.parameter import FileReference

Inputs = Iterable[str | os.PathLike[str]]
"""All that the command reads, as the user named it. Inline rows and other non-files are passed over."""

_SPEC_SUFFIXES = (".yaml", ".yml", ".json", ".npz")


def check_save(path: Path, net: nnspec.Network, inputs: Inputs, force: bool, explicit: bool = False) -> None:
    """Refuse to save `net` over a file, unless nothing would change there but a record without tolerance."""
    if force or not _holds_something(path) or not _differs_only_in_record(path, Contents(net, {}, explicit)):
        check_replace(path, net, inputs, force)


def check_replace(path: Path, net: nnspec.Network, inputs: Inputs, force: bool) -> None:
    """Refuse to save another network over a file, unless that is only generated code."""
    writer = suffixes.writer(path)
    if force or not _holds_something(path):
        return
    _refuse_input(path, net, inputs)
    if not (hasattr(writer, "is_generated") and writer.is_generated(path)):
        raise FileError(f"{path} exists, and what it holds would be lost; add --force to overwrite it")


def check_output(path: Path, net: nnspec.Network, inputs: Inputs, force: bool) -> None:
    """Refuse to write results or a picture over one of the command's inputs, or over a network."""
    if force or not _holds_something(path):
        return
    _refuse_input(path, net, inputs)
    if path.suffix.lower() in suffixes.READERS and _existing(path):
        raise FileError(f"{path} is a network; add --force to overwrite it")


def _holds_something(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0  # noqa: PTH113 - never raises, unlike `Path.is_file`.


def _refuse_input(path: Path, net: nnspec.Network, inputs: Inputs) -> None:
    files = WeightFiles(net.origin.folder)
    given = (getattr(layer, field) for layer in net.spec.layers for field in layer.parameter_fields)
    read = [files.path(value) for value in given if isinstance(value, FileReference)]
    read += [resolve(name) if str(name).startswith(PREFIX) else Path(name) for name in inputs]
    if any(_holds_something(other) and path.samefile(other) for other in read):
        raise FileError(f"{path} is one of this command's inputs; add --force to overwrite it")


def _existing(path: Path) -> nnspec.Network | None:
    try:
        if path.suffix.lower() == ".json" and "layers" not in read_text(path):
            return None  # Results can be long, and need not be parsed to be told from a spec.
        with warnings.catch_warnings(action="ignore"):
            return nnspec.load(path)
    except NnspecError:
        return None


def _differs_only_in_record(path: Path, new: Contents) -> bool:
    from nnspec.formats.yaml.emitter import block

    old = _existing(path) if path.suffix.lower() in _SPEC_SUFFIXES else None
    if old is None or (old.spec.record and old.spec.record.tolerance is not None):
        return False
    both = (Contents(old, {}), new)
    if path.suffix.lower() == ".npz":
        before, after = ("".join(block(contents.data())) for contents in both)
    else:
        before, after = ("".join(suffixes.writer(path).pieces(contents, path)) for contents in both)
    return before.strip() == after.strip()
