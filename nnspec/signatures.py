"""What a file really is, told from its first bytes, for the message when it cannot be read."""

import re
from pathlib import Path
from typing import NamedTuple

from nnspec.errors import quoted

LENGTH = 512
"""How many of a file's first bytes tell what it is."""

GZIP = b"\x1f\x8b\x08"
PICKLE = "a pickle, which could run code; load it yourself and use nnspec.from_torch or from_sklearn"
MATLAB = "a MATLAB file; read it with scipy.io.loadmat, and save its arrays with numpy.savez"

_TEXT_KINDS = ("text", "JSON", ".nnet", "table")


class Signature(NamedTuple):
    pattern: bytes
    what: str
    read_as: tuple[str, ...] = ()
    """The kinds of file, as `files.reading` names them, that may well begin so."""


_STAND_INS = {
    (b"version https://git-lfs",): "a Git LFS pointer, not the file itself; run `git lfs pull`",
    (b"/annex/objects/",): "a git-annex pointer, not the file itself; run `git annex get`",
    (b"<!doctype html", b"<html", b"<head>"): "a web page, not the file itself; download the raw file",
}
_SIGNATURES = (
    Signature(rb"MATLAB \d\.\d MAT-file", MATLAB),
    Signature(rb"PK\x03\x04.{26}[ -~]*/data\.pkl", f"a PyTorch file: {PICKLE}"),
    Signature(rb"\x80[\x02-\x05][\x8a\x95c}\](]", PICKLE),
    Signature(
        rb"PK\x03\x04", "a zip archive, such as .npz, .keras or .xlsx", ("zip", ".npz", ".xlsx", "Keras")
    ),
    Signature(rb"\x89HDF", "an HDF5 file, such as a Keras .h5", ("Keras",)),
    Signature(rb"\x93NUMPY", "a single .npy array", (".npy",)),
    Signature(rb".{4}\0{4}\{\"", "a .safetensors file", (".safetensors",)),
    Signature(rb"PAR1", "a Parquet table", ("Parquet",)),
    Signature(rb"\x08[\x03-\x1f][\x12:]", "an ONNX model", ("ONNX",)),
    Signature(rb".{4}TFL3", "a TensorFlow Lite model", ("TensorFlow Lite",)),
    Signature(rb"GGUF", "a GGUF model, which is not supported"),
    Signature(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "a picture", ("image", "picture")),
    Signature(rb"%PDF-", "a PDF document"),
    Signature(rb"\xd0\xcf\x11\xe0", "an old or encrypted Excel file; save it as .xlsx without a password"),
    Signature(rb".{257}ustar", "a tar archive; unpack it"),
    Signature(GZIP, "packed with gzip; unpack it"),
    Signature(rb"BZh\d1AY", "packed with bzip2; unpack it"),
    Signature(rb"\xfd7zXZ", "packed with xz; unpack it"),
    Signature(rb"\x28\xb5\x2f\xfd", "packed with Zstandard; unpack it"),
    Signature(rb"7z\xbc\xaf|Rar!\x1a", "a 7z or RAR archive; unpack it"),
    Signature(rb"\0{64}", "blank at its start, as an unfinished download is; fetch it again"),
)
CUT_SHORT = "the file is cut short, as an unfinished download is; fetch it again"


def stand_in(start: bytes) -> str | None:
    """What a file holds in place of the thing itself, which no reader should be left to try."""
    if not start:
        return "the file is empty"
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next(
        (f"this is {what}" for beginnings, what in _STAND_INS.items() if text.startswith(beginnings)), None
    )


def mismatch(start: bytes, kind: str) -> str | None:
    """What a file that begins with `start` is, if that is plainly not a `kind` of file."""
    if cause := stand_in(start):
        return cause
    for pattern, what, read_as in _SIGNATURES:
        if re.match(pattern, start, re.DOTALL):
            return None if kind in read_as else f"this is {what}"
    if kind not in _TEXT_KINDS and re.fullmatch(rb"[\t\n\r -~]+", start):
        return f"this is text, which begins {quoted(start.decode().strip())}"  # Often a server's refusal.
    return None


def diagnosis(path: Path, kind: str) -> str | None:
    """Why a regular file could not be read as a `kind` of file, if that is plain to see."""
    import zipfile

    with path.open("rb") as file:
        start = file.read(LENGTH)
    if cause := mismatch(start, kind):
        return cause
    return CUT_SHORT if start.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(path) else None
