"""Which input or target each `NAME=SOURCE` of a command line is for."""

import re
from collections import defaultdict
from collections.abc import Sequence

from nnspec.errors import InputError, quoted, suggestion
from nnspec.formats.examples import PREFIX, resolve
from nnspec.ir.names import TARGET
from nnspec.tables.reader import Feed, Source
from nnspec.tables.request import Wanted
from nnspec.tables.sources import is_file, is_numbers

_NAME = re.compile(r"[^\W\d][\w.]*")


def feeds(texts: Sequence[str], ends: Sequence[Wanted]) -> list[Feed]:
    """A source without a name holds all the ends that no other is named for."""
    role, given = ends[0].role, defaultdict[Wanted | None, list[Source]](list)
    for text in texts:
        end, source = _named(text, ends)
        given[end].append(resolve(source) if source.startswith(PREFIX) else source)
    groups = {None: tuple(end for end in ends if end not in given)} | {end: (end,) for end in ends}
    if groups[None] and None not in given:
        missing = groups[None][0]
        raise InputError(f"the {missing.title} is missing; add --{role} {missing.key}=...")
    if None in given and not groups[None]:
        raise InputError(f"--{role} {given[None][0]}: every {role} is given by name; say which this is for")
    if role == TARGET and (count := max(map(len, given.values()))) > 1:
        fix = f", or name each: --{role} {ends[0].key}=..." if len(ends) > 1 else ""
        raise InputError(f"--{role} is given {count} times; give it once{fix}")
    return [Feed(tuple(given[key]), group) for key, group in groups.items() if key in given]


def _named(text: str, ends: Sequence[Wanted]) -> tuple[Wanted | None, str]:
    name, sign, source = text.partition("=")
    end = next((end for end in ends if name in end.spellings), None)
    if not sign:
        return None, text
    if is_file(text):
        if end and (is_file(source) or is_numbers(source)):
            other = next((each for each in end.spellings if each != name), None)
            fix = f", or {other}={source} for the other" if other else ""
            raise InputError(
                f"{quoted(text)} is a file, but may also mean that the {end.title} is {quoted(source)}; "
                f"write ./{text} for the file{fix}"
            )
        return None, text
    if end is None and ends[0].key and _NAME.fullmatch(name):
        fix = suggestion(name, [each.key or each.name for each in ends])
        raise InputError(f"there is no {ends[0].role} {quoted(name)}, and no file {quoted(text)}; {fix}")
    return end, source if end else text
