"""SVG elements as text. They use no style sheet and no ids, so a picture looks the same inside any page."""

import math
import unicodedata
from html import escape
from typing import Any

from nnspec.views.explain.notation import MINUS, figure, printable

Attributes = dict[str, Any]

INK, MUTED, OUTLINE, RULE, GREEN = "#1f2933", "#5c6773", "#8d98a4", "#c3cad2", "#009e73"
FONTS = (
    "Helvetica, Arial, 'Liberation Sans', 'DejaVu Sans', 'Noto Sans', 'Open Sans', Roboto, Ubuntu, Cantarell, "
    "FreeSans, 'Nimbus Sans', sans-serif"
)


def length(value: float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def element(tag: str, inner: str = "", /, **attributes: str | float | None) -> str:
    """`inner` is markup already. Underscores in the attributes' names stand for hyphens."""
    written = "".join(
        f' {key.replace("_", "-")}="{_quoted(value) if isinstance(value, str) else length(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<{tag}{written}>{inner}</{tag}>" if inner else f"<{tag}{written}/>"


def _quoted(value: str) -> str:
    return escape(value, quote=False).replace('"', "&quot;")


def text(
    label: str,
    x: float,
    y: float,
    size: float = 13,
    anchor: str = "middle",
    fill: str = INK,
    bold: bool = False,
) -> str:
    """One line whose middle is at the height `y`."""
    if not label:
        return ""
    weight = "bold" if bold else None
    place: Attributes = {"x": x, "y": y + 0.35 * size, "text_anchor": anchor}
    return element(
        "text", escape(printable(label, 1000)), **place, font_size=size, font_weight=weight, fill=fill
    )


def short(value: float) -> str:
    """A number in the few characters that a circle has room for. 1.00 is rounded, and 1 is not."""
    if abs(value) >= 99_999.5:
        return figure(value, 2)
    text = f"{value:z.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"
    return (
        figure(float(text), 6) if math.isclose(float(text), value, rel_tol=1e-7) else text.replace("-", MINUS)
    )


def path(*commands: str | float, **attributes: str | float | None) -> str:
    outline = " ".join(part if isinstance(part, str) else length(part) for part in commands)
    return element("path", d=outline, **{"fill": "none", **attributes})


def text_width(label: str, size: float, bold: bool = False) -> float:
    """An estimate that holds for the widest of `FONTS`."""
    return sum(map(_ems, label)) * size * (1.13 if bold else 1)


def _ems(character: str) -> float:
    if character in "mwMW@%…—" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    if character in "fijlrt .,:;'|()[]-":
        return 0.37
    return 0.64 if character.isascii() and (character.islower() or character.isdigit()) else 0.78


def fitted(label: str, size: float, room: float, bold: bool = False) -> str:
    """`label`, with an ellipsis in its middle if it is wider than `room`."""
    line = cut = printable(label, 400)
    keep = len(line)
    while keep > 2 and text_width(cut, size, bold) > room:
        keep -= 1
        cut = f"{line[: keep - keep // 2]}…{line[len(line) - keep // 2 :]}"
    return cut


def wrapped(label: str, size: float, room: float, most_lines: int) -> list[str]:
    """`label` as lines no wider than `room`."""
    lines: list[str] = []
    for word in printable(label, 1000).split():
        if lines and text_width(f"{lines[-1]} {word}", size) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [f"{lines[most_lines - 1].rpartition(' ')[0]} …"]
    return [fitted(line, size, room) for line in lines]


def document(title: str, width: float, height: float, parts: list[str]) -> str:
    paper = element("rect", width=width, height=height, fill="#fff")
    inner = "\n".join(["", element("title", escape(printable(title))), paper, *parts, ""])
    size: Attributes = {"width": width, "height": height, "viewBox": f"0 0 {length(width)} {length(height)}"}
    return element("svg", inner, xmlns="http://www.w3.org/2000/svg", **size, font_family=FONTS) + "\n"
