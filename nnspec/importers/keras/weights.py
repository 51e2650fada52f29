"""Which of a file's arrays belong to which layer."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from nnspec import limits
from nnspec.errors import quoted, spec_error
from nnspec.importers.keras import hdf5
from nnspec.importers.keras.config import Layer
from nnspec.importers.keras.hdf5 import Group
from nnspec.importers.keras.roles import Slot, roles, slots

_NAMED_ROLE = re.compile(r"(?:^|/)(?:\w+_)?(kernel|bias|gamma|beta|alpha|mean|variance)(?:_\d+)?(?::0)?$")
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies")  # Keras 2.14 and earlier use the second.


def backend(file: Group, layers: Group, version: str) -> str:
    """The library that Keras ran on. Keras 1 does not say, but only TensorFlow ends names in `:0`."""
    if not version.startswith("1."):
        return hdf5.text(layers, "backend", hdf5.text(file, "backend", "tensorflow"))
    for _, names in _listed(layers):
        return "tensorflow" if names[0].endswith(":0") else "theano"
    return "unknown"


def assign_by_name(model: Layer, groups: Group) -> None:
    """In an .h5 file each layer has a group by its name, and a nested model has one for all its layers."""
    stored = dict(_listed(groups))
    holders = [layer for layer in model.layers if not layer.is_skipped and slots(layer)]
    # Until Keras 2.2.3 a nested Sequential is described without its name, so its place has to tell.
    claimed = {layer.name for layer in model.layers if layer.is_skipped or slots(layer)}
    unclaimed = [name for name in reversed(stored) if name not in claimed]
    for layer in holders:
        with layer.blamed():
            if layer.name not in stored and not unclaimed:
                raise spec_error("incomplete: the file has no weights for it")
            name = layer.name if layer.name in stored else unclaimed.pop()
            _fill(slots(layer), hdf5.member(groups, name), stored[name])
    if unclaimed:
        raise spec_error(f"the file has weights for {quoted(unclaimed[-1])}, which fit no layer")


def _listed(groups: Group) -> Iterator[tuple[str, list[str]]]:
    """The names of the layers that have weights, each with the names of those."""
    layers = hdf5.names(groups, "layer_names")
    limits.LAYERS.check(len(layers) - 1, "the model")
    for layer in dict.fromkeys(layers):
        if names := hdf5.names(hdf5.member(groups, layer), "weight_names"):
            yield layer, names


def _fill(needed: list[Slot], group: Group, names: list[str]) -> None:
    # A layer that nested models share is stored once. Namesakes that are not shared are each stored.
    keys: list[Any] = (
        [(_identity(layer), role) for layer, role in needed] if len(names) < len(needed) else needed
    )
    distinct = dict.fromkeys(keys)
    if len(names) != len(distinct):
        raise spec_error(f"it needs {len(distinct)} arrays, but the file has {len(names)} for it")
    stored = dict(zip(distinct, names, strict=True))
    for (layer, role), key in zip(needed, keys, strict=True):
        named = _NAMED_ROLE.search(stored[key][-100:])
        if named and not role.endswith(named[1]):
            raise spec_error(f"the array {quoted(stored[key])} stands where its {role} should")
        layer.weights[role] = hdf5.dataset(group, stored[key])


def _identity(layer: Layer) -> str:
    """All that a description keeps of a layer that several models share."""
    options = {key: value for key, value in layer.options.items() if not isinstance(value, dict)}
    return json.dumps([layer.kind, layer.name, options], default=str)


def assign_by_class(model: Layer, file: Group) -> None:
    """In an archive a layer's path has its class and a number: `layers/sequential/layers/dense_2/vars`.

    How the numbers skip differs between versions, but they always rise in the model's order.
    """
    folders: dict[str, Group] = {}
    children: dict[str, set[str]] = defaultdict(set)
    for path, group in _folders_of_arrays(file):
        folders[re.sub(r"/_(\w+_dense)$", r"/\1", "/".join(path))] = group  # Some releases keep the `_`.
        for depth, name in enumerate(path):
            children["/".join(path[:depth])].add(name)
    seen: dict[str, list[Layer]] = defaultdict(list)

    def assign(model: Layer, path: str) -> None:
        holders = [layer for layer in model.layers if slots(layer)]
        container = path + next((name for name in _CONTAINERS if path + name in children), "")
        stored = _by_class(children[container]) if container != path else {}
        needed = Counter(layer.stem for layer in holders)
        # A layer that several models share is stored only where it is first met.
        short = {kind for kind, count in needed.items() if len(stored.get(kind, ())) < count}
        for layer in holders:
            kind = layer.stem
            with layer.blamed():
                if kind in short and _share(layer, seen):
                    continue
                if not stored.get(kind):
                    raise spec_error("incomplete: the archive has no weights for it")
                own = f"{container}/{stored[kind].pop()}"
                if not layer.is_skipped:
                    assign_to(layer, own)
        # A skipped layer's arrays are not known, but they cannot disturb the numbers of another class.
        ignored = stored.keys() - needed.keys() if any(layer.is_skipped for layer in model.layers) else ()
        if surplus := [name for kind, names in stored.items() if kind not in ignored for name in names]:
            raise spec_error(f"the archive has weights for {quoted(surplus[0])}, which fit no layer")

    def assign_to(layer: Layer, path: str) -> None:
        if layer.is_model:
            assign(layer, f"{path}/")
        for folder, part in layer.parts.items():
            assign_to(part, f"{path}/{folder}")
        by_folder: dict[str, list[Slot]] = defaultdict(list)
        for role in roles(layer):
            by_folder[f"{path}/{role}".rpartition("/")[0]].append((layer, role))
        for folder, own in by_folder.items():
            group = folders.get(folder, {})
            _fill(own, group, [str(index) for index in range(len(group))])
        seen[_identity(layer)].append(layer)

    assign(model, "")


def _share(layer: Layer, seen: dict[str, list[Layer]]) -> bool:
    """Give `layer` the weights of its earlier self, if it has one."""
    pairs = [(leaf, seen[_identity(leaf)]) for leaf in layer.everything() if roles(leaf)]
    if not all(earlier for _, earlier in pairs):
        return False
    for leaf, (first, *others) in pairs:
        if others:
            raise spec_error(
                "it is shared, and other layers have its name; give each layer a name of its own"
            )
        leaf.weights = first.weights
    return True


def _folders_of_arrays(file: Group) -> Iterator[tuple[list[str], Group]]:
    """Each layer's `vars` that is not empty, with its path. On Windows, Keras 2 joined paths with backslashes."""
    pending: list[tuple[list[str], Group]] = [([], file)]
    visits = 0
    while pending:
        path, group = pending.pop()
        visits += len(group)
        limits.LAYERS.check(visits // 8, "its weights")  # Groups can be linked into a ring.
        limits.NESTING.check(len(path) // 2 - 1, "its weights")
        for name in group:
            longer = path + name.split("\\")
            if longer[0] in _CONTAINERS and isinstance(inner := hdf5.member(group, name), hdf5.h5py.Group):
                if longer[-1] != "vars":
                    pending.append((longer, inner))
                elif len(inner):
                    yield longer[:-1], inner


def _by_class(names: set[str]) -> dict[str, list[str]]:
    """Names such as `dense` and `dense_2` by their class, last first."""
    found = defaultdict(list)
    for name in sorted(names, key=lambda name: (len(name), name), reverse=True):
        found[re.sub(r"_\d+$", "", name)].append(name)
    return found
