"""Reading and writing files so that a fault gives a clear error and loses nothing."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from nnspec import limits
from nnspec.errors import FileError, NnspecError

_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report whatever a library raises on a damaged `kind` of file as a `FileError`."""
    start = None
    try:
        if not path.is_fifo():  # To open and close a named pipe would end its writer.
            with path.open("rb") as file:
                start = file.read(len(_LFS_POINTER)) if path.is_file() else None
    except (OSError, ValueError) as error:
        raise FileError(f"{path}: cannot read it: {_reason(error)}") from error
    if start == _LFS_POINTER:
        raise FileError(f"{path}: this is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if start == b"":
        raise FileError(f"{path}: the file is empty")
    try:
        yield
    except (NnspecError, MemoryError):
        raise
    except Exception as error:
        raise FileError(f"{path}: not a readable {kind} file: {_reason(error)}") from error


def read_text(path: Path, keep_line_ends: bool = False) -> str:
    """A whole file in one of the Unicode encodings that YAML and JSON allow."""
    with reading(path, "text"):
        limits.TEXT_BYTES.check(path.stat().st_size, path)
        data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from error
    return text if keep_line_ends else text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is whole.

    A symbolic link is followed, and an existing file's permissions are kept.
    """
    try:
        existing = path.stat() if path.exists() else None
        if existing and not stat.S_ISREG(existing.st_mode):
            with path.open("wb") as stream:  # A pipe or a device cannot be replaced.
                yield stream
            return
        if existing and not os.access(path, os.W_OK):
            raise FileError(f"{path}: cannot write it: the file is read-only")
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".nnspec-{os.urandom(6).hex()}.part")
        try:
            with draft.open("xb") as file:
                if existing:
                    draft.chmod(stat.S_IMODE(existing.st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except FileNotFoundError as error:
        raise FileError(f"{path}: cannot write it: its folder does not exist") from error
    except OSError as error:
        raise FileError(f"{path}: cannot write it: {_reason(error)}") from error


def inside(folder: Path, written: str) -> Path | None:
    """Where a relative path leads from a real `folder`, links resolved; `None` if it leads out of it."""
    if "\0" in written or PureWindowsPath(written).anchor:
        return None
    path = Path(os.path.realpath(folder / written.replace("\\", "/")))
    return path if path.is_relative_to(folder) else None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[:1].lower() + error.strerror[1:]
    return (str(error).strip().partition("\n")[0] or type(error).__name__)[:200]
