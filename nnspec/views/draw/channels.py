"""What the windows of convolutions and pools tell about the pictures that they read and make."""

from collections.abc import Iterator

from nnspec.arrays import shape_text
from nnspec.compiler.graph import Node
from nnspec.ir.memory import Buffer
from nnspec.network import BaseNetwork

Border = tuple[tuple[int, int], ...]


def channel_axes(network: BaseNetwork) -> dict[Buffer, int]:
    """Windows have their channels first. From there the axis is followed both ways, through any transposes."""
    found: dict[Buffer, int] = {}
    for node in (*network.layers, *reversed(network.layers)):
        options = node.layer.options()
        for x in node.inputs:
            if {"padding", "stride"} <= options.keys():
                found[x.buffer] = found[node.out.buffer] = 0
            elif node.layer.type == "transpose" or x.shape == node.out.shape:
                axes = options["axes"] if node.layer.type == "transpose" else range(len(x.shape))
                if x.buffer in found:
                    found.setdefault(node.out.buffer, axes.index(found[x.buffer]))
                elif node.out.buffer in found:
                    found[x.buffer] = axes[found[node.out.buffer]]
    return found


def border(node: Node) -> Border:
    """The cells that a layer's windows add before and after each axis of its input."""
    options = node.layer.options()
    is_added = "stride" in options and "output_padding" not in options
    return options["padding"] if is_added and isinstance(options.get("padding"), tuple) else ()


def geometry(node: Node) -> Iterator[str]:
    """Each option of a window that is not the usual one."""
    options = node.layer.options()
    if not isinstance(options.get("stride"), tuple):
        return
    if options["stride"] != options.get("size", (1,) * len(options["stride"])):
        yield f"stride {_brief(options['stride'])}"
    if any(sides := [side for pair in options.get("padding", ()) for side in pair]):
        uneven = " × ".join(f"{before}+{after}" for before, after in options["padding"])
        yield f"padding {sides[0] if len(set(sides)) == 1 else uneven}"
    if max(options.get("dilation", (1,))) > 1:
        yield f"dilation {_brief(options['dilation'])}"
    if options.get("groups", 1) > 1:
        yield f"{options['groups']} groups"


def _brief(lengths: tuple[int, ...]) -> str:
    return shape_text(lengths if len(set(lengths)) > 1 else lengths[:1])
