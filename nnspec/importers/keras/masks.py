"""Which steps are padding. Keras carries that from layer to layer, and a layer that knows no masks ends it."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import reduce

from nnspec.errors import spec_error
from nnspec.importers.keras.calls import flat
from nnspec.importers.keras.options import Options
from nnspec.importers.keras.site import Site, Tensor
from nnspec.importers.value import Value

_PASSING = re.compile(
    r"InputLayer|Dense|Activation|(Leaky|P|Thresholded)?ReLU|ELU|.*Dropout([123]D)?|GaussianNoise"
    r"|ActivityRegularization|((Sync)?Batch|Layer|Unit)Normalization"
)
_PASSING_SINCE_3 = ("Identity", "Rescaling", "Normalization", "GroupNormalization")
_MERGING = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")


def is_since(site: Site, release: tuple[int, int]) -> bool:
    """Keras 3 has changed how it treats masks, and a model was trained as its own release did."""
    if not site.layer.writer.names_release:
        raise spec_error("releases of Keras 3 differ on its mask, and the file names none; save it as .keras")
    return site.version >= release


def survives_wrappers(site: Site) -> bool:
    """Since 3.16, a mask ends at a recurrent layer and at a TimeDistributed."""
    return not is_since(site, (3, 16))


class Readers:
    """Since 3.8, a MultiHeadAttention takes the masks off its inputs, for all that read those after it."""

    def __init__(self) -> None:
        self._calls: dict[Tensor, list[tuple[range, bool]]] = defaultdict(list)

    def note(self, site: Site, entries: range) -> None:
        for x in site.tensors if entries else ():
            if x.mask:
                self._calls[x].append((entries, _is_attention(site)))

    def left(self, site: Site) -> list[Tensor]:
        """A call's inputs, with the masks that they still have."""
        return [replace(x, mask=None) if self._has_lost(site, x) else x for x in site.tensors]

    def _has_lost(self, site: Site, x: Tensor) -> bool:
        rivals = [call for call in self._calls.get(x, ()) if call[1] or _is_attention(site)]
        if not rivals or not is_since(site, (3, 8)):
            return False
        before = {value.source for value in site.inputs}
        for number in reversed(range(rivals[0][0].start, len(site.draft.entries))):
            before.update(site.draft.entries[number].sources if number in before else ())
        if any(takes and not before.isdisjoint(entries) for entries, takes in rivals):
            return True
        # Until 3.16 the file states the masks that matter.
        if any(before.isdisjoint(entries) for entries, _ in rivals) and site.version >= (3, 16):
            raise spec_error(
                "it shares a masked input with a MultiHeadAttention, and Keras leaves the mask to "
                "whichever it runs first; give the attention a layer of its own to read"
            )
        return False


def _is_attention(site: Site) -> bool:
    return site.layer.kind == "MultiHeadAttention"


def with_stated(tensors: list[Tensor], keywords: Options) -> list[Tensor]:
    """A call may state its inputs' masks. Keras 3.0 to 3.15 do so for those that they carry, too."""
    stated = list(flat(keywords.get("mask")))
    if any(mask is not None and not isinstance(mask, Tensor) for mask in stated):
        raise keywords.unsupported("mask")
    found = [replace(x, mask=mask.value) if mask else x for x, mask in zip(tensors, stated, strict=False)]
    return found + tensors[len(found) :]


def passed_on(site: Site) -> Value | None:
    """The mask of a layer's result, unless its conversion gives one."""
    kind, since_3 = site.layer.kind, site.version >= (3, 0)
    if not any(tensor.mask for tensor in site.tensors):
        return None
    # What these make of a mask differs from release to release.
    unsettled = ("Multiply", "Maximum", "Minimum") if since_3 else ("GroupNormalization",)
    if kind in ("Softmax", *unsettled) or kind.startswith("Random"):
        raise spec_error("it is given a mask, which is not supported for this kind of layer")
    if kind in _MERGING:
        return _merged(site) if not since_3 or is_since(site, (3, 4)) else None
    if kind == "TimeDistributed":
        return site.tensors[0].mask if survives_wrappers(site) else None
    return (
        site.tensors[0].mask if _PASSING.fullmatch(kind) or (since_3 and kind in _PASSING_SINCE_3) else None
    )


def _merged(site: Site) -> Value | None:
    """Keras 2 keeps the steps that all masks keep. Keras 3.4 keeps those that any does, and no mask keeps all."""
    draft, masks = site.draft, [tensor.mask for tensor in site.tensors]
    if site.layer.kind == "Concatenate":
        axis = site.options.axis("axis", len(site.inputs[0].shape))
        if axis < len(site.inputs[0].shape) - 1:
            kept = [x.mask or site.filled(x.value.shape[:-1], 1) for x in site.tensors]
            return draft.along("concat", *kept, axis=axis)
    if site.version >= (3, 0) and None in masks:
        return None
    text = "max(a, b)" if site.version >= (3, 0) else "min(a, b)"
    return reduce(lambda a, b: draft.formula(text, a=a, b=b), dict.fromkeys(filter(None, masks)))


def by_step(site: Site, x: Tensor) -> Value | None:
    """The mask of a sequence, with an axis of length 1 in place of the features."""
    if x.mask and x.mask.shape not in (x.value.shape[:-1], (*x.value.shape[:-1], 1)):
        raise spec_error(f"a mask of shape {list(x.mask.shape)} does not fit {list(x.value.shape)}")
    if not x.mask:
        return None
    column = site.draft.reshape(x.mask, (*x.value.shape[:-1], 1))
    return site.draft.named(column, "kept_steps", len(site.draft.entries), chosen=False)


def zeroed(site: Site, y: Value, mask: Value | None, name: str | None) -> Value:
    return site.draft.formula("where(mask, y, 0)", name, mask=mask, y=y) if mask else y


def masking(site: Site) -> Tensor:
    draft, x = site.draft, site.x
    padding = site.options.number("mask_value", 0.0)
    differs = draft.formula("x != padding", f"{site.name}_cells", x=x, padding=padding)
    found = Tensor(x, site.tensors[0].integer, draft.reduce(differs, "max", [-1], False, f"{site.name}_mask"))
    return replace(found, value=zeroed(site, x, by_step(site, found), site.name)) if padding else found


def mean_of_steps(site: Site, x: Value) -> Value:
    draft, mask = site.draft, by_step(site, replace(site.tensors[0], value=x))
    assert mask
    total, count = (draft.reduce(part, "sum", [0], False) for part in (zeroed(site, x, mask, None), mask))
    return draft.formula("total / count", site.name, total=total, count=count)
