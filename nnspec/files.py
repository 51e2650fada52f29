"""Reading and writing files so that a fault gives a clear error and loses nothing."""

import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from nnspec import limits, signatures
from nnspec.errors import FileError, LimitError, NnspecError

_PIECE = 1 << 20

_WAITING: ContextVar[ExitStack | None] = ContextVar("waiting", default=None)


def format_suffix(path: Path) -> str:
    """The suffix that names a file's format, in lower case: `.onnx` for `model.onnx.gz` too."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report whatever a library raises on a damaged or misnamed `kind` of file as a `FileError`."""
    _start(path, path)
    with _explaining(path, path, kind):
        yield


@contextmanager
def unpacking(path: Path, kind: str, limit: limits.Limit) -> Iterator[Path]:
    """Like `reading`, and gives the file to read: `path`, or a temporary copy if it is packed with gzip.

    `limit` bounds the size of that copy.
    """
    with ExitStack() as stack:
        plain = path
        if _start(path, path).startswith(signatures.GZIP):
            plain = stack.enter_context(_unpacked(path, limit))
            _start(plain, path)
        with _explaining(plain, path, kind):
            yield plain


def read_text(path: Path, keep_line_ends: bool = False) -> str:
    """A whole file in one of the Unicode encodings that YAML and JSON allow."""
    with unpacking(path, "text", limits.TEXT_BYTES) as plain:
        limits.TEXT_BYTES.check(plain.stat().st_size, path)
        data = plain.read_bytes()
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise FileError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from error
    return text if keep_line_ends else text.replace("\r\n", "\n").replace("\r", "\n")


def _start(path: Path, name: Path) -> bytes:
    """The first bytes of a regular file, which is refused if it only stands in for another."""
    try:
        if path.is_fifo():  # To open and close a named pipe would end its writer.
            return b""
        with path.open("rb") as file:
            if not path.is_file():
                return b""
            start = file.read(signatures.LENGTH)
    except (OSError, ValueError) as error:
        raise FileError(f"{name}: cannot read it: {_reason(error)}") from error
    if cause := signatures.stand_in(start):
        raise FileError(f"{name}: {cause}")
    return start


@contextmanager
def _explaining(path: Path, name: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, LimitError):
        raise
    except Exception as error:
        cause = signatures.diagnosis(path, kind) if path.is_file() else None
        if cause is None and isinstance(error, NnspecError):
            raise
        raise FileError(f"{name}: not a readable {kind} file: {cause or _reason(error)}") from error


@contextmanager
def _unpacked(path: Path, limit: limits.Limit) -> Iterator[Path]:
    import gzip
    import tempfile
    import zlib

    with ExitStack() as stack:
        try:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "unpacked")
            with gzip.open(path) as packed, copy.open("wb") as file:
                while file.write(packed.read(_PIECE)):  # The size that gzip states need not be true.
                    limit.check(file.tell(), f"{path}, unpacked so far")
                    check_packing(file.tell(), path.stat().st_size, f"{path}, unpacked so far")
        except EOFError:
            raise FileError(f"{path}: {signatures.CUT_SHORT}") from None
        except (OSError, zlib.error) as error:
            raise FileError(f"{path}: cannot unpack it: {_reason(error)}") from error
        yield copy


def check_packing(unpacked_bytes: int, packed_bytes: int, subject: object) -> None:
    """Refuse a small file that unpacks to a huge one."""
    if unpacked_bytes > 64 * _PIECE:
        limits.PACKING.check(unpacked_bytes // max(packed_bytes, 1), subject)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is whole.

    A symbolic link is followed, and an existing file's permissions are kept.
    """
    with ExitStack() as stack:
        with _writing(path):
            if path.exists() and not path.is_file():
                with path.open("wb") as stream:  # A pipe or a device cannot be replaced.
                    yield stream
                return
            if path.exists() and not os.access(path, os.W_OK):
                raise FileError(f"{path}: cannot write it: the file is read-only")
            file = stack.enter_context(_draft(path))
            yield file
            file.flush()
            os.fsync(file.fileno())
        if (waiting := _WAITING.get()) is not None:
            waiting.push(stack.pop_all())


@contextmanager
def together() -> Iterator[None]:
    """Hold back the files that the block writes until it ends, so that a failure changes none of them."""
    with ExitStack() as waiting:
        token = _WAITING.set(waiting)
        try:
            yield
        except BrokenPipeError:
            waiting.close()  # A reader that has seen enough is no failure.
            raise
        finally:
            _WAITING.reset(token)


@contextmanager
def _draft(path: Path) -> Iterator[BinaryIO]:
    """A new file, which is moved to `path` if the block succeeds, and else removed."""
    target = Path(os.path.realpath(path))
    hidden = target.with_name(f".nnspec-{os.urandom(6).hex()}.part")
    nameless = _nameless_file(target.parent)
    file = nameless or hidden.open("xb")
    try:
        if target.exists():
            os.chmod(file.fileno() if nameless else hidden, stat.S_IMODE(target.stat().st_mode))  # noqa: PTH101
        yield file
        with _writing(path):
            if nameless:
                _give_name(nameless, hidden)
            file.close()
            hidden.replace(target)
    finally:
        with suppress(OSError):  # After a failed write, closing fails too.
            file.close()
        hidden.unlink(missing_ok=True)


def _nameless_file(folder: Path) -> BinaryIO | None:
    """On most of Linux's file systems: a file that vanishes with the process, however that ends."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    return None


def _give_name(file: BinaryIO, path: Path) -> None:
    try:
        # Only with a `dir_fd` does Python call linkat, which follows the link. The absolute path overrides it.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:  # Some sandboxes have no /proc, or forbid hard links.
        import shutil

        with path.open("xb") as copy:
            path.chmod(stat.S_IMODE(os.fstat(file.fileno()).st_mode))
            file.seek(0)
            shutil.copyfileobj(file, copy)
            copy.flush()
            os.fsync(copy.fileno())


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except FileNotFoundError as error:
        raise FileError(f"{path}: cannot write it: its folder does not exist") from error
    except OSError as error:
        raise FileError(f"{path}: cannot write it: {_reason(error)}") from error


def inside(folder: Path, written: str, start: Path | None = None) -> Path | None:
    """Where a relative path leads from a real `folder` or from `start`; `None` if that is not in `folder`."""
    if "\0" in written or PureWindowsPath(written).anchor:
        return None
    path = Path(os.path.realpath((start or folder) / written.replace("\\", "/")))
    return path if path.is_relative_to(folder) else None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[:1].lower() + error.strerror[1:]
    return (str(error).strip().partition("\n")[0] or type(error).__name__)[:200]
