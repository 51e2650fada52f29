"""Operations that pick, repeat and rearrange cells. Each must leave the batch's axis first and whole."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from nnspec.errors import SpecError, quoted, spec_error
from nnspec.importers.keras import integers, merging, resizing
from nnspec.importers.keras.calls import flat
from nnspec.importers.keras.operations.operation import BATCH, Operation, axes, axis, value, values
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Site, Tensor
from nnspec.importers.value import Value
from nnspec.ir.memory import completed
from nnspec.typing import Array

_ANY = -(2**63)


def _mixes_rows(key: str, given: object) -> SpecError:
    return spec_error(f"{key} = {quoted(given)} does not leave the batch's axis first and whole")


def _after_batch(site: Site, key: str, rank: int | None, *whole: Any) -> list[Any]:
    """A list with an item for each axis, without the batch's, which must be one of `whole`."""
    given = site.options.get(key)
    if not isinstance(given, list) or not given or given[0] not in whole:
        raise _mixes_rows(key, given)
    if rank is not None and len(given) != rank + 1:
        raise spec_error(f"{key} = {quoted(given)} does not have an item for each of {rank + 1} axes")
    return given[1:]


def _whole(key: str, given: list[Any], least: int) -> tuple[int, ...]:
    return Options({key: given}).integers(key, least=least) if given else ()


def _key(item: Any) -> Any:
    """One part of a subscript, as Python has it."""
    if isinstance(item, dict) and item.keys() == {"start", "stop", "step"}:
        ends = [item[end] for end in ("start", "stop", "step")]
        if all(end is None or type(end) is int for end in ends) and ends[2] != 0:
            return slice(*ends)
    if item is None or item is ... or type(item) is int:
        return item
    raise spec_error(f"the index {quoted(item)} is not supported; use numbers and slices")


def _sliced(site: Site, x: Value, along: int, key: slice) -> Value:
    if not (picked := range(x.shape[along])[key]):
        raise spec_error(f"a slice leaves nothing of an axis of {x.shape[along]}")
    if picked == range(x.shape[along]):
        return x
    if picked.step == 1:
        return site.draft.along("slice", x, axis=along, name=site.name, start=picked.start, stop=picked.stop)
    return site.taken(x, along, len(picked), lambda place: picked.start + place * picked.step)


def _subscripted(site: Site, x: Value, keys: list[Any]) -> Value:
    place = 0
    for key in keys:
        if key is None:
            x = site.draft.reshape(x, (*x.shape[:place], 1, *x.shape[place:]))
        elif isinstance(key, slice):
            x = _sliced(site, x, place, key)
        else:
            x = _take(site, x, key, place)
        place += not isinstance(key, int)
    return x


def _take(site: Site, x: Value, indices: Any, along: int) -> Value:
    found, length = Options({"indices": indices}).array("indices"), x.shape[along]
    if (unfit := (found < -length) | (found >= length) | (found % 1 != 0)).any():
        raise spec_error(f"{found[unfit].flat[0]:g} is no index of an axis of {length}")
    return site.draft.take(x, found % length, along, site.name)


def _get_item(site: Site) -> Any:
    given, whole = site.options.get("key"), site.options.get("x")
    keys = [_key(item) for item in (given if isinstance(given, list) else [given])]
    is_of_shape = isinstance(whole, list) and len(keys) == 1
    if is_of_shape and (isinstance(keys[0], slice) or keys[0] in range(-len(whole), len(whole))):
        return [whole[keys[0]]]
    x = value(site)
    spare = len(x.shape) + 1 - sum(key not in (None, ...) for key in keys)
    if spare < 0 or keys.count(...) > 1:
        raise spec_error(f"it has more indices than the {len(x.shape) + 1} axes")
    at = keys.index(...) if ... in keys else len(keys)
    first, *others = keys[:at] + [slice(None)] * spare + keys[at + 1 :]
    if not isinstance(first, slice) or first.start or first.stop is not None or first.step not in (None, 1):
        raise _mixes_rows("the first index", first)
    return _subscripted(site, x, others)


def _slice(site: Site) -> Value:
    rank = len(value(site).shape)
    starts = _whole("begin", _after_batch(site, "begin", rank, 0), 0)
    sizes = _whole("size", _after_batch(site, "size", rank, -1, BATCH), -1)
    return _subscripted(
        site, site.x, [slice(a, None if n < 0 else a + n) for a, n in zip(starts, sizes, strict=True)]
    )


def _gather(site: Site) -> Value:
    site.options.choice("batch_dims", 0)
    site.options.pass_over("validate_indices")
    return _take(site, value(site), site.options.get("indices"), axis(site, len(value(site).shape)))


def _split(site: Site) -> list[Value]:
    x, sections = value(site), site.options.get("sections")
    along, given = axis(site, len(x.shape)), site.options.integers("sections", least=-1)
    length = x.shape[along]
    if not isinstance(sections, list):
        if given[0] < 1 or length % given[0]:
            raise spec_error(f"{given[0]} parts do not divide an axis of {length}")
        site.conversion.count_calls(given[0])
        cuts = [*range(0, length, length // given[0]), length]
    elif site.version >= (3, 0):
        cuts = [0, *given, length]
    else:  # TensorFlow takes the parts' sizes.
        cuts = [0, *accumulate(length - sum(given) - 1 if n < 0 else n for n in given)]
    return [_sliced(site, x, along, slice(*ends)) for ends in pairwise(cuts)]


def _unstack(site: Site) -> list[Any]:
    site.options.pass_over("num")
    if isinstance(shape := site.options.get("x"), list) and shape:
        return shape
    along = axis(site, len(value(site).shape))
    site.conversion.count_calls(site.x.shape[along])
    return [site.draft.take(site.x, index, along, site.name) for index in range(site.x.shape[along])]


def _reshape(site: Site) -> Value:
    x, given = value(site), site.options.get("newshape")
    rest = _after_batch(site, "newshape", None, BATCH, -1, 1)
    shape = _whole("newshape", rest, -1)
    shape = completed(shape, x.size) if given[0] == BATCH else shape
    if math.prod(shape) != x.size:
        raise _mixes_rows("newshape", given)
    return site.draft.reshape(x, shape)


def _expand_dims(site: Site) -> Value:
    shape = list(value(site).shape)
    for place in axes(site, len(shape) + len(list(flat(site.options.get("axis"))))):
        shape.insert(place, 1)
    return site.draft.reshape(site.x, shape)


def _squeeze(site: Site) -> Value:
    shape = value(site).shape
    gone = (
        [a for a, n in enumerate(shape) if n == 1]
        if site.options.get("axis") is None
        else axes(site, len(shape))
    )
    return site.draft.reshape(site.x, [n for place, n in enumerate(shape) if place not in gone])


def _transpose(site: Site) -> Value:
    rank = len(value(site).shape)
    site.options.pass_over("conjugate")
    order = _whole("axes", _after_batch(site, "axes", rank, 0), -rank)
    return site.x.transposed([place - 1 if place >= 0 else place + rank for place in order])


def _swapaxes(site: Site) -> Value:
    rank = len(value(site).shape)
    a, b = axis(site, rank, "axis1"), axis(site, rank, "axis2")
    return site.x.transposed([{a: b, b: a}.get(place, place) for place in range(rank)])


def _moveaxis(site: Site) -> Value:
    rank = len(value(site).shape)
    return site.x.moved(axis(site, rank, "source"), axis(site, rank, "destination"))


def _flip(site: Site) -> Value:
    x = value(site)
    for along in axes(site, len(x.shape)):
        x = site.taken(x, along, x.shape[along], np.flip)
    return x


def _roll(site: Site) -> Value:
    along = axis(site, len(value(site).shape))
    shift, *others = site.options.integers("shift", least=_ANY)
    if others:
        raise site.options.unsupported("shift")
    return site.taken(site.x, along, site.x.shape[along], partial(np.roll, shift=shift))


def _repeat(site: Site) -> Value:
    return site.repeated(value(site), axis(site, len(site.x.shape)), site.options.count("repeats"))


def _wrapped(length: int, places: Array) -> Array:
    return places % length


def _tiled(site: Site, x: Value, times: tuple[int, ...]) -> Value:
    for along, (length, count) in enumerate(zip(x.shape, times, strict=True)):
        x = site.taken(x, along, length * count, partial(_wrapped, length)) if count > 1 else x
    return x


def _tile(site: Site) -> Value:
    return _tiled(
        site, value(site), _whole("repeats", _after_batch(site, "repeats", len(site.x.shape), 1), 1)
    )


def _broadcast_to(site: Site) -> Value:
    x = value(site)
    given = _after_batch(site, "newshape", len(x.shape), None, BATCH)
    shape = _whole("newshape", [n if m is None else m for n, m in zip(x.shape, given, strict=True)], 1)
    if any(n not in (1, m) for n, m in zip(x.shape, shape, strict=True)):
        raise spec_error(f"cannot stretch {list(x.shape)} to {list(shape)}")
    return _tiled(site, x, tuple(m // n for n, m in zip(x.shape, shape, strict=True)))


def _pad(site: Site) -> Value:
    x, options, draft = value(site), site.options, site.draft
    margins = [
        Options({"pad_width": m}).integers("pad_width", least=0)
        for m in _after_batch(site, "pad_width", len(x.shape), [0, 0])
    ]
    mode, fill = str(options.get("mode", "constant")).lower(), options.number("constant_values", 0.0)
    if mode not in ("constant", "reflect", "symmetric") or any(len(margin) != 2 for margin in margins):
        raise options.unsupported("pad_width" if mode == "constant" else "mode")
    bare = [place for place, margin in enumerate(margins) if not any(margin)]
    if mode == "constant" and not fill and bare and 1 < len(x.shape) <= 3:
        channels = bare[-1]  # A `pad` leaves its first axis alone.
        del margins[channels]
        return draft.layer("pad", x.moved(channels, 0), name=site.name, padding=margins).moved(0, channels)
    for place, margin in enumerate(margins):
        if mode != "constant":
            site.budget.indices(x.shape[place] + sum(margin))
            x = draft.take(x, np.pad(np.arange(x.shape[place]), margin, mode), place, site.name)  # type: ignore[call-overload]
        else:
            before, after = (
                [site.filled((*x.shape[:place], n, *x.shape[place + 1 :]), fill)] if n else [] for n in margin
            )
            x = merging.concatenated(site, [*before, x, *after], place)
    return x


def _resize(site: Site) -> Tensor:
    if len(value(site).shape) != 3:
        raise spec_error(f"it needs an image, but is given {list(site.x.shape)}")
    site.options.choice("data_format", "channels_last")
    y = resizing.resized(site, site.x.moved(-1, 0), site.options.per_axis("size", 2)).moved(0, -1)
    if site.options.get("interpolation") == "nearest":
        return Tensor(y, site.tensors[0].integer)
    integers.check_floats(site.tensors, converts=site.version < (3, 0))  # Keras 3 rounds back to integers.
    return Tensor(y)


def _moves(convert: Callable[[Site], Any], signature: str = "x") -> Operation:
    return Operation(convert, signature, selects=True)


OPERATIONS = {
    **dict.fromkeys(("Identity", "StopGradient", "Copy"), _moves(value)),
    "Shape": _moves(lambda site: [[BATCH, *value(site).shape]]),
    "GetItem": _moves(_get_item, "x key"),
    "Slice": _moves(_slice, "x begin size"),
    "Take": _moves(_gather, "x indices axis"),
    "Split": _moves(_split),
    "Unstack": _moves(_unstack),
    "Concatenate": _moves(
        lambda site: merging.concatenated(site, values(site), axis(site, len(values(site)[0].shape))),
        "*xs axis",
    ),
    "Stack": _moves(
        lambda site: merging.stacked(site, values(site), axis(site, len(values(site)[0].shape) + 1)), "*xs"
    ),
    "Reshape": _moves(_reshape, "x newshape"),
    "ExpandDims": _moves(_expand_dims, "x axis"),
    "Squeeze": _moves(_squeeze),
    "Transpose": _moves(_transpose, "x axes"),
    "Swapaxes": _moves(_swapaxes),
    "Moveaxis": _moves(_moveaxis),
    "Flip": _moves(_flip, "x axis"),
    "Roll": _moves(_roll),
    "Repeat": _moves(_repeat),
    "Tile": _moves(_tile, "x repeats"),
    "BroadcastTo": _moves(_broadcast_to, "x newshape"),
    "Pad": _moves(_pad, "x pad_width"),
    "Resize": Operation(_resize),
}
