"""An explanation as a LaTeX document, which needs only packages that every installation has."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from nnspec.errors import InputError
from nnspec.views.explain.document import Block, Display, Heading, Image, Matrix, Prose, Section, Table
from nnspec.views.explain.notation import translate

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,graphicx,iftex}
\setlength{\parindent}{0pt}
\setlength{\parskip}{2pt}
\setlength{\lineskip}{3pt}
\setlength{\lineskiplimit}{1pt}
\newcommand{\neuron}[1]{\smallskip\pagebreak[1]\textbf{#1}\par\nopagebreak}
\newcommand{\working}[1]{\hangindent=4em\hspace*{1.5em}$#1$\par}
\newcommand{\matrices}[1]{\sbox0{$#1$}\abovedisplayshortskip=8pt
  \[\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\]}
\ifPDFTeX
% pdflatex shows the letters of other scripts as their codes. To see them, use lualatex and a font that has them.
DECLARATIONS\else
\usepackage{fontspec}
\IfFontExistsTF{DejaVu Serif}{\setmainfont{DejaVu Serif}[Scale=0.9]}{}
\fi
\begin{document}
\raggedright
"""
_SYMBOLS = {
    "−": "-", "·": r"\cdot ", "×": r"\times ", "→": r"\to ", "∂": r"\partial ", "Σ": r"\sum ", "√": r"\surd ",
    "∞": r"\infty ", "π": r"\pi ", "…": r"\ldots ", "⋯": r"\cdots ", "⋮": r"\vdots ", "⋱": r"\ddots ",
    "²": "^2", "³": "^3", "ᵀ": r"^\top ", "′": "'", "≤": r"\le ", "≥": r"\ge ",
    "≠": r"\ne ", "_": r"\_", "±": r"\pm ", "°": r"^\circ ", "␣": r"\sqcup ", "↵": r"\hookleftarrow ",
}  # fmt: skip
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_TYPESET_AS_THEY_ARE = "ßæÆœŒøØłŁı¡¿–—‘’“”"
_MATHS = re.compile(
    r"∂(?P<top>\w+(?:\[\w\])?)/∂(?P<bottom>\w+(?:\[\w+\])*)"
    r"|(?P<blank>_{4,})"
    r"|(?P<power>\^−?(?:\d[\d.]*|\w+))"
    r"|(?P<number>\d[\d.]*)e(?P<exponent>−?\d+)"
    r"|(?P<comma>(?<=\d),(?=\d))"
    r"|(?P<prose>(?<=,) (?:where|over|along|a product) .*?(?=; plus |$)|(?<=;) plus "
    r"|^new | (?:if|is|else|more terms|zero terms|more) )"
    r"|(?P<base>[A-Za-z])_(?P<index>[A-Za-z]|prev|next|last)(?![A-Za-z_0-9])"
    r"|(?P<name>[A-Za-z][A-Za-z_0-9]+)"
    r"|(?P<symbol>[^ -~]|_)"
)
_LONGEST_SOURCE_LINE = 1000
"""TeX reads a line into a buffer of fixed size."""


def as_latex(sections: Sequence[Section]) -> str:
    lines = []
    for count, section in enumerate(sections):
        lines.append(rf"\{'sub' if count else ''}section*{{{_prose(section.title)}}}")
        lines += (line for block in section.blocks for line in _block(block))
    body = "\n".join(
        textwrap.fill(line, _LONGEST_SOURCE_LINE, break_long_words=False, break_on_hyphens=False)
        for line in lines
    )
    foreign = sorted({c for c in body if not c.isascii() and c not in _TYPESET_AS_THEY_ARE})
    declarations = "".join(
        rf"\DeclareUnicodeCharacter{{{ord(c):04X}}}{{{_stand_in(c)}}}" + "\n" for c in foreign
    )
    return _PREAMBLE.replace("DECLARATIONS", declarations) + body + "\n" + r"\end{document}"


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Prose):
        yield _prose(block.text) + r"\par"
    elif isinstance(block, Heading):
        yield rf"\subsubsection*{{{_prose(block.text)}}}"
    elif isinstance(block, Table):
        head, *rows = (" & ".join(f"{{{_formula(cell)}}}" for cell in row) for row in block.rows)
        columns, body = "l|" + "r" * len(block.rows[0][1:]), r" \\ ".join(rows)
        yield rf"\matrices{{\begin{{array}}{{{columns}}} {head} \\ \hline {body} \end{{array}}}}"
    elif isinstance(block, Display):
        yield rf"\matrices{{{matrices(block)}}}"
    elif isinstance(block, Image):
        if not re.fullmatch(r"[\w ./:+-]+\.png", block.address):
            raise InputError(
                "LaTeX takes its picture from a .png file with a plain name, as in --picture net.png"
            )
        size = r"width=\linewidth,height=0.6\textheight,keepaspectratio"
        yield rf"\begin{{center}}\includegraphics[{size}]{{{block.address}}}\end{{center}}"
    else:
        for label, lines in block.items:
            yield rf"\neuron{{{_prose(label)}}}" if label and lines else rf"\medskip {_prose(label)}\par"
            for left, right in lines:
                worked = _formula(f"{left} = {right}")
                yield r"\working{" + ("" if left else r"\phantom{z}") + worked + "}"


def _formula(marked: str) -> str:
    return translate(marked, _maths, lambda name: rf"\text{{{_escaped(name)}}}")


def matrices(display: Display) -> str:
    """The inside of a displayed formula. Of users' text it holds only names, so Markdown can have it too."""

    def written(part: Matrix | str) -> str:
        if isinstance(part, str):
            return _maths(part) or r"\quad"
        rows = r" \\ ".join(" & ".join(map(_maths, row)) for row in part.rows)
        symbol, cells = _maths(translate(part.symbol)), rf"\begin{{bmatrix}} {rows} \end{{bmatrix}}"
        return (
            rf"\overset{{\textstyle {symbol}}}{{{cells}}}" if "=" in display.parts else f"{symbol} = {cells}"
        )

    return " ".join(map(written, display.parts))


def _maths(text: str) -> str:
    def written(found: re.Match[str]) -> str:
        if found["top"]:
            return rf"\dfrac{{\partial {_maths(found['top'])}}}{{\partial {_maths(found['bottom'])}}}"
        if found["blank"]:
            return r"\underline{\hspace{3.5em}}\vphantom{\Big(}"
        if found["power"]:
            return f"^{{{_maths(found[0][1:])}}}"
        if found["number"]:
            return rf"{found['number']}{{\times}}10^{{{_maths(found['exponent'])}}}"
        if found["prose"]:
            return r"\text{" + re.sub(r"\b[jnuxyz]\b", r"$\g<0>$", found[0]).replace("_", r"\_") + "}"
        if found["base"]:
            return f"{found['base']}_{{{_maths(found['index'])}}}"
        if found["name"]:
            return r"\mathrm{" + found[0].replace("_", r"\_") + "}"
        return "{,}" if found["comma"] else _SYMBOLS.get(found[0], rf"\text{{{found[0]}}}")

    return _MATHS.sub(written, text).replace(", ", r",\allowbreak ")


def _prose(text: str) -> str:
    def own(words: str) -> str:
        pieces = re.split(r"(\b[A-Za-z]_[A-Za-z]+\b)", words)
        return "".join(f"${_maths(each)}$" if odd % 2 else _escaped(each) for odd, each in enumerate(pieces))

    return translate(text, own, _escaped)


def _escaped(text: str) -> str:
    # The typewriter font is the one that has every ASCII character in its place.
    escaped = re.sub(r'[\\{}$&#^_%~<>|"`]', lambda found: rf"\texttt{{\symbol{{{ord(found[0])}}}}}", text)
    return re.sub(r"(?<=-)(?=-)|(?<=')(?=')", "{}", escaped)


def _stand_in(character: str) -> str:
    """What pdflatex can set for a character: the thing itself if its fonts allow, or else its code point."""
    base, *marks = list(unicodedata.normalize("NFD", character))
    if character in _GREEK:
        *_, case, _, name = unicodedata.name(character).lower().replace("lamda", "lambda").split()
        return rf"\ensuremath{{\{name.title() if case == 'capital' else name}}}"
    if character in _SYMBOLS:
        return rf"\ensuremath{{{{{_SYMBOLS[character]}}}}}"
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
    return rf"\mbox{{\tiny[U+{ord(character):04X}]}}\allowbreak"
