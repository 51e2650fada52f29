"""Mistakes in the geometry of convolutions and pools. A port's loops still fill a result of the right shape."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from nnspec.checks.compare.mistakes.suspect import Suspect
from nnspec.checks.compare.mutations import Lower, Mutation, substitute
from nnspec.ir.memory import View, row_major
from nnspec.ir.steps import Fold
from nnspec.layers.layer import Context
from nnspec.typing import Shape

_BORDERS: dict[Any, str] = {
    "edge": "repeats the values at the edge",
    "reflect": "mirrors the values inside",
    "symmetric": "mirrors the values inside, with the edge",
    "wrap": "wraps round to the other side",
}


def _window(suspect: Suspect) -> Shape:
    """Its size, if the layer slides one."""
    options = {} if "output_padding" in suspect.options else suspect.options
    return options.get("kernel") or options.get("size") or ()


def _slid(
    shape: Shape, changes: dict[str, Shape], usual: Lower, context: Context, layer: Any, inputs: list[View]
) -> View:
    """With another `stride`, `dilation` or padding `before`, and as much after as the result then needs."""
    before = changes.get("before", [first for first, _ in layer.padding])
    layer = layer.model_copy(update={field: value for field, value in changes.items() if field != "before"})
    window = getattr(layer, "kernel", None) or layer.size
    gaps = getattr(layer, "dilation", (1,) * len(window))
    reach = (np.array(shape[1:]) - 1) * layer.stride + (np.array(window) - 1) * gaps + 1
    after = np.maximum(reach - before - inputs[0].shape[1:], 0).tolist()
    y = usual(context, layer.model_copy(update={"padding": tuple(zip(before, after, strict=True))}), inputs)
    return y._replace(shape=shape)


def strides(suspect: Suspect) -> Iterator[Mutation]:
    if not (window := _window(suspect)):
        return
    for field, usual in (("stride", [window]), ("dilation", [])):
        if own := suspect.options.get(field):
            others = [(1,) * len(own), (2,) * len(own), *usual, own[::-1], (1, *own[1:]), (*own[:-1], 1)]
            for other in (other for other in dict.fromkeys(others) if other != own):
                detail = f"the {field} is {_text(other)} in place of {_text(own)}"
                lower = partial(_slid, suspect.node.shape, {field: other})
                yield suspect.variant("wrong_stride", detail, lower, field, facts={field: list(other)})


def sizes(suspect: Suspect) -> Iterator[Mutation]:
    """For a pool."""
    if (own := suspect.options.get("size")) and suspect.is_alone:
        others = [suspect.options["stride"], *(tuple(max(n + more, 1) for n in own) for more in (-1, 1))]
        for other in (other for other in dict.fromkeys(others) if other != own):
            detail = f"the window's size is {_text(other)} in place of {_text(own)}"
            yield suspect.variant(
                "wrong_option", detail, partial(_slid, suspect.node.shape, {"size": other}), "size"
            )


def runs(suspect: Suspect) -> Iterator[Mutation]:
    """For a pool that reshapes each channel to its windows, without a transpose."""
    if not (suspect.options.get("size") and suspect.is_alone and suspect.reads_dumped):
        return
    (x,) = suspect.node.inputs
    for step in (step for step in suspect.steps if isinstance(step, Fold)):
        cells = step.operands[0]
        if cells.buffer is x.buffer and cells.size <= x.size and len(step.window) > 1:
            flat = cells._replace(strides=(cells.strides[0], *row_major(cells.shape[1:])))
            detail = (
                f"each window is {cells.size // step.out.size} consecutive values, as from a reshape alone"
            )
            rewrite = partial(substitute, step, step._replace(operands=(flat,)))
            yield suspect.rare("wrong_formula", detail, rewrite, "size")


def paddings(suspect: Suspect) -> Iterator[Mutation]:
    if not (window := _window(suspect)):
        return
    pairs = suspect.options["padding"]
    own, after = zip(*pairs, strict=True)
    others = [(0,) * len(own), after, tuple(map(sum, pairs)), tuple(n // 2 for n in window)]
    others += [(0, *own[1:]), (*own[:-1], 0), tuple(n + 1 for n in own)]
    for other in (other for other in dict.fromkeys(others) if other != own):
        detail = f"the padding before the first value is {_text(other)} in place of {_text(own)}"
        yield suspect.variant("wrong_padding", detail, partial(_slid, suspect.node.shape, {"before": other}))
    if not any(own + after):
        return
    for mode, how in _BORDERS.items():
        yield suspect.variant("wrong_padding", f"the padding {how}", partial(_bordered, mode), "border")
    if len(own) == 2:
        detail = "a window that leaves a line reads on into the next, as only the flat index is checked"
        yield suspect.variant("wrong_padding", detail, _running_on, "border")
    if (counts := suspect.options.get("count_padding")) is not None:
        detail = f"the padding is {'not ' * counts}counted in the mean"
        yield suspect.with_options("wrong_padding", detail, "border", count_padding=not counts)
    elif "size" in suspect.options or suspect.node.layer.quantized:
        is_shifted = suspect.node.layer.quantized and "size" not in suspect.options
        detail = "the padding counts as 0" + " in place of the zero point" * bool(is_shifted)
        yield suspect.variant("wrong_padding", detail, partial(_bordered, None), "border")


def _bordered(mode: Any, usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
    """`mode` is one of `np.pad`, or `None` for zeros."""
    x = inputs[0] if mode else context.pad(inputs[0], layer.padding)
    for axis, pair in enumerate(layer.padding if mode else (), 1):
        x = context.take(x, context.constant(np.pad(np.arange(x.shape[axis]), pair, mode)), axis)
    return usual(context, layer.model_copy(update={"padding": ((0, 0),) * len(layer.padding)}), [x])


def _running_on(usual: Lower, context: Context, layer: Any, inputs: list[View]) -> View:
    (channels, height, width), (down, across) = inputs[0].shape, layer.padding
    ends = [(down[0] * width + across[0], down[1] * width + across[1])]
    flat = context.pad(inputs[0].reshape((channels, height * width)), ends)
    x = View(flat.buffer, (channels, height + sum(down), width + sum(across)), (flat.shape[1], width, 1))
    return usual(context, layer.model_copy(update={"padding": ((0, 0),) * 2}), [context.copy(x)])


def _text(numbers: Shape) -> str:
    return str(numbers[0] if len(set(numbers)) == 1 else list(numbers))
