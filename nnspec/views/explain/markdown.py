"""An explanation as Markdown. Only matrices are TeX, so that no name has to survive two kinds of escaping."""

import re
from collections.abc import Sequence
from itertools import groupby
from urllib.parse import quote

from nnspec.views.explain.document import Block, Display, Heading, Image, Prose, Section, Table, Working
from nnspec.views.explain.latex import matrices
from nnspec.views.explain.notation import translate


def as_markdown(sections: Sequence[Section]) -> str:
    parts = []
    for count, section in enumerate(sections):
        parts += [f"{'###' if count else '##'} {_inline(section.title)}", *map(_block, section.blocks)]
    return "\n\n".join(parts)


def _block(block: Block) -> str:
    if isinstance(block, Prose):
        # A paragraph must not start as a list does.
        return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", _inline(block.text))
    if isinstance(block, Heading):
        return f"#### {_inline(block.text)}"
    if isinstance(block, Table):
        head, *rows = ([*map(_inline, row)] for row in block.rows)
        rule = ["---", *["--:"] * len(head[1:])]
        return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
    if isinstance(block, Display):
        return f"$$\n{matrices(block)}\n$$"
    if isinstance(block, Image):
        return (
            f"![The network]({block.address if block.address.startswith('data:') else quote(block.address)})"
        )
    parts = []
    for is_listed, items in groupby(block.items, lambda item: bool(item.label)):
        lines = [line for item in items for line in _working(item)]
        parts.append(("\n" if is_listed else "  \n").join(lines))  # Two spaces break a line.
    return "\n\n".join(parts)


def _working(working: Working) -> list[str]:
    equations: list[str] = []
    for left, right in working.lines:
        equations.append(f"{_inline(left) or equations.pop()} = {_inline(right)}")
    if not working.label:
        return equations
    label = _inline(working.label)
    if len(equations) < 2:
        return [f"- **{label}**: {equations[0]}" if equations else f"- {label}"]
    return [f"- **{label}**", *(f"  - {equation}" for equation in equations)]


def _inline(text: str) -> str:
    return translate(text, lambda own: own.replace("_", r"\_"), _escaped)


def _escaped(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>#|&~:@^]|^[-+]|(?<=^\d)[.)]|(?<=www)\.", r"\\\g<0>", text)
    # Notebooks look for mathematics after backslashes are gone, but never inside code.
    return re.sub(r"\$+", r"`\g<0>`", escaped)
