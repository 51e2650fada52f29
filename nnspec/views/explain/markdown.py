"""An explanation as Markdown. Only matrices are TeX, so that no name has to survive two kinds of escaping."""

import re
from collections.abc import Iterator, Sequence

from nnspec.views.explain.document import Block, Display, Prose, Section, Working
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
    if isinstance(block, Display):
        return f"$$\n{matrices(block)}\n$$"
    return "\n".join(line for item in block.items for line in _working(item))


def _working(working: Working) -> Iterator[str]:
    equations: list[str] = []
    for left, right in working.lines:
        equations.append(f"{left or equations.pop()} = {right}")
    if working.label:
        yield f"- {_inline(working.label)}"
    for equation in equations:
        yield f"{'  ' if working.label else ''}- {_inline(equation)}"


def _inline(text: str) -> str:
    return translate(text, lambda own: own.replace("_", r"\_"), _escaped)


def _escaped(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>#|&~:@^]|^[-+]|(?<=^\d)[.)]|(?<=www)\.", r"\\\g<0>", text)
    # Notebooks look for mathematics after backslashes are gone, but never inside code.
    return re.sub(r"\$+", r"`\g<0>`", escaped)
