"""A picture as an .svg or a .png file."""

from collections.abc import Sequence
from pathlib import Path

from nnspec import files
from nnspec.errors import FileError, NnspecError, optional_module
from nnspec.views.draw import svg

PICTURE_SUFFIXES = (".svg", ".png")
_PIXELS_A_POINT = 2


def picture_suffix(path: Path, known: Sequence[str] = PICTURE_SUFFIXES) -> str:
    """The suffix in lower case. Call it before long work, to learn early that the file cannot be made."""
    suffix = path.suffix.lower()
    if suffix not in known:
        raise FileError(f"{path}: a picture's name must end in {', '.join(known[:-1])} or {known[-1]}")
    if suffix == ".png":
        optional_module("resvg_py", "png")
    return suffix


def save_picture(markup: str, path: Path) -> None:
    data = png(markup) if picture_suffix(path) == ".png" else markup.encode()
    with files.replacing(path) as file:
        file.write(data)


def png(markup: str) -> bytes:
    render = optional_module("resvg_py", "png").svg_to_bytes
    # Without a font resvg would leave out every label, and say nothing.
    blank, lettered = (render(svg.document("", 16, 16, parts)) for parts in ([], [svg.text("x", 8, 8)]))
    if blank == lettered:
        raise NnspecError(
            "a PNG needs a font for its labels, and none was found; install DejaVu Sans "
            "(`apt install fonts-dejavu-core`), or write an .svg"
        )
    return bytes(render(markup, zoom=_PIXELS_A_POINT))
