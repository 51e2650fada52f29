"""The spec that a reader downloads, as its text with a gap for each parameter."""

import re
import secrets
from functools import reduce
from operator import getitem

from nnspec.editing import replace
from nnspec.formats.contents import Contents
from nnspec.formats.yaml.emitter import block
from nnspec.network import BaseNetwork


def spec_template(network: BaseNetwork) -> list[object]:
    """Text and parameters by turns. It has no record, and needs no other file."""
    plain = replace(network, network.weights)
    data, names = Contents(plain, {}, explicit=True).data(), list[str]()
    # No user's text holds this word, and it is so long that each parameter gets a line of its own.
    gap = "gap" + secrets.token_hex(50)
    for node in plain.layers:
        for field, slot in node.own_slots.items():
            *path, key = node.given.parameter_location(field)
            reduce(getitem, path, data["layers"][node.location[1]])[key] = f"{gap}{len(names)}"
            names.append(slot.name)
    pieces = re.split(rf" {gap}(\d+)", "".join(block(data)))
    return [network.names.views[names[int(piece)]] if odd % 2 else piece for odd, piece in enumerate(pieces)]
