"""The rule for when a command needs --force. Commands import this only when they write a file."""

import os
import re
import sys
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path

import nnspec
from nnspec import suffixes
from nnspec.compiler.weight_files import WeightFiles, file_references
from nnspec.errors import FileError, NnspecError
from nnspec.files import format_suffix, read_text, reading
from nnspec.formats.contents import Contents
from nnspec.formats.examples import PREFIX, resolve
from nnspec.ir.names import INPUT, OUTPUT, Spelling

Inputs = Iterable[str | os.PathLike[str]]
"""All that the command reads, as the user named it. Inline rows and other non-files are passed over."""

_SPEC_SUFFIXES = (".yaml", ".yml", ".json", ".npz")
_SPEC_WORDS = re.compile("input|layers")
"""No one slip takes both out of a spec."""
_JSON_RESULTS = re.compile(r'\{\n(?:  ".*\n)*?  "output(?:\.[^"]+)?": \[\[.*\n(?:  ".*\n)*\}\n\Z')
"""Results have a line for each name, and rows under each output, where a spec has names."""


def check_save(
    path: Path,
    net: nnspec.Network,
    inputs: Inputs,
    force: bool,
    *,
    recorded: bool,
    explicit: bool = False,
    name: str | None = None,
) -> None:
    """Refuse to save `net` over a file, unless at most a record without tolerance would give way to another.

    `recorded` is whether the new file will have a record.
    """
    new = Contents(net, {}, explicit, name)
    if force or not _holds_something(path) or not _differs_only_in_record(path, new, recorded):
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
    if _may_be_network(path) or (path.is_symlink() and _may_be_network(path.resolve())):
        raise FileError(f"{path} looks like a network; add --force to overwrite it")


def _may_be_network(path: Path) -> bool:
    """Judged without loading it, because a network with a mistake in it is no less its author's work."""
    suffix = format_suffix(path)
    try:
        if suffix in (".yaml", ".yml", ".json"):
            text = read_text(path)
            return not _JSON_RESULTS.match(text) and bool(_SPEC_WORDS.search(text))
        if suffix == ".npz":
            with reading(path, ".npz"), zipfile.ZipFile(path) as archive:
                owners = {Spelling.of(member.removesuffix(".npy")).owner for member in archive.namelist()}
                return "spec.npy" in archive.namelist() or OUTPUT not in owners
    except NnspecError:
        return True
    return suffix in suffixes.READERS


def _holds_something(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0  # noqa: PTH113 - never raises, unlike `Path.is_file`.


def _refuse_input(path: Path, net: nnspec.Network, inputs: Inputs) -> None:
    files = WeightFiles(net.origin.folder)
    read = [files.path(reference) for _, _, reference in file_references(net.wiring.layers)]
    names = [*map(str, inputs)]
    read += [resolve(name) if name.startswith(PREFIX) else Path(name) for name in names]
    is_redirected = "-" in names and _is_standard_input(path)
    if is_redirected or any(_holds_something(other) and path.samefile(other) for other in read):
        raise FileError(f"{path} is one of this command's inputs; add --force to overwrite it")


def _is_standard_input(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    except OSError:  # It is a stream in memory.
        return False


def _existing(path: Path) -> nnspec.Network | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return nnspec.load(path)
    except NnspecError:
        return None


def _differs_only_in_record(path: Path, new: Contents, recorded: bool) -> bool:
    from nnspec.formats.yaml.editing import edit
    from nnspec.formats.yaml.emitter import block

    old = _existing(path) if path.suffix.lower() in _SPEC_SUFFIXES else None
    if old is None or (old.spec.record and (old.spec.record.tolerance is not None or not recorded)):
        return False
    if old.origin.text and edit(old.origin.text, {("record",): {INPUT: [0]}}) is None:
        return False  # It would be written afresh, without its comments.
    if old.origin.text and old.origin == new.network.origin and not new.explicit:
        return True  # It is the very text that the new file starts from.
    both = (Contents(old, {}), new)
    if path.suffix.lower() == ".npz":
        before, after = ("".join(block(contents.data())) for contents in both)
    else:
        before, after = ("".join(suffixes.writer(path).pieces(contents, path)) for contents in both)
    return before.strip() == after.strip()
