"""Pairs of layers that one layer can replace with the same result, such as a product and its bias."""

from typing import Any

import numpy as np

from nnspec.importers.entries import Entry, Merge
from nnspec.importers.fusing import STAGES
from nnspec.layers.layer import Layer

_BIASES = {
    "attention": ("output_weights", "output_bias", -1),
    "conv": ("weights", "bias", 0),
    "conv_transpose": ("weights", "bias", 0),
    "dense": ("weights", "bias", -1),
}
"""The kinds that end in weighted sums: their fields, and the axis along which the bias varies."""


def _is(value: Any, neutral: float | None) -> bool:
    return not isinstance(value, np.ndarray) and value == neutral


def _along(value: Any, entry: Entry, axis: int) -> bool:
    """Whether a parameter of the entry varies along this axis at most."""
    layer: Any = entry.layer
    return bool(np.ndim(value) == 0 or (np.ndim(value) == 1 and layer.axis == axis % len(entry.shape)))


def _bias(host: Entry, entry: Entry) -> Layer | None:
    own, scale = vars(host.layer), vars(entry.layer)
    if host.layer.type not in _BIASES or entry.layer.type != "scale":
        return None
    weights, bias, axis = _BIASES[host.layer.type]
    lacks_bias = own[weights] is not False and own[bias] is False
    if not (lacks_bias and _is(scale["factor"], 1) and _along(scale["shift"], entry, axis)):
        return None
    return host.layer.model_copy(update={bias: np.broadcast_to(scale["shift"], host.shape[axis])})


def _gamma_and_beta(host: Entry, entry: Entry) -> Layer | None:
    own, scale = vars(host.layer), vars(entry.layer)
    if (host.layer.type, entry.layer.type) != ("layernorm", "scale") or not _is(own["beta"], 0):
        return None
    if not (_along(scale["factor"], entry, -1) and _along(scale["shift"], entry, -1)):
        return None
    if _is(scale["factor"], 1):
        return host.layer.model_copy(update={"beta": scale["shift"]})
    return (
        host.layer.model_copy(update={"gamma": scale["factor"], "beta": scale["shift"]})
        if _is(own["gamma"], 1)
        else None
    )


def _gain(host: Entry, entry: Entry) -> Layer | None:
    own, scale = vars(host.layer), vars(entry.layer)
    if (host.layer.type, entry.layer.type) != ("rmsnorm", "scale") or not _is(own["gamma"], 1):
        return None
    fits = _along(scale["factor"], entry, -1) and _is(scale["shift"], 0)
    return host.layer.model_copy(update={"gamma": scale["factor"]}) if fits else None


def _halves(host: Entry, entry: Entry) -> Layer | None:
    """A cellwise layer has two steps. One that takes only the first is joined by one that takes the second."""
    if host.layer.type != entry.layer.type or host.layer.type not in STAGES:
        return None
    (first, _, idle_first), (second, _, idle_second) = STAGES[host.layer.type]
    own, later = vars(host.layer), vars(entry.layer)
    if not _is(own[second], idle_second) or not _is(later[first], idle_first):
        return None
    axes = {fields["axis"] for fields, key in ((own, first), (later, second)) if np.ndim(fields[key]) == 1}
    bounds = own.get("min"), later.get("max")
    crossed = all(bound is not None for bound in bounds) and np.max(own["min"]) > np.min(later["max"])
    if len(axes) > 1 or crossed:
        return None
    return host.layer.model_copy(update={second: later[second], "axis": axes.pop() if axes else 0})


def _padding(host: Entry, entry: Entry) -> Layer | None:
    """Zeros round the input of a conv or an average pool become its own padding."""
    if host.layer.type != "pad" or entry.layer.type not in ("conv", "avg_pool"):
        return None
    padding, window = vars(host.layer)["padding"], vars(entry.layer)
    if np.any(window["padding"]):
        return None
    if entry.layer.type == "conv":
        return entry.layer.model_copy(update={"padding": padding})
    if window["size"] is None or (np.max(padding, axis=1) >= window["size"]).any():
        return None
    return entry.layer.model_copy(update={"padding": padding, "count_padding": True})


def _longer_join(host: Entry, entry: Entry) -> Layer | None:
    """(a · b) · c is one join from left to right. The limit keeps a long chain from taking quadratic time."""
    alike = host.layer.type == entry.layer.type in ("add", "multiply")
    return entry.layer if alike and len(host.sources) < 100 else None


MERGES: tuple[Merge, ...] = (_bias, _gamma_and_beta, _gain, _halves, _padding, _longer_join)
