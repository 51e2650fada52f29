"""The geometry of a sliding window, for convolution, pooling and padding."""

from typing import Annotated, Any, Literal

from nnspec.errors import spec_error
from nnspec.layers.fields import integer
from nnspec.layers.model import Invalid, Parsed, expected
from nnspec.typing import Shape

Pairs = tuple[tuple[int, int], ...]
WrittenPadding = int | Literal["same"] | tuple[int | tuple[int, int], ...]


def _padding(value: Any) -> WrittenPadding:
    if isinstance(value, str):
        if value != "same":
            raise expected("numbers (0 for none) or same", value)
        return "same"
    if not isinstance(value, list | tuple):
        return integer(value, 0)
    return tuple(_axis_padding(item, index) for index, item in enumerate(value))


def _axis_padding(value: Any, index: int) -> int | tuple[int, int]:
    if not isinstance(value, list | tuple):
        return integer(value, 0, at=(index,))
    if len(value) != 2:
        raise Invalid("a pair is [before, after]", index)
    return integer(value[0], 0, at=(index, 0)), integer(value[1], 0, at=(index, 1))


Padding = Annotated[WrittenPadding, Parsed(_padding, lambda: int | Literal["same"] | list[int | list[int]])]


def spatial(shape: Shape) -> Shape:
    """The axes after the channels."""
    if len(shape) not in (2, 3):
        fix = with_one_channel(shape) if len(shape) == 1 else "put a reshape layer before it"
        raise spec_error(
            f"its input has shape {list(shape)}, but it needs [channels, length] or [channels, height, width]; "
            f"{fix}"
        )
    return shape[1:]


def with_one_channel(shape: Shape) -> str:
    return f"for one channel, make it {[1, *shape]}, in `input` or with a reshape layer"


def per_axis(value: Any, space: Shape, field: str) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * len(space)
    if len(value) != len(space):
        is_image = len(value) == 2 and field != "padding"
        fix = "; channels come first, so an image with one is [1, height, width]" if is_image else ""
        raise spec_error(
            f"has {len(value)} entries, but needs one for each of {len(space)} spatial axes{fix}", field
        )
    return value


def pairs(padding: WrittenPadding, space: Shape) -> Pairs:
    return tuple(
        pair if isinstance(pair, tuple) else (pair, pair) for pair in per_axis(padding, space, "padding")
    )


def window_padding(padding: WrittenPadding, space: Shape, span: Shape, stride: Shape) -> Pairs:
    """The cells before and after on each axis, for a window that covers `span` cells and must fit."""
    if padding == "same":
        axes = zip(space, span, stride, strict=True)
        totals = [max((n - 1) // hop * hop + cells - n, 0) for n, cells, hop in axes]
        return tuple((total // 2, total - total // 2) for total in totals)
    found = pairs(padding, space)
    padded = [n + sum(pair) for n, pair in zip(space, found, strict=True)]
    if any(cells > n for cells, n in zip(span, padded, strict=True)):
        raise spec_error(
            f"its window covers {list(span)}, but its input only {padded}; shrink it or add padding"
        )
    return found


def settled_filters(
    channels: int, filters: int | None, kernel: int | Shape | None, groups: int
) -> tuple[int, int | Shape]:
    """A convolution's filters and kernel, once its weights have had their say."""
    if filters is None or kernel is None:
        raise spec_error("its size is unknown; add filters and kernel, or give weights as an array")
    if channels % groups or filters % groups:
        raise spec_error(f"must divide both the {channels} channels and the {filters} filters", "groups")
    return filters, kernel
