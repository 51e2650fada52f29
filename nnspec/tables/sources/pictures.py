"""A PNG or JPEG picture as one row, through Pillow. Nothing is resized, and no colour is mixed."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnspec import limits
from nnspec.errors import InputError, optional_module, quoted
from nnspec.files import reading
from nnspec.tables.request import Wanted
from nnspec.tables.sources.arrays import array_table
from nnspec.tables.table import Table
from nnspec.typing import Array

_CHANNELS = {1: "grey", 3: "RGB", 4: "RGBA"}
_PNG_DEPTH = 24
"""Where a PNG file states its bits for each value."""


def picture_table(path: Path, name: str, words: Sequence[str], wanted: Wanted) -> Table:
    """`words` may be `255`, for values up to that in place of 1, and `bgr`."""
    choices = {word.strip().lower() for word in words}
    if unknown := choices - {"255", "bgr"}:
        raise InputError(f"{name}: a picture takes 255 or bgr after its colon, not {quoted(min(unknown))}")
    pixels = _decoded(path, name, wanted)
    count, is_last = _layout(pixels.shape[0], pixels.shape[1], name, wanted)
    pixels = _channels(pixels, count, name)
    order = _CHANNELS[count := pixels.shape[2]]
    if "bgr" in choices and count > 1:
        pixels, order = pixels[..., [2, 1, 0, 3][:count]], order.replace("RGB", "BGR")
    top = 255 if "255" in choices else 1
    values = (pixels if is_last else pixels.transpose(2, 0, 1)) / (np.iinfo(pixels.dtype).max // top)
    table = array_table(name, values.reshape(1, *(wanted.fitted(values.shape) or [-1])), wanted)
    place = "" if count == 1 else f", channels {'last' if is_last else 'first'}"
    hint = "" if choices else "; FILE:255 reads 0 to 255" + ", and FILE:bgr the other order" * (count > 1)
    table.holds_reals = top == 1
    if wanted.quantized:
        place += ", and then quantized" if table.holds_reals else "; without :255, 0 to 1 would be quantized"
    table.note = f"pictures are read as {order} from 0 to {top}{place}{hint}"
    return table


def _decoded(path: Path, name: str, wanted: Wanted) -> Array:
    """The upright picture as (height, width, RGBA). Its size is checked before any of it is unpacked."""
    optional_module("PIL", "images")
    from PIL import ImageOps, JpegImagePlugin, PngImagePlugin

    with reading(path, "picture"), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        start = file.read(_PNG_DEPTH + 1)
        file.seek(0)
        is_png = start.startswith(b"\x89PNG")
        picture: Any = PngImagePlugin.PngImageFile(file) if is_png else JpegImagePlugin.JpegImageFile(file)
        width, height = picture.size
        limits.ROW_VALUES.check(width * height * len(picture.getbands()), name)
        if wanted.size and wanted.size not in (width * height * count for count in _CHANNELS):
            raise _misfit(height, width, name, wanted)
        is_deep = is_png and start[_PNG_DEPTH] == 16
        is_plain_grey = picture.mode.startswith("I") and "transparency" not in picture.info
        if (
            picture.mode == "CMYK"
            or getattr(picture, "is_animated", False)
            or (is_deep and not is_plain_grey)
        ):
            raise InputError(
                f"{name}: is CMYK, animated, or has 16-bit colour; save one picture in 8-bit RGB"
            )
        picture = ImageOps.exif_transpose(picture)
        if not is_deep:
            return np.asarray(picture.convert("RGBA"))
        grey = np.asarray(picture).astype(np.uint16)
        return np.stack([grey, grey, grey, np.full_like(grey, 0xFFFF)], axis=-1)


def _layout(height: int, width: int, name: str, wanted: Wanted) -> tuple[int | None, bool]:
    """How many channels the network takes, and whether they come last."""
    if wanted.shape is None or (wanted.size and len(wanted.axes) == 1):
        return wanted.size and wanted.size // (height * width), False
    last = {wanted.fitted((height, width, count)): (count, True) for count in _CHANNELS}
    fits = last | {wanted.fitted((count, height, width)): (count, False) for count in _CHANNELS}
    fits.pop(None, None)
    if len(fits) > 1:
        raise InputError(f"{name}: the picture fits {wanted.shape_text} in several ways; choose with --shape")
    if not fits:
        raise _misfit(height, width, name, wanted)
    return fits.popitem()[1]


def _channels(pixels: Array, count: int | None, name: str) -> Array:
    """The first `count` channels, or else the fewest, that hold all of the picture."""
    is_opaque = (pixels[..., 3] == np.iinfo(pixels.dtype).max).all()
    fewest = 4 if not is_opaque else 1 if (pixels[..., 1:3] == pixels[..., :1]).all() else 3
    if count and count < fewest:
        has = "colour" if is_opaque else "transparent parts"
        raise InputError(f"{name}: has {has}, but the network takes {_CHANNELS[count]}; convert the picture")
    return pixels[..., : count or fewest]


def _misfit(height: int, width: int, name: str, wanted: Wanted) -> InputError:
    return InputError(
        f"{name}: the picture is {height} high and {width} wide, but the {wanted.title} is "
        f"{wanted.shape_text}; resize or crop it"
    )
