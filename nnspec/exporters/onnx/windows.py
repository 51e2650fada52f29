"""Convolutions and pools as nodes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from nnspec.exporters.onnx.nodes import Nodes
from nnspec.typing import Shape


def conv(nodes: Nodes) -> str:
    return nodes.add("Conv", *nodes.sources, *nodes.parameters(), **geometry(nodes))


def geometry(nodes: Nodes) -> dict[str, Any]:
    """The attributes of a convolution."""
    layer = nodes.layer
    return _window(nodes, layer.kernel, layer.dilation) | {"dilations": layer.dilation, "group": layer.groups}


def conv_transpose(nodes: Nodes) -> str:
    layer, (weights, *bias) = nodes.layer, nodes.parameters()
    window = {"kernel_shape": layer.kernel, "strides": layer.stride, "dilations": layer.dilation}
    spread = partial(nodes.add, "ConvTranspose", *nodes.sources, weights, **window, group=layer.groups)
    if all(extra < hop for extra, hop in zip(layer.output_padding, layer.stride, strict=True)):
        return spread(*bias, pads=pads(layer.padding), output_padding=layer.output_padding)
    # A dilation allows more output padding than ONNX Runtime takes.
    ends = [(-a, extra - b) for (a, b), extra in zip(layer.padding, layer.output_padding, strict=True)]
    x = nodes.add("Pad", spread(), nodes.option("pads", pads([(0, 0), (0, 0), *ends])))
    return nodes.add("Add", x, nodes.unsqueezed(bias[0], range(1, 1 + len(ends)))) if bias else x


def pool(nodes: Nodes) -> str:
    layer, largest = nodes.layer, nodes.layer.type == "max_pool"
    if layer.size is None:
        axes = nodes.option("axes", range(2, len(nodes.shapes[0]) + 1))
        return nodes.add("ReduceMax" if largest else "ReduceMean", *nodes.sources, axes, keepdims=0)
    window = _window(nodes, layer.size, (1,) * len(layer.size))
    if largest:
        return nodes.add("MaxPool", *nodes.sources, **window)
    return nodes.add("AveragePool", *nodes.sources, **window, count_include_pad=int(layer.count_padding))


def pads(pairs: Sequence[tuple[int, int]]) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in pairs]


def _window(nodes: Nodes, cells: Shape, dilation: Shape) -> dict[str, Any]:
    stride = nodes.layer.stride
    window = {"kernel_shape": cells, "strides": stride}
    axes = list(zip(nodes.shapes[0][1:], cells, stride, strict=True))
    if nodes.given.padding != "same" or not any(n is None and k > 1 and hop > 1 for n, k, hop in axes):
        return window | {"pads": pads(nodes.layer.padding)}
    # Here the padding follows the length. ONNX Runtime cannot dilate then, and would let it fall below zero.
    if max(dilation) > 1 or any(hop > k for _, k, hop in axes):
        raise nodes.refusal(
            "at a free length, ONNX has no `padding: same` with a stride and a dilation, or with a stride "
            "longer than the window; give the padding in numbers, or fix the length with --shape"
        )
    return window | {"auto_pad": "SAME_UPPER"}
