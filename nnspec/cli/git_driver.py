"""`nnspec diff --git`: what git calls for each changed file.

git hands over one file, and does not say which commit it is from. Where a network keeps its weights in other
files, the history tells which versions of them went with it.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import compress, islice, product
from pathlib import Path
from typing import NamedTuple

import click

import nnspec
from nnspec import suffixes
from nnspec.compiler.weight_files import file_references
from nnspec.errors import FileError
from nnspec.files import format_suffix, inside
from nnspec.spec import ModelSpec
from nnspec.spec.blocks import place

_ABSENT = "."
"""What git gives as the mode of a file that one side lacks."""
_INDEX, _WORK_TREE = "the index", "the working tree"
_MOST_READINGS = 4


class _Side(NamedTuple):
    path: str
    """Its place in the repository."""
    file: str
    """Where its bytes are for now."""
    blob: str
    """Its hash, or zeros if it is a changed file of the working tree."""


class _Version(NamedTuple):
    source: str
    file: Path


def report(arguments: tuple[str, ...]) -> str:
    if len(arguments) == 1:
        return f"nnspec diff {arguments[0]}\nunmerged"
    if len(arguments) not in (7, 8, 9):
        raise click.UsageError("--git is for git's own call; see docs/diff.md")
    path, old, old_blob, old_mode, new, new_blob, new_mode, *renamed = arguments
    sides = [_Side(path, old, old_blob)] if old_mode != _ABSENT else []
    sides += [_Side(renamed[0] if renamed else path, new, new_blob)] if new_mode != _ABSENT else []
    try:
        with ExitStack() as folders:
            body = _changes([list(islice(_versions(side, folders), _MOST_READINGS + 1)) for side in sides])
        if len(sides) == 1:
            body = f"{'added' if old_mode == _ABSENT else 'removed'}\n{body}"
    except nnspec.NnspecError as error:
        # git would stop at a failure, and a folder's other .npz files need not be networks.
        body = f"changed, but cannot be compared: {error}"
    return f"nnspec diff {' -> '.join([path, *renamed[:1]])}\n{body}"


def _changes(sides: list[list[_Version]]) -> str:
    """The comparison. Where the history allows several, each is given, under its sources."""
    readings, parts = list(product(*sides)), []
    for versions in readings[:_MOST_READINGS]:
        if readings[1:]:
            parts.append(f"with the weights of {' and of '.join(version.source for version in versions)}:")
        first = nnspec.load(versions[0].file)
        parts.append(str(first.diff(versions[1].file)) if versions[1:] else first.info())
    return "\n".join(parts + ["... and older versions"] * (len(readings) > _MOST_READINGS))


def _versions(side: _Side, folders: ExitStack) -> Iterator[_Version]:
    """Each different whole network that a file has been part of, newest first."""
    model = re.sub(r"\.weights\.h5$", ".json", re.sub(r"(?<=\.onnx)[._]data$", "", side.path))
    if not side.blob.strip("0"):  # It lies among its fellows.
        yield _Version(_WORK_TREE, Path(side.file if model == side.path else model))
        return
    is_keras = format_suffix(Path(side.file)) == ".json" and suffixes.describes_keras_model(Path(side.file))
    others = [model] if model != side.path else _weight_files(side, is_keras)
    enough = any if is_keras else all  # Its weights have one of several names.
    if not others:
        yield _Version("", Path(side.file))
        return
    paths, seen = [side.path, *others], set()
    for source, blobs in _states(paths, with_work_tree=side.file == side.path):
        if blobs[0] == side.blob and enough(blobs[1:]) and blobs not in seen:
            seen.add(blobs)
            folder = Path() if source == _WORK_TREE else _checked_out(paths, blobs, folders)
            yield _Version(source, folder / model)
    if not seen:
        missing = "its weights" if is_keras else ", ".join(others)
        raise FileError(f"git holds no version of {missing} that goes with it; commit them together")


def _weight_files(side: _Side, is_keras: bool) -> list[str]:
    """The paths in the repository of the files that a network names, or in which Keras's weights may be."""
    file, names = Path(side.file), set()
    if is_keras:
        names = {name for rank in suffixes.reader(file).weights_names(Path(side.path).name) for name in rank}
    elif format_suffix(file) == ".onnx":
        suffixes.reader(file)  # It says how to install what is missing.
        from nnspec.importers.onnx.model import data_files

        names = data_files(file)
    elif format_suffix(file) in (".yaml", ".yml", ".json"):
        layers = ModelSpec.from_data(suffixes.reader(file).read(file).data).layers
        names = {reference.file for _, _, reference in file_references(place(layers, None)[0])}
    top = Path.cwd().resolve()
    found = (inside(top, name, start=top / Path(side.path).parent) for name in sorted(names))
    return [path.relative_to(top).as_posix() for path in found if path]


def _states(paths: list[str], with_work_tree: bool) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Where these files have been, with the hash of each there, or "" if it was absent."""
    if with_work_tree:
        present = list(filter(os.path.isfile, paths))
        hashes = dict(zip(present, _git("hash-object", "--", *present).decode().split(), strict=True))
        yield _WORK_TREE, tuple(hashes.get(path, "") for path in paths)
    commits = _git("log", "--all", "--reflog", "--full-history", "--format=%h", "--", *paths).decode().split()
    places = {_INDEX: ":0", **{f"commit {commit}": commit for commit in commits}}
    asked = "".join(f"{place}:{path}\n" for place in places.values() for path in paths)
    answers = _git("cat-file", "--batch-check=%(objectname)", given=asked).splitlines()
    blobs = ("" if line.endswith(b" missing") else line.decode() for line in answers)
    for source in places:
        yield source, tuple(islice(blobs, len(paths)))


def _checked_out(paths: list[str], blobs: tuple[str, ...], folders: ExitStack) -> Path:
    folder = Path(folders.enter_context(tempfile.TemporaryDirectory()))
    for path, blob in compress(zip(paths, blobs, strict=True), blobs):
        if (file := inside(folder.resolve(), path)) is None:
            raise FileError(f"{path} lies outside the repository")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_git("cat-file", "--filters", f"--path={path}", blob))  # Filters fetch from Git LFS.
    return folder


def _git(*arguments: str, given: str = "") -> bytes:
    command = [
        "git",
        "--literal-pathspecs",
        "-c",
        "log.showSignature=false",
        "-c",
        "log.follow=false",
        *arguments,
    ]
    result = subprocess.run(command, input=os.fsencode(given), capture_output=True, check=False)
    if result.returncode:
        raise FileError(f"git {arguments[0]} failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout
