"""Finding `name: numbers` in what a program printed, whatever else it printed."""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from nnspec.checks.compare.precision import SAMPLE
from nnspec.errors import InputError
from nnspec.ir.names import INPUT, LOSS, TARGET

_LABEL = re.compile(r"""(?<![\w.-])([\w.-]++)["']?(?:\[[\d, ]*+\])*+[ \t]*+[:=]""")
_WRAPPER = r"(?:np\.)?(?:array|tensor|float\d\d)\("
_NUMBER = (
    r"[-+]?(?:0x[\da-f.]++p[-+]?\d++|(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?f?|nan(?:\(\w+\))?|inf(?:inity)?)"
)
_RUN = re.compile(rf"(?:[\s,;|()\[\]{{}}]++|{_NUMBER}(?![\w:/%-]|\.\d)|{_WRAPPER})*+", re.IGNORECASE)
_DECORATION = re.compile(rf"{_WRAPPER}|(?<=nan)\(\w+\)|(?<=[\d.])f(?![\da-f.p])", re.IGNORECASE)
_SEPARATORS = str.maketrans(dict.fromkeys(",;|()[]{}", " "))
_OPENING = re.compile(r"\[[\[ ]*+")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_POINT = re.compile(r"[:=][\s\[({]*-?\d+\.\d+(?:e[-+]?\d+)?[ \t]*(?:$|[-\d,\]])", re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"[:=][\s\[({]*-?\d+,(?:\d{3,}(?!,\d)|\d+[ \t;]+-?\d+,\d)")
_TWO_DECIMAL_COMMAS = re.compile(r"[:=][\s\[({]*-?\d+,\d{3,}[ \t;]+-?\d+,\d{3,}\s")
_LAST_NUMBER = re.compile(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?\Z")
_ALSO_IN_PROSE = (INPUT, TARGET, LOSS)


@dataclass
class Printed:
    """All the numbers that follow one name, in order."""

    line: int
    values: "array[float]" = field(default_factory=lambda: array("d"))
    texts: list[str] = field(default_factory=list)
    """The first of them as they were written."""
    mentions: int = 0
    """How many times the name stood before some."""
    openings: Counter[int] = field(default_factory=Counter)
    """How many times so many brackets opened at once."""
    last: str = ""
    """The last number as it was written, if the whole text ends with it."""

    def rows(self, rank: int, step: int) -> int:
        """How many rows they are, for a shape of this rank whose free length has `step` values to a step."""
        nested = sum(count for depth, count in self.openings.items() if depth >= rank)
        return nested or (self.mentions if len(self.values) > self.mentions * step else 1)

    def add(self, tokens: list[str], run: str) -> None:
        self.openings.update(opening.count("[") for opening in _OPENING.findall(run))
        try:
            numbers = list(map(float, tokens))
        except ValueError:
            numbers = [float.fromhex(token) if "x" in token.lower() else float(token) for token in tokens]
        self.values.extend(numbers)
        if len(self.texts) < SAMPLE:
            self.texts += tokens[:SAMPLE]


def read_printed(text: str, sizes: Mapping[str, int], source: str) -> dict[str, Printed]:
    """`sizes` says how many numbers make a row of each name, which tells a wrapped row from noise."""
    text = unicodedata.normalize("NFC", _COLOUR.sub("", text)).replace("−", "-")
    # Java's printf heeds the locale and its Arrays.toString does not, so one log may have both marks.
    if _DECIMAL_COMMA.search(text) and (not _POINT.search(text) or _TWO_DECIMAL_COMMAS.search(text)):
        text = re.sub(r"(?<![\d.,])(\d++),(?=\d++(?![.,]\d))", r"\1.", text)
    found: dict[str, Printed] = {}
    name, depth, heading = "", 0, False
    for number, line in enumerate(text.split("\n"), 1):
        label = _LABEL.search(line)
        try:
            if name and (depth > 0 or heading or len(found[name].values) % sizes[name]):
                run, rest = _run(line, 0)
                if not rest or (depth > 0 and ("]" in run or rest.startswith("..."))):
                    _refuse_abridged(name, run, rest, f"{source}:{number}")
                    found[name].add(_tokens(run), run)
                    depth += run.count("[") - run.count("]")
                    heading = heading and (bool(line.strip()) or not found[name].values)
                    continue
                heading = False
            while label:
                run, rest = _run(line, label.end())
                tokens, size = _tokens(run), sizes.get(label[1])
                if size:
                    _refuse_abridged(label[1], run, rest, f"{source}:{number}")
                # As in "input: 784 values" or "output: saved".
                is_prose = rest[:1].isalpha() and (not tokens or len(tokens) % (size or 1) != 0)
                if size or (tokens and not is_prose):
                    printed = found.setdefault(label[1], Printed(number))
                    if not is_prose:
                        printed.add(tokens, run)
                        printed.mentions += 1
                if size and not is_prose:
                    name, heading = label[1], not tokens and "[" not in run and not rest
                    depth = 0 if rest else run.count("[") - run.count("]")
                label = _LABEL.search(line, len(line) - len(rest)) if rest else None
        except (ValueError, OverflowError):
            raise InputError(f"{source}:{number}: this line holds a malformed number") from None
    last = _LAST_NUMBER.search(text[-40:])
    if last and name and list(found[name].values[-1:]) == [float(last[0])]:
        found[name].last = last[0]
    for name, printed in found.items():
        if not printed.values and name not in _ALSO_IN_PROSE:
            raise InputError(
                f"{source}:{printed.line}: no numbers follow {name}; print its values one by one"
            )
    return {name: printed for name, printed in found.items() if printed.values}


def _run(line: str, start: int) -> tuple[str, str]:
    """The numbers and brackets from `start` on, and the rest of the line."""
    match = _RUN.match(line, start)
    assert match
    return match[0], line[match.end() :]


def _tokens(run: str) -> list[str]:
    plain = _DECORATION.sub(" ", run) if "(" in run or "f" in run else run
    return plain.translate(_SEPARATORS).split()


def _refuse_abridged(name: str, run: str, rest: str, place: str) -> None:
    if rest.startswith("...") and run.strip():
        raise InputError(
            f"{place}: {name} is abridged with `...`; print every value, "
            "in NumPy after np.set_printoptions(threshold=sys.maxsize)"
        )
