"""How several inputs, or several targets, share the columns of one table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from nnspec.errors import InputError, quoted
from nnspec.ir.names import TARGET
from nnspec.rows.names import folded, is_numbering
from nnspec.tables.columns import Columns
from nnspec.tables.request import Wanted, together
from nnspec.tables.scan import Part
from nnspec.wording import counted, first_few


def shared_columns(
    columns: Columns,
    ends: Sequence[Wanted],
    picks: Sequence[str],
    taken: Sequence[int] = (),
    verb: str = "you chose",
) -> list[Part]:
    """Each end's columns among those picked, or else among all but `taken`: by name, and the rest in order."""
    pool = columns.chosen(picks, together(ends), verb) if picks else columns.free(taken)
    if picks and len(ends) == 1:
        return [Part(ends[0], pool)]
    # Columns that are picked stand in order, but a target's may be listed by their own names in any.
    named = ends if not picks or (ends[0].role == TARGET and all(map(columns.has, picks))) else ()
    found: dict[Wanted, Sequence[int]] = {
        end: own for end in named if end.key and (own := _by_name(columns, end, set(pool)))
    }
    used = [column for own in found.values() for column in own]
    if len(set(used)) < len(used):
        raise _refusal(columns, ends, f"two {ends[0].role}s have the same names for their columns")
    rest = [end for end in ends if end not in found]
    if len(rest) == 1 and not picks:
        found[rest[0]] = columns.wanted(_with_column_name(rest[0], ends), [*taken, *used])
    elif rest or len(used) < len(pool) * bool(picks):
        left = sorted(set(pool) - set(used), key={at: n for n, at in enumerate(pool)}.__getitem__)
        found |= _in_order(columns, rest or ends, left if rest else pool, is_picked=bool(picks))
    return [Part(end, found[end]) for end in ends]


def _by_name(columns: Columns, end: Wanted, pool: set[int]) -> list[int]:
    """The columns with the names of its values, or else with its own: `speed`, or `speed[0]`, `speed_x`..."""
    if (
        end.names
        and not is_numbering(columns.labels)
        and pool >= set(own := columns.matched(end.names) or [-1])
    ):
        return own
    spellings = "|".join(re.escape(folded(name)) for name in end.spellings)
    own_name = re.compile(rf"(?:{spellings})([\W_\d].*)?")
    endings = {
        at: found[1] or ""
        for at, label in enumerate(columns.labels)
        if at in pool and (found := own_name.fullmatch(folded(label)))
    }
    bare = [at for at, ending in endings.items() if not ending]
    if len(bare) == 1 and (end.size in (1, None) or end.classes):
        return bare
    if end.names or end.size not in (None, len(endings)):
        return []
    if any(letter.isalpha() for ending in endings.values() for letter in ending):
        return list(endings)
    return sorted(endings, key=lambda at: [int(index) for index in re.findall(r"\d{1,9}", endings[at])])


def _with_column_name(end: Wanted, ends: Sequence[Wanted]) -> Wanted:
    """Among several, a single value is called by its key."""
    is_single = len(ends) > 1 and end.size == 1 and not end.names
    return replace(end, names=(end.key,)) if is_single and end.key else end


def _in_order(
    columns: Columns, ends: Sequence[Wanted], left: Sequence[int], is_picked: bool
) -> dict[Wanted, Sequence[int]]:
    for end in () if is_picked else ends:
        names = None if end.classes else _with_column_name(end, ends).names
        if absent := names and columns.absent(names, end.role, left):
            raise _refusal(columns, ends, f"has no column {quoted(absent)}")
    for widths in (readings := _widths(ends)):
        if sum(widths) == len(left):
            spans = pairwise(accumulate(widths, initial=0))
            parts = {end: left[start:stop] for end, (start, stop) in zip(ends, spans, strict=True)}
            return {
                end: own if is_picked else columns.in_earlier_order(own, end) for end, own in parts.items()
            }
    if not readings:
        raise _refusal(columns, ends, "its columns cannot be shared out, since a length is free")
    needs = first_few([f"{width:,} for {end.key}" for end, width in zip(ends, readings[0], strict=True)], 8)
    raise _refusal(columns, ends, f"has {counted(len(left), 'column')}, but a row needs {needs}")


def _widths(ends: Sequence[Wanted]) -> list[list[int]]:
    """The ways in which they can stand side by side: whole, with classes, or with a line for each step."""
    readings = [
        [1 if end.classes else end.size for end in ends],
        [end.size for end in ends],
        [(*end.axes, 1)[1] if len(end.axes) in (1, 2) and end.axes[0] is None else None for end in ends],
    ]
    return [list(filter(None, widths)) for widths in readings if all(widths)]


def _refusal(columns: Columns, ends: Sequence[Wanted], cause: str) -> InputError:
    options = " ".join(f"--{end.role} {end.key}=..." for end in ends[:4])
    return InputError(f"{columns.subject}: {cause}; or else give each on its own: {options}")
