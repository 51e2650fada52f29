"""Which parameters training leaves as they are."""

from collections import defaultdict

from nnspec.errors import InputError, suggestion
from nnspec.ir.names import qualified
from nnspec.network import BaseNetwork
from nnspec.spec.blocks import layer_names
from nnspec.wording import first_few


def written_out(network: BaseNetwork, freeze: tuple[str, ...]) -> tuple[str, ...]:
    """With the layers of a block, or of one of its turns, in its place, as a trained network has them."""
    entries, members = layer_names(network.spec.layers), defaultdict[str, list[str]](list)
    for node in network.layers:
        if (block := entries[int(node.location[1])]) != node.name:
            turn = node.name.removeprefix(f"{block}_").partition("_")[0]
            for group in (block, f"{block}_{turn}"):
                members[group] += [node.name] * bool(node.slots)
    known = _parameters(network)
    for name in freeze:
        if name not in known and name not in members:
            fix = suggestion(name, sorted({*known, *members}))
            raise InputError(f"cannot freeze {name!r}, which is no layer, block or parameter; {fix}")
    return tuple(each for name in freeze for each in ([name] if name in known else members[name]))


def _parameters(network: BaseNetwork) -> dict[str, list[str]]:
    """Those that the name of each layer, and of each of its fields, stands for. A shared one has several names."""
    found = {}
    for node in network.layers:
        found[node.name] = [slot.name for slot in node.slots.values()]
        found |= {qualified(node.name, field): [slot.name] for field, slot in node.slots.items()}
    return found


def _behind_a_loss(network: BaseNetwork) -> set[str]:
    """The parameters but those that serve only outputs without a loss."""
    layers, found = {output.layer for output in network.names.outputs if output.loss}, set[str]()
    for node in reversed(network.layers):
        if node.name in layers:
            layers.update(network.names[source].owner for source in node.source_names)
            found.update(slot.name for slot in node.slots.values())
    return found


def unfrozen(network: BaseNetwork, freeze: tuple[str, ...]) -> list[str]:
    """The parameters to train."""
    known, scored = _parameters(network), _behind_a_loss(network)
    frozen = {parameter for name in freeze for parameter in known[name]}
    # A constant that no gradient reaches, such as a mask, was never meant to learn.
    constants = (slot.name for node in network.layers if not node.inputs for slot in node.slots.values())
    frozen |= set(constants).intersection(network.backward.unreached)
    names = [name for name in network.names.trainable if name not in frozen and name in scored]
    if not names:
        raise InputError("there is nothing to train: no parameter that learns is left unfrozen")
    if stuck := set(names).intersection(network.backward.unreached):
        layers = list(dict.fromkeys(network.names[name].owner for name in names if name in stuck))
        fix = "use an activation with a slope, such as sigmoid"
        if len(stuck) < len(names):
            fix += f", or train the rest with --freeze {','.join(layers[:8])}"
        raise InputError(
            f"no gradient reaches the weights of {first_few(layers, 8)}, since a function such as step "
            f"is flat on every way from there to the loss; {fix}"
        )
    return names
